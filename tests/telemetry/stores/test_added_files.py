"""Files that are imported into a run that was recorded."""

import json
import os

import pytest

from collectors.metrics import CPU_SECONDS, GPU_UTILIZATION, LINK_BYTES
from collectors.storage.recording import default_home, run_folder
from dashboards.addresses import Address
from dashboards.repository import RunRepository
from telemetry.cli.selection import local_stores
from telemetry.models.counters import Span
from telemetry.stores.archives.store import Archives
from telemetry.stores.lookup import find
from telemetry.stores.recordings import store as recordings
from tests.telemetry.importers import samples
from tests.telemetry.importers.conftest import user  # noqa: F401
from tests.telemetry.stores import folders
from tests.telemetry.stores.folders import EPOCH, write_node, write_run, write_steps

STEPS = 40


@pytest.fixture
def person(user):  # noqa: F811
    return user


def log(start=0, first_loss=5.0, is_dated=True, seconds=0.9):
    """A log that claims 0.9 s a step, where the probe saw 1 s."""
    rows = (
        {"step": step, "loss": first_loss / step, "step_time": seconds}
        | ({"timestamp": EPOCH + start + seconds * step} if is_dated else {})
        for step in range(1, STEPS + 1)
    )
    return samples.lines(map(json.dumps, rows))


def nmon(host):
    return samples.nmon(host, late=EPOCH - samples.START)


def load(run_id="job", attempt=None, part=None):
    store, summary = find(local_stores(), run_id)
    return store.load(summary.run_id, attempt, part)


def first_losses(run):
    return [curve.values[0] for curve in run.curves]


@pytest.mark.parametrize("large_bytes", [recordings.LARGE_BYTES, 0], ids=["small", "cached"])
def test_log_adds_its_curves_and_leaves_the_diagnosis_alone(person, monkeypatch, large_bytes):
    monkeypatch.setattr(recordings, "LARGE_BYTES", large_bytes)
    folder = write_run(steps=STEPS)
    recorded = {path: path.read_bytes() for path in folder.iterdir()}
    before = person.ask("diagnose", "job")

    assert "Added to the recording" in person.imports(log())["notes"][-1]

    after = person.ask("diagnose", "job")
    assert after.pop("summary") != before.pop("summary")
    assert after == before
    assert first_losses(load()) == [5.0]
    assert {path: path.read_bytes() for path in folder.iterdir()} == recorded


def test_log_gives_the_steps_that_the_probe_did_not_see(person):
    write_node(seconds=STEPS)
    person.imports(log())
    assert person.ask("diagnose", "job")["step_seconds"]["mean"] == pytest.approx(0.9)
    assert person.type("runs")[1].count("job") == 1
    assert f"1 {STEPS} 1 finished" in person.type("runs")[1]
    assert load(part=Span(EPOCH, EPOCH + 9.5)).windows["step"].max() == 10


def test_log_without_dates_that_was_copied_later_still_joins(person):
    write_node(seconds=STEPS)
    person.imports(log(is_dated=False))
    run = load()
    assert first_losses(run) == [5.0]
    assert run.windows["end"].max() == pytest.approx(EPOCH + STEPS)


def test_log_without_dates_does_not_join_an_attempt_that_began_after_it(person):
    write_run(steps=STEPS)
    os.utime(person.save("log", log(is_dated=False)), (EPOCH + STEPS, EPOCH + STEPS))
    person.ask("import", "job", "log")
    write_run(start=1000, steps=STEPS)
    assert (first_losses(load(attempt=1)), first_losses(load())) == ([5.0], [])


def test_each_attempt_takes_the_log_of_its_own_time(person):
    write_run(steps=STEPS)
    write_run(start=1000, steps=STEPS)
    assert "attempt 1 of the recording" in person.imports(log())["notes"][-1]
    assert (first_losses(load()), load().warnings) == ([], ())
    person.imports(log(start=1000, first_loss=3.0, seconds=0.95))
    assert (first_losses(load(attempt=1)), first_losses(load())) == ([5.0], [3.0])


