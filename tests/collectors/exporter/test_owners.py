"""Whatever one user leaves in the spool, another's run is served as it would have been."""

import json
import math
import os
import random

import pytest

from collectors.exporter import runs
from collectors.exporter.collector import NodeCollector
from tests.collectors.exporter.scrapes import parsed
from tests.collectors.exporter.spools import ALICE, MALLORY, header, needs_root, record
from tests.commands import eventually

pytestmark = needs_root
FILES = ("run.json", "job-counters.json", "rank0.steps")
CPU = "telemetry_job_cpu_seconds_total"


def owned_by(uid, shown):
    return [sample for sample in shown if sample[1].get("owner") == str(uid)]


@pytest.fixture
def alices(spool):
    run = spool.run(user=ALICE).steps(12).report(samples=[[CPU, {}, 3.5]])
    spool.give(ALICE)
    return run


@pytest.fixture
def unharmed(spool, alices):
    """Reads the spool, and checks Alice's run in it, for an old collector and a new one."""
    expected = owned_by(ALICE, spool.read())
    assert (CPU, 3.5) in [(name, value) for name, _, value in expected]

    def read(give=True):
        if give:
            spool.give(MALLORY)
        assert owned_by(ALICE, spool.read()) == expected
        spool.restart_collector()
        shown = spool.read()
        assert owned_by(ALICE, shown) == expected
        return shown

    return read


def test_the_same_run_id_and_a_claim_of_ownership_make_a_separate_run(spool, unharmed):
    claim = [CPU, {"owner": str(ALICE), "run_id": "job", "node": "other"}, 99]
    spool.run(user=MALLORY, owner=str(ALICE), uid=ALICE).steps(999).report("failed", [claim])
    assert unharmed().by("owner") == {str(ALICE): 12, str(MALLORY): 999}


def test_a_folder_named_after_another_user_stays_its_makers(spool, unharmed):
    spool.run(user=MALLORY).steps(999)
    spool.give(MALLORY)
    spool.user(MALLORY).rename(spool.user(f"{ALICE}-1"))
    assert unharmed(give=False).by("owner")[str(MALLORY)] == 999


def test_a_job_cannot_publish_the_nodes_metrics(spool, unharmed):
    forged = [["telemetry_memory_size_bytes", {}, 1], ["up", {}, 0], [CPU, {}, math.nan]]
    spool.run(user=MALLORY).report(samples=forged)
    names = {name for name, *_ in owned_by(MALLORY, unharmed())}
    assert names == {"telemetry_run_state", "telemetry_run_sample_timestamp_seconds"}


def sparse(path, _):
    with open(path, "wb") as file:
        file.truncate(1 << 36)


