"""How fast a large log is imported, and in how much memory: `make benchmark-import`."""

import argparse
import os
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

from benchmarks.measuring import compile_source
from tests.commands import TELEMETRY

TARGET_MEMORY_BYTES = 300e6
TARGET_WITH_OTHER_OUTPUT, TARGET_WITH_STEPS_ONLY = 50e6, 25e6  # Bytes a second.
SENTENCE = "***     Train Source[0]:     <s> " + "▁the ▁quick ▁brown ▁fox ▁jumps " * 12 + "</s>\n"


def stamp(seconds):
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1.7e9 + seconds))


def openseq2seq(n):
    """Sample sentences between its steps."""
    said = f"*** Global step {100 * n}: ***     Train loss: {5 / (n + 1):.4f} \n"
    return f"{said}time per step = 0:00:1.{700 + n % 9}\n{SENTENCE * 30}"


def megatron(n):
    return (
        f"9: [default3]: [{stamp(2 * n)}.{n % 997:06}] iteration {n:8}/ 9000000 | consumed "
        f"samples: {80 * n:12} | elapsed time per iteration (ms): {1990 + n % 20}.5 | throughput "
        "per GPU (TFLOP/s/GPU): 75.3 | learning rate: 1.024550E-04 | global batch size:    80 | "
        f"lm loss: {9 / n**0.1:E} | loss scale: 1.0 | grad norm: 0.488 | number of skipped "
        "iterations:   0 | number of nan iterations:   0 |\n"
    )


def chatty_megatron(n):
    """Each of 16 ranks prints a warning in each step."""
    warning = f"[{stamp(2 * n)}] UserWarning: this operator is deprecated, and will be removed.\n"
    return megatron(n) + "".join(
        f"{rank // 4}: [default{rank % 4}]:{warning}" for rank in range(16)
    )


def tqdm(n):
    elapsed = f"{n // 7200}:{n // 120 % 60:02}:{n // 2 % 60:02}"
    return f"\r{n // 200_000:3}%|███▌      | {n}/20000000 [{elapsed}<9:00:00,  2.00it/s]"


def short_lines(n):
    """As nanoGPT prints, with no clock."""
    return f"iter {n}: loss {9 / n**0.1:.4f}, time {495 + n % 11}.25ms, mfu 41.20%\n"


def stamped_lines(n):
    """As mmengine prints, with epochs and a wait for data."""
    epoch, count = divmod(n - 1, 50_000)
    return (
        f"{stamp(n / 2)} - mmengine - INFO - Epoch(train) [{epoch + 1}][{count + 1:5}/50000]  "
        f"lr: 1.0000e-02  eta: 9:02:00  time: 0.{4995 + n % 11}  data_time: 0.1{n % 7}04  "
        f"memory: 2100  loss: {9 / n**0.1:.4f}\n"
    )


def running_means(n):
    """As PyTorch's ImageNet example prints."""
    epoch, count = divmod(n - 1, 50_000)
    return (
        f"Epoch: [{epoch}][{count + 1:5}/50000]\tTime  0.{495 + n % 11} ( 0.500)\t"
        f"Data  0.1{n % 7}0 ( 0.130)\tLoss {9 / n**0.1:.4e} (3.1000e+00)\tAcc@1  41.02 ( 40.10)\n"
    )


def json_lines(n):
    return f'{{"step": {n}, "timestamp": {1.7e9 + n / 2}, "loss": {9 / n**0.1}, "lr": 0.0001}}\n'


def csv(n):
    heading = "step,timestamp,loss,lr\n" * (n == 1)
    return f"{heading}{n},{1.7e9 + n / 2},{9 / n**0.1},0.0001\n"


WITH_OTHER_OUTPUT = (openseq2seq, chatty_megatron)
STEPS_ONLY = (megatron, tqdm, short_lines, stamped_lines, running_means, json_lines, csv)
LOGS = {each.__name__: each for each in (*WITH_OTHER_OUTPUT, *STEPS_ONLY)}


def measure(name, size_bytes):
    with tempfile.TemporaryDirectory() as folder:
        path, numbers = Path(folder, name), count(1)
        with path.open("wb") as file:
            while file.tell() < size_bytes:
                file.write("".join(LOGS[name](next(numbers)) for _ in range(100)).encode())
        environment, started = os.environ | {"TELEMETRY_HOME": folder}, time.perf_counter()
        command = [TELEMETRY, "import", "large", path]
        child = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        rate, memory = path.stat().st_size / (time.perf_counter() - started), usage.ru_maxrss * 1024
        by_cpu = path.stat().st_size / (usage.ru_utime + usage.ru_stime)
    target = TARGET_WITH_STEPS_ONLY if LOGS[name] in STEPS_ONLY else TARGET_WITH_OTHER_OUTPUT
    is_met = not status and rate >= target and memory < TARGET_MEMORY_BYTES
    print(
        f"{name:16} {next(numbers) - 1:12,} records {rate / 1e6:6.0f} MB/s "
        f"({by_cpu / 1e6:.0f} by CPU time) {memory / 1e6:5.0f} MB  {'met' if is_met else 'missed'}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=LOGS, help=", ".join(LOGS))
    parser.add_argument("--megabytes", type=float, default=1000)
    options = parser.parse_args()
    compile_source()
    for name in options.logs:
        measure(name, options.megabytes * 1e6)
