"""The recorder's sums spare a reader most steps, and never change what it reads."""

import shutil
from dataclasses import astuple

import numpy as np
import pytest

from collectors.probe import SPOOL_VARIABLE
from collectors.probe.records import FORMAT, PHASES
from collectors.recorder.summing import MAX_BLOCKS_PER_UPDATE, SumsWriter
from collectors.storage.recording import default_home, json_line
from collectors.storage.step_sums import BLOCK_STEPS, SUMS_HEADER
from telemetry.analysis import diagnose
from telemetry.models.counters import Span
from telemetry.stores.cache.fingerprint import fingerprint_of
from telemetry.stores.recordings import reading, store
from telemetry.stores.recordings.step_files import RECORD, StepFile
from telemetry.stores.recordings.sum_files import ROW, read_sums
from tests.collectors.jobs import python, wrapped
from tests.commands import eventually
from tests.telemetry.stores.folders import EPOCH, write_node, write_steps

RANKS, STEPS, SECONDS = 4, 3000, 0.01


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(store, "LARGE_BYTES", 0)
    monkeypatch.setattr(reading, "MAX_WINDOWS", 1)
    monkeypatch.setattr(reading, "MIN_EACH", 20)


def write_ranks(folder, work, start=0, waits=0.0, exchanges_every=1, **facts):
    """Writes a steps file for each row of `work`, in which a rank waits for the slowest."""
    numbers, random = np.arange(1, work.shape[1] + 1), np.random.default_rng(0)
    exchanges = numbers % exchanges_every == 0
    busy = work + waits
    lengths = busy.max(axis=0) + SECONDS * random.uniform(0.1, 0.2, len(numbers))
    for rank in range(len(work)):
        records = np.zeros(len(numbers), RECORD)
        records["step"], records["end"] = numbers, EPOCH + start + np.cumsum(lengths)
        records["steps"] = records["timed_steps"] = records["batches"] = 1
        records["compute"] = records["compute_cpu"] = work[rank]
        records["data"] = busy[rank] - work[rank]
        records["communication"] = (lengths - busy[rank]) * exchanges
        records["other"] = (lengths - busy[rank]) * ~exchanges
        records["collectives"], records["payload_bytes"] = exchanges, 1e6 * exchanges
        records["gradient_bytes"], records["sent_bytes"] = 1e6, np.nan
        with write_steps(folder, rank, len(work), start, 0, **facts).open("ab") as file:
            file.write(records.tobytes())


def even(steps=STEPS):
    return SECONDS * np.random.default_rng(1).uniform(0.9, 1.1, (RANKS, steps))


def rotating(steps=STEPS):
    return even(steps) * (1 + 2 * (np.arange(steps) % RANKS == np.arange(RANKS)[:, None]))


def rotating_straggler():
    write_ranks(write_node(seconds=100), rotating())


def pause():
    waits = np.zeros((RANKS, STEPS))
    waits[2, 1500] = 40
    write_ranks(write_node(seconds=78), even(), waits=waits)


def rare_exchanges():
    write_ranks(write_node(seconds=100), rotating(), exchanges_every=50)


def sweep():
    folder = write_node(seconds=140)
    write_ranks(folder, np.hstack([even(3001), rotating()]))
    for path in folder.glob("*.steps"):
        time = float(StepFile.open(path).records(slice(3000, 3001))["end"][0])
        note = {"kind": "experiment", "time": time, "step": 3001, "evaluation": 0, "checkpoint": 0}
        path.with_suffix(".notes").write_bytes(json_line({"format": FORMAT}) + json_line(note))


def restart():
    folder = write_node(seconds=150)
    write_ranks(folder, even())
    write_ranks(folder, rotating(), start=50, restart=1)


def rank_that_died():
    rotating_straggler()
    path = only_node() / "rank3-0.steps"
    path.write_bytes(path.read_bytes()[: -777 * RECORD.itemsize - 5])


def only_node():
    [folder] = default_home().glob("runs/*/*/")
    return folder


def add_sums():
    SumsWriter(only_node()).catch_up(only_node())


def read(run_id="job", attempt=None, part=None):
    """Returns a run, and how many records were read for it."""
    shutil.rmtree(default_home() / "cache", ignore_errors=True)
    counts, original = [], StepFile.records

    def counted(*arguments):
        counts.append(len(records := original(*arguments)))
        return records

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StepFile, "records", counted)
        return store.Recordings(default_home()).load(run_id, attempt, part), sum(counts)


def assert_same(run, expected):
    np.testing.assert_allclose(run.windows, expected.windows, rtol=1e-12)
    found, wanted = diagnose(run), diagnose(expected)
    for name in ("verdict", "cause", "confidence", "evidence", "missing", "advice", "steps"):
        assert getattr(found, name) == getattr(wanted, name)
    assert astuple(found.shares) == pytest.approx(astuple(wanted.shares))


