"""What was stored in a released format opens whole. Neither file of a format may ever change."""

import json
import tarfile
from pathlib import Path

import pytest

from collectors.probe.records import FORMAT, PHASES
from collectors.recording import default_home
from telemetry.cli.selection import local_stores
from telemetry.stores.choice import find
from tests.commands import diagnosed

FOLDER = Path(__file__).parent


def unpack(version):
    with tarfile.open(FOLDER / f"format-{version}.tar.xz") as archive:
        archive.extractall(default_home(), filter="data")


def contents(run_id):
    store, _ = find(local_stores(), run_id)
    run = store.load(run_id)
    traces = [trace for node in run.nodes for trace in node.counters.traces.values()]
    return {
        "nodes": [node.name for node in run.nodes],
        "ranks": len(run.ranks),
        "steps": int(run.windows["steps"].sum()),
        "seconds": {phase: round(float(run.windows[phase].sum()), 3) for phase in PHASES},
        "series": len(traces),
        "samples": sum(len(trace.times) for trace in traces),
        "curves": {curve.name: len(curve.values) for curve in run.curves},
        "checkpoints": len(run.checkpoints),
        "stated": run.given.stated,
        "warnings": list(run.warnings),
    }


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_kind_of_run_opens_with_all_that_it_held(version):
    unpack(version)
    held = json.loads((FOLDER / f"format-{version}.json").read_text())
    assert {run_id: contents(run_id) for run_id in held} == held
    assert [diagnosed(run_id)["verdict"] for run_id in ("job", "archived")] == ["network"] * 2
