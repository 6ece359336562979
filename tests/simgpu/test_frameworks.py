"""Real frameworks on the simulated GPU: the diagnosis against what each relief really gained."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.accuracy.score import full_diagnosis
from tests.accuracy.truth import RELIEFS, Truth
from tests.simgpu import trial
from tests.simgpu.jobs.job import PERIOD
from tests.simgpu.scenarios import SCENARIOS

IN_CI = ("fsdp2", "megatron-tp", "graph", "ddp-generator", "zero2")
MAX_GAIN_ERROR = 0.15

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(
    scope="module",
    params=[pytest.param(n, marks=() if n in IN_CI else pytest.mark.extended) for n in SCENARIOS],
)
def folder(request):
    """A finished job."""
    if reason := trial.why_not():
        pytest.skip(reason)
    scenario = replace(SCENARIOS[request.param], rerun_steps=2 * PERIOD)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:  # /tmp's may not take a cap.
        folder = Path(disk, scenario.name)
        trial.run(scenario, folder)
        yield folder


@pytest.fixture(scope="module")
def truth(folder):
    return Truth.read(folder)


@pytest.fixture(scope="module")
def found(folder):
    return full_diagnosis(folder)


def test_step_count_is_the_frameworks_own(truth, found):
    assert found.steps.count == truth.steps_taken


def test_gradient_size_is_the_whole_models(truth, found):
    # Frameworks pad their shards, and tensor parallelism copies the norms' few weights.
    assert found.network.gradient_bytes == pytest.approx(truth.gradient_bytes, rel=0.02)


def test_verdict_names_the_relief_that_gained_most(truth, found):
    assert found.verdict == truth.classes()[0], (truth.gains, found.evidence)


def test_gain_from_the_best_relief_is_predicted(truth, found):
    change = RELIEFS[truth.classes()[0]]
    (predicted,) = (each for each in found.what_if if each.change == change)
    gain = truth.base_seconds / truth.steps[change]
    assert predicted.speedup == pytest.approx(gain, rel=MAX_GAIN_ERROR), predicted


def test_job_gets_no_warning(folder):
    assert "telemetry: " not in (folder / "stderr").read_text()
