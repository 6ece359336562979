"""Records of many steps lose no time, whether a recording is read whole, reduced or in part."""

import numpy as np
import pytest

from collectors.storage.recording import default_home
from telemetry.analysis import diagnose
from telemetry.analysis.evidence.steps import StepTable
from telemetry.models.counters import Span
from telemetry.stores.recordings import reading
from telemetry.stores.recordings import store as recordings
from telemetry.stores.recordings.store import Recordings
from tests.commands import telemetry
from tests.telemetry.stores.folders import EPOCH, load
from tests.telemetry.stores.short_steps import (
    PER_STEP,
    STEP_SECONDS,
    STEPS,
    TIMED_EVERY,
    write_short_steps,
)


@pytest.fixture(params=["whole", "reduced"])
def either_reading(request, monkeypatch):
    if request.param == "reduced":
        monkeypatch.setattr(recordings, "LARGE_BYTES", 0)
        monkeypatch.setattr(reading, "MAX_WINDOWS", 1)
        monkeypatch.setattr(reading, "MIN_EACH", 20)


def test_every_step_second_and_byte_is_kept(either_reading):
    write_short_steps()
    for _ in ("read", "cached"):
        table = StepTable.of(load())
        assert (table.step_count, len(table.ranks)) == (STEPS, 3)
        assert table.step_seconds == pytest.approx(1.02 * STEP_SECONDS)
        assert table.per_step("timed_steps") == pytest.approx(1 / TIMED_EVERY)
        for name, value in PER_STEP.items():
            assert table.per_step(name) == pytest.approx(value)


def test_percentiles_count_steps_and_not_records(either_reading):
    write_short_steps()
    found = diagnose(load())
    assert (found.steps.count, found.verdict) == (STEPS, "compute")
    assert [found.step_seconds.median, found.step_seconds.p95] == pytest.approx(
        [STEP_SECONDS] * 2, rel=0.01
    )


def test_steps_that_a_rank_lost_are_left_out_and_little_else(either_reading):
    write_short_steps(lost=range(5001, 5301))
    table = StepTable.of(load())
    assert STEPS - 301 <= table.step_count <= STEPS - 300
    assert (table["steps"] == table.steps[:, None]).all()
    assert not np.isin(table["step"], range(5001, 5301)).any()


def test_part_of_the_run_keeps_its_steps(either_reading):
    write_short_steps()
    table = StepTable.of(Recordings(default_home()).load("job", part=Span(EPOCH + 5, EPOCH + 15)))
    assert table.step_count == pytest.approx(10 / (1.02 * STEP_SECONDS), abs=2 * TIMED_EVERY)


def test_commands_count_steps_and_not_records():
    write_short_steps()
    assert f"{STEPS:,}" in telemetry("runs").stdout
    assert f"{STEPS:,} steps" in telemetry("diagnose", "job").stdout
