"""`diagnose` on a generated recording of 1,024 ranks, with no reduced copy kept from before."""

import json
import os
import shutil

from benchmarks import large_run
from benchmarks.measuring import cost_of, environment_in, judge, show
from tests.commands import TELEMETRY

ROUNDS, NODES, STEP_SECONDS = 3, 128, 0.8
STEPS = (10_000, 100_000)


def measure(folder):
    def diagnosed(run_id):
        shutil.rmtree(folder / "home/cache", ignore_errors=True)
        cost = cost_of([TELEMETRY, "diagnose", run_id, "--json"], env=environment_in(folder))
        found = [each["rank"] for each in json.loads(cost.output)["stragglers"]]
        assert found == [large_run.straggler_of(NODES * large_run.GPUS)], cost.output
        return cost

    found = {}
    for steps in STEPS:  # Not interleaved, as the longer pushes the shorter out of the page cache.
        large_run.write_run(folder / "home", str(steps), NODES, steps * STEP_SECONDS, STEP_SECONDS)
        os.sync()
        found[f"{steps:,} steps"] = [diagnosed(str(steps)) for _ in range(ROUNDS)]
    short, long = (show(name, (c.seconds for c in own), "s") for name, own in found.items())
    less, more = (
        show(f"{name}, memory", (c.memory_bytes for c in own), "MB", 1e-6)
        for name, own in found.items()
    )
    judge("5 s and 1 GB", short <= 5 and less <= 1e9)
    judge("ten times the steps take at most ten times as long", long <= 10 * short)
    judge("and at most a fifth more memory", more <= 1.2 * less)
