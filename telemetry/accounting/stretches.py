"""Lays a job's idle time and the shares of its runs over what it holds on each node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from telemetry.accounting.idle import MIN_IDLE_SECONDS, idle_spans_of_cores, idle_spans_of_gpu
from telemetry.accounting.records import IDLE, STALL, Use, UsedSpan, count_held
from telemetry.accounting.uses import SharedSpan, divide_run, is_hung, outside_idle_time
from telemetry.models.counters import Span, overlap
from telemetry.models.diagnosis import Diagnosis, Verdict
from telemetry.models.job import JobPart
from telemetry.models.run import Run


@dataclass(frozen=True)
class DiagnosedRun:
    run: Run  # Without the samples that validation drops.
    diagnosis: Diagnosis


@dataclass(frozen=True)
class _IdleSpan:
    span: Span
    device: str  # A GPU's UUID, or "" for all of the cores.
    count: int


def divide_job(
    parts: Sequence[JobPart], runs: Sequence[DiagnosedRun], whole: Run | None = None
) -> Iterator[UsedSpan]:
    has_gpus, counts = count_held(parts)
    held = defaultdict(list)
    for part, count in zip(parts, counts, strict=True):
        held[part.node].append((part, count))
    for node, own in held.items():
        idle = [each for run in runs for each in _idle_spans(run, node, own, has_gpus)]
        shared = [each for run in runs for each in _shared_spans(run, node, own, idle)]
        idle += _idle_between_runs(whole, runs, node, own) if whole else ()
        spans = [p.span for p, _ in own] + [i.span for i in idle] + [s.span for s, _ in shared]
        for start, end in pairwise(sorted({float(edge) for span in spans for edge in span})):
            span = Span(start, end)
            if uses := _uses(span, own, idle, shared):
                yield UsedSpan(node, span, uses)


def _idle_spans(
    each: DiagnosedRun, name: str, held: list[tuple[JobPart, int]], has_gpus: bool
) -> Iterator[_IdleSpan]:
    """Yields the idle spans on one node that a run's counters show, apart from any in a stall."""
    found = each.diagnosis
    for node in (node for node in each.run.nodes if node.name == name):
        if has_gpus:
            gpus = {gpu for part, _ in held for gpu in part.gpus}
            spans = [_IdleSpan(s, gpu, 1) for gpu in gpus for s in idle_spans_of_gpu(node, gpu)]
        elif found.verdict is Verdict.INCONCLUSIVE and not found.steps.count:
            cores = sum(count for _, count in held)  # With a verdict, they wait for something.
            spans = [_IdleSpan(span, "", cores) for span in idle_spans_of_cores(node)]
        else:
            spans = []
        stall_from = node.span.end - (
            found.stall.seconds if found.stall and is_hung(found) else 0.0
        )
        for idle in spans:
            if idle.span.start == node.span.start or idle.span.end <= stall_from:
                yield idle
            elif idle.span.start < stall_from:
                yield _IdleSpan(Span(idle.span.start, stall_from), idle.device, idle.count)


def _idle_between_runs(
    whole: Run, runs: Sequence[DiagnosedRun], name: str, held: list[tuple[JobPart, int]]
) -> Iterator[_IdleSpan]:
    in_runs = sorted(node.span for each in runs for node in each.run.nodes if node.name == name)
    for node in (node for node in whole.nodes if node.name == name):
        starts = accumulate([node.span.start, *(span.end for span in in_runs)], max)
        gaps = map(Span, starts, [*(span.start for span in in_runs), node.span.end])
        for gap in (gap for gap in gaps if gap.seconds >= MIN_IDLE_SECONDS):
            for gpu in {gpu for part, _ in held for gpu in part.gpus}:
                spans = idle_spans_of_gpu(replace(node, span=gap), gpu)
                yield from (_IdleSpan(span, gpu, 1) for span in spans)


def _shared_spans(
    each: DiagnosedRun, name: str, held: list[tuple[JobPart, int]], idle: list[_IdleSpan]
) -> Iterator[tuple[SharedSpan, int]]:
    """Yields a run's shares of the time that is not idle, with its ranks on the node."""
    ranks = [rank for rank in each.run.ranks if rank.node == name]
    for node in (node for node in each.run.nodes if node.name == name):
        # A diagnosis is of the GPUs that work, so only their idle time is in its shares.
        unused = {i.device for i in idle if overlap(i.span, node.span) >= node.span.seconds}
        named = {rank.gpu for rank in ranks if rank.gpu} - unused
        judged = len(named) or sum(count for _, count in held) - len(unused)
        own = {i for i in idle if i.device not in unused and (not named or i.device in named)}
        for span, shares in divide_run(each.diagnosis, node.span):
            seconds = sum(i.count * max(overlap(i.span, span), 0.0) for i in own)
            if seconds and STALL not in shares:
                shares = outside_idle_time(shares, seconds / (max(judged, 1) * span.seconds))
            yield SharedSpan(span, shares), max(len(ranks), 1)


def _uses(
    span: Span,
    held: list[tuple[JobPart, int]],
    idle: list[_IdleSpan],
    shared: list[tuple[SharedSpan, int]],
) -> tuple[tuple[Use, float], ...]:
    """Divides what is held in a span in which nothing changes. Runs share it by their ranks."""
    # Where only some of a part's GPUs are named, nothing is known of the others.
    known = ((part, min(len(part.gpus), count) or count) for part, count in held)
    count = sum(count for part, count in known if overlap(part.span, span) > 0)
    idle_counts = {each.device: each.count for each in idle if overlap(each.span, span) > 0}
    uses: dict[Use, float] = defaultdict(float, {IDLE: min(sum(idle_counts.values()), count)})
    at_work = [(each.shares, ranks) for each, ranks in shared if overlap(each.span, span) > 0]
    for_each_rank = (count - uses[IDLE]) / max(sum(ranks for _, ranks in at_work), 1)
    for shares, ranks in at_work:
        for use, share in shares.items():
            uses[use] += share * ranks * for_each_rank
    return tuple((use, rounded) for use, each in uses.items() if (rounded := round(float(each), 5)))
