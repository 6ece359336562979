import fcntl

import pytest

from tests import old_pythons
from tests.testbed import sshd
from tests.testbed.cluster import Cluster


@pytest.fixture(scope="module")
def servers(request):
    if reason := sshd.why_not():
        pytest.skip(reason)
    shared_home = getattr(request.module, "SHARED_HOME", False)
    has_old_pythons = getattr(request.module, "OLD_PYTHONS", False)
    with Cluster() as cluster:
        pythons = old_pythons.for_hosts(cluster.hosts) if has_old_pythons else {}
        with sshd.Logins(cluster, shared_home, pythons) as logins:
            yield logins


@pytest.fixture
def only_jobs(tmp_path_factory):
    """Waits for other tests' jobs to end. All hosts share processes, so `watch` would find them."""
    with (tmp_path_factory.getbasetemp().parent / "jobs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def logins(servers):
    servers.reset()
    return servers
