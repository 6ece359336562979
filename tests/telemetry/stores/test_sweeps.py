"""Which processes under one run id are experiments, and which are restarts."""

import sys

import pytest

from collectors.probe.records import FORMAT, MAX_EXPERIMENTS
from collectors.storage.recording import default_home, json_line
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.stores.recordings import store as recordings
from tests.commands import telemetry
from tests.telemetry.stores.folders import EPOCH, load, write_node, write_run, write_steps

NOTHING_AFTER = {"evaluation": 0, "checkpoint": 0}


def store():
    return recordings.Recordings(default_home())


def note(kind, second, step, **facts):
    return {"kind": kind, "time": EPOCH + second, "step": step, **facts}


def begins(step, start=0):
    return note("experiment", start + step + 0.5, step, **NOTHING_AFTER)


def write_process(folder, start, command="a", end="clean", notes=(), steps=10, **facts):
    path = write_steps(folder, start=start, steps=steps, **facts).with_suffix(".notes")
    last = note("exit", start + steps + 1, steps, failed=end == "failed", **NOTHING_AFTER)
    lines = [{"format": FORMAT, "command": command}, *notes, *[last] * (end != "killed")]
    path.write_bytes(b"".join(map(json_line, lines)))
    return path


def shape():
    summary = store().summary("job")
    return summary.experiments, summary.attempts


SWEEP, RESTART = (2, 1), (0, 2)
RESUMES = {"notes": [note("resumed", 20, 0)]}


@pytest.mark.parametrize(
    ("end", "second", "expected"),
    [
        pytest.param("clean", {"command": "b"}, SWEEP, id="other arguments"),
        pytest.param("clean", {}, SWEEP, id="the same command again"),
        pytest.param("failed", {"command": "b"}, SWEEP, id="one experiment fails"),
        pytest.param("clean", {"command": "b", **RESUMES}, SWEEP, id="each loads an optimizer"),
        pytest.param("failed", {}, RESTART, id="a retry"),
        pytest.param("killed", {}, RESTART, id="a change of members"),
        pytest.param("failed", {"command": "b", **RESUMES}, RESTART, id="a retry with --resume"),
        pytest.param("clean", RESUMES, RESTART, id="it saves and exits when preempted"),
        pytest.param("clean", {"command": "b", "restart": 1}, RESTART, id="torchrun says so"),
    ],
)
def test_second_process_is_an_experiment_unless_it_takes_up_the_first(end, second, expected):
    folder = write_node(seconds=40)
    write_process(folder, 0, end=end)
    write_process(folder, 20, **second)
    assert shape() == expected


def test_processes_that_run_side_by_side_are_no_restarts():
    folder = write_node(seconds=40)
    for start in (0, 2):
        write_process(folder, start, end="killed")
    assert shape() == SWEEP


def write_distributed_sweep(start=0, experiments=3, skew=0):
    for rank, node in enumerate("ab"):
        own = start + skew * rank
        folder = write_node(node=node, start=own, seconds=20 * experiments)
        for turn in range(experiments):
            write_process(
                folder, own + 20 * turn, str(turn), steps=5 + turn, rank=rank, world_size=2
            )


@pytest.mark.parametrize("skew", [0, 300])
def test_experiment_joins_its_ranks_and_has_its_own_time_on_each_node(skew):
    write_distributed_sweep(skew=skew)
    run = load("job/2")
    assert (run.run_id, [rank.node for rank in run.ranks]) == ("job/2", ["a", "b"])
    assert list(run.windows["step"]) == [*range(1, 7)] * 2
    for node, start in zip(run.nodes, (EPOCH + 20, EPOCH + 20 + skew), strict=True):
        assert node.span == (start, start + 6)
        for trace in node.counters.traces.values():
            assert start - 1 <= trace.times[0] <= start
            assert start + 6 <= trace.times[-1] <= start + 7
            assert len(trace.times) >= 7


def test_sweep_lists_its_experiments_and_stands_for_the_newest():
    write_distributed_sweep()
    listed = [(e.run_id, e.started - EPOCH, e.seconds, e.steps) for e in store().experiments("job")]
    assert listed == [("job/1", 0, 5, 5), ("job/2", 20, 6, 6), ("job/3", 40, 7, 7)]
    assert store().summary("job/2") == store().experiments("job")[1]
    assert (store().summary("job").steps, load("job").run_id) == (18, "job/3")
    with pytest.raises(TelemetryError, match="job has no experiment 4: it has 1 to 3"):
        load("job/4")


def test_sweep_is_opened_once_and_keeps_its_damage():
    folder = write_node(seconds=60)
    write_process(folder, 0, notes=[begins(5)])
    (folder / "rank0-torn.steps").write_text("?\n")
    held = store().with_run_open("job")
    write_process(folder, 20, "b")
    assert (len(held.experiments("job")), len(store().experiments("job"))) == (2, 3)
    for name in ("job/1", "job/2"):
        assert held.load(name).windows.equals(load(name).windows)
        assert held.load(name).warnings == load(name).warnings != ()


