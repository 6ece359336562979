"""What every trainer tells the timeline."""

from __future__ import annotations

from _thread import get_ident

from ..ledger import Ledger
from ..patches import Timing
from ..timeline import Timeline


def training(timeline: Timeline) -> Timing:
    """Around a whole fit, in which only the trainer ends steps."""
    timeline.thread, timeline.has_trainer = get_ident(), True
    timeline.may_begin()
    yield
    timeline.has_trainer = False


def evaluating(timeline: Timeline) -> Timing:
    if timeline.is_own_thread():
        timeline.mark(Ledger.enter_evaluation)
        yield
        timeline.mark(Ledger.leave_evaluation)


def note_plan(timeline: Timeline, steps_left: float | None, has_resumed: bool) -> None:
    if has_resumed:
        timeline.notes.add("resumed", timeline.steps)
    if steps_left and 0 < steps_left < float("inf"):
        timeline.notes.add("plan", timeline.steps, steps=int(steps_left))
