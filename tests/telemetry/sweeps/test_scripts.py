"""Real scripts that run 41 experiments, as docs/sweeps.md has them."""

import json
import sys

import pytest

from tests.commands import telemetry

# In each, the 17th waits for its data, and the script rests before the 30th.
ONE_PROCESS = """
import time, torch
from torch.utils.data import DataLoader, TensorDataset

def train(number):
    def collated(rows):
        time.sleep(0.1 * (number == 17))
        return torch.stack([row[0] for row in rows])

    model = torch.nn.Linear(16, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=number / 1000)
    for batch in DataLoader(TensorDataset(torch.randn(48, 16)), 4, collate_fn=collated):
        model(batch).square().mean().backward()
        optimizer.step()
    torch.save(model.state_dict(), f"model-{number}.pt")

for number in range(1, 42):
    time.sleep(0.5 * (number == 30))
    train(number)
"""
MANY_PROCESSES = """
import subprocess, sys, time

TRAIN = '''
import sys, time, telemetry
for step in range(12):
    with telemetry.phase("data"):
        if sys.argv[1] == "17":
            time.sleep(0.1)
    with telemetry.phase("compute"):
        sum(range(50_000))
    telemetry.step()
'''
for number in range(1, 42):
    time.sleep(0.5 * (number == 30))
    subprocess.run([sys.executable, "-c", TRAIN, str(number)], check=True)
"""
MARKED = """
import time, telemetry

for number in range(1, 42):
    time.sleep(0.5 * (number == 30))
    telemetry.experiment()
    for step in range(12):
        with telemetry.phase("data"):
            if number == 17:
                time.sleep(0.1)
        with telemetry.phase("compute"):
            sum(range(50_000))
        telemetry.step()
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(MARKED, id="marked"),
        pytest.param(ONE_PROCESS, id="one process", marks=pytest.mark.extended),
        pytest.param(MANY_PROCESSES, id="many processes", marks=pytest.mark.extended),
    ],
)
def test_script_gives_a_verdict_for_each_experiment_and_a_table(script, tmp_path, printed):
    (tmp_path / "sweep.py").write_text(script)
    ended = telemetry("run", "--run-id", "sweep", "--", sys.executable, "sweep.py", cwd=tmp_path)
    assert ended.returncode == 0
    assert "sweep   41 experiments" in ended.stderr

    found = json.loads(printed("diagnose", "sweep", "--json"))
    rows = found["sweep"]["experiments"]
    assert [each["run_id"] for each in rows] == [f"sweep/{n}" for n in range(1, 42)]
    assert found["steps"]["count"] == 41 * 12
    assert rows[29]["idle_seconds"] > 0.45
    saved = {each["change"]: each["seconds"] for each in found["sweep"]["savings"]}
    assert min(saved["idle=none"], saved["io=2x"]) > 0.45
    assert "sweep/17" in [each["run_id"] for each in found["sweep"]["outliers"]]

    one = json.loads(printed("diagnose", "sweep/17", "--json"))
    assert (one["verdict"], one["sweep"], one["shares"]) == ("io", None, rows[16]["shares"])
    assert json.loads(printed("compare", "sweep/1", "sweep/17", "--json"))["b"]["verdict"] == "io"
    assert "sweep (41 experiments)" in printed("runs")
    if script is ONE_PROCESS:
        summary = one["summary"]
        size = (tmp_path / "model-17.pt").stat().st_size
        assert summary["checkpoints"]["files"] == [{"name": "model-17.pt", "bytes": size}]
        assert summary["learning_rate"]["peak"] == pytest.approx(0.017)
        assert (summary["training_set"]["samples"], summary["training_set"]["epochs"]) == (48, 1)
