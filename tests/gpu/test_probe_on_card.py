"""`pytest -m gpu`: the probe on real NVIDIA cards."""

import subprocess

import pytest

from tests.collectors.probe.launch import Jobs
from tests.gpu import probe_checks
from tests.gpu.cards import require_cards

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="class")
def start(request, tmp_path_factory):
    require_cards(request.cls.cards)
    return lambda *names, **options: Jobs(
        tmp_path_factory.mktemp("card"), "on_device", *names, **options
    )


@pytest.fixture
def gpu_uuids():
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).split()


class TestOneCard(probe_checks.OneGpu):
    cards = 1


class TestTwoCards(probe_checks.TwoGpus):
    cards = 2
