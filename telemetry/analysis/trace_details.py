"""Lists what a run's traces show, beside its verdict: each rank's step, and the costliest parts."""

import numpy as np

from telemetry.analysis.evidence.traced import TracedSteps
from telemetry.models.run import Run
from telemetry.models.trace_details import CollectiveTime, RankBreakdown, TraceDetails

MOST_NAMES = 10


def describe_traces(run: Run) -> TraceDetails | None:
    """Returns the traces' figures. The lists are of the rank that waits least for the others."""
    if not run.traces:
        return None
    among = run.windows["step"].tolist() if run.has_traced_steps else ()
    traced = TracedSteps.of(run.traces, among)
    if not traced.numbers:
        return None
    column = int(np.argmin((traced["exposed"] - 1e-9 * traced["seconds"]).mean(axis=0)))
    trace = traced.ranks[column]
    figures = ("seconds", "compute", "exposed", "copy", "idle", "idle_in_loader", "communication")
    means = np.stack([traced[name].mean(axis=0) for name in figures], axis=1).tolist()
    return TraceDetails(
        steps=len(traced.numbers),
        windows=trace.windows,
        steps_from=trace.steps_from,
        device=trace.model or ("CPU" if trace.device == "cpu" else "GPU"),
        world_size=trace.world_size,
        rank=trace.rank,
        file=trace.file,
        ranks=tuple(
            RankBreakdown(each.rank, *own) for each, own in zip(traced.ranks, means, strict=True)
        ),
        kernels=trace.kernels[:MOST_NAMES],
        collectives=tuple(
            CollectiveTime(
                kind=each.flow.kind,
                group_size=each.flow.size,
                calls_per_step=each.calls,
                bytes_per_step=each.payload_bytes or None,
                seconds_per_step=each.seconds,
                exposed_seconds_per_step=each.exposed,
                transfer_seconds_per_step=each.transfer if traced.has_all_ranks else None,
            )
            for each in traced.collectives(column)[:MOST_NAMES]
        ),
        operators=trace.operators[:MOST_NAMES],
        idle=trace.idle_places[:MOST_NAMES],
    )
