"""Pace, GPUs, the network and the learning rate."""

from dataclasses import replace

import numpy as np
import pytest

from collectors import metrics
from telemetry.analysis import diagnose
from telemetry.analysis.comparison import compare
from telemetry.models.given import Given
from telemetry.summary.changes import compared_part
from tests.telemetry.analysis.generated import MB, capped, generated, gpu, link
from tests.telemetry.summary.curves import curve, logged, plateau, said, summary_of

MEMORY = {
    metrics.GPU_MEMORY_USED.series(gpu="a"): 76e9,
    metrics.GPU_MEMORY_SIZE.series(gpu="a"): 80e9,
}


def test_throughput_and_end_come_from_facts_that_are_marked_as_given():
    facts = Given(planned_steps=30_000, samples_per_step=720, from_log=frozenset({"planned_steps"}))
    summary = summary_of(logged(given=facts))
    assert summary.pace.samples_per_second == pytest.approx(200)
    assert summary.pace.remaining_seconds == pytest.approx(20 * 3600)
    assert "(720 a step, given)" in said(summary, "How long")
    assert "20 h 0 min more at this pace, and 30 h 0 min in all" in said(summary, "How long")
    sources = {fact.name: fact.source for fact in summary.given}
    assert sources == {"planned_steps": "job", "samples_per_step": "user"}


def test_time_left_takes_in_evaluation():
    run = generated(compute=1.0, evaluation=lambda step, _: 10.0 * (step % 10 == 0), steps=101)
    summary = summary_of(replace(run, given=Given(planned_steps=201)))
    assert summary.pace.remaining_seconds == pytest.approx(200)


def test_gpus_that_spin_for_the_network_with_full_memory_are_not_fully_used():
    counters = link(100 * MB, 0.8) | gpu(watts=200) | MEMORY
    summary = summary_of(generated(counters, device="cuda", compute=0.2, transfer=0.8))
    assert (summary.gpus.are_fully_used, summary.gpus.utilization) == (False, 1.0)
    assert "76 GB of 80 GB" in said(summary, "GPUs")
    assert summary.is_network_bound is True
    assert "800 ms on the wire" in said(summary, "network")


def test_busy_gpus_are_fully_used_however_little_memory_they_hold():
    counters = gpu() | MEMORY | {metrics.GPU_MEMORY_USED.series(gpu="a"): 1e9}
    summary = summary_of(generated(counters, device="cuda", ranks=1, nodes=1, compute=1.0))
    assert (summary.gpus.are_fully_used, summary.is_network_bound) == (True, False)


def test_utilization_alone_settles_nothing_unless_it_is_low():
    def used(utilization):
        run = generated(gpu(utilization, watts=None), device=None, other=1.0)
        return summary_of(replace(run, has_phases=False)).gpus.are_fully_used

    assert (used(1.0), used(0.3)) == (None, False)


def test_bare_log_gets_nulls_and_what_to_add():
    summary = summary_of(logged())
    assert (summary.gpus.utilization, summary.is_network_bound) == (None, None)
    assert "nvidia-smi" in said(summary, "GPUs")
    assert "--checkpoints" in said(summary, "checkpoint")
    assert "ran on CPUs" in said(summary_of(generated(compute=1.0)), "GPUs")


def test_saves_that_a_log_timed_give_their_rhythm_and_cost():
    run = logged()
    windows = run.windows.assign(checkpoint=40.0 * (run.windows["step"] % 1000 == 0))
    found = summary_of(replace(run, windows=windows)).checkpoints
    assert (found.count, found.every_steps, found.seconds_each) == (10, 1000, 40)
    assert found.share == pytest.approx(400 / (400 + 9900 * 3.6))


def test_share_that_a_log_cannot_show_is_compared_as_unknown_and_not_as_zero():
    found = compare(diagnose(capped()), diagnose(logged()))
    assert compared_part(found, "network") == ["800 ms", "unknown", ""]


def rate(shape, points=400):
    def printed(done):
        return np.array([float(f"{value:.3g}") for value in shape(done)])

    return curve(printed, points, name="lr", kind="learning-rate")


def warmed(decay):
    return lambda done: (
        3e-4 * np.where(done < 0.1, done / 0.1, decay(np.maximum(done - 0.1, 0) / 0.9))
    )


@pytest.mark.parametrize(
    ("decay", "name"),
    [
        (lambda x: 1 - x, "linear"),
        (lambda x: 0.55 + 0.45 * np.cos(np.pi * x), "cosine"),
        (lambda x: 0.5 + 0.5 * np.cos(np.pi * x / 3), "cosine"),
        (lambda x: np.exp(-4 * x), "exponential"),
        (lambda x: (1 + 9 * x) ** -0.5, "inverse-square-root"),
        (lambda x: 0.1 ** (x // 0.4), "steps"),
        (lambda x: np.minimum(1, 5 - 5 * x), "linear"),
        (lambda x: 0.5 + 0.5 * np.cos(np.pi * (3 * x % 1)), "cyclic"),
        (lambda x: (1 - x) ** 0.4, "other"),
        (lambda x: 1 + 0 * x, "none"),
    ],
)
def test_warm_up_peak_and_decay_are_read_from_rounded_values(decay, name):
    found = summary_of(logged(rate(warmed(decay)))).learning_rate
    assert (found.decay, found.peak) == (name, pytest.approx(3e-4, rel=0.01))
    assert found.warmup_end_step == pytest.approx(1000, abs=30)


@pytest.mark.parametrize(
    ("shape", "words"), [(lambda d: d / 100, "still rising"), (lambda d: 0.1 + 0 * d, "stayed at")]
)
def test_rate_without_a_peak_has_no_warm_up_end(shape, words):
    summary = summary_of(logged(rate(shape)))
    assert summary.learning_rate.warmup_end_step is None
    assert words in said(summary, "learning rate")


def test_plateau_at_a_high_learning_rate_comes_with_a_caution():
    summary = summary_of(logged(curve(plateau), rate(lambda done: 0.1 + 0 * done)))
    assert "lowering it" in said(summary, "levelled")
