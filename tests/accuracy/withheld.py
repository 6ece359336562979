"""A recorded run as it would have been with less evidence."""

from dataclasses import replace

from collectors.metrics import JOB_PAUSED_SINCE, JOB_TASK_SECONDS
from collectors.probe.records import PHASES
from telemetry.models.counters import Counters, Span
from telemetry.models.run import Rank


def _without_probe(node):
    """Only the probe knows ranks. A loader worker still shows, by its process name."""
    traces = {}
    for series, trace in node.counters.traces.items():
        labels = dict(series.labels)
        if series.name not in (JOB_TASK_SECONDS.name, JOB_PAUSED_SINCE.name):
            traces[series] = trace
        elif labels.get("role") == "loader" and labels["rank"]:
            traces[JOB_TASK_SECONDS.series(**labels | {"rank": ""})] = trace
    return replace(node, counters=Counters(traces))


def step_times_and_counters(run):
    """As from a log that the first rank prints."""
    own = run.windows[run.windows["rank"] == 0]
    windows = own.assign(
        **dict.fromkeys(own.columns.difference(["rank", "step", "steps", "end"]), 0.0)
    ).assign(other=own[list(PHASES)].sum(axis=1), payload_bytes=float("nan"))
    return replace(
        run,
        nodes=tuple(map(_without_probe, run.nodes)),
        ranks=(Rank(0, run.ranks[0].node),),
        world_size=0,
        windows=windows,
        has_phases=False,
    )


def counters_alone(run):
    """For the time that the job was stepping, as someone who watched it would choose."""
    span = Span(run.windows["end"].min(), run.windows["end"].max())
    nodes = tuple(replace(_without_probe(node), span=span) for node in run.nodes)
    return replace(run, nodes=nodes, ranks=(), world_size=0, windows=run.windows[:0])
