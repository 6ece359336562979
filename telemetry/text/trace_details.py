"""A run's traces as text, and the phrases that the dashboard shares."""

import textwrap
from collections.abc import Iterator, Sequence

from telemetry.models.trace_details import CollectiveTime, RankBreakdown, TimedName, TraceDetails
from telemetry.text.units import counted, duration, size

SHOWN_NAMES = 3
NEGLIGIBLE_SHARE = 0.005

Row = tuple[str, float, str]  # A name, its seconds in a step, and a remark.


def heading(trace: TraceDetails) -> str:
    rank = f"rank {trace.rank} of {trace.world_size:,}, " if (trace.world_size or 1) > 1 else ""
    windows = f" in {trace.windows} profiling windows" * (trace.windows > 1)
    return f"{rank}{trace.device}, {counted(trace.steps, 'step')}{windows}"


def own_breakdown(trace: TraceDetails) -> RankBreakdown:
    return next(each for each in trace.ranks if each.rank == trace.rank)


def step_parts(trace: TraceDetails, rank: RankBreakdown) -> dict[str, float]:
    """Returns the parts of a rank's step, by their names in a sentence."""
    is_on_cpu = trace.device == "CPU"
    return {
        "operators" if is_on_cpu else "kernels": rank.compute_seconds,
        "exposed collectives": rank.exposed_communication_seconds,
        "copies": rank.copy_seconds,
        "in the loader" if is_on_cpu else "idle for the loader": rank.idle_loader_seconds,
        "other code" if is_on_cpu else "idle for the host": rank.idle_seconds
        - rank.idle_loader_seconds,
    }


def rankings(trace: TraceDetails) -> dict[str, list[Row]]:
    """Returns the lists that have something worth showing, by their titles."""
    found = {
        "Operators": _rows(trace.operators),
        "Kernels": _rows(trace.kernels),
        "Collectives": [
            (c.kind, c.exposed_seconds_per_step, _remark(c)) for c in trace.collectives
        ],
        "Other code" if trace.device == "CPU" else "GPU idle in": _rows(trace.idle),
    }
    least = NEGLIGIBLE_SHARE * own_breakdown(trace).step_seconds
    shown = {title: [row for row in rows if row[1] >= least] for title, rows in found.items()}
    return {title: rows for title, rows in shown.items() if rows}


def _rows(timed: Sequence[TimedName]) -> list[Row]:
    return [(each.name, each.seconds_per_step, _calls(each.calls_per_step)) for each in timed]


def _calls(count: float | None) -> str:
    return counted(count, "call") if count and count >= 1 else ""


def _remark(each: CollectiveTime) -> str:
    amount = size(each.bytes_per_step) if each.bytes_per_step else ""
    hidden = each.seconds_per_step - each.exposed_seconds_per_step
    more = f"{duration(hidden)} more is hidden" * (
        hidden > NEGLIGIBLE_SHARE * each.seconds_per_step
    )
    return ", ".join(filter(None, (_calls(each.calls_per_step), amount, more)))


def render(trace: TraceDetails | None, width: int) -> Iterator[str]:
    if trace is None:
        return
    own = own_breakdown(trace)
    parts = [
        f"{name} {duration(seconds)}"
        for name, seconds in step_parts(trace, own).items()
        if seconds >= NEGLIGIBLE_SHARE * own.step_seconds
    ]
    yield f"In the trace ({heading(trace)})"
    yield from textwrap.wrap(
        f"A step of {duration(own.step_seconds)}: {', '.join(parts)}.",
        width,
        initial_indent="  ",
        subsequent_indent="  ",
    )
    for title, rows in rankings(trace).items():
        for place, (name, seconds, remark) in enumerate(rows[:SHOWN_NAMES]):
            share = seconds / own.step_seconds
            start = f"  {title * (not place):<12}{share:>4.0%} {duration(seconds):>8}  "
            end = f" ({remark})" if remark else ""
            room = max(width - len(start) - len(end), 20)
            yield f"{start}{name if len(name) <= room else name[: room - 1] + '…'}{end}"
    if trace.file:
        yield f"  For a trace viewer: {trace.file}"
