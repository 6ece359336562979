"""`nodes=` against a real rerun. Four hosts share two cores, so a sleep stands for the device."""

import pytest

from tests.testbed import trial
from tests.testbed.cluster import Cluster, why_not
from tests.testbed.scenarios import ANY, Scenario

JOB = {"batch": 16, "device_seconds": 0.15, "steps": 20}
SCENARIO = Scenario("ring", ANY, ANY, JOB, link_megabits=100, torchrun=False)


@pytest.mark.extended
@pytest.mark.skipif(why_not() is not None, reason=str(why_not()))
def test_range_for_another_number_of_nodes_holds_the_real_step(disk):
    results = {}
    for hosts in (2, 4):
        with Cluster(hosts) as cluster:
            results[hosts] = trial.run(cluster, SCENARIO, disk / str(hosts))
    for before, after in ((2, 4), (4, 2)):
        (found,) = trial.diagnosis(results[before].home, f"--what-if=nodes={after}")["what_if"]
        real = trial.mean_step_seconds(results[after].report[0], 3)
        print(
            f"{before} to {after} nodes: predicted {found['step_seconds']:.3f} s, took {real:.3f}"
        )
        assert found["low"] < real < found["high"]
