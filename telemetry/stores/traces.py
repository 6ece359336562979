"""Joins the traces of a job's ranks and profiling windows, for imports and recordings alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from telemetry.models.counters import overlap
from telemetry.models.trace_details import TimedName
from telemetry.models.traced import WORKERS, TracedCollectives, TracedRank
from telemetry.models.windows import without_probe
from telemetry.text.units import listed

SAME_WORK = 1.5  # Two windows of one job differ by less in their kernels' time.
MAX_CLOCK_SKEW_SECONDS = 120  # Ranks that were traced further apart are of two runs.


@dataclass(frozen=True, eq=False)
class NamedTrace:
    file: str
    trace: TracedRank


Window = dict[int, NamedTrace]  # By rank, the traces of the same steps.


def join_traces(files: Sequence[NamedTrace]) -> tuple[tuple[TracedRank, ...], list[str]]:
    """Returns a trace for each rank, in rank order, and warnings about files that are left out.

    The last file decides which job it is, and wins where two are of one rank at one time.
    Profiling windows are joined end to end.
    """
    if not files:
        return (), []
    newest, files = files[-1], _with_ranks(files)
    kept, repeated, foreign = list[NamedTrace](), list[str](), list[str]()
    for file in reversed(files):
        same_rank = [each.trace for each in kept if each.trace.rank == file.trace.rank]
        if not _is_same_job(file.trace, newest.trace, same_rank):
            foreign.append(file.file)
        elif any(overlap(each.span, file.trace.span) > 0 for each in same_rank):
            repeated.append(file.file)
        else:
            kept.append(file)
    windows = _windows(kept)
    ranks = max(reversed(windows), key=len).keys()
    used = [window for window in windows if window.keys() == ranks]
    partial = [each.file for window in windows if window not in used for each in window.values()]
    reasons = (
        (repeated, "a later file has the same rank at the same time"),
        (foreign, f"{newest.file} is of another job. Import each job under its own id"),
        (partial, "more ranks were traced in other steps, or at another time (--start sets it)"),
    )
    warnings = [
        f"The steps in {listed(names)} are not used: {why}." for names, why in reasons if names
    ]
    return tuple(_end_to_end(used, rank) for rank in sorted(ranks)), warnings


def _with_ranks(files: Sequence[NamedTrace]) -> list[NamedTrace]:
    """Numbers processes that ran at once and do not state their ranks, by their files' names."""

    def process(file: NamedTrace) -> tuple[str | None, str]:
        return file.trace.host, file.trace.process

    def natural(file: NamedTrace) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.file)

    unstated = sorted((file for file in files if _needs_rank(file.trace)), key=natural)
    numbered = []
    for file in files:
        if _needs_rank(file.trace):
            beside = (o for o in unstated if overlap(o.trace.span, file.trace.span) > 0)
            rank = list(dict.fromkeys(map(process, beside))).index(process(file))
            file = replace(file, trace=replace(file.trace, rank=rank))
        numbered.append(file)
    return numbered


def _needs_rank(trace: TracedRank) -> bool:
    """A process that makes no collective is a job of its own, as a sweep's trial is."""
    return not trace.states_rank and bool(trace.collectives)


def _is_same_job(trace: TracedRank, newest: TracedRank, same_rank: Sequence[TracedRank]) -> bool:
    if (trace.world_size, trace.device) != (newest.world_size, newest.device):
        return False
    if not same_rank:
        return True
    other = same_rank[0]
    if trace.process != other.process and overlap(trace.span, other.span) > 0:
        return False
    less, more = sorted((trace.mean("compute"), other.mean("compute")))
    return (trace.loader, trace.model) == (other.loader, other.model) and more <= SAME_WORK * less


