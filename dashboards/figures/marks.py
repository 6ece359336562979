"""What happened during a run, as shapes and labels on a time axis."""

from collections.abc import Iterator, Sequence

import numpy as np

from dashboards.figures import frame
from dashboards.figures.frame import Spec
from dashboards.resources import NEUTRAL_COLOUR, STRAGGLER_COLOUR, verdict_title
from dashboards.views import View

LABELLED_SHARE = 0.07  # Of the axis. A narrower stretch has no room for its name.
UPRIGHT = {"yref": "paper", "y0": 0, "y1": 1}

Mark = tuple[Spec, Spec | None]


def to_layout(marks: Sequence[Mark]) -> Spec:
    return {
        "shapes": [shape for shape, _ in marks],
        "annotations": [text for _, text in marks if text],
    }


def without_steps(view: View) -> Iterator[Mark]:
    """Yields shaded bands for the start-up before the steady steps, and for a stall after them."""
    starts, _ = view.starts_and_ends(view.steady)

    def stretch(text: str, start: float, end: float, colour: str, side: str) -> Mark:
        shade = {
            "fillcolor": frame.translucent(colour, 0.08),
            "line": {"width": 0},
            "layer": "below",
        }
        has_room = end - start > LABELLED_SHARE * view.seconds.seconds
        edge = start if side == "left" else end  # On a phone, the name may not fit its band.
        name = frame.label(f" {text} ", edge, 0.5, xanchor=side, yanchor="middle")
        return {
            "type": "rect",
            "x0": start,
            "x1": end,
            **UPRIGHT,
            **shade,
        }, name if has_room else None

    outside = view.diagnosis.outside_steps
    if outside.startup_seconds is not None and starts[0] > view.seconds.start:
        name = "Start-up, warm-up" if outside.warmup_steps else "Start-up"
        yield stretch(name, view.seconds.start, float(starts[0]), NEUTRAL_COLOUR, "left")
    if view.diagnosis.stall:
        yield stretch("Stalled", *_stall_span(view), STRAGGLER_COLOUR, "right")


def stalled_row(view: View, row: int) -> Mark:
    """Returns a bar along the heat map's row of the rank that stalled, for as long as it did."""
    start, end = _stall_span(view)
    place = {"x0": start, "x1": end, "y0": row - 0.46, "y1": row + 0.46}
    shade = {"fillcolor": frame.translucent(STRAGGLER_COLOUR, 0.5), "line": {"width": 0}}
    return {"type": "rect", **place, **shade}, None


def _stall_span(view: View) -> tuple[float, float]:
    stall, (_, ends) = view.diagnosis.stall, view.starts_and_ends(view.steady)
    assert stall
    if len(ends):
        return float(ends[-1]), view.seconds.end
    began = view.seconds.start + (stall.start_seconds or 0.0)
    return began, began + stall.seconds


def transitions(view: View) -> Iterator[Mark]:
    """Yields dashed lines where the bottleneck changes, and where the job was restarted."""
    found, (left, right) = view.diagnosis, view.seconds

    def moment(text: str, time: float, **place: str) -> Mark:
        line = {"color": NEUTRAL_COLOUR, "width": 1.5, "dash": "dash"}
        shape = {"type": "line", "x0": time, "x1": time, **UPRIGHT, "line": line}
        return shape, frame.label(f" {text} ", time, 1, **place)

    starts, _ = view.starts_and_ends(view.steady)
    for segment in found.segments:
        row = np.searchsorted(view.steady["step"][:, 0], segment.first_step)
        yield moment(verdict_title(segment.verdict, segment.cause), float(starts[row]))
    for timed in found.timed_segments:
        yield moment(verdict_title(timed.verdict, timed.cause), left + timed.start_seconds)
    if found.attempt > 1 and left == 0:
        yield moment(f"Restart: attempt {found.attempt} begins", left, yanchor="bottom")
    if found.attempt < found.attempts and not view.is_part:
        yield moment(f"Restart: attempt {found.attempt + 1} follows", right, xanchor="right")
