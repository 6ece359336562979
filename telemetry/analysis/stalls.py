"""A job that has stopped taking steps without ending."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from collectors.metrics import JOB_PAUSED_SINCE, JOB_TASK_SECONDS
from collectors.recorder.culprit import find_culprit
from collectors.storage.recording import LONGEST_PAUSE_SECONDS
from collectors.storage.stack_formats import WaitKind
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.activities import Activity
from telemetry.analysis.evidence.samples import JobSamples
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.findings import Advice, Attribution
from telemetry.analysis.hotspots import find_hotspots
from telemetry.models.counters import Span
from telemetry.models.diagnosis import Confidence, Stall, least_sure
from telemetry.models.run import Rank, Run
from telemetry.text.units import duration, listed


def find_stall(run: Run, table: StepTable) -> Stall | None:
    """Returns the stall that lasts to the end of an unfinished run, with the rank to blame.

    In a span of a run, a pause is judged by its whole length and counted only within the span.
    """
    step = run.last_step
    if run.is_finished or step == 0 or not (len(table) or run.around):
        return None
    pauses, (usual, longest) = _pauses(run), _usual_and_longest(run, table)
    least = max(thresholds.STALL_SECONDS, thresholds.STALL_STEPS * usual, 2 * longest)
    if step is None or any(phase in ("checkpoint", "evaluation") for phase, _ in pauses.values()):
        least = max(least, thresholds.LONG_PHASE_SECONDS)
    # One rank that is still at work, as in a long evaluation, keeps the others waiting rightly.
    silent = [rank for rank in run.ranks if rank not in pauses]
    if not pauses or min(span.seconds for _, span in pauses.values()) < least:
        return None
    spans = {node.name: node.span for node in run.nodes}
    seconds = min(np.ptp(np.clip(span, *spans[r.node])).item() for r, (_, span) in pauses.items())
    if seconds <= longest:
        return None
    if any(_is_at_work(run, rank, seconds) for rank in silent):
        return None
    if silent:
        return Stall(seconds, step, silent[0].rank, silent[0].node, None)
    if (
        rank := find_culprit({r: (phase, span.seconds) for r, (phase, span) in pauses.items()})
    ) is None:
        counts = Counter(phase for phase, _ in pauses.values())
        return Stall(seconds, step, None, None, counts.most_common(1)[0][0])
    return Stall(seconds, step, rank.rank, rank.node, pauses[rank][0])


def with_stall(
    attribution: Attribution, stall: Stall | None, run: Run, table: StepTable, samples: JobSamples
) -> Attribution:
    """Puts a stall first. The steps before it keep their verdict, unless it has outlasted them."""
    if stall is None:
        return attribution
    sentence, advice = _describe(stall, run)
    if places := _describe_stacks(stall, run, samples):
        sentence += f" {places[0]}"
        if stall.rank is not None:
            advice = f"Unless it is meant to pause there, see why {places[1]} does not return."
    if run.around and run.around.has_later_steps:
        sentence += " The job went on after this span."
    is_overruled = not len(table) or stall.seconds >= float(table.seconds[1:].sum())
    return replace(
        attribution,
        cap=least_sure(attribution.cap, Confidence.MEDIUM),
        is_overruled=is_overruled,
        opening=[sentence, *attribution.opening],
        advice=[Advice(advice, is_urgent=True), *attribution.advice],
    )


def _usual_and_longest(run: Run, table: StepTable) -> tuple[float, float]:
    """Returns the length of the usual step and of the longest, without the first."""
    usual = longest = 0.0
    if len(table):
        steady = table.durations[1:] / table.steps[1:, None]
        usual, longest = (steady.mean(), table.durations[1:].max()) if steady.size else (0.0, 0.0)
        if table.steps.max() > 1:
            planned = table["checkpoint"] + table["evaluation"]
            longest = max(steady.max(initial=0.0), planned.max())
    return max(usual, (run.around and run.around.step_seconds) or 0.0), longest


def _pauses(run: Run) -> dict[Rank, tuple[str, Span]]:
    """Returns the phase and the time of each pause that lasted until the run's end."""
    found, ranks = {}, {(rank.node, str(rank.rank)): rank for rank in run.ranks}
    last_steps = run.windows.groupby("rank")["end"].max()
    for node in run.nodes:
        for series, trace in node.counters.traces.items():
            labels = dict(series.labels)
            rank = ranks.get((node.name, labels.get("rank", "")))
            if series.name != JOB_PAUSED_SINCE.name or rank is None:
                continue
            if not (begun := np.flatnonzero(trace.values < node.span.end)).size:
                continue
            since, until = float(trace.values[begun[-1]]), float(trace.times[begun[-1]])
            until = until if run.around else min(until, node.span.end)
            is_last = since >= last_steps.get(rank.rank, 0.0) - 1 and until > node.span.start
            slack = max(
                thresholds.MAX_PAUSE_REPORT_AGE * (until - since), 1.2 * LONGEST_PAUSE_SECONDS
            )
            if is_last and node.span.end - until <= slack:
                found[rank] = (labels.get("phase", ""), Span(since, until))
    return found


