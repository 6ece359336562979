"""`pytest -m gpu`: what only a real, otherwise idle NVIDIA card can show."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import pytest

from collectors import metrics
from collectors.sources.gpu import NodeGpus
from collectors.sources.nvidia import call_nvml
from tests.collectors.jobs import load
from tests.collectors.sources.readings import read
from tests.commands import diagnosed, telemetry
from tests.gpu.cards import require_cards

pytestmark = pytest.mark.gpu
STEPS, WARM_UP, MIB = 60, 10, 2**20
TRAIN = (sys.executable, Path(__file__).with_name("train.py"))
# It lives on for a moment, as a job's other ranks would, and then fails.
READS_OUT_OF_BOUNDS = """
import atexit, time, types, torch
atexit.register(time.sleep, 3)
torch.ones(1, device="cuda")
time.sleep(3)
shape = {"shape": (1 << 36,), "typestr": "<f4", "version": 3}
real = torch.ones(1, device="cuda")
view = types.SimpleNamespace(__cuda_array_interface__=shape | {"data": (real.data_ptr(), False)})
torch.as_tensor(view, device="cuda").sum().item()
"""
# By nvidia-smi's name: our metric and its labels, its unit, and how far two readings may differ.
FIELDS = {
    "memory.total": (metrics.GPU_MEMORY_SIZE, {}, MIB, 1),
    "memory.used": (metrics.GPU_MEMORY_USED, {}, MIB, 16),
    "utilization.gpu": (metrics.GPU_UTILIZATION, {}, 0.01, 5),
    "power.draw": (metrics.GPU_POWER, {}, 1, 30),
    "enforced.power.limit": (metrics.GPU_POWER_LIMIT, {}, 1, 1),
    "temperature.gpu": (metrics.GPU_TEMPERATURE, {}, 1, 3),
    "clocks.max.sm": (metrics.GPU_CLOCK_LIMIT, {"clock": "sm"}, 1e6, 1),
}


@pytest.fixture(autouse=True)
def card():
    require_cards(1)


def alone(kind):
    return json.loads(subprocess.run([*TRAIN, kind], capture_output=True, check=True).stdout)


def recorded(kind, *flags):
    answer = telemetry("run", "--run-id", "job", *flags, "--", *TRAIN, kind)
    assert (answer.returncode, "telemetry: " in answer.stderr) == (0, False), answer.stderr
    assert load().windows["step"].max() == WARM_UP + STEPS
    return json.loads(answer.stdout)


def test_nvml_agrees_with_nvidia_smi():
    time.sleep(3)  # Power and utilization are means over the last second.
    query = [f"--query-gpu=uuid,{','.join(FIELDS)}", "--format=csv,noheader,nounits"]
    table = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True, check=True)
    ours = read(NodeGpus(timeout_seconds=30))
    rows = list(csv.reader(table.stdout.splitlines(), skipinitialspace=True))
    assert {uuid for uuid, *_ in rows} == set(ours.by(metrics.GPU_INFO, "gpu")) != set()
    for uuid, *cells in rows:
        for cell, (metric, labels, unit, slack) in zip(cells, FIELDS.values(), strict=True):
            value = ours.one(metric, gpu=uuid, **labels)
            wanted = None if "[" in cell else pytest.approx(float(cell) * unit, abs=slack * unit)
            assert value == wanted, metric.name


def smi(*fields):
    """Each card's UUID and these fields, with None for one that it lacks."""
    query = [f"--query-gpu=uuid,{','.join(fields)}", "--format=csv,noheader,nounits"]
    table = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True, check=True)
    for uuid, *cells in csv.reader(table.stdout.splitlines(), skipinitialspace=True):
        yield uuid, [int(cell) if cell.isdecimal() else None for cell in cells]


def test_error_counts_and_lanes_agree_with_nvidia_smi():
    ours = read(NodeGpus(timeout_seconds=30))
    counts = (f"ecc.errors.{kind}.volatile.total" for kind in ("corrected", "uncorrected"))
    for uuid, theirs in smi(*counts, "pcie.link.width.current", "pcie.link.width.max"):
        errors = ours.by(metrics.GPU_ERRORS, "kind", gpu=uuid)
        lanes = (metrics.GPU_PCIE_LANES, metrics.GPU_PCIE_LANES_LIMIT)
        found = [errors.get("ecc_corrected"), errors.get("ecc_uncorrected")]
        assert [*found, *(ours.one(metric, gpu=uuid) for metric in lanes)] == theirs
        assert "pcie_replay" in errors


def test_remapped_rows_and_nvlink_errors_are_read_wherever_nvml_has_them():
    ours = read(NodeGpus(timeout_seconds=30))
    for uuid in ours.by(metrics.GPU_INFO, "gpu"):
        handle, errors = pynvml.nvmlDeviceGetHandleByUUID(uuid), metrics.GPU_ERRORS
        _, *theirs = call_nvml(pynvml.nvmlDeviceGetRemappedRows, handle) or [None] * 4
        states = ours.by(metrics.GPU_ROW_REMAPPING, "state", gpu=uuid)
        rows = ours.one(errors, gpu=uuid, kind="remapped_rows")
        assert [rows, states.get("pending"), states.get("failed")] == theirs
        if call_nvml(pynvml.nvmlDeviceGetNvLinkState, handle, 0):
            assert ours.one(errors, gpu=uuid, kind="nvlink_recovery") is not None


def test_bad_memory_access_is_recorded_as_an_xid_and_blamed_on_the_program():
    telemetry("run", "--run-id", "job", "--", sys.executable, "-c", READS_OUT_OF_BOUNDS)
    assert {"13", "31", "43"} & set(load().nodes[0].counters.labels(metrics.GPU_XID_TIME, "xid"))
    found = diagnosed("job")
    assert "the program's bug" in " ".join(found["evidence"])
    assert found["hardware_faults"] == []


def test_phases_agree_with_the_profiler_and_the_probe_adds_no_synchronization():
    profiled = recorded("profiled")
    assert profiled["waits"] == alone("profiled")["waits"] > 0
    step = load().windows[WARM_UP + 1 :].median()
    assert step["compute"] + step["optimizer"] == pytest.approx(profiled["all"], rel=0.1)
    assert step["optimizer"] == pytest.approx(profiled["optimizer"], rel=0.2)
    assert load().ranks[0].gpu in load().nodes[0].counters.labels(metrics.GPU_INFO, "gpu")


def test_profile_finds_the_kernels_that_fill_the_probes_step():
    recorded("gpu", "--profile", "5")
    found = diagnosed("job")
    (rank,) = found["trace"]["ranks"]
    assert rank["compute_seconds"] == pytest.approx(found["step_seconds"]["median"], rel=0.1)


@pytest.mark.parametrize("kind", ["graph", "compiled"])
def test_graphs_and_compiled_models_train_as_they_do_alone(kind):
    found = recorded(kind)
    assert found["loss"] == pytest.approx(alone(kind)["loss"], rel=1e-4)
    if kind == "graph":
        median = diagnosed("job")["step_seconds"]["median"]
        assert median == pytest.approx(found["step_seconds"], rel=0.1)


@pytest.mark.parametrize(
    ("kind", "verdict", "cause"),
    [("gpu", "compute", "gpu"), ("host", "compute", "host"), ("loader", "io", None)],
)
def test_verdict(kind, verdict, cause):
    recorded(kind)
    found = diagnosed("job")
    assert (found["verdict"], found["hardware_faults"]) == (verdict, [])
    assert cause in (None, found["cause"])
