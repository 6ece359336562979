"""The one stage that checks a run's evidence, whatever store it came from.

It takes out what is impossible, contradicted or too short to judge by, and says what that was.
docs/validation.md lists the checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from collectors.metrics import HEALTH
from collectors.probe.records import PHASES
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.coverage import check_coverage
from telemetry.analysis.evidence.checks.faults import Fault, cap_of, summarize_faults
from telemetry.analysis.evidence.checks.health import check_health
from telemetry.analysis.evidence.checks.increases import check_increases
from telemetry.analysis.evidence.checks.links import check_links
from telemetry.analysis.evidence.checks.profiling import check_profiling, with_one_utilization
from telemetry.analysis.evidence.checks.values import check_values
from telemetry.analysis.evidence.checks.windows import check_windows
from telemetry.analysis.evidence.inferred_steps import infer_steps
from telemetry.analysis.evidence.node_load import NodeLoad, sampled_seconds
from telemetry.models.counters import Counters, Span
from telemetry.models.diagnosis import Confidence, Dropped
from telemetry.models.run import Node, Rank, Run, Watch
from telemetry.text.units import bit_rate, counted, size


@dataclass(frozen=True)
class Validation:
    run: Run  # As it is to be judged and shown.
    dropped: tuple[Dropped, ...]
    remarks: tuple[str, ...]  # A sentence for all that was dropped, and for all that is in doubt.
    rejected_facts: tuple[str, ...]  # A sentence for each stated fact that cannot be true.
    cap: Confidence


def validate(run: Run) -> Validation:
    """Checks a run's steps, series and stated facts."""
    run, faults = check_measurements(run)
    run, rejected = validate_stated_facts(_with_usable_steps(run, run.watch) if run.watch else run)
    found = list(summarize_faults(faults))
    dropped = tuple(each for each in found if each.samples)
    remarks = tuple(each.text for each in found)
    return Validation(run, dropped, remarks, tuple(rejected), cap_of(faults))


def check_measurements(run: Run) -> tuple[Run, list[Fault]]:
    """Returns the run with only the steps' values and the samples that can be believed."""
    run, faults = check_windows(run)
    stepping, nodes = _times_of_steps(run), []
    for node in run.nodes:
        checked, own = check_node(node, stepping.get(node.name))
        nodes.append(checked)
        faults += own
    return replace(run, nodes=tuple(nodes)), faults


def _times_of_steps(run: Run) -> dict[str, Span]:
    """Returns when each node's steps ended, first and last, by its own clock if it has a rank."""
    ends = run.windows.groupby("rank")["end"].agg(["min", "max"])
    spans = {rank: Span(first, last) for rank, first, last in ends.itertuples() if first < last}
    own = {rank.node: spans[rank.rank] for rank in run.ranks if rank.rank in spans}
    return {node.name: own.get(node.name, spans[min(spans)]) for node in run.nodes if spans}


def check_node(node: Node, stepping: Span | None = None) -> tuple[Node, list[Fault]]:
    """Checks one node's series. Each check relies on those before it."""
    name, span = node.name, stepping or node.span
    traces = {series: trace for series, trace in node.counters.traces.items() if trace.times.size}
    health = check_health({s: traces.pop(s) for s in list(traces) if s.name in HEALTH})
    traces, impossible = check_values(name, traces, span)
    traces, jumps = check_increases(name, traces, span)
    traces, contradicted = check_profiling(name, traces)
    traces, repeated = check_links(name, traces, span)
    faults = [*impossible, *jumps, *contradicted, *repeated]
    traces, partial = check_coverage(name, traces, span, {fault.name for fault in faults})
    counters = Counters(with_one_utilization(traces) | health)
    return replace(node, counters=counters), [*faults, *partial]


def _with_usable_steps(run: Run, watch: Watch) -> Run:
    """Drops a watch's short-lived nodes, and infers its steps where a log gave too few."""
    nodes = tuple(node for node in run.nodes if node.span.seconds >= thresholds.MIN_SECONDS)
    run = replace(run, nodes=nodes or run.nodes)
    if _are_enough(run.windows, nodes):
        return run
    if (steps := infer_steps(nodes)) is None or not _are_enough(steps.windows, nodes):
        return replace(run, ranks=(), windows=run.windows[:0])
    return replace(
        run,
        ranks=(Rank(0, steps.node),),
        world_size=max(watch.world_size, watch.ranks),
        windows=steps.windows,
        has_phases=False,
        watch=replace(watch, steps_inferred_from=f"{steps.link} on {steps.node}"),
    )


def _are_enough(windows: pd.DataFrame, nodes: Sequence[Node]) -> bool:
    """Whether the steps last long enough for the counters during them to give a verdict."""
    if windows["steps"].sum() <= thresholds.MIN_STEPS:
        return False
    seconds = windows[list(PHASES)].to_numpy(float).sum(axis=1)
    span = Span((windows["end"] - seconds).min(), windows["end"].max())
    seen = [sampled_seconds(replace(node, span=span)) for node in nodes if node.counters.traces]
    return bool(min([seconds.sum(), *seen]) >= thresholds.MIN_SECONDS)


def validate_stated_facts(run: Run) -> tuple[Run, list[str]]:
    """Removes the stated facts that the run's own measurements rule out, and says why."""
    given, reasons = run.given, []
    measured = [node for node in run.nodes if node.counters.traces]
    if given.nodes and given.nodes < len(measured):
        reasons.append(
            f"The job cannot be on {counted(given.nodes, 'node')}, as given: there are counters "
            f"from {len(measured):,}."
        )
        given = replace(given, nodes=None)
    if given.gpus and given.gpus < (given.nodes or 1):
        reasons.append(
            f"{counted(given.gpus, 'GPU')}, as given, cannot span {given.nodes:,} nodes."
        )
        given = replace(given, gpus=None)
    links = [link for node in measured if node.span.seconds > 0 for link in NodeLoad.of(node).links]
    link = max(links, key=lambda each: each.most_bytes, default=None)
    rate = given.link_bytes_per_second
    if rate and link and link.most_bytes > thresholds.RATE_TOLERANCE * rate:
        source = "nccl-tests measured" if given.is_link_measured else "given"
        reasons.append(
            f"The link cannot be {bit_rate(rate)}, as {source}: {link.name} on {link.node.name} "
            f"carried {bit_rate(link.most_bytes)} ({size(link.most_bytes)}/s) on average."
        )
        given = replace(given, link_bytes_per_second=None)
    elif rate:
        run = run.with_link_rate(rate)
    return replace(run, given=given), reasons
