"""Reports fits, evaluations and plans to the timeline, for the hooks of every trainer."""

from __future__ import annotations

from _thread import get_ident

from ..patches import Timing
from ..phase_timer import PhaseTimer
from ..timeline import Timeline


def training(timeline: Timeline) -> Timing:
    """Runs around a whole fit, during which only the trainer ends steps."""
    timeline.thread, timeline.has_trainer = get_ident(), True
    timeline.may_begin_experiment()
    yield
    timeline.has_trainer = False


def evaluating(timeline: Timeline) -> Timing:
    if timeline.is_own_thread():
        timeline.mark(PhaseTimer.enter_evaluation)
        yield
        timeline.mark(PhaseTimer.leave_evaluation)


def report_plan(timeline: Timeline, steps_left: float | None, has_resumed: bool) -> None:
    if has_resumed:
        timeline.notes.add("resumed", timeline.steps)
    if steps_left and 0 < steps_left < float("inf"):
        timeline.notes.add("plan", timeline.steps, steps=int(steps_left))