def test_log_of_another_time_is_not_used_and_import_says_so(person):
    write_run(steps=STEPS)
    said = person.type("import", "job", person.save("old.jsonl", log(start=-500_000)))[1]
    assert "The values in old.jsonl are not used" in said
    assert "--start old.jsonl=2023-11-14T22:13:20" in said
    assert first_losses(load()) == []
    person.ask("import", "job", "old.jsonl", "--start", "old.jsonl=2023-11-14T22:13:20")
    assert first_losses(load()) == [5.0]


def test_capture_adds_only_the_devices_that_the_recording_lacks(person):
    write_run(steps=STEPS)
    person.imports(nmon("A.example.org"))
    (node,) = load().nodes
    assert node.counters.mean(GPU_UTILIZATION, node.span) == pytest.approx(0.75)
    assert node.counters.rate(LINK_BYTES, node.span) == pytest.approx(1000)
    assert node.counters.rate(CPU_SECONDS, node.span) == pytest.approx(1)


def test_capture_of_an_unknown_host_adds_a_node_only_if_the_user_names_it(person):
    write_run(steps=STEPS)
    said = person.type("import", "job", person.save("b.nmon", nmon("b")))[1]
    assert "it is from b, and the recording has a. Say which node" in said
    assert [node.name for node in load().nodes] == ["a"]
    person.ask("import", "job", "b=b.nmon")
    assert [node.name for node in load().nodes] == ["a", "b"]


def test_stated_facts_are_kept_with_a_recording(person):
    write_run(steps=STEPS)
    person.ask("import", "job", "--parameters", "7B")
    assert load().given.parameters == 7e9


def test_damaged_import_leaves_the_recording_readable(person):
    write_run(steps=STEPS)
    person.imports(log())
    (stored,) = run_folder(default_home(), "job").glob("import-*")
    stored.write_bytes(stored.read_bytes()[:100])
    found = person.ask("diagnose", "job")
    assert found["steps"]["count"] == STEPS
    assert any(stored.name in sentence for sentence in found["missing"])


def test_experiments_of_a_sweep_take_the_files_of_their_own_time(person):
    folder = write_node(seconds=200)
    for start in (0, 100):
        notes = write_steps(folder, start=start, steps=STEPS, pid=start).with_suffix(".notes")
        end = {"kind": "exit", "time": EPOCH + start + STEPS + 1, "step": STEPS, "failed": False}
        lines = [{"format": 2, "command": str(start)}, end | {"evaluation": 0, "checkpoint": 0}]
        notes.write_text(samples.lines(map(json.dumps, lines)))
    status, said = person.type("import", "job/1", person.save("log", log()))
    assert (status, "Import under that id" in said) == (1, True)
    person.imports(log(first_loss=7.25))
    assert (first_losses(load("job/1")), first_losses(load("job/2"))) == ([7.25], [])
    assert len(person.ask("diagnose", "job")["sweep"]["experiments"]) == 2


def test_files_join_an_archive(person):
    write_run(steps=STEPS, home=person.folder / "elsewhere")
    source = recordings.Recordings(person.folder / "elsewhere")
    Archives(default_home()).save(source.load("job"), source.summary("job"))
    person.imports(log())
    assert first_losses(load()) == [5.0]


def test_dashboard_and_compare_show_the_files_and_prune_deletes_them(person):
    write_run(steps=STEPS)
    write_node("other", seconds=STEPS)
    person.imports(log())
    person.imports(log(), run_id="other")
    repository = RunRepository(default_home(), None)
    opened = repository.open(Address("job"))
    assert first_losses(opened.view.run) == [5.0]
    assert first_losses(repository.zoom(opened, Address("job"), Span(5, 20)).run) == [5.0]
    assert "900 ms" in person.type("compare", "job", "other")[1]
    person.type("prune", "job", "other", "--delete")
    assert (folders.summaries(), list(default_home().glob("runs/*"))) == ([], [])
