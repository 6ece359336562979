import pytest

from tests.accuracy.draw_gpu import FRAMEWORKS, draw_gpu
from tests.accuracy.truth import Truth
from tests.simgpu.jobs.job import Job

STEPS = {"recorded": [1.0], "unchanged": [1.0], "network=2x": [0.6], "compute=2x": [0.9]}


@pytest.mark.parametrize(
    ("verdict", "regret"), [("network", 0), ("compute", 0.3), ("io", 0.4), ("inconclusive", 0.4)]
)
def test_regret_is_the_gain_that_a_verdict_gives_up(verdict, regret):
    assert Truth(STEPS, {}, "ddp").regret(verdict) == pytest.approx(regret)


@pytest.mark.parametrize("first", [0, 7, 2000])
def test_consecutive_seeds_draw_valid_jobs_of_every_framework(first):
    drawn = [draw_gpu(seed) for seed in range(first, first + 40)]
    jobs = [Job("folder", **stage.job) for each in drawn for stage in each.stages().values()]
    assert {job.framework for job in jobs} == set(FRAMEWORKS)
