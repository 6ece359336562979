"""`telemetry.load`, `runs --json` and CSV, on recordings of real runs."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import telemetry
from collectors.storage.recording import default_home
from telemetry.exports import to_csv
from telemetry.tables import PHASE_COLUMNS, counters_table
from tests import commands
from tests.released.test_formats import unpack
from tests.telemetry.analysis.generated import capped
from tests.testbed import kept

MANUAL = (Path(__file__).parents[3] / "docs/python.md").read_text()
IN_NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
results = [shell.run_cell(cell, silent=False) for cell in sys.argv[1:]]
assert all(each.success for each in results)
print("\\0" + json.dumps([shell.display_formatter.format(each.result)[0] for each in results]))
"""


@pytest.fixture
def recorded():
    kept.unpack("link-ddp", default_home())


def documented_columns(heading):
    rows = re.search(rf"### {heading}\n.*?\|---\|---\|\n(.*?)\n\n", MANUAL, re.S)[1].splitlines()
    return [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])]


def test_tables_have_the_documented_columns_and_agree_with_the_diagnosis(recorded):
    run, printed = telemetry.load("job"), commands.diagnosed("job")
    steps, counters = run.steps, run.counters
    assert list(steps) == documented_columns("Steps")
    assert list(counters) == documented_columns("Counters")
    assert steps["steps"].sum() == printed["ranks"] * printed["steps"]["count"]
    first_rank = steps.query("rank == 0")
    between_ends = first_rank["time"].diff().dt.total_seconds()
    assert first_rank["seconds"].tolist()[1:] == pytest.approx(between_ends.tolist()[1:], abs=1e-3)
    assert steps[list(PHASE_COLUMNS)].sum(axis=1).tolist() == pytest.approx(steps["seconds"])
    link = counters.query("metric == 'telemetry_link_bytes_total' and labels.str.contains('eth0')")
    limit = printed["network"]["sustained_bytes_per_second"]
    assert link["per_second"].quantile(0.9) == pytest.approx(limit, rel=0.15)
    assert counters["time"].min() < steps["time"].min() < counters["time"].max()
    assert (run.diagnosis.verdict, run.diagnosis.shares.network) == (
        printed["verdict"],
        printed["shares"]["network"],
    )


def test_phases_that_a_log_lacks_are_not_zero():
    unpack(1)
    steps = telemetry.load("imported").steps
    assert steps["seconds"].gt(0).all()
    assert steps["data_seconds"].isna().all()


@pytest.mark.parametrize(("name", "said"), [("jb", "Did you mean job"), ("Sweep 1", "is a sweep")])
def test_what_is_not_one_run_raises_a_lookup_error(name, said):
    unpack(1)
    with pytest.raises(LookupError, match=said):
        telemetry.load(name)


def test_importing_the_package_loads_no_library():
    code = "import sys, telemetry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if re.match("telemetry|collectors|numpy|pandas", name)} == {
        "telemetry",
        "telemetry.marks",
    }


def test_recipe_runs_in_ipython_and_shows_the_verdict(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    printed = subprocess.check_output([sys.executable, "-c", IN_NOTEBOOK, *cells], text=True)
    diagnosis, *tables = json.loads(printed.partition("\0")[2])
    assert "<h3>NETWORK-BOUND (bandwidth)" in diagnosis["text/html"]
    assert "What to do" in diagnosis["text/plain"]
    assert ["<table" in each["text/html"] for each in tables] == [True, True]


def test_runs_as_json(recorded):
    [run] = json.loads(commands.telemetry("runs", "--json").stdout)["runs"]
    assert (run["run_id"], run["nodes"], run["state"]) == ("job", 2, "finished")
    assert (run["store"], run["steps"]) == ("recording", telemetry.load().steps["step"].max())


def test_no_runs_are_an_empty_list():
    assert json.loads(commands.telemetry("runs", "--json").stdout)["runs"] == []


@pytest.mark.parametrize("table", ["steps", "counters"])
def test_csv_holds_the_whole_table(recorded, tmp_path, table):
    answer = commands.telemetry("export", "job", "--table", table, "--output", tmp_path / "a.csv")
    assert answer.returncode == 0, answer.stderr
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    expected = getattr(telemetry.load("job"), table)
    assert (len(rows), list(rows[0])) == (len(expected), list(expected))
    assert rows[-1]["time"] == expected["time"].iloc[-1].strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@pytest.mark.parametrize("name", ["=1+1", "+cmd", "-2", "@SUM(A1)", " =1", "\t=1"])
def test_text_in_a_csv_is_no_formula(name):
    table = counters_table(capped(nodes=1))
    table["node"] = table["node"].cat.rename_categories([name])
    to_csv.write(table, file := io.StringIO())
    cells = {row["node"] for row in csv.DictReader(file.getvalue().splitlines())}
    assert [cell[0] in "'?" for cell in cells] == [True]