SPOILERS = {
    "garbage": lambda path, _: path.write_bytes(random.Random(1).randbytes(9000)),
    "nested": lambda path, _: path.write_text("[" * 100_000 + "\n"),
    "not an object": lambda path, _: path.write_text("[1]".ljust(200) + "\n"),
    "a later format": lambda path, _: path.write_bytes(header(format=2)),
    "huge": sparse,
    "fifo": lambda path, _: os.mkfifo(path),
    "folder": lambda path, _: path.mkdir(),
    "symlink": lambda path, theirs: path.symlink_to(theirs),
    "hard link": lambda path, theirs: path.hardlink_to(theirs),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("kind", SPOILERS)
def test_a_spoilt_file_costs_only_what_it_held(spool, alices, unharmed, name, kind):
    run = spool.run(user=MALLORY).steps(5).report(samples=[[CPU, {}, 1]])
    spool.give(MALLORY)
    (run.folder / name).unlink()
    SPOILERS[kind](run.folder / name, alices.folder / name)
    if kind != "hard link":
        spool.give(MALLORY)
    shown = unharmed(give=False)
    assert shown.values("steps_total", owner=str(MALLORY)) == [5] * (name == "job-counters.json")
    assert shown.values("job_cpu_seconds_total", owner=str(MALLORY)) == [1] * (name == FILES[2])


def test_links_to_another_users_folders_are_not_followed(spool, alices, unharmed):
    spool.user(MALLORY).mkdir()
    (spool.user(MALLORY) / alices.folder.name).symlink_to(alices.folder)
    spool.user("link").symlink_to(spool.user(ALICE))
    os.lchown(spool.user("link"), MALLORY, MALLORY)
    shown = unharmed()
    assert (owned_by(MALLORY, shown), shown.skipped("damaged")) == ([], 2)


def test_files_planted_in_another_users_folder_are_not_served(spool, alices, unharmed):
    planted = spool.run("planted", user=ALICE).steps(5)
    alices.steps(999, rank=1)
    for path in (planted.folder, alices.folder / "rank1.steps"):
        os.chown(path, MALLORY, MALLORY)
    assert unharmed(give=False).skipped("damaged") == 2


def test_what_a_container_writes_as_root_belongs_to_the_folders_owner(spool, alices):
    alices.steps(4, rank=1)
    assert spool.read().by("rank", owner=str(ALICE)) == {"0": 12, "1": 4}


@pytest.mark.parametrize(
    "values",
    [{"step": 2}, {"steps": 0}, {"compute": math.nan}, {"data": math.inf}, {"end": -1.0}],
    ids=str,
)
def test_counting_stops_at_a_record_that_is_no_step(spool, unharmed, values):
    bad = record(**{"step": 4, "end": spool.now, **values})
    spool.run(user=MALLORY).steps(3).write("rank0.steps", bad).steps(9, first=5).finish()
    shown = unharmed()
    assert (shown.by("owner")[str(MALLORY)], shown.skipped("damaged")) == (3, 1)
    assert shown.states(owner=str(MALLORY)) == ["finished"]


@pytest.mark.parametrize("run_id", ["", "a\nb", "x" * 201, "\ud800", 7, ["job"], None], ids=ascii)
def test_a_run_whose_id_is_not_text_is_left_out(spool, unharmed, run_id):
    spool.run(run_id, user=MALLORY).steps(1)
    shown = unharmed()
    assert (owned_by(MALLORY, shown), shown.skipped("damaged")) == ([], 1)


def test_odd_labels_stay_inside_their_quotes(spool, unharmed):
    run_id = f'job",owner="{ALICE}"}} 1 \\ é'
    odd = header(device='a"\n\ud800\\', gpu="x" * 999, threads={"a": 1}) + record(1, spool.now)
    spool.run(run_id, user=MALLORY).write("rank0.steps", odd)
    unharmed()
    collector = NodeCollector("node", {"runs": spool.source})

    def scrape():
        collector.refresh()
        return parsed(collector.page("")[0].decode())

    [(labels, _)] = eventually(lambda: scrape().where("rank_info", owner=str(MALLORY)))
    assert (labels["run_id"], labels["device"], labels["gpu"]) == (run_id, 'a"??\\', "x" * 64)


def test_a_flood_of_runs_ranks_and_series_is_cut_off_at_its_makers_limits(spool, unharmed):
    spool.now += 1
    many = [["telemetry_job_tcp_segments_total", {"path": str(n)}, 1] for n in range(300)]
    for number in range(runs.MAX_RUNS + 6):
        run = spool.run(f"flood-{number}", user=MALLORY).report(samples=many)
        for rank in range(6):
            run.steps(1, rank=rank)
    shown = unharmed()
    assert len(shown.states(owner=str(MALLORY))) == runs.MAX_RUNS
    assert len(shown.values("steps_total", owner=str(MALLORY))) == runs.MAX_RANKS
    assert len(shown.values("job_tcp_segments_total")) == runs.MAX_JOB_SERIES
    assert shown.skipped("limit") == 6 + 6 * runs.MAX_RUNS - runs.MAX_RANKS


def test_a_flood_of_names_hides_no_one_else(spool, unharmed, monkeypatch):
    monkeypatch.setattr(runs, "MAX_ENTRIES_PER_SEARCH", 20)
    spool.user(MALLORY).mkdir()
    for number in range(300):
        (spool.user(MALLORY) / f"junk@node@{number}").touch()
        spool.user(f"junk-{number}").mkdir()
        os.chown(spool.user(f"junk-{number}"), MALLORY, MALLORY)
    assert unharmed().skipped("limit") == 301 - runs.MAX_FOLDERS + 1


def test_a_crowded_folder_is_searched_less_often_and_the_others_as_before(spool, monkeypatch):
    monkeypatch.setattr(runs, "ENTRIES_PER_SECOND", 10)
    for uid, junk in ((ALICE, 0), (MALLORY, 50)):
        spool.user(uid).mkdir(parents=True)
        for number in range(junk):
            (spool.user(uid) / str(number)).touch()
        spool.give(uid)
    spool.read()
    for uid in (ALICE, MALLORY):
        spool.run(user=uid).steps(1)
        spool.give(uid)
    assert set(spool.read().by("owner")) == {str(ALICE)}
    spool.now += 6
    assert set(spool.read().by("owner")) == {str(ALICE), str(MALLORY)}


def test_one_users_backlog_does_not_use_up_anothers_reads(spool, unharmed, monkeypatch):
    monkeypatch.setattr(runs, "MAX_RECORDS_PER_READ", 20)
    monkeypatch.setattr(runs, "MAX_JOB_BYTES_PER_READ", 200)
    run = spool.run(user=MALLORY).steps(500)
    run.write("job-counters.json", json.dumps(list(range(999))).encode())
    assert unharmed().values("steps_total", owner=str(MALLORY)) == []
