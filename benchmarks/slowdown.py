"""A DDP job on two hosts of one core each, alone and with recorders, collectors and Prometheus."""

import statistics
from contextlib import nullcontext
from functools import partial
from itertools import count

from benchmarks.measuring import interleaved, judge, show
from tests.testbed import trial
from tests.testbed.cluster import Cluster
from tests.testbed.scenarios import scenarios
from tests.testbed.watched import Watched

ROUNDS, STEPS, WARM_UP = 5, 200, 20


def measure(folder):
    numbers = count()

    def step_seconds(cluster, is_recorded):
        own = folder / str(next(numbers))
        own.mkdir()
        with Watched(cluster, own, ["15s"]) if is_recorded else nullcontext():
            result = trial.run(
                cluster, scenarios("small")["plain"], own, (), wrapped=is_recorded, steps=STEPS
            )
        return trial.mean_step_seconds(result.report[0], WARM_UP)

    with Cluster() as cluster:
        case = partial(partial, step_seconds, cluster)
        found = interleaved(ROUNDS, alone=case(False), recorded=case(True))
    alone, recorded = (show(f"a step, {name}", own, "ms", 1e3) for name, own in found.items())
    slowdown = show("slowdown", [recorded / alone - 1], "%", 100)
    error = sum(statistics.variance(own) / ROUNDS for own in found.values()) ** 0.5 / alone
    noise = show("noise: twice the standard error of that", [2 * error], "%", 100)
    judge("under 1%, or within the noise", slowdown < max(0.01, noise))
