"""Large recordings are reduced as they are read. Small limits stand for their size here."""

import time
from dataclasses import astuple

import numpy as np
import pytest

from benchmarks import large_run
from collectors.metrics import CPU_SECONDS, LINK_BYTES
from collectors.storage.recording import CounterWriter, default_home
from dashboards.figures.downsampling import binned
from telemetry.analysis import diagnose
from telemetry.models.counters import Span, Trace
from telemetry.stores.recordings import reading
from telemetry.stores.recordings import store as recordings
from telemetry.stores.recordings.counter_files import read_counters
from telemetry.stores.recordings.downsampling import downsample
from telemetry.stores.recordings.store import Recordings
from tests.telemetry.stores.folders import EPOCH, write_node, write_run
from tests.testbed import kept


@pytest.fixture
def shrink(monkeypatch):
    def shrink(windows):
        monkeypatch.setattr(recordings, "LARGE_BYTES", 0)
        for name, limit in {"MAX_WINDOWS": 1, "MAX_ROWS": 100, "MIN_EACH": windows}.items():
            monkeypatch.setattr(reading, name, limit)

    return shrink


@pytest.fixture
def store():
    large_run.write_run(default_home(), "job", nodes=2, seconds=1200, step_seconds=1)
    return Recordings(default_home())


def test_reduced_run_keeps_its_diagnosis_and_its_slowest_step(store, shrink):
    whole = diagnose(store.load("job"))
    shrink(50)
    run = store.load("job")
    found = diagnose(run)
    assert len(run.windows) < 16 * 60
    assert (found.verdict, found.cause, found.steps) == (whole.verdict, whole.cause, whole.steps)
    assert astuple(found.shares) == pytest.approx(astuple(whole.shares), abs=0.02)
    assert astuple(found.step_seconds)[:3] == pytest.approx(
        astuple(whole.step_seconds)[:3], rel=0.005
    )
    assert [each.rank for each in found.stragglers] == [large_run.straggler_of(16)]
    assert run.single_steps.values.max() > large_run.SPIKE * 0.95


@pytest.mark.parametrize("name", ["rotating-slow-rank", "link-fsdp", "disk", "restart", "hang"])
def test_real_run_keeps_its_verdict_when_reduced(name, shrink):
    store = Recordings(kept.unpack(name, default_home()))
    whole = diagnose(store.load("job"))
    shrink(4)
    found = diagnose(store.load("job"))
    assert (found.verdict, found.steps, found.attempt) == (
        whole.verdict,
        whole.steps,
        whole.attempt,
    )
    assert (bool(found.stall), bool(found.stragglers)) == (
        bool(whole.stall),
        bool(whole.stragglers),
    )


def test_part_of_a_large_run_comes_in_single_steps(store, shrink):
    part = Span(large_run.STARTED + 500, large_run.STARTED + 540)
    whole = store.load("job", part=part)
    shrink(50)
    run = store.load("job", part=part)
    np.testing.assert_array_equal(*(r.windows.sort_values(["rank", "step"]) for r in (run, whole)))
    assert diagnose(run).shares == diagnose(whole).shares
    assert diagnose(store.load("job", part=Span(1.0, 2.0))).steps.count == 0


def test_cache_spares_a_second_reading_unless_it_is_damaged_or_the_run_has_changed(
    store, shrink, monkeypatch
):
    shrink(50)
    first, summary = diagnose(store.load("job")), store.summary("job")
    with monkeypatch.context() as patch:
        patch.delattr(Recordings, "_attempts")
        assert store.summary("job") == summary
        assert diagnose(store.load("job")) == first
    [cached] = default_home().glob("cache/*.npz")
    cached.write_bytes(cached.read_bytes()[:5000])
    assert diagnose(store.load("job")) == first
    write_run(start=10_000)
    assert store.load("job").attempt == store.summary("job").attempts == 2


def test_cached_run_is_private_and_a_live_run_is_not_cached(shrink):
    write_run("ended")
    write_run("live", start=int(time.time()) - EPOCH, status=None)
    shrink(50)
    for run_id in ("ended", "live"):
        Recordings(default_home()).load(run_id)
    cached = default_home().glob("cache/*")
    assert [(path.name, path.stat().st_mode & 0o777) for path in cached] == [("ended.0.npz", 0o600)]


def test_large_run_without_steps_or_a_cache_still_opens(shrink):
    write_node()
    (default_home() / "cache").touch()
    shrink(50)
    [node] = Recordings(default_home()).load("job").nodes
    assert node.counters.rate(CPU_SECONDS, node.span) == 1


def test_downsampling_finds_columns_that_were_declared_between_its_rows(tmp_path):
    writer = CounterWriter(tmp_path)
    for second in range(300):
        links = [f"eth{n}" for n, since in enumerate((0, 101, 102, 250)) if second >= since]
        writer.write(EPOCH + second, [LINK_BYTES.sample(second, link=link) for link in links])
    [path] = tmp_path.glob("*.jsonl")
    with path.open("ab") as file:
        file.write(b"[1700000300,3")
    damaged, span = [], Span(EPOCH, EPOCH + 400)
    counters = read_counters([path], damaged, lambda path: downsample(path, span, 10))
    assert [trace.values[-1] for trace in counters.traces.values()] == [299] * 4
    assert (len(counters.select(LINK_BYTES, link="eth0")[0].times) <= 11, damaged) == (True, [])


def test_gauge_whose_samples_thin_out_keeps_its_mean_and_shows_no_gap():
    times = np.concatenate([np.arange(0, 600), np.arange(600, 3601, 10)]).astype(float)
    gauge = Trace(times, np.where(times <= 600, 1.0, 0.0))
    assert gauge.mean(Span(0, 3600)) == pytest.approx(1 / 6, abs=0.01)
    assert np.isfinite(binned(gauge, np.linspace(0, 3600, 100))).all()
