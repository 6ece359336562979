"""How much the probe's CUDA events slow a step, on the simulated GPU and on any real card."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.measuring import cost_of, environment_in, interleaved, judge, show
from tests.commands import TELEMETRY
from tests.simgpu import trial
from tests.simgpu.scenarios import SCENARIOS

ROUNDS = 3
TRAIN_ON_CARD = (sys.executable, Path(__file__).parents[1] / "tests/gpu/train.py")


def measure(folder):
    if reason := trial.why_not():
        print(f"  The simulated GPU is left out: {reason}")
    else:
        compare("Megatron, one hardware queue", partial(simulated_step_seconds, folder))
    if not shutil.which("nvidia-smi"):
        print("  A real card is left out: there is none.")
        return
    compare("long kernels", partial(card_step_seconds, folder, "gpu"))
    compare("tiny kernels", partial(card_step_seconds, folder, "host"))


def compare(name, step_seconds):
    cases = {"alone": partial(step_seconds, False), "probed": partial(step_seconds, True)}
    found = interleaved(ROUNDS, **cases)
    alone, probed = (show(f"{name}, {case}", own, "ms", 1e3) for case, own in found.items())
    judge("under 1%", show("slowdown", [probed / alone - 1], "%", 100) < 0.01)


def simulated_step_seconds(folder, is_probed):
    """Runs tensor parallelism over RDMA, where its steps hardly vary."""
    speeds = {"tflops": 0.2, "link_megabits": None, "rdma_bytes_per_second": 400e6}
    scenario = replace(SCENARIOS["megatron-tp"], **speeds)
    return trial.run(scenario, folder / "job", is_probed).steps["recorded"]


def card_step_seconds(folder, kind, is_probed):
    wrapper = [TELEMETRY, "run", "--"] if is_probed else []
    cost = cost_of([*wrapper, *TRAIN_ON_CARD, kind], env=environment_in(folder))
    return json.loads(cost.output)["step_seconds"]
