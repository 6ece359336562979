"""Curves of known shapes, and runs that carry them."""

from dataclasses import replace

import numpy as np

from telemetry.analysis import diagnose
from telemetry.models.run import Curve
from telemetry.summary import summarize
from tests.telemetry.analysis.generated import generated

LAST_STEP, WINDOWS = 10_000, 100


def plateau(done):
    return 2 + 7 * np.exp(-15 * done)


def power_law(done):
    return 1.7 + 9 * (1 + 20_000 * done) ** -0.3


def overfit(done):
    return 1 + 3 * np.exp(-10 * done) + done**2


def diverging(done):
    return plateau(done) + np.exp(40 * (done - 0.85))


def curve(shape, points=200, noise=0.0, seed=0, name="loss", kind="loss", is_evaluation=False):
    """`shape` is a function of the share of the run that is done. Noise is relative."""
    done = np.linspace(0, 1, points)
    values = shape(done) * (1 + noise * np.random.default_rng(seed).standard_normal(points))
    return Curve(name, kind, is_evaluation, np.round(done * LAST_STEP), values)


def evaluation(shape, points=20, **options):
    return curve(shape, points, is_evaluation=True, **{"name": "eval_loss", **options})


def logged(*curves, **facts):
    """As from a log: steps of 3.6 s, so that a thousand take an hour, and nothing else."""
    size = LAST_STEP // WINDOWS
    run = generated(
        ranks=1, nodes=1, steps=WINDOWS, device=None, other=3.6 * size, gradient_bytes=0
    )
    windows = run.windows.assign(step=run.windows["step"] * size, steps=float(size))
    windows = windows.assign(timed_steps=float(size))
    return replace(run, windows=windows, has_phases=False, curves=curves, **facts)


def summary_of(run, saved=None):
    return summarize(run, diagnose(run), saved)


def said(summary, word):
    [answer] = [each for each in summary.answers if word in each.question]
    return " ".join(answer.sentences)
