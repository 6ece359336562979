"""The commands as they are typed: their output, exit statuses and imports."""

import json
import os
import subprocess
import sys

import pytest

from collectors.storage.recording import default_home
from telemetry import cli
from tests.collectors.jobs import python, stepping
from tests.commands import TELEMETRY, diagnosed, telemetry
from tests.telemetry.stores.folders import summaries, write_node, write_run

PROMISED_KEYS = {
    *("schema", "run_id", "verdict", "cause", "confidence", "steps", "step_seconds", "shares"),
    *("stragglers", "what_if", "nodes", "segments", "evidence", "advice", "missing"),
}
PROMISED_NODE_KEYS = {
    *("name", "gpus", "gpu_utilization", "cpu_busy"),
    *("receive_bytes_per_second", "transmit_bytes_per_second"),
}


@pytest.mark.parametrize(
    ("write", "verdict"), [(write_run, "compute"), (write_node, "inconclusive")]
)
def test_json_has_every_promised_key_whatever_the_verdict(write, verdict):
    write("job")
    answer = diagnosed("job")
    assert (answer["schema"], answer["run_id"], answer["verdict"]) == (1, "job", verdict)
    assert answer.keys() >= PROMISED_KEYS
    assert answer["steps"].keys() >= {"count", "first", "last"}
    assert answer["step_seconds"].keys() >= {"mean", "median", "p95"}
    assert answer["shares"].keys() == {"compute", "network", "io", "unexplained"}
    assert sum(answer["shares"].values()) == pytest.approx(1)
    assert answer["nodes"][0].keys() >= PROMISED_NODE_KEYS
    assert answer["nodes"][0]["gpu_utilization"] is None


def test_unknown_run_fails_with_one_line_that_names_the_near_ones():
    write_run("wmt-7")
    answer = telemetry("diagnose", "wmt")
    assert (answer.returncode, answer.stdout) == (1, "")
    assert ["Did you mean wmt-7?" in line for line in answer.stderr.splitlines()] == [True]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["no-such-command"],
        ["run"],
        ["run", "--"],
        ["run", "--", ""],
        ["run", "--run-id", "", "--", "true"],
        ["run", "--run-id", "a\nb", "--", "true"],
        ["diagnose"],
        ["diagnose", "job", "--attempt", "first"],
    ],
    ids=repr,
)
def test_bad_usage_exits_with_2_and_shows_the_usage(words):
    answer = telemetry(*words)
    assert (answer.returncode, answer.stdout) == (2, "")
    assert answer.stderr.startswith("usage: telemetry")


@pytest.mark.parametrize("run_id", ['../../it\'s "実験"', "-x"])
def test_run_with_an_odd_id_is_recorded_and_diagnosed(run_id, tmp_path):
    answer = telemetry("run", f"--run-id={run_id}", "--", *stepping(3))
    assert answer.stderr.lstrip().startswith(run_id)
    assert [summary.run_id for summary in summaries()] == [run_id]
    assert {path.name for path in tmp_path.iterdir()} == {"home", "spool"}


def test_runs_without_an_id_get_different_ones():
    for _ in range(2):
        telemetry("run", "sh", "-c", "exit 143")
    assert [summary.attempts for summary in summaries()] == [1, 1]


def test_runs_lists_the_newest_first_with_its_state(capsys):
    write_run("older", steps=7)
    write_run("newer", start=100)
    write_run("newer", start=200, steps=3, status=1)
    assert cli.main(["runs"]) == 0
    headings, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    assert headings[-4:] == ["NODES", "STEPS", "ATTEMPTS", "STATE"]
    assert [[row[0], *row[-4:]] for row in rows] == [
        ["newer", "1", "3", "2", "failed"],
        ["older", "1", "7", "1", "finished"],
    ]


def test_runs_says_how_to_start_when_there_are_none(capsys):
    assert cli.main(["runs"]) == 0
    assert "telemetry run --" in capsys.readouterr().out
    assert not default_home().exists()


def test_verdict_prints_on_a_terminal_that_has_only_ascii():
    write_run("実験")
    answer = telemetry("diagnose", "latest", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert "COMPUTE-BOUND" in answer.stdout


def test_reader_that_leaves_early_causes_no_traceback():
    write_run()
    reader, writer = os.pipe()
    os.close(reader)
    answer = subprocess.run([TELEMETRY, "runs"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (answer.returncode, answer.stderr) == (1, b"")


def doctor_rows():
    answer = telemetry("doctor")
    rows = (line.split(maxsplit=2) for line in answer.stdout.splitlines()[2:])
    return answer.returncode, {row[1]: (row[0], row[-1]) for row in rows}


def test_doctor_finds_that_this_node_can_record():
    status, rows = doctor_rows()
    assert status == 0
    assert {rows[name][0] for name in ("recordings", "spool", "probe", "cpu", "memory")} == {"ok"}
    assert rows.keys() >= {"gpu", "interfaces", "rdma", "disks", "tcp"}


@pytest.mark.parametrize(
    ("subject", "variable"), [("recordings", "TELEMETRY_HOME"), ("spool", "TELEMETRY_SPOOL")]
)
def test_doctor_fails_on_an_unwritable_folder_and_says_what_to_set(
    subject, variable, tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv(variable, str(tmp_path / "file" / "folder"))
    status, rows = doctor_rows()
    assert (status, rows[subject][0], rows["cpu"][0]) == (1, "failed", "ok")
    assert f"Set {variable}" in rows[subject][1]


def packages_loaded_by(code):
    script = f"import sys\nbefore = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    names = subprocess.check_output(python(script), text=True).split()
    return {name.split(".")[0] for name in names} - sys.stdlib_module_names


def test_marks_need_only_the_standard_library_and_do_nothing_unwrapped():
    code = "import telemetry\nwith telemetry.phase('data'): telemetry.step()"
    assert packages_loaded_by(code) == {"telemetry"}


def test_wrapper_and_recorder_load_no_analysis_packages():
    code = "from telemetry import cli; cli.main(['run', 'true']); import collectors.recorder.daemon"
    loaded = packages_loaded_by(code)
    assert "collectors" in loaded
    assert not loaded & {"pandas", "numpy", "dash", "plotly"}


def test_users_own_telemetry_and_collectors_packages_stay_theirs(tmp_path):
    project = tmp_path / "project"
    for name in ("telemetry", "collectors"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("OWNER = 'user'\n")
    (project / "sitecustomize.py").write_text("OWNER = 'user'\n")
    job = python(
        "import collectors, json, sitecustomize, sys, telemetry\n"
        "sys.modules['_cluster_telemetry_probe'].timeline.step()\n"
        "print(json.dumps([each.OWNER for each in (collectors, sitecustomize, telemetry)]))"
    )
    answer = telemetry("run", "--", *job, cwd=project, env={**os.environ, "PYTHONPATH": project})
    assert json.loads(answer.stdout) == ["user"] * 3
    assert "1 rank" in answer.stderr
    assert [summary.steps for summary in summaries()] == [1]
