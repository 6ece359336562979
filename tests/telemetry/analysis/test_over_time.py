"""Stalls, segments and compute from exporters' series alone."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest

from telemetry.analysis import diagnose
from telemetry.models.run import Rank
from telemetry.models.windows import without_probe
from telemetry.text.report import render
from tests.telemetry.analysis.exported import (
    COMPUTING,
    ENDED,
    EVALUATING,
    EXCHANGING,
    HANGING,
    HOUR,
    SAVING,
    STARVED,
    STOCK,
    UPLOADING,
    exported,
)
from tests.telemetry.analysis.generated import EPOCH

POWER_ALONE = ("engine", "sm", "tensor", "dram", "limit")


@pytest.mark.parametrize("without", [(), STOCK, POWER_ALONE, ("received", "sent")])
@pytest.mark.parametrize(("start", "interval"), [(240, 15), (2100, 30), (3120, 60)])
def test_hang_is_a_stall(start, interval, without):
    run = exported(COMPUTING, start, HANGING, interval=interval, without=without, noise=0.02)
    found = diagnose(run)
    assert (found.verdict, found.stall.step, found.stall.node) == ("inconclusive", None, None)
    assert found.stall.seconds == pytest.approx(HOUR - start, abs=interval)


@pytest.mark.parametrize(
    "run",
    [
        exported(COMPUTING, 2000, HANGING, nodes=1),
        exported(EXCHANGING, 2000, HANGING),
        exported(COMPUTING, 2000, HANGING, 2600, ENDED),  # NCCL's watchdog ends it.
        exported(COMPUTING, 2000, HANGING | {"received": 3e6}),
    ],
)
def test_other_hangs_are_stalls_too(run):
    assert "STALLED for" in render(diagnose(run))


def test_gpu_that_fell_to_nothing_is_the_suspect_and_an_unused_one_is_not():
    def changed(node, gpu, second):
        return ENDED if (node, gpu) == (0, 0) or ((node, gpu) == (1, 1) and second > 2000) else None

    found = diagnose(exported(COMPUTING, 2000, HANGING, changed=changed))
    assert (found.stall.node, found.stall.gpu) == ("n1", "1")
    assert "waiting for GPU 1 on n1, which" in found.evidence[0]
    assert "py-spy dump` on n1" in found.advice[0]


def one_gpu_evaluates(node, gpu, second):
    return EVALUATING if (node, gpu) == (0, 0) and second > 2000 else None


@pytest.mark.parametrize("without", [(), STOCK])
@pytest.mark.parametrize(
    ("states", "changed"),
    [
        ((COMPUTING, 2000, ENDED), None),
        ((COMPUTING, 2000, EVALUATING | {"received": 0, "sent": 0}), None),
        ((COMPUTING, 2000, HANGING), one_gpu_evaluates),
        ((COMPUTING, 2000, SAVING), None),
        ((COMPUTING, 2000, UPLOADING), None),
        ((COMPUTING, 2000, EXCHANGING), None),
        ((COMPUTING, 3450, HANGING), None),
        ((ENDED, 600, HANGING), None),  # It never worked, so its kernels may just be tiny.
        (
            (
                COMPUTING,
                800,
                HANGING,
                1200,
                COMPUTING,
                2000,
                HANGING,
                2400,
                COMPUTING,
                3200,
                HANGING,
            ),
            None,
        ),
    ],
)
def test_ending_evaluating_saving_and_regular_waits_are_no_stall(states, changed, without):
    found = diagnose(exported(*states, changed=changed, without=without))
    assert (found.stall, found.dropped) == (None, ())
    assert "hangs" not in " ".join(found.evidence)


def test_tensor_and_memory_activity_of_0_at_full_power_is_no_stall():
    broken = HANGING | {"dram": 0.0, "watts": 620}
    assert diagnose(exported(COMPUTING, 2000, broken, without=STOCK)).stall is None


def test_hang_with_nothing_before_it_is_only_suggested():
    found = diagnose(exported(HANGING))
    assert (found.verdict, found.stall) == ("inconclusive", None)
    assert "would fit a hang" in found.evidence[-1]


def test_hang_that_passed_is_told_and_left_out():
    found = diagnose(exported(COMPUTING, 600, HANGING, 3000, COMPUTING))
    assert (found.verdict, found.stall) == ("compute", None)
    assert found.evidence[0].startswith("The job hangs from 10 min to 50 min")


@pytest.mark.parametrize(("last_step", "is_stalled"), [(2100, True), (HOUR, False)])
def test_counters_show_the_stall_after_a_logs_last_step(last_step, is_stalled):
    steps = np.arange(1.0, last_step / 10)
    known = pd.DataFrame({"step": steps, "steps": 1.0, "end": EPOCH + 10 * steps, "other": 10.0})
    logged = {"ranks": (Rank(0, "n0"),), "windows": without_probe(known), "has_phases": False}
    found = diagnose(replace(exported(COMPUTING, 2100, HANGING), **logged))
    assert (found.stall and found.stall.step) == (209 if is_stalled else None)
    assert not is_stalled or "before that COMPUTE-BOUND" in render(found)


@pytest.mark.parametrize("without", [(), STOCK])
@pytest.mark.parametrize(
    ("states", "verdicts", "whole"),
    [
        ((COMPUTING, 2400, STARVED), ["compute", "io"], "compute"),
        ((STARVED, 600, EXCHANGING), ["io", "network"], "network"),
        ((COMPUTING, 1500, STARVED, 2100, COMPUTING), ["compute", "io", "compute"], "compute"),
        ((ENDED, 300, COMPUTING, 900, STARVED), ["inconclusive", "compute", "io"], "io"),
    ],
)
def test_bottleneck_that_changes_gets_segments(states, verdicts, whole, without):
    found = diagnose(exported(*states, without=without, noise=0.05)).to_json()
    assert (found["verdict"], [each["verdict"] for each in found["segments"]]) == (whole, verdicts)
    assert [each["start_seconds"] for each in found["segments"]] == pytest.approx(
        [0, *states[1::2]]
    )
    assert {each["first_step"] for each in found["segments"]} == {None}
    assert found["evidence"][0].startswith("The bottleneck changes")


@pytest.mark.parametrize(
    "states",
    [
        (COMPUTING,),
        (COMPUTING, 2400, ENDED),
        (COMPUTING, 1800, STARVED, 1860, COMPUTING),
        (COMPUTING, 1800, COMPUTING | {"received": 2e7, "sent": 2e7}),
    ],
)
def test_noise_an_end_and_a_brief_event_are_no_segments(states):
    assert diagnose(exported(*states, noise=0.2)).to_json()["segments"] == ()


@pytest.mark.parametrize("seed", range(10))
def test_samples_that_catch_a_step_at_random_points_are_no_segments(seed):
    random = np.random.default_rng(seed)
    states = [(second, (COMPUTING, STARVED)[random.integers(2)]) for second in range(0, HOUR, 30)]
    assert diagnose(exported(*list(chain(*states))[1:])).to_json()["segments"] == ()


@pytest.mark.parametrize(
    ("changes", "confidence"),
    [
        ({}, "medium"),
        ({"tensor": 0.25, "dram": 0.5}, "medium"),
        ({"tensor": 0.3, "dram": 0.3}, "low"),
    ],
)
def test_tensor_activity_shows_compute(changes, confidence):
    found = diagnose(exported(COMPUTING | changes, without=STOCK))
    assert (found.verdict, found.cause, found.confidence) == ("compute", "gpu", confidence)


@pytest.mark.parametrize(
    "state",
    [
        EXCHANGING,
        EXCHANGING | {"received": 1e7, "sent": 1e7},  # On a link that is capped.
        COMPUTING | {"tensor": 0.22, "dram": 0.16},  # It waits in a collective for 60% of the time.
        COMPUTING | {"tensor": 0.03, "dram": 0.6},  # Collectives over NVLink keep memory busy.
        COMPUTING | {"tensor": 0.36, "received": 1.2e9, "sent": 1.2e9},
        STARVED,
        COMPUTING | {"utilization": 0.6, "engine": 0.6, "tensor": 0.4, "dram": 0.3},
    ],
)
def test_tensor_activity_never_calls_a_waiting_job_compute(state):
    assert diagnose(exported(state, without=STOCK)).verdict != "compute"


def test_idle_tensor_cores_are_no_sign_of_a_wait():
    in_32_bits = COMPUTING | {"tensor": 0.0, "dram": 0.2}
    assert diagnose(exported(in_32_bits, without=STOCK)).verdict == "inconclusive"
