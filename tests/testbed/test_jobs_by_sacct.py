"""Jobs that no collector follows, found through real `sacct`, slurmdbd and Prometheus."""

import pytest

from tests.commands import eventually
from tests.testbed import accounting, slurm, sshd
from tests.testbed.operated_site import NODE, operated_site

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def site(cluster):
    if reason := slurm.why_not() or accounting.why_not():
        pytest.skip(reason)
    without_jobs = {"TELEMETRY_COLLECT_NO_JOBS": "1"}
    with operated_site(cluster, without_jobs, has_accounting=True, gpus=2) as site:
        yield site


def test_jobs_are_listed_and_diagnosed_with_what_accounting_knows(site):
    first = site.submit("sleep 8", "--gres=gpu:2", "--cpus-per-task=2")
    second = site.submit("sleep 8; exit 3", "--array=7", user=sshd.OTHER_USER) + "_7"
    waiting = site.submit("true", "--hold")
    eventually(lambda: site.states() == {first: "finished", second: "failed"}, 90)
    keys = ("owner", "cores", "gpus", "shared_nodes")
    found = [site.diagnosis(job)["allocation"] for job in (first, second)]
    assert [tuple(map(each.get, keys)) for each in found] == [
        (sshd.USER, 2, 2, [NODE]),
        (sshd.OTHER_USER, 1, 0, [NODE]),
    ]
    assert f"there is no run '{waiting}'" in site.telemetry("diagnose", waiting).stderr