def test_restart_inside_a_sweep_is_an_attempt_of_that_experiment():
    folder = write_node(seconds=80)
    write_process(folder, 0, "a")
    write_process(folder, 20, "b", end="killed", steps=4)
    write_process(folder, 40, "b", restart=1)
    write_process(folder, 60, "c", end="failed")
    listed = [(each.attempts, each.seconds, each.state) for each in store().experiments("job")]
    assert listed == [(1, 10, "finished"), (2, 30, "finished"), (1, 10, "failed")]
    assert [len(load("job/2", attempt).windows) for attempt in (1, 2)] == [4, 10]
    assert shape() == (3, 1)


def test_sweep_that_is_run_again_is_a_new_attempt_of_each_experiment():
    write_distributed_sweep()
    write_distributed_sweep(start=1000, experiments=2)
    assert shape() == (2, 2)
    assert [each.attempts for each in store().experiments("job", attempt=1)] == [1, 1, 1]
    assert (load("job/2").attempt, load("job/2").clock.span.start) == (2, EPOCH + 1020)
    assert load("job", attempt=1).run_id == load("job/3", attempt=1).run_id == "job/3"
    with pytest.raises(TelemetryError, match=r"has not reached experiment 3.*--attempt 1"):
        load("job/3")


def test_run_whose_own_id_ends_in_a_number_comes_first():
    write_distributed_sweep()
    write_run("job/2", steps=11)
    write_run("plain")
    assert len(load("job/2").windows) == 11
    assert store().experiments("plain") == store().experiments("job/1") == []
    assert store().summary("plain/1") is None


def test_last_experiment_of_a_killed_sweep_keeps_the_time_in_which_it_hung():
    write_process(write_node(seconds=60, status=None), 0, end="killed", notes=[begins(5)])
    assert [each.state for each in store().experiments("job")] == ["finished", "killed"]
    assert (load("job/2").is_finished, load("job/2").clock.span.end) == (False, EPOCH + 60)


def test_process_that_makes_models_without_end_is_one_run():
    notes = [begins(5 * number) for number in range(1, MAX_EXPERIMENTS + 1)]
    write_process(write_node(), 0, steps=5 * MAX_EXPERIMENTS + 5, notes=notes)
    assert shape() == (0, 1)


def test_large_sweep_is_kept_an_experiment_at_a_time_with_all_its_notes(monkeypatch):
    notes = [
        begins(4),
        note("data", 5, 5, samples=100, bytes=800, batch_size=8, batches=1),
        note("plan", 4.6, 4, steps=50),
        note("values", 6, 6, values={"loss": 0.5}),
        note("saved", 7, 7, files={"/x/model.pt": 9}, seconds=0.5),
    ]
    write_process(write_node(), 0, notes=notes)

    def told(run):
        curves = [(each.name, *each.steps, *each.values) for each in run.curves]
        return len(run.windows), run.given, curves, run.checkpoints, run.training_set

    whole = [told(load(f"job/{number}")) for number in (1, 2)]
    assert whole[1][1].stated == {"planned_steps": 50, "samples_per_step": 8}
    assert (whole[0][2], whole[1][2], whole[1][3][0].step) == ([], [("loss", 2, 0.5)], 3)
    monkeypatch.setattr(recordings, "LARGE_BYTES", 0)
    for _ in ("read", "kept"):
        assert [told(load(f"job/{number}")) for number in (1, 2)] == whole
    part = store().load("job/2", part=Span(EPOCH + 6, EPOCH + 8))
    assert list(part.windows["step"]) == [2, 3, 4]


@pytest.mark.parametrize(
    "line",
    [
        b"\0\0\0\n",
        b"[]\n",
        json_line(note("saved", 1, 1, files=[1])),
        json_line(note("values", 1, 1, values={"loss": "low"})),
        json_line(note("experiment", 1, -4, **NOTHING_AFTER)),
        json_line(note("data", 1, 1, batch_size=1e400)),
    ],
)
def test_damaged_note_is_named_and_costs_no_other(line):
    path = write_process(write_node(), 0, notes=[begins(5)])
    path.write_bytes(path.read_bytes() + line + b'{"kind":"sa')
    assert shape() == SWEEP
    (warning,) = load("job/1").warnings
    assert warning.startswith(f"{path} is damaged")


LOOP = """
import os, sys, telemetry
for _ in range(5):
    telemetry.step()
if sys.argv[1] != "fine" and not os.path.exists(sys.argv[1]):
    open(sys.argv[1], "w").close()
    sys.exit(3) if sys.argv[1] == "exits" else 1 / 0
"""


def test_shell_loop_with_retries_gives_one_experiment_for_each_turn(tmp_path):
    (tmp_path / "train.py").write_text(LOOP)
    retried = f"until {sys.executable} train.py $x; do :; done"
    script = f"for x in fine exits raises fine; do {retried}; done"
    job = telemetry("run", "--run-id", "job", "--", "sh", "-c", script, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    listed = [(each.attempts, each.state) for each in store().experiments("job")]
    assert listed == [(1, "finished"), (2, "finished"), (2, "finished"), (1, "finished")]
