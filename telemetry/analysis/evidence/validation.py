"""Takes out evidence that is too short to judge by, or that the measurements rule out."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from collectors.probe.records import PHASES
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.inferred_steps import infer_steps
from telemetry.analysis.evidence.node_load import NodeLoad, sampled_seconds
from telemetry.models.counters import Span
from telemetry.models.run import Node, Rank, Run, Watch
from telemetry.text.units import bit_rate, counted, size


def validate(run: Run) -> tuple[Run, list[str]]:
    """Returns the run as it is to be judged, and a sentence for each stated fact it rejected."""
    return validate_stated_facts(_with_usable_steps(run, run.watch) if run.watch else run)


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
        reasons.append(
            f"The link cannot be {bit_rate(rate)}, as given: {link.name} on {link.node.name} "
            f"carried {bit_rate(link.most_bytes)} ({size(link.most_bytes)}/s) on average."
        )
        given = replace(given, link_bytes_per_second=None)
    elif rate:
        run = run.with_link_rate(rate)
    return replace(run, given=given), reasons