@pytest.mark.parametrize(
    ("write", "asked", "take_turns"),
    [
        (rotating_straggler, {}, True),
        (rotating_straggler, {"part": Span(EPOCH + 13, EPOCH + 80)}, True),
        (pause, {}, False),
        (rare_exchanges, {}, False),
        (sweep, {"run_id": "job/1"}, False),
        (sweep, {"run_id": "job/2"}, True),
        (restart, {"attempt": 1}, False),
        (restart, {"attempt": 2}, True),
        (rank_that_died, {}, True),
    ],
)
def test_sums_give_the_windows_and_verdict_of_the_steps(write, asked, take_turns):
    write()
    expected, all_records = read(**asked)
    add_sums()
    run, records = read(**asked)
    assert_same(run, expected)
    assert records < 0.6 * all_records  # The lowest rank's are read in any case.
    found = diagnose(run)
    assert any("Ranks take turns" in line for line in found.evidence) == take_turns
    assert [each.rank for each in found.wall_clock.pauses] == [2] * (write is pause)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:30], id="cut in its header"),
        pytest.param(lambda data: data[: len(SUMS_HEADER) + 20 * ROW.itemsize], id="behind"),
        pytest.param(lambda data: data[:-1001], id="cut in a row"),
        pytest.param(
            lambda data: flipped(data, len(SUMS_HEADER) + 9 * ROW.itemsize + 38), id="bit"
        ),
        pytest.param(lambda data: data[:3000] + bytes(len(data) - 3000), id="zeros"),
        pytest.param(lambda data: data + data, id="twice"),
    ],
)
def test_spoilt_sums_change_nothing(spoil):
    rotating_straggler()
    expected, _ = read()
    add_sums()
    path = only_node() / "rank1-0.sums"
    path.write_bytes(spoil(path.read_bytes()))
    assert_same(read()[0], expected)


@pytest.mark.parametrize("work", [rotating()[:, :1234], even()], ids=["shorter", "another"])
def test_sums_that_are_ahead_of_the_steps_or_of_other_steps_change_nothing(work):
    rotating_straggler()
    add_sums()
    write_ranks(only_node(), work)
    run, _ = read()
    for path in only_node().glob("*.sums"):
        path.unlink()
    assert_same(run, read()[0])


@pytest.mark.parametrize("field", ["end", "steps", "step", *PHASES[:2]])
def test_sums_stop_before_a_bad_record_so_that_the_reader_still_finds_it(field):
    rotating_straggler()
    file = StepFile.open(only_node() / "rank1-0.steps")
    records = np.memmap(file.path, RECORD, "r+", file.offset)
    records[field][1000] = {"data": np.nan, "compute": -1}.get(field, 0)
    records.flush()
    expected, _ = read()
    add_sums()
    assert len(read_sums(file.path)) == 1000 // BLOCK_STEPS
    assert_same(read()[0], expected)


def test_sums_do_not_make_a_run_count_as_large(monkeypatch):
    rotating_straggler()
    monkeypatch.setattr(store, "LARGE_BYTES", fingerprint_of(only_node().parent).size_bytes + 1)
    add_sums()
    assert len(read()[0].windows) == RANKS * STEPS


def test_short_run_gets_no_sums():
    write_ranks(write_node(), even(2000))
    add_sums()
    assert not list(only_node().glob("*.sums"))


def test_writer_does_a_little_at_a_time_and_completes_a_file_that_was_torn_or_removed(tmp_path):
    rotating_straggler()
    add_sums()
    whole = {path.name: path.read_bytes() for path in only_node().glob("*.sums")}
    copy, writer = tmp_path / "copy", SumsWriter(only_node())
    writer.update(copy)  # It cannot be written yet.
    copy.mkdir()
    writer.update(copy)
    assert [len(read_sums(path)) for path in copy.iterdir()] == [MAX_BLOCKS_PER_UPDATE]
    next(copy.iterdir()).unlink()
    (copy / "rank0-0.sums").write_bytes(whole["rank0-0.sums"][:5001])
    for _ in range(RANKS * STEPS // BLOCK_STEPS):
        writer.update(copy)
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == whole


def test_recorder_sums_a_steps_file_in_its_spool_while_the_job_runs(tmp_path):
    write_ranks(folder := write_node(home=tmp_path / "other"), even()[:1])
    SumsWriter(folder).catch_up(folder)
    copying = f"shutil.copy({str(folder / 'rank0-0.steps')!r}, os.environ[{SPOOL_VARIABLE!r}])"
    with wrapped(python(f"import os, shutil; {copying}; input()")):
        [path] = eventually(
            lambda: [p for p in default_home().rglob("*.sums") if len(read_sums(p))]
        )
        assert (folder / path.name).read_bytes().startswith(path.read_bytes())


@pytest.mark.extended
def test_sums_of_a_real_job_give_the_verdict_of_its_steps():
    code = """
import random, time, telemetry
for _ in range(3000):
    with telemetry.phase("data"):
        time.sleep(random.choice([0.002, 0.002, 0.006]))
    with telemetry.phase("compute"):
        time.sleep(0.005)
    telemetry.step()
"""
    with wrapped(python(code)) as wrapper:
        wrapper.communicate()
    run, records = read()
    [path] = only_node().glob("*.sums")
    path.unlink()
    expected, all_records = read()
    assert_same(run, expected)
    assert records < all_records - 1000
