"""Sweeps as people record them and ask about them."""

import json

import pytest

from telemetry import cli
from tests.telemetry.stores.folders import write_node, write_run
from tests.telemetry.test_cli import PROMISED_KEYS, PROMISED_NODE_KEYS


def write_named():
    for number in (1, 2, 10):
        write_run(f"sweep/{number}", start=100 * number)


def test_runs_that_were_named_alike_are_one_sweep(printed):
    write_named()
    write_run("sweeping/1", start=150)
    found = json.loads(printed("diagnose", "sweep", "--json"))
    assert found.keys() == json.loads(printed("diagnose", "sweep/2", "--json")).keys()
    assert found.keys() >= PROMISED_KEYS
    assert found["nodes"][0].keys() >= PROMISED_NODE_KEYS
    rows = [(each["run_id"], each["idle_seconds"]) for each in found["sweep"]["experiments"]]
    assert rows == [("sweep/1", 0), ("sweep/2", 88), ("sweep/10", 788)]
    assert (found["verdict"], found["steps"]["count"], found["seconds"]) == ("compute", 30, 912)
    names = [line.split("  2023")[0].rstrip() for line in printed("runs").splitlines()[1:]]
    assert names == ["sweep (3 experiments)", "  sweep/10", "  sweep/2", "  sweep/1", "sweeping/1"]
    assert printed("compare", "sweep", "sweeping/1").startswith("No clear difference")


@pytest.mark.parametrize(("write", "is_sweep"), [(write_run, False), (write_node, True)])
def test_run_with_steps_keeps_its_name_and_a_slash_gives_the_sweep(write, is_sweep, printed):
    write_named()
    write("sweep")
    assert ("3 experiments" in printed("diagnose", "sweep")) is is_sweep
    assert "3 experiments" in printed("diagnose", "sweep/")


def test_experiment_that_cannot_be_read_is_named_and_the_rest_are_shown(printed):
    write_named()
    path = write_run("sweep/3", start=300) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}) + "\n")
    found = json.loads(printed("diagnose", "sweep", "--json"))
    assert len(found["sweep"]["experiments"]) == 3
    assert str(path) in found["missing"][0]


def test_paths_are_refused_for_a_whole_sweep(capsys):
    write_named()
    with pytest.raises(SystemExit, match="2"):
        cli.main(["diagnose", "sweep", "--checkpoints", "."])
    assert "one experiment" in capsys.readouterr().err
