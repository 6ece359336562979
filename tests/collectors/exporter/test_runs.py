import fcntl
import gc
import json
import os
import shutil
import sys

import pytest

from collectors.exporter import runs
from collectors.exporter.readers import SILENT_SECONDS
from collectors.exporter.runs import KEEP_SECONDS, MAX_RANKS, MAX_RUNS, SpooledRuns
from collectors.probe.records import FORMAT
from tests.collectors.exporter.spools import header, record


@pytest.fixture
def small_reads(monkeypatch):
    monkeypatch.setattr(runs, "MAX_RECORDS_PER_READ", 10)


def test_a_spool_that_does_not_exist_yet_is_no_fault(spool):
    assert spool.read().by("reason", "spool_skipped_files") == {"limit": 0, "damaged": 0}
    spool.run().steps(3)
    assert spool.read().values("steps_total") == [3]


def test_a_finished_run_stays_to_be_scraped_and_then_goes(spool):
    spool.run().steps(5).finish()
    spool.now += KEEP_SECONDS - 1
    shown = spool.read()
    assert (shown.states(), shown.values("steps_total")) == (["finished"], [5])
    spool.now += 2
    assert {name for name, *_ in spool.read()} == {"telemetry_spool_skipped_files"}


def test_a_run_that_falls_silent_is_shown_as_killed_and_then_goes(spool):
    spool.run().steps(5).report()
    assert spool.read().states() == ["running"]
    spool.now += SILENT_SECONDS + 1
    assert spool.read().states() == ["killed"]
    spool.now += KEEP_SECONDS
    assert spool.read().states() == []


