"""A cluster that is at work now, in a real Prometheus that can be stopped and in a home."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

from collectors import metrics
from collectors.storage.recording import COUNTER_FILES, CounterWriter
from tests import servers
from tests.commands import eventually
from tests.telemetry.prometheus.job_history import INTERVAL, SlurmJob, history
from tests.telemetry.prometheus.scrapes import backfill
from tests.telemetry.stores.folders import EPOCH, write_node, write_run
from tests.telemetry.stores.test_sweeps import write_process

LIVE_SECONDS = 1200  # The data goes on for this long, so that all of it stays live.
NODE_CPU = 0.96


@dataclass(frozen=True)
class StoppableServer:
    url: str
    process: subprocess.Popen

    @contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextmanager
def stoppable_prometheus(folder, samples, *flags):
    backfill(folder, samples)
    address = f"127.0.0.1:{servers.free_port()}"
    command = [*servers.prometheus_command(folder, address), *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: servers.answers(f"http://{address}/-/ready"), 60)
            yield StoppableServer(f"http://{address}", process)
        finally:
            process.kill()


def scraped(now):
    """Yields the samples of five nodes. gpu2's collector is partly blind, and gpu4's is down."""
    start, end = now - 1800, now + LIVE_SECONDS
    jobs = [
        SlurmJob("48213", start, end, dict.fromkeys(("gpu1", "gpu2"), (0, 1)), "starved"),
        SlurmJob("48210_3", start, end, {"gpu1": (2, 3)}, owner="ben", rdma_rate=1e9),
        SlurmJob("48100", start, now - 600, {"gpu3": (0, 1, 2, 3)}, unused=(1, 2, 3)),
        SlurmJob("sweep", start, now - 900, {"gpu4": (0,), "gpu5": (0,)}, "idle", owner="other"),
    ]
    for each in history(jobs, start - 60, end):
        when, name, labels, _ = each
        if labels["node"] in ("gpu4", "gpu5") and when > now - 600:
            continue
        yield each
        if name == "telemetry_sample_timestamp_seconds":
            yield (
                when,
                metrics.SOURCE_UP.name,
                labels | {"source": "rdma"},
                labels["node"] != "gpu2",
            )
            for sample in _cpu(when - start + 60 + INTERVAL):
                yield when, sample.series.name, labels | dict(sample.series.labels), sample.value


def _cpu(seconds):
    yield metrics.CPU_SECONDS.sample(8 * seconds * NODE_CPU, mode="busy")
    yield metrics.CPU_SECONDS.sample(8 * seconds * (1 - NODE_CPU), mode="idle")


def _soon():
    return int(time.time()) + LIVE_SECONDS - EPOCH


def record_idle_job(home, run_id, node):
    """Writes a live recording of a job that uses no CPU, on a node that others keep busy."""
    start = _soon()
    folder = write_run(run_id, node, start, steps=28, status=None, home=home)
    for path in folder.glob(COUNTER_FILES):
        path.unlink()
    counters = CounterWriter(folder)
    for second in range(31):
        own = [metrics.JOB_CPU_SECONDS.sample(0), metrics.JOB_CPU_LIMIT.sample(8)]
        counters.write(EPOCH + start + second, [*_cpu(second), *own])
    for path in folder.glob(COUNTER_FILES):
        os.utime(path, (EPOCH + start, EPOCH + start))


def record_sweep(home, run_id, is_live=False):
    """Writes one experiment, and returns a function that writes the second."""
    start = _soon() if is_live else 0
    folder = write_node(run_id, "a", start, 40, None if is_live else 0, home)
    write_process(folder, start, "a")
    return lambda: write_process(folder, start + 20, "b")
