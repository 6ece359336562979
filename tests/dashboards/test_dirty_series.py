"""Figures show the checked run, and mark what counters alone show of its course."""

from dashboards.figures.timeline import timeline
from dashboards.pages import answer
from dashboards.views import View
from tests.telemetry.analysis.exported import (
    COMPUTING,
    ENDED,
    GAUGES,
    HANGING,
    RATES,
    STARVED,
    exported,
    with_values,
)


def test_stray_values_do_not_stretch_the_axes_and_are_named():
    clean = exported(STARVED, without=("engine",))
    dirty = with_values(clean, GAUGES["utilization"].series(gpu="GPU-0"), 40, 2.0**47)
    dirty = with_values(dirty, RATES["received"], slice(60, None), lambda old: old + 1e15)
    layouts = [timeline(View.of(run)).figure["layout"] for run in (clean, dirty)]
    assert layouts[0] == layouts[1]
    assert "dropped 1 jump" in str(answer.verdict(View.of(dirty).diagnosis))


def test_timeline_marks_segments_and_a_stall_where_there_are_no_steps():
    view = View.of(exported(COMPUTING, 900, STARVED, 2100, HANGING, 2700, ENDED))
    shapes = timeline(view).figure["layout"]["shapes"]
    assert [(shape["x0"], shape["x1"]) for shape in shapes] == [(2100, 2700), (0, 0), (900, 900)]
    assert "Stalled for 10 min" in str(answer.headline(view.diagnosis))
