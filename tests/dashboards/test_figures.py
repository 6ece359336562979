"""What the figures draw, for every kept run and for hardware that is only generated."""

from dataclasses import astuple, replace

import numpy as np
import plotly.graph_objects as go
import pytest

from collectors import metrics
from dashboards.entries import lost_seconds
from dashboards.figures import downsampling
from dashboards.figures.ranks import ranks_by_time
from dashboards.figures.shares import divided, shares_over_time
from dashboards.figures.timeline import timeline
from dashboards.pages.sections import charts
from dashboards.views import View
from telemetry.models.counters import Counters, Span, Trace
from telemetry.stores.recordings.store import Recordings
from tests.telemetry.analysis.generated import capped, generated, gpu
from tests.testbed import kept


def named(chart):
    return {trace["name"]: trace for trace in chart.figure["data"] if "name" in trace}


@pytest.mark.parametrize("name", kept.names())
def test_step_over_time_adds_up_to_the_diagnosis_and_every_figure_is_drawn(name, tmp_path):
    view = View.of(Recordings(kept.unpack(name, tmp_path)).load("job"))
    left_out = {key for key, chart in charts(view).items() if chart.is_empty}
    assert left_out <= ({"flame", "ranks", "scatter"} if view.diagnosis.ranks == 1 else {"flame"})
    found, seconds = view.diagnosis, divided(view)
    assert seconds.sum() / view.steady.step_count == pytest.approx(found.step_seconds.mean)
    if not found.segments:
        assert seconds.sum(axis=0) / seconds.sum() == pytest.approx(astuple(found.shares))


def test_figures_are_valid_plotly_with_a_unit_on_every_scale():
    run = capped(checkpoint=lambda step, _: step % 10 == 0)
    for key, chart in charts(View.of(run)).items():
        figure = go.Figure(chart.figure)
        assert key in ("ranks", "flame") or all(axis.title.text for axis in figure.select_yaxes())


def test_gpus_are_drawn_against_their_power_limit_and_absent_sources_are_a_sentence():
    chart = timeline(View.of(generated(gpu(watts=350), device="cuda", compute=0.5)))
    assert [trace["y"][5] for trace in chart.figure["data"] if trace.get("name") == "GPUs"] == [
        100,
        350,
    ]
    assert named(chart)["Limit, 700 W"]["y"] == [700, 700]
    assert "Not measured here, so not drawn: Network, Disk, CPU." in chart.notes


def test_missed_samples_and_steps_are_gaps_and_never_zeros():
    run = capped(steps=100)

    def with_hole(node):
        rows = np.r_[:80, 120:200]
        traces = {s: Trace(t.times[rows], t.values[rows]) for s, t in node.counters.traces.items()}
        return replace(node, counters=Counters(traces))

    windows = run.windows[~run.windows["step"].between(41, 60)]
    view = View.of(replace(run, nodes=tuple(map(with_hole, run.nodes)), windows=windows))
    for line in (named(timeline(view))[name] for name in ("Step", "Sent")):
        assert None in line["y"]
        assert 0 not in line["y"]
        assert not any(y for x, y in zip(line["x"], line["y"], strict=True) if 42 < x < 58)
    assert not any(42 < x < 58 for x in named(shares_over_time(view))["Network"]["x"])
    assert ranks_by_time(view).figure["data"][0]["z"][0].count(None) == 1


def test_one_spike_in_a_day_survives_downsampling():
    values = np.ones(86_400)
    values[12_345] = 50
    assert 12_345 in (rows := downsampling.extremes(values, 1000))
    assert len(rows) <= 1000
    mean, _, greatest = downsampling.binned(
        Trace(np.arange(86_400.0), values), np.linspace(0, 86_399, 301)
    )
    assert (greatest.max(), mean.max() < 2) == (50, True)


def test_checkpoints_are_marked_where_they_happened():
    view = View.of(generated(compute=1.0, checkpoint=lambda step, _: 4.0 * (step == 21)))
    assert named(shares_over_time(view))["Checkpoint"]["x"] == [22.5]


def test_node_whose_clock_is_off_is_drawn_in_step_with_the_others():
    run = capped()
    late = run.nodes[1]
    traces = {s: Trace(t.times + 300, t.values) for s, t in late.counters.traces.items()}
    late = replace(late, span=Span(*np.add(late.span, 300)), counters=Counters(traces))
    windows = run.windows.assign(end=run.windows["end"] + 300 * run.windows["rank"])
    skewed = replace(run, nodes=(run.nodes[0], late), windows=windows)
    assert named(timeline(View.of(skewed), "n1"))["Sent"]["y"][3] == 800


def test_rated_speed_far_above_the_traffic_is_named_and_not_drawn():
    counters = {metrics.LINK_SPEED.series(link="eth0"): 1.25e9}
    counters |= {
        metrics.LINK_BYTES.series(link="eth0", direction=d): 1e6 for d in metrics.DIRECTIONS
    }
    chart = timeline(View.of(generated(counters, compute=1.0)))
    assert "Far below its rated 10 Gbit/s" in chart.figure["layout"]["annotations"][2]["text"]
    assert set(named(chart)) == {"Step", "Sent", "Received"}


def test_time_lost_counts_the_network_and_a_straggler_and_is_unknown_without_a_verdict():
    slow = generated(compute=lambda _, rank: 1.0 + rank)
    losses = [lost_seconds(View.of(run).diagnosis) for run in (capped(), slow, capped(steps=2))]
    assert losses == [pytest.approx(32, rel=0.02), pytest.approx(40, rel=0.02), None]