def _is_at_work(run: Run, rank: Rank, seconds: float) -> bool:
    """Whether a rank that reports no pause is working, and not so stuck that it cannot report."""
    node = next(node for node in run.nodes if node.name == rank.node)
    span = Span(node.span.end - seconds / 2, node.span.end)
    busy = node.counters.rate(JOB_TASK_SECONDS, span, rank=str(rank.rank), state="running")
    return (busy or 0.0) > thresholds.MIN_RUNNING_CORES


def _describe_stacks(stall: Stall, run: Run, samples: JobSamples) -> tuple[str, str] | None:
    """Says where the ranks stand, and names the first place: the culprit's, or else the rarest."""
    ends, places = {node.name: node.span.end for node in run.nodes}, defaultdict(list)
    names: dict[str, str] = {}
    for node, rank in samples.processes:
        times = samples.training_thread((node, rank), Span(ends[node] - stall.seconds, ends[node]))
        if len(run.ranks) > 1:  # DDP waits for its peers inside the backward pass.
            times = [
                replace(t, activity=Activity.COLLECTIVE)
                if t.activity is Activity.MODEL
                and t.stack.state.kind == WaitKind.LOCK
                and rank != stall.rank
                else t
                for t in times
            ]
        if rank is not None and (spots := find_hotspots(times, samples.traits.loops)):
            places[spots[0].description].append(rank)
            names[spots[0].description] = spots[0].name
    order = sorted(places, key=lambda place: (stall.rank not in places[place], len(places[place])))
    if not order or (stall.rank is not None and stall.rank not in places[order[0]]):
        return None
    if len(run.ranks) == 1:
        return f"It is in {order[0]}.", names[order[0]]
    sentences = (
        f"Rank{'s' * (len(ranks) > 1)} {listed(list(map(str, ranks)), 4)} "
        f"{'are' if len(ranks) > 1 else 'is'} in {place}."
        for place in dict.fromkeys([*order[:1], *order[-1:]])
        for ranks in [places[place]]
    )
    return " ".join(sentences), names[order[0]]


def _describe(stall: Stall, run: Run) -> tuple[str, str]:
    """Returns a sentence of evidence, and one of advice."""
    since = f", since step {stall.step:,}" if stall.step else ""
    within = " of this span" if run.around else ""
    opening = f"No step has ended for {duration(stall.seconds)}{within}{since}."
    has_ranks = len(run.ranks) > 1 or run.world_size > 1
    if stall.rank is None:
        return (
            f"{opening} Every rank is waiting for the others or for its GPU.",
            "Look for a link that is down, or for ranks that call different collectives: "
            "run with NCCL_DEBUG=INFO and TORCH_DISTRIBUTED_DEBUG=DETAIL.",
        )
    where = {None: "does not respond", "other": "stopped between steps"}.get(
        stall.phase, f"stopped in its {stall.phase} phase"
    )
    who = f"rank {stall.rank}" if has_ranks else "the job"
    return (
        f"{opening} {who.capitalize()} on {stall.node} {where}.",
        f"Unless it is meant to pause there, see what {who} waits for with "
        f"`py-spy dump` on {stall.node}.",
    )
