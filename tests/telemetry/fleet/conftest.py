import pytest

from tests.testbed import sshd
from tests.testbed.cluster import Cluster


@pytest.fixture(scope="module")
def servers(request):
    if reason := sshd.why_not():
        pytest.skip(reason)
    shared_home = getattr(request.module, "SHARED_HOME", False)
    with Cluster() as cluster, sshd.Logins(cluster, shared_home) as logins:
        yield logins


@pytest.fixture
def logins(servers):
    servers.reset()
    return servers
