"""The part of the answer that lists what a run's profiler traces show."""

from dash import html

from dashboards.pages import parts
from dashboards.pages.parts import Part
from telemetry.models.trace_details import TraceDetails
from telemetry.text import trace_details
from telemetry.text.units import duration

MOST_RANKS = 16


def details(trace: TraceDetails | None) -> Part:
    """Builds the table of each rank's step, and those of the costliest parts of one rank's."""
    if trace is None:
        return None
    own = trace_details.own_breakdown(trace)

    def ranking(title: str, rows: list[trace_details.Row]) -> Part:
        cells = (
            [
                parts.two_lines(html.Code(name), remark),
                parts.two_lines(
                    parts.meter(seconds / own.step_seconds, "running"), duration(seconds)
                ),
            ]
            for name, seconds, remark in rows
        )
        return parts.table((title, ">Share of the step"), cells, "functions")

    rankings = [ranking(*each) for each in trace_details.rankings(trace).items()]
    heading = trace_details.heading(trace)
    return html.Div(
        [
            _ranks(trace),
            parts.note(f"The lists are for {heading}."),
            html.Div(rankings, className="rankings"),
        ],
        id="trace",
    )


def _ranks(trace: TraceDetails) -> Part:
    """Builds the table of ranks. Of many, it has those that wait least and most."""
    ranks = sorted(trace.ranks, key=lambda each: each.exposed_communication_seconds)
    if len(ranks) > MOST_RANKS:
        ranks = ranks[: MOST_RANKS // 2] + ranks[-MOST_RANKS // 2 :]
    times = [trace_details.step_parts(trace, each) for each in ranks]
    names = [name for name in times[0] if any(own[name] for own in times)]
    rows = [
        [str(rank.rank), duration(rank.step_seconds), *(duration(own[name]) for name in names)]
        for rank, own in sorted(zip(ranks, times, strict=True), key=lambda pair: pair[0].rank)
    ]
    table = parts.table(
        ("Rank", ">Step", *(f">{name.capitalize()}" for name in names)), rows, "traced-ranks"
    )
    left_out = f"These are the {MOST_RANKS} of {len(trace.ranks):,} that wait least and most."
    return html.Div([table, parts.note(left_out) if len(trace.ranks) > MOST_RANKS else None])
