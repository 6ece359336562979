"""Has training levelled off, and is it overfitting?"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from telemetry.models.run import Curve
from telemetry.summary import schedule
from telemetry.summary.context import SummaryContext
from telemetry.summary.figures import CurveSummary, Progress, Trend
from telemetry.summary.trends import (
    FEWEST_POINTS,
    NEGLIGIBLE,
    is_smoothed,
    smoothed,
    summarized,
    tidied,
)
from telemetry.text.units import counted, duration, figure

MOST_CURVES, MOST_TOLD = 24, 4
# By kind, and whether it is of evaluation, in the order in which they are told.
GROUPS = (
    *(("loss", False), ("loss", True), ("score", True), ("error", True)),
    *(("score", False), ("error", False)),
)
LOW_RATE, HIGH_RATE = 0.05, 0.5  # Of the learning rate's peak.
MOVING = (Trend.IMPROVING, Trend.RECOVERING)
SAYS_ITS_ROLE = re.compile("train|val|test", re.IGNORECASE)
CUT_SHORT = 0.9  # Of the steps. A training loss that stops before is likely to have become NaN.


def judged_curves(curves: Iterable[Curve]) -> list[Curve]:
    """Returns the curves to judge, with totals before their parts, as their names suggest."""
    found = (each for each in curves if each.kind != schedule.KIND and len(tidied(each)[0]))
    groups: dict[tuple[str, bool], list[Curve]] = {group: [] for group in GROUPS}
    for each in sorted(found, key=lambda curve: curve.prominence):
        groups[each.kind, each.is_evaluation].append(each)
    return [each for row in zip_longest(*groups.values()) for each in row if each][:MOST_CURVES]


def _main(curves: Sequence[CurveSummary], is_evaluation: bool) -> list[CurveSummary]:
    """Returns the first curve of each kind, the loss before the others."""
    firsts: dict[str, CurveSummary] = {}
    for each in curves:
        if each.is_evaluation == is_evaluation:
            firsts.setdefault(each.kind, each)
    return list(firsts.values())


def _deciding(curves: Sequence[CurveSummary]) -> list[CurveSummary]:
    """Returns the evaluation curves that show a trend, or else the main training curve."""
    evaluated = [each for each in _main(curves, True) if each.trend]
    return evaluated or _main(curves, False)[:1]


def measure(context: SummaryContext) -> Progress:
    curves = judged_curves(context.run.curves)
    found = tuple(map(summarized, curves))
    if loss := context.run.nan_loss:
        return Progress(has_levelled_off=False, curves=found, nan_from_step=loss.nan_from_step)
    progress = _with_overfitting(Progress(curves=found), curves)
    deciding = _deciding(found)
    trends = {each.trend for each in deciding}
    if trends.intersection(MOVING):
        return replace(progress, has_levelled_off=False)
    # What is worsening has not levelled off, unless that is overfitting beside a level score.
    if Trend.LEVEL not in trends or (Trend.WORSENING in trends and not progress.is_overfitting):
        return replace(progress, has_levelled_off=False if Trend.WORSENING in trends else None)
    step = max(each.level_from_step or 0 for each in deciding)
    return replace(
        progress,
        has_levelled_off=True,
        level_from_step=step,
        seconds_after_level=context.seconds_between(step, max(c.last_step for c in found)),
    )


def _with_overfitting(progress: Progress, curves: list[Curve]) -> Progress:
    """Adds whether evaluation gets worse while the fit to the training set does not."""
    evaluated, trained = _main(progress.curves, True), _main(progress.curves, False)
    worse = next((each for each in evaluated if each.trend is Trend.WORSENING), None)
    if worse is None:
        is_clear = evaluated and evaluated[0].trend in (Trend.IMPROVING, Trend.LEVEL)
        return replace(progress, is_overfitting=False if is_clear else None)
    if not trained:
        return progress
    if trained[0].trend is Trend.WORSENING:
        return replace(progress, is_overfitting=False)
    steps, values = tidied(curves[progress.curves.index(trained[0])])
    steps, levels = smoothed(steps, values * (-1 if trained[0].kind == "score" else 1), 10)
    then = float(np.interp(worse.best_step, steps, levels))
    if steps[-1] <= worse.best_step or levels[-1] > then - NEGLIGIBLE / 2 * abs(then):
        return progress
    return replace(progress, is_overfitting=True, overfitting_from_step=worse.best_step)


def _name(curve: CurveSummary) -> str:
    role = "Evaluation " if curve.is_evaluation else "Training "
    return f"{role * (not SAYS_ITS_ROLE.search(curve.name))}`{curve.name}`"


def _value(value: float | None) -> str:
    return "infinity" if value is None else figure(value, 4)


def _course(curve: CurveSummary) -> str:
    if curve.points == 1:
        when = f"at step {curve.last_step:,}" if curve.last_step > 1 else "before any training"
        return f"{_name(curve)} was read once: {_value(curve.last)}, {when}."
    best = f"its best of {_value(curve.best)} at step {curve.best_step:,}"
    unclear = "noise hides its latest trend"
    if curve.points < FEWEST_POINTS:
        unclear = f"{counted(curve.points, 'point')} cannot show a trend"
    gain = figure(abs(curve.recent_change or 0.0), 2)
    remark = {
        Trend.IMPROVING: f"it still gained {gain} in its last third",
        Trend.LEVEL: f"it is level from about step {curve.level_from_step or 0:,}",
        Trend.WORSENING: f"it has got worse since {best}",
        Trend.RECOVERING: f"after a setback, it was on its way back to {best}",
        Trend.FLAT: "it has not improved",
        None: unclear,
    }[curve.trend]
    last = _value(curve.last) + " (smoothed)" * is_smoothed(curve)
    return f"{_name(curve)} went from {_value(curve.first)} to {last}; {remark}."


def describe_levelling(context: SummaryContext, progress: Progress) -> Iterator[str]:
    if diverged := context.run.nan_loss:
        yield f"No, it diverged: `{diverged.name}` turned NaN at step {diverged.nan_from_step:,}."
        if len(diverged.steps):
            began, ended = map(_value, diverged.values[[0, -1]])
            yield f"It began at {began}, and was last {ended} at step {diverged.steps[-1]:,.0f}."
        return
    if not progress.curves:
        yield "No loss or score was recorded. Import a log or a TensorBoard folder that has them."
        return
    trends = {each.trend for each in _deciding(progress.curves)}
    if (step := progress.level_from_step) is not None:
        after = progress.seconds_after_level
        since = f", and {duration(after)} of training came after that" if after else ""
        yield f"Yes, from about step {step:,}{since}."
    elif trends.intersection(MOVING):
        yield "No, it was still improving."
    elif progress.has_levelled_off is False:
        yield f"No, it {'overfits' if progress.is_overfitting else 'is getting worse'}."
    elif trends == {Trend.FLAT}:
        where = "in evaluation" if _deciding(progress.curves)[0].is_evaluation else "at all"
        yield f"No gain was seen {where}."
    else:
        yield "The curves cannot tell."
    yield from map(_course, progress.curves[:MOST_TOLD])
    if step is not None:
        yield from _learning_rate_at(context, step)
    for each in context.run.curves:
        if each.kind == "loss" and each.nan_from_step is not None:
            yield f"`{each.name}` has been NaN since step {each.nan_from_step:,}."
    loss, last = progress.curves[0], context.diagnosis.steps.last or 0
    if not loss.is_evaluation and loss.last_step < CUT_SHORT * last * (1 - 1 / loss.points):
        yield f"`{loss.name}` has no value after step {loss.last_step:,}: it may have become NaN."


def _learning_rate_at(context: SummaryContext, step: int) -> Iterator[str]:
    """Says so where the learning rate may explain a plateau that begins at this step."""
    if (curve := schedule.curve_of(context.run)) and (peak := curve[1].max()) > 0:
        if curve[1][-1] > HIGH_RATE * peak:
            yield "The learning rate was still high, and lowering it often ends a plateau."
        elif (share := np.interp(step, *curve) / peak) < LOW_RATE:
            yield f"The learning rate was at {share:.1%} of its peak, which flattens any curve."


def describe_overfitting(context: SummaryContext, progress: Progress) -> Iterator[str]:
    evaluated = _main(progress.curves, True)
    if progress.nan_from_step is not None:
        yield "That does not arise, as training diverged."
        return
    if not evaluated:
        yield "That takes an evaluation loss or score, and none was recorded."
        return
    worse = next((each for each in evaluated if each.trend is Trend.WORSENING), None)
    if worse is None:
        first = evaluated[0]
        if progress.is_overfitting is False:
            yield f"No. {_name(first)} is {'level' if first.trend is Trend.LEVEL else 'improving'}."
        elif first.points < FEWEST_POINTS:
            yield f"That takes {FEWEST_POINTS} evaluations or more, and it has {first.points}."
        else:
            yield f"It is not clear. {_name(first)} has no steady trend."
        if progress.is_overfitting is None and first.best != first.last:
            best = f"{_value(first.best)} at step {first.best_step:,}"
            yield f"Its best was {best}, and it ended at {_value(first.last)}."
        return
    change = f"{_name(worse)} went from {_value(worse.best)} at step {worse.best_step:,} to "
    change += _value(worse.last)
    if progress.is_overfitting:
        after = context.seconds_between(worse.best_step, worse.last_step)
        yield f"Yes. {change}, while the fit to the training set went on improving."
        if after:
            yield f"{duration(after)} of training came after that step."
        for other in (e for e in evaluated if e.trend in (Trend.IMPROVING, Trend.LEVEL)):
            yield f"{_name(other)} got no worse, though, and may be the better guide."
    elif progress.is_overfitting is False:
        yield f"No. {change}, but training got worse too: it is diverging."
    elif _main(progress.curves, False):
        yield f"Perhaps. {change}, but training is not seen to have improved since."
    else:
        yield f"Perhaps. {change}. A training loss would tell overfitting from divergence."
