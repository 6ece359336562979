"""Why the compute takes as long as it does, as a trace shows it."""

from dataclasses import replace

from telemetry.analysis import thresholds
from telemetry.analysis.causes.compute import REDUCE_OVERHEAD, faster_kernels
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence.traced import TracedSteps
from telemetry.analysis.findings import Advice, Finding
from telemetry.models.diagnosis import Cause, Confidence
from telemetry.models.trace_details import TimedName
from telemetry.models.traced import BACKWARD_PASS, UNMARKED, TracedRank
from telemetry.text.units import counted, duration


def explain_compute(traced: TracedSteps, path: CriticalPath) -> Finding:
    column = path.compute_column
    trace, step = traced.ranks[column], traced.mean("seconds", column)
    computing, idle = traced.mean("compute", column), traced.mean("idle_for_host", column)
    most = f" The costliest operator is {_quoted(trace.operators[0])}." if trace.operators else ""
    if trace.device == "cpu":
        sentence = f"Operators run on the CPU for {computing / step:.0%} of the step.{most}"
        advice = Advice("Use a GPU or more cores, or do less arithmetic.", "compute=2x")
        return Finding(Cause.CPU, [sentence], [advice])
    host = _gpu_waits_for_host(traced, column)
    if idle >= thresholds.MIN_SHARE_OF_COMPUTE * (computing + idle):
        return host
    sentences = [f"Kernels compute for {computing / step:.0%} of the step.{most}"]
    finding = Finding(Cause.GPU, sentences, faster_kernels(trace.setup))
    if idle < thresholds.WORTH_FIXING * step:
        return finding
    return replace(
        finding, evidence=[*sentences, *host.evidence], advice=[*finding.advice, *host.advice]
    )


def where_idle(trace: TracedRank) -> str:
    """Returns ", most of all in `name`" for where the host is while its device idles, if known."""
    places = trace.idle_places
    is_named = places and places[0].name != UNMARKED
    return f", most of all in {_quoted(places[0])}" if is_named else ""


def _quoted(timed: TimedName) -> str:
    return timed.name if timed.name == BACKWARD_PASS else f"`{timed.name}`"


def _gpu_waits_for_host(traced: TracedSteps, column: int) -> Finding:
    trace, step = traced.ranks[column], traced.mean("seconds", column)
    idle, kernels = traced.mean("idle_for_host", column), traced.mean("kernels", column)
    on = f" of rank {trace.rank}" * (len(traced.ranks) > 1)
    sentence = (
        f"The GPU{on} waits for its host for {idle / step:.0%} of the step{where_idle(trace)}."
    )
    if not trace.has_host:
        lack = "What the host does meanwhile, which may be loading: add `ProfilerActivity.CPU`."
        return Finding(None, [sentence], [], [lack], Confidence.LOW)
    slowed = "and `with_stack` more so" if trace.has_stacks else "so some of this is its own cost"
    lacks = [f"The step without the profiler, which slows the host, {slowed}."]
    saves, assumes = idle / 2 / step, "the GPU's wait halves"
    if traced.mean("idle_in_long_gaps", column) >= thresholds.MIN_SHARE_OF_COMPUTE * idle:
        sentence += " Mostly the host is then outside PyTorch, for milliseconds at a time."
        lacks.insert(
            0,
            "What the host does there. It may be making batches, logging or waiting for "
            "something: `telemetry run` names the line.",
        )
        text = "Move that work out of the step, or into a loader's workers or another thread."
        advice = [Advice(text, saves=saves, assumes=assumes)]
        confidence = Confidence.MEDIUM if trace.loader else Confidence.LOW
        return Finding(Cause.HOST, [sentence], advice, lacks, confidence)
    if kernels:
        each = duration(traced.mean("compute", column) / kernels)
        sentence += f" A step launches {counted(kernels, 'kernel')}, of {each} on average."
    ways = "a larger batch" + ", compiling" * (not trace.setup.is_compiled) + " or CUDA graphs"
    text = f"Give the GPU more for each launch: {ways}."
    advice = [Advice(text, line=REDUCE_OVERHEAD, saves=saves, assumes=assumes)]
    waits = sum(each.calls_per_step or 0 for each in trace.synchronizations)
    if waits >= 1:
        most = max(trace.synchronizations, key=lambda each: each.calls_per_step or 0)
        sentence += (
            f" The host stops for the GPU {counted(waits, 'time')} a step, most often in "
            f"`{most.name}`, and cannot run ahead of it there."
        )
        text = (
            "Let the host run ahead: take `.item()` and `.cpu()` out of the step, and copy to the "
            "GPU from pinned memory with `non_blocking=True`."
        )
        ahead = min(idle, traced.mean("compute", column))
        advice.append(Advice(text, saves=ahead / 2 / step, assumes="half of what can overlap does"))
    return Finding(Cause.HOST, [sentence], advice, lacks, Confidence.MEDIUM)