def test_a_silent_run_whose_processes_live_is_stalled_and_not_killed(spool):
    run = spool.run().steps(5).report().write("live.lock", b"")
    with open(run.folder / "live.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for _ in range(4):
            spool.now += KEEP_SECONDS / 2
            assert spool.read().states() == ["running"]
    assert spool.read().states() == ["killed"]


def test_a_run_that_steps_on_without_its_recorder_stays(spool):
    run = spool.run().steps(5).report()
    began = spool.now
    spool.now = run.now = began + 2 * KEEP_SECONDS
    run.steps(9, first=6)
    os.utime(run.folder, (began, began))
    shown = spool.read()
    assert (shown.states(), shown.values("steps_total")) == (["running"], [9])


def test_runs_of_another_host_name_are_served_only_on_request(spool):
    spool.run("here").steps(1)
    spool.run("in a pod", host="pod-7").steps(1)
    assert set(spool.read().by("run_id")) == {"here"}
    spool.source = SpooledRuns(spool.root, None)
    assert set(spool.read().by("run_id")) == {"here", "in a pod"}


def test_a_file_that_arrives_byte_by_byte_is_counted_exactly(spool):
    run, counts = spool.run(), []
    for byte in header() + record(1, spool.now) + record(2, spool.now):
        run.write("rank0.steps", bytes([byte]))
        shown = spool.read()
        assert shown.skipped("damaged") == 0
        counts += shown.values("step_phase_seconds_total", phase="compute")
    assert counts == [0.25] * len(record(1, 0)) + [0.5]


@pytest.mark.usefixtures("small_reads")
def test_a_restarted_collector_shows_nothing_of_a_rank_until_it_has_caught_up(spool):
    spool.run().steps(95).report()
    before = [spool.read() for _ in range(12)][-1]
    spool.restart_collector()
    after = [spool.read() for _ in range(12)]
    assert {value for shown in after for value in shown.values("steps_total")} == {95}
    assert after[0].values("steps_total") == []
    assert after[-1] == before


@pytest.mark.usefixtures("small_reads")
def test_a_file_that_cannot_be_opened_for_a_moment_loses_nothing(spool):
    run = spool.run().steps(25)
    path, aside = run.folder / "rank0.steps", run.folder / "aside"
    spool.read()
    path.rename(aside)
    path.symlink_to("./" * 1000 + "aside")
    shown = spool.read()
    assert (shown.values("steps_total"), shown.skipped("damaged")) == ([], 1)
    aside.replace(path)
    assert [spool.read().values("steps_total") for _ in range(2)] == [[], [25]]


@pytest.mark.usefixtures("small_reads")
def test_a_job_that_steps_faster_than_it_is_read_is_still_shown(spool):
    run = spool.run().steps(20)
    for first in (21, 41, 61):
        shown = spool.read()
        run.steps(first + 19, first=first)
    assert shown.values("steps_total") == [30]


@pytest.mark.usefixtures("small_reads")
def test_an_end_is_announced_only_with_the_last_steps_however_long_they_take(spool):
    run = spool.run().steps(5)
    spool.read()
    run.steps(60, first=6).finish()
    while (shown := spool.read()).states() == ["running"]:
        spool.now += KEEP_SECONDS / 2
    assert (shown.states(), shown.values("steps_total")) == (["finished"], [60])


@pytest.mark.usefixtures("small_reads")
def test_a_long_backlog_does_not_hold_up_another_run(spool):
    spool.run("long").steps(500)
    spool.run("short").steps(4)
    assert spool.read().by("run_id") == {"short": 4}


def test_only_the_lowest_rank_has_a_histogram(spool):
    spool.run().steps(4, rank=10).steps(4, rank=9)
    assert spool.read().by("rank", "step_duration_seconds_count") == {"9": 4}


def test_a_burst_of_short_runs_does_not_push_out_a_long_one(spool):
    spool.run("long").steps(7).report()
    spool.now += 1
    for number in range(MAX_RUNS + 5):
        spool.run(f"short-{number}").steps(1).finish()
    shown = spool.read()
    assert (len(shown.states()), shown.skipped("limit")) == (MAX_RUNS, 6)
    assert shown.by("run_id")["long"] == 7


def test_live_runs_and_ranks_beyond_the_limits_do_not_take_turns(spool):
    wide = spool.run("wide")
    for rank in range(MAX_RANKS):
        wide.steps(1, rank=rank)
    for number in range(MAX_RUNS - 1):
        spool.run(f"live-{number}")
    before = spool.read()
    spool.now = wide.now = spool.now + 1
    wide.steps(1, rank=MAX_RANKS)
    spool.run("late")
    after = spool.read()
    assert after.by("rank") == before.by("rank")
    assert after.by("run_id", "run_state").keys() == before.by("run_id", "run_state").keys()
    assert after.skipped("limit") == 2


def test_long_sweep_counts_each_experiment_and_leaves_room_for_other_runs(spool):
    sweep, other, seen = spool.run("sweep"), spool.run("other").steps(3), {}
    for number in range(41):
        spool.now = sweep.now = other.now = spool.now + 200
        for rank in range(8):
            steps = header(rank, spool.now) + record(1, spool.now) + record(2, spool.now)
            sweep.write(f"rank{rank}-{number}.steps", steps)
        other.report()
        shown = spool.read()
        seen |= shown.by("first_step", run_id="sweep", rank="7")
    assert list(seen.values()) == [2] * 41
    assert (shown.values("steps_total", run_id="other"), shown.skipped("limit")) == ([3], 0)


def test_two_files_that_claim_one_series_do_not_take_turns(spool):
    run = spool.run().steps(3).write("twin.steps", header() + record(1, spool.now))
    before = spool.read().values("steps_total")
    run.now += 1
    run.steps(4, first=4)
    assert spool.read().values("steps_total") == before == [1]


def test_a_copy_of_a_runs_folder_does_not_double_its_series(spool):
    run = spool.run().steps(3)
    shutil.copytree(run.folder, f"{run.folder}0")
    shown = spool.read()
    assert (shown.values("steps_total"), shown.skipped("damaged")) == ([3], 1)


def test_ten_thousand_short_runs_leave_memory_and_series_flat(spool):
    """Runs come every 6 s. Folders are used again, as making them is most of the test's time."""
    batch, seen, series, blocks, descriptors = 50, 0, set(), [], []
    folders = [spool.run().steps(3).finish() for _ in range(2 * batch)]
    for first in range(0, 10_000, batch):
        spool.now += KEEP_SECONDS + 1
        folders = folders[batch:] + folders[:batch]
        for number, run in enumerate(folders[:batch], first):
            run.folder = run.folder.rename(run.folder.with_name(f"short@node@{number}"))
            with open(run.folder / "run.json", "r+") as file:
                facts = {"format": FORMAT, "run_id": f"short-{number:05}", "started": spool.now}
                file.write(json.dumps(facts).ljust(100))
            os.utime(run.folder, (spool.now, spool.now))
        shown = spool.read()
        seen += len(shown.by("run_id").keys() & {f"short-{first + n:05}" for n in range(batch)})
        series.add(len(shown))
        descriptors.append(len(os.listdir("/proc/self/fd")))
        if first in (1000, 9950):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert (seen, len(series)) == (10_000, 1)
    assert blocks[1] - blocks[0] < 2000  # One object kept for each run would add 9,000.
    assert descriptors[-1] <= descriptors[0]
