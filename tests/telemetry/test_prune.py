import os
import subprocess
import sys
import time

import pytest

from collectors.storage.recording import RUN_FILE, default_home, json_line
from tests.collectors.jobs import recorded_ranks, recorders, stepping_until, wrapped
from tests.commands import eventually, telemetry
from tests.telemetry.stores.folders import summaries, write_run


def aged(folder, days):
    for path in folder.parent.rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)
    return folder


def left():
    return sorted(each.run_id for each in summaries())


def test_old_runs_are_listed_and_only_deleted_when_told():
    odd = "../o'dd <b>ид"
    for run_id, days in (("old", 31), (odd, 400), ("new", 29)):
        aged(write_run(run_id), days)
    (default_home() / "cache").mkdir()
    for name in ("old.0.npz", "older.0.npz"):
        (default_home() / "cache" / name).touch()
    listed = telemetry("prune").stdout
    assert (odd in listed, "old" in listed, "new" in listed) == (True, True, False)
    assert "Add --delete to delete 2 runs" in listed
    assert left() == [odd, "new", "old"]
    assert "Deleted 2 runs" in telemetry("prune", "--delete").stdout
    assert left() == ["new"]
    assert sorted(path.name for path in default_home().glob("*/*")) == ["new", "older.0.npz"]
    assert "Nothing older than 30 days" in telemetry("prune").stdout
    telemetry("prune", "--older-than", "4w", "--delete")
    assert left() == []


def test_named_runs_go_at_any_age_and_one_wrong_name_deletes_none():
    write_run("a"), write_run("b")
    answer = telemetry("prune", "a", "..", "--delete")
    assert (answer.returncode, "'..'" in answer.stderr, left()) == (1, True, ["a", "b"])
    telemetry("prune", "a", "a", "--delete")
    assert left() == ["b"]


def test_sweep_that_was_wrapped_one_by_one_goes_by_its_name():
    for run_id in ("sweep/1", "sweep/2", "sweeper"):
        write_run(run_id)
    telemetry("prune", "sweep", "--delete")
    assert left() == ["sweeper"]


@pytest.mark.parametrize("age", ["30", "6m", "0d"])
def test_age_that_could_be_misread_is_refused(age):
    aged(write_run(), 1)
    assert (telemetry("prune", "--older-than", age, "--delete").returncode, left()) == (2, ["job"])


def test_folder_that_is_no_run_is_never_touched():
    (folder := default_home() / "runs/board/step100").mkdir(parents=True)
    aged(folder, 90)
    statuses = [telemetry("prune", *named, "--delete").returncode for named in ([], ["board"])]
    assert (statuses, folder.exists()) == ([0, 1], True)


def test_run_on_this_node_is_kept_however_long_it_has_been_silent(tmp_path):
    with wrapped(stepping_until(tmp_path / "stop")) as wrapper:
        eventually(recorded_ranks)
        [recorder] = recorders(wrapper)
        recorder.suspend()
        aged(next(default_home().glob("runs/job/*")), 90)
        said = telemetry("prune", "--delete").stdout
        recorder.resume()
    assert ("Keeping job: it is running" in said, left()) == (True, ["job"])


@pytest.mark.parametrize(("days", "kept"), [(0.9, ["job"]), (1.1, [])])
def test_run_that_has_not_ended_on_another_node_is_kept_for_a_day(days, kept):
    write_run(node="a")
    aged(write_run(node="b", status=None), days)
    telemetry("prune", "job", "--delete")
    assert left() == kept


def test_newer_formats_and_links_are_left_alone(tmp_path):
    (write_run("newer") / RUN_FILE).write_bytes(json_line({"format": 99}))
    elsewhere = write_run("linked", home=tmp_path / "elsewhere")
    (default_home() / "runs/linked").symlink_to(elsewhere.parent)
    said = telemetry("prune", "newer", "linked", "--delete").stdout
    assert said.count("Keeping") == len(list(default_home().glob(f"runs/*/*/{RUN_FILE}"))) == 2


def test_it_works_on_a_node_without_pandas():
    write_run("Job 1")
    code = "import sys; sys.modules['numpy'] = None; from telemetry import cli; exit(cli.main())"
    subprocess.run([sys.executable, "-c", code, "prune", "Job 1", "--delete"], check=True)
    assert left() == []
