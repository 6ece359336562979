"""One corrupt sample never changes a verdict, and moves no figure by over 5% unannounced."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.accuracy import recordings, withheld
from tests.telemetry.analysis import exported as states
from tests.telemetry.analysis.exported import STOCK, exported, with_values
from tests.testbed import kept

TRIALS = 40
TOLERANCE = 0.05
BLANKS = (2.0**31 - 16, 2.0**32 - 1, 2.0**47, 2.0**63, 2.0**64)
GENERATED = {
    "computing": lambda: exported(states.COMPUTING, noise=0.1),
    "stock": lambda: exported(states.COMPUTING, without=STOCK, interval=60, noise=0.1),
    "starved": lambda: exported(states.STARVED, without=("speed",), noise=0.1),
    "exchanging": lambda: exported(states.EXCHANGING, interval=15, noise=0.03),
    "hanging": lambda: exported(states.COMPUTING, 2000, states.HANGING, noise=0.02),
}
RECORDED = ("link-ddp", "disk", "slow-rank", "gpu-2003")
DEPTHS = (lambda run: run, withheld.step_times_and_counters, withheld.counters_alone)


def corruption(random):
    """Returns a name, a function of the old value, and whether it lasts, as a counter's jump."""
    factor, blank = 10 ** random.uniform(0.5, 9), random.choice(BLANKS)
    return [
        (f"blank {blank}", lambda old: blank, False),
        (f"spike ×{factor}", lambda old: (old + 1) * factor, False),
        ("zero", lambda old: 0.0, False),
        ("negative", lambda old: -1 - old, False),
        ("NaN", lambda old: np.nan, False),
        ("infinite", lambda old: np.inf, False),
        (f"jump by {1e3 * factor}", lambda old: old + 1e3 * factor, True),
        ("fall", lambda old: old - old.min() / 2, True),
    ][random.integers(8)]


def position(random, length):
    """Returns any position, and the two ends far more often than their share."""
    return int(random.choice([0, length - 1, *random.integers(length, size=4)]))


def corrupted(run, random):
    name, value, lasts = corruption(random)
    if len(run.windows) and random.random() < 0.4:
        column = random.choice(run.windows.columns.drop("rank"))
        row, values = position(random, len(run.windows)), run.windows[column].to_numpy(float).copy()
        values[row : row + 1] = value(values[row : row + 1])
        return replace(run, windows=run.windows.assign(**{column: values})), (name, column, row)
    node = int(random.integers(len(run.nodes)))
    traces = run.nodes[node].counters.traces
    series = sorted(traces)[random.integers(len(traces))]
    row = position(random, len(traces[series].times))
    rows = slice(row, None if lasts and series.name.endswith("_total") else row + 1)
    return with_values(run, series, rows, value, node), (name, series, row)


def moved_figures(clean, found):
    """Yields the figures that moved: shares by over 5 points, and all else by over 5%."""

    def figures(diagnosis):
        yield from ((key, share, 1.0) for key, share in asdict(diagnosis.shares).items())
        yield "step", diagnosis.step_seconds.mean, 0.0
        yield "steps", diagnosis.steps.count, 0.0
        yield "seconds", diagnosis.seconds, 0.0
        yield "stall", diagnosis.stall and diagnosis.stall.seconds, 0.0
        yield "sent", diagnosis.network.transmit_bytes_per_step, 1e5
        yield "wire", diagnosis.network.wire_seconds_per_step, diagnosis.step_seconds.mean or 0.0
        for node in diagnosis.nodes:
            yield "utilization", node.gpu_utilization, 1.0
            yield "CPU", node.cpu_busy, 1.0
            yield "received", node.receive_bytes_per_second, 1e5
            yield "transmitted", node.transmit_bytes_per_second, 1e5

    for (key, old, scale), (_, new, _) in zip(figures(clean), figures(found), strict=True):
        if (old is None) != (new is None) or (old and abs(new - old) > TOLERANCE * max(old, scale)):
            yield key, old, new


def failures(run, seed, trials=TRIALS):
    clean, random = diagnose(run), np.random.default_rng(seed)
    assert not clean.dropped
    for _ in range(trials):
        dirty, what = corrupted(run, random)
        found = diagnose(dirty)
        json.dumps(found.to_json(), allow_nan=False)
        is_announced = set(found.missing) - set(clean.missing)
        if (found.verdict, bool(found.stall)) != (clean.verdict, bool(clean.stall)):
            yield what, found.verdict
        elif not is_announced and (moved := list(moved_figures(clean, found))):
            yield what, moved


def recorded(name, folder):
    if name in kept.names():
        return Recordings(kept.unpack(name, folder)).load("job")
    return Recordings(kept.unpack(name, folder, recordings.FOLDER) / "home").load("job")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(GENERATED)))
def test_in_an_hour_of_exporters_series(seed, name):
    assert list(failures(GENERATED[name](), seed)) == []


@pytest.mark.parametrize(("seed", "name"), list(enumerate(RECORDED)))
def test_in_a_recording_at_each_depth_of_evidence(seed, name, tmp_path):
    run = recorded(name, tmp_path)
    assert [each for depth in DEPTHS for each in failures(depth(run), seed, TRIALS // 2)] == []
