"""What the probes noted of their collectives."""

import pytest

from telemetry.models.run import CollectiveTraffic
from telemetry.stores.recordings import store as recordings
from tests.telemetry.stores.folders import load, write_node
from tests.telemetry.stores.test_sweeps import begins, note, write_process

GROUP = {"kind": "all-gather", "ranks": "0-7", "size": 8, "leaves_node": None}
GROUP |= {"carries": "parameters", "calls": 120, "bytes": 1.2e9}
TRAFFIC = CollectiveTraffic("all-gather", "0-7", 8, None, "parameters", 15.0, 1.5e8)


def collectives(step, steps=None, **changes):
    steps = step if steps is None else steps
    return note("collectives", step + 0.1, step, steps=steps, groups=[GROUP | changes])


@pytest.mark.parametrize("large_bytes", [recordings.LARGE_BYTES, 0])
def test_lowest_ranks_newest_note_is_given_for_each_step(large_bytes, monkeypatch):
    monkeypatch.setattr(recordings, "LARGE_BYTES", large_bytes)
    folder = write_node()
    write_process(folder, 0, notes=[collectives(9)], rank=1, world_size=2)
    write_process(folder, 0, notes=[collectives(2), collectives(8)], rank=0, world_size=2)
    assert load().collectives == load().collectives == (TRAFFIC,)


def test_each_experiment_has_its_own():
    notes = [collectives(4), begins(10), collectives(18, steps=8)]
    write_process(write_node(seconds=22), 0, notes=notes, steps=20)
    assert load("job/1").collectives[0].calls_per_step == 30
    assert load("job/2").collectives == (TRAFFIC,)


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": 3},
        {"ranks": "\x1b[2J"},
        {"size": 0},
        {"leaves_node": "yes"},
        {"carries": []},
        {"calls": -1},
        {"bytes": float("nan")},
    ],
)
def test_damaged_note_is_reported_and_the_one_before_stands(changes):
    write_process(write_node(), 0, notes=[collectives(8), collectives(9, **changes)])
    run = load()
    assert (run.collectives, len(run.warnings)) == ((TRAFFIC,), 1)


def test_note_from_before_the_first_step_gives_nothing():
    write_process(write_node(), 0, notes=[collectives(0)])
    assert load().collectives == ()
