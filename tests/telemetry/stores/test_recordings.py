"""Finding a run by its id, and listing runs."""

import time

import pytest

from collectors.probe.records import FORMAT
from collectors.storage.recording import RUN_FILE, default_home, json_line
from collectors.storage.spool import read_facts
from telemetry.errors import TelemetryError
from tests.telemetry.stores.folders import EPOCH, load, summaries, write_run

ODD_IDS = ("../up", "/abs", "..", ".", 'it\'s "so"', "実験", "wmt", "WMT", "a*", "a@b", "x" * 200)


def test_odd_ids_stay_apart_and_inside_the_home():
    for number, run_id in enumerate(ODD_IDS, 1):
        assert write_run(run_id, steps=number).resolve().parents[1] == default_home() / "runs"
    assert [len(load(run_id).windows) for run_id in ODD_IDS] == list(range(1, len(ODD_IDS) + 1))
    assert {summary.run_id for summary in summaries()} == set(ODD_IDS)


def test_latest_is_the_run_that_started_last_counting_reruns():
    write_run("first", start=0)
    write_run("second", start=100)
    assert load("latest").run_id == "second"
    write_run("first", start=200)
    assert load("latest").run_id == "first"


def test_run_that_is_called_latest_can_still_be_opened():
    write_run("latest", start=0)
    write_run("newer", start=100)
    assert load("latest").run_id == "latest"


@pytest.mark.parametrize(
    ("asked", "hint"),
    [
        ("wmt-8", r"Did you mean wmt-7\?"),
        ("WMT-7", r"Did you mean wmt-7\?"),
        ("net", r"Did you mean resnet-sweep\?"),
        ("zzz", "The newest are resnet-sweep, wmt-7;"),
    ],
)
def test_unknown_id_lists_the_near_ones(asked, hint):
    write_run("wmt-7", start=0)
    write_run("resnet-sweep", start=100)
    with pytest.raises(TelemetryError, match=hint):
        load(asked)


def test_empty_home_says_how_to_record():
    with pytest.raises(TelemetryError, match="telemetry run"):
        load("latest")


@pytest.mark.parametrize("attempt", [-1, 0, 2])
def test_attempt_that_does_not_exist_is_refused(attempt):
    write_run()
    with pytest.raises(TelemetryError, match=f"no attempt {attempt}"):
        load(attempt=attempt)


@pytest.mark.parametrize(
    ("statuses", "state"), [((0, 0), "finished"), ((0, -9), "failed"), ((0, None), "killed")]
)
def test_run_is_in_the_worst_state_of_its_nodes(statuses, state):
    for rank, status in enumerate(statuses):
        write_run(node=f"node{rank}", rank=rank, world_size=2, status=status)
    [summary] = summaries()
    assert (summary.state, summary.nodes, summary.steps, summary.seconds) == (state, 2, 10, 12)


def test_run_with_fresh_samples_and_no_end_is_running():
    write_run(start=int(time.time()) - EPOCH, status=None)
    assert summaries()[0].state == "running"


def test_run_in_a_newer_format_does_not_hide_the_others():
    write_run("sound")
    path = write_run("newer") / RUN_FILE
    path.write_bytes(json_line(read_facts(path) | {"format": FORMAT + 1}))
    problems = []
    assert [summary.run_id for summary in summaries(problems)] == ["sound"]
    assert [str(path) in problem for problem in problems] == [True]


def test_stray_files_and_folders_in_the_home_do_no_harm():
    folder = write_run()
    (default_home() / "runs" / ".DS_Store").touch()
    (folder.parent / "notes.txt").touch()
    (folder.parent / "plots").mkdir()
    assert [summary.run_id for summary in summaries()] == ["job"]
    assert len(load().windows) == 10


def test_run_whose_folder_was_renamed_opens_under_its_new_name():
    write_run("old").parent.rename(default_home() / "runs" / "new")
    assert [summary.run_id for summary in summaries()] == ["new"]
    assert load("latest").run_id == "new"


def test_run_with_an_odd_id_and_a_lost_run_file_is_listed_and_opens():
    (write_run("実験") / RUN_FILE).unlink()
    [summary] = summaries()
    assert len(load(summary.run_id).windows) == len(load("実験").windows) == 10
