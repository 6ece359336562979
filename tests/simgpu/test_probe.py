"""The probe on the simulated GPU."""

import pytest

from tests.collectors.probe.launch import Jobs
from tests.gpu import probe_checks
from tests.simgpu import machine
from tests.simgpu.test_device import read_nvml


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if reason := machine.why_not():
        pytest.skip(reason)
    machine.build()
    folder = tmp_path_factory.mktemp("node")
    return machine.Node(folder, 0, gpus=2, tflops=0.05, bus_bytes_per_second=200e6)


@pytest.fixture(scope="module")
def start(node, tmp_path_factory):
    python = [*node.job_prefix(), machine.PYTHON]
    return lambda *names, **options: Jobs(
        tmp_path_factory.mktemp("jobs"), "on_device", *names, python=python, **options
    )


@pytest.fixture
def gpu_uuids(node):
    return [gpu["uuid"] for gpu in read_nvml(node)]


class TestOneGpu(probe_checks.OneGpu):
    pass


class TestTwoGpus(probe_checks.TwoGpus):
    pass
