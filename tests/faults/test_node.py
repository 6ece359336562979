"""GPUs, interfaces, clocks and the job itself, changing under a recording."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from collectors import metrics
from collectors.recorder.daemon import MAX_MISSES
from tests.collectors.jobs import load
from tests.collectors.sources import nvml
from tests.commands import diagnosed
from tests.faults.jobs import STEPS, halfway, needs_root, recorded_steps

ALL = list(range(1, STEPS + 1))


@pytest.mark.parametrize("status", [nvml.HANG, nvml.LOST], ids=["hangs", "is lost"])
def test_gpu_that_fails_is_named_once(status, tmp_path):
    fault = nvml.fault("Utilization", status, gpu=1, after=2)
    with halfway(env=nvml.environment(nvml.build(tmp_path), fault, gpus=2)) as job:
        job.wait_for_samples(MAX_MISSES + 3)
        [warning] = job.warnings()
    assert "GPU 1" in warning
    assert recorded_steps() == ALL
    counters = load().nodes[0].counters
    assert [counters.select(metrics.GPU_UP, index=n)[0].values[-1] for n in "01"] == [1, 0]


@needs_root
def test_interface_that_comes_goes_and_comes_again_from_zero():
    with halfway(
        "unshare", "--net", "--mount", "sh", "-c", 'mount -t sysfs sys /sys; exec "$@"', "sh"
    ) as job:
        for action in ("add", "delete", "add"):
            job.inside("--net", "ip", "link", action, "late0", "up", "type", "veth")
            if action == "add":
                job.inside("--net", "ip", "link", "set", "veth0", "up")
            job.wait_for_samples(2)
        assert job.warnings() == []
    assert recorded_steps() == ALL
    node = load().nodes[0]
    assert 0 <= node.counters.rate(metrics.LINK_BYTES, node.span, link="late0") < 10_000


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_clock_that_jumps_spoils_no_step_and_is_named_in_the_verdict(seconds, tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc to build the clock")
    library, shift = tmp_path / "clock.so", tmp_path / "shift"
    source = Path(__file__).with_name("clock.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    with halfway(env=os.environ | {"LD_PRELOAD": library, "CLOCK_SHIFT": shift}) as job:
        job.wait_for_recorder()
        shift.write_text(str(seconds))
        assert job.warnings() == []
    found = diagnosed("job")
    assert (found["steps"]["last"], found["stall"]) == (STEPS, None)
    # Each step sleeps for 0.01 s. The jump, if it counted, would add 90 s to the mean.
    assert 0.01 < found["step_seconds"]["mean"] < abs(seconds) / STEPS / 2
    assert sum("jumped by 1 h" in sentence for sentence in found["missing"]) == 1


def test_preempted_job_ends_its_own_way_with_every_step_recorded():
    with halfway() as job:
        job.process.terminate()
        assert job.warnings(line=None) == []
    assert recorded_steps() == ALL


def test_job_that_executes_itself_anew_keeps_what_it_had_recorded():
    with halfway() as job:
        job.wait_for_recorder()
        job.process.stdin.write("os.execv(sys.executable, [sys.executable, *sys.argv])\n")
        job.process.stdin.flush()
        again = [job.process.stdout.readline() for _ in range(STEPS // 2)]
        assert job.warnings() == []
    assert all(again)
    assert [list(load(attempt=n).windows["step"]) for n in (1, 2)] == [ALL[: STEPS // 2], ALL]


def test_pytorch_that_lacks_a_private_name_loses_only_that_phase(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("""
import sys
from importlib.machinery import SourceFileLoader

def run(loader, module, original=SourceFileLoader.exec_module):
    original(loader, module)
    if module.__name__ == "torch":
        del module.utils.data.dataloader._BaseDataLoaderIter

SourceFileLoader.exec_module = run
""")
    with halfway(env=os.environ | {"PYTHONPATH": tmp_path}) as job:
        [warning] = job.warnings()
    assert "data loading cannot be timed" in warning
    assert recorded_steps() == ALL
