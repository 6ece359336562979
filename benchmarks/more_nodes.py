"""The prediction of `--what-if nodes=N`, beside a real rerun on that many hosts."""

from benchmarks.measuring import judge, show
from tests.testbed import trial
from tests.testbed.cluster import Cluster
from tests.testbed.scenarios import ANY, Scenario

# Four hosts share two cores, so a sleep stands for the device.
JOB = {"batch": 16, "device_seconds": 0.15, "steps": 20}
SCENARIO = Scenario("ring", ANY, ANY, JOB, link_megabits=100, torchrun=False)


def measure(folder):
    results = {}
    for hosts in (2, 4):
        with Cluster(hosts) as cluster:
            results[hosts] = trial.run(cluster, SCENARIO, folder / str(hosts))
    for before, after in ((2, 4), (4, 2)):
        (found,) = trial.diagnosis(results[before].home, f"--what-if=nodes={after}")["what_if"]
        show(f"a step on {after} nodes, predicted from {before}", [found["step_seconds"]], "s")
        real = show("the real step", [trial.mean_step_seconds(results[after].report[0], 3)], "s")
        judge("within the predicted range", found["low"] < real < found["high"])