def _windows(files: Iterable[NamedTrace]) -> list[Window]:
    """Groups traces by the steps that they share, in order of time."""
    windows: list[Window] = []
    for file in sorted(files, key=lambda each: each.trace.span.start):
        numbers = {step.number for step in file.trace.steps}
        for window in reversed(windows):
            others = [each.trace for each in window.values()]
            is_near = overlap(others[0].span, file.trace.span) > -MAX_CLOCK_SKEW_SECONDS
            if file.trace.rank not in window and is_near and numbers & _shared_steps(others):
                window[file.trace.rank] = file
                break
        else:
            windows.append({file.trace.rank: file})
    return windows


def _shared_steps(traces: Iterable[TracedRank]) -> set[int]:
    return set.intersection(*({step.number for step in trace.steps} for trace in traces))


def _end_to_end(windows: Sequence[Window], rank: int) -> TracedRank:
    """Joins a rank's windows, numbering and timing each as if it followed the one before."""
    traces, last_number = list[TracedRank](), None
    for window in windows:
        numbers = _shared_steps(each.trace for each in window.values())
        more = 0 if last_number is None else last_number + 1 - min(numbers)
        trace, last_number = window[rank].trace.only_in(numbers), max(numbers) + more
        later = traces[-1].span.end - trace.span.start if traces else 0.0
        traces.append(trace.shifted(later, more))
    return replace(
        traces[0],
        windows=len(traces),
        steps=tuple(step for trace in traces for step in trace.steps),
        collectives=_joined_collectives(traces),
        kernels=_mean_times(traces, "kernels"),
        operators=_mean_times(traces, "operators"),
        idle_places=_mean_times(traces, "idle_places"),
        synchronizations=_mean_times(traces, "synchronizations"),
    )


def _joined_collectives(traces: Sequence[TracedRank]) -> tuple[TracedCollectives, ...]:
    flows: dict[tuple[str, str], list[TracedCollectives]] = {}
    for flow in (flow for trace in traces for flow in trace.collectives):
        flows.setdefault((flow.kind, flow.group), []).append(flow)
    return tuple(
        replace(
            parts[0],
            steps=np.concatenate([part.steps for part in parts]),
            seconds=np.concatenate([part.seconds for part in parts]),
            exposed=np.concatenate([part.exposed for part in parts]),
            payload_bytes=np.concatenate([part.payload_bytes for part in parts]),
        )
        for parts in flows.values()
    )


def _mean_times(traces: Sequence[TracedRank], field: str) -> tuple[TimedName, ...]:
    steps, means = sum(len(trace.steps) for trace in traces), dict[str, TimedName]()
    for trace in traces:
        weight = len(trace.steps) / steps
        for each in getattr(trace, field):
            known = means.get(each.name) or TimedName(each.name, 0.0)
            calls = (
                each.calls_per_step and (known.calls_per_step or 0) + weight * each.calls_per_step
            )
            seconds = known.seconds_per_step + weight * each.seconds_per_step
            means[each.name] = TimedName(each.name, seconds, calls)
    return tuple(sorted(means.values(), key=lambda each: -each.seconds_per_step))


def windows_of(trace: TracedRank) -> pd.DataFrame:
    """Returns a trace's steps as rows of `Run.windows`."""
    rows = []
    for step in trace.steps:
        data = step.idle_in_loader + step.copy_to_device
        # A GPU that idles is waiting for its host. A CPU outside its operators may do anything.
        other = step.idle_for_host * (trace.device == "cpu")
        work = max(step.seconds - data - step.exposed - other, 0.0)
        optimizer = min(step.optimizer, work)
        rows.append(
            {
                "rank": trace.rank,
                "step": step.number,
                "steps": 1,
                "end": step.end,
                "data": data,
                "compute": work - optimizer,
                "communication": step.exposed,
                "optimizer": optimizer,
                "other": other,
                "starved": step.idle_for_host - other,
                "collectives": sum(np.sum(each.steps == step.number) for each in trace.collectives),
                "batches": trace.loader is not None,
                "workers": trace.loader == WORKERS,
            }
        )
    return without_probe(pd.DataFrame(rows, dtype=float))
