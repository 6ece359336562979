import tempfile
from pathlib import Path

import pytest

from tests.testbed.cluster import Cluster, why_not


@pytest.fixture(scope="module")
def cluster():
    if reason := why_not():
        pytest.skip(reason)
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def disk():
    """A folder whose disk can be capped, which /tmp's may not be."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)
