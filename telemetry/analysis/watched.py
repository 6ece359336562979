"""A job that was watched from outside: its steps if its traffic shows them, and what was unseen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from collectors.probe.records import PHASES
from telemetry.analysis import gaps, thresholds
from telemetry.analysis.load import sampled_seconds
from telemetry.analysis.rhythm import Rhythm, find_rhythm
from telemetry.models.counters import Span
from telemetry.models.diagnosis import Diagnosis, OutsideSteps, Steps
from telemetry.models.run import Node, Rank, Run, Watch
from telemetry.models.windows import without_probe
from telemetry.text.units import listed

NO_STEPS = (
    "Steps: the traffic shows no clear rhythm. Give the job's output with --log FILE, or start it "
    "under `telemetry run`."
)


def with_best_evidence(run: Run) -> Run:
    """Leaves out what is too short to judge by, and infers steps where a log gave none."""
    if (watch := run.watch) is None:
        return run
    nodes = tuple(node for node in run.nodes if node.span.seconds >= thresholds.FEWEST_SECONDS)
    if _suffice(run.windows, nodes):
        return replace(run, nodes=nodes or run.nodes)
    run = replace(run, nodes=nodes or run.nodes, ranks=(), windows=run.windows[:0])
    if (rhythm := find_rhythm(nodes)) is None or not _suffice(windows := _windows(rhythm), nodes):
        return run
    return replace(
        run,
        ranks=(Rank(0, rhythm.node),),
        world_size=max(watch.world_size, watch.ranks),
        windows=windows,
        has_phases=False,
        watch=replace(watch, rhythm=f"{rhythm.link} on {rhythm.node}"),
    )


def _suffice(windows: pd.DataFrame, nodes: Sequence[Node]) -> bool:
    """Counters are judged over the steps' time, so too few steps would lose their verdict."""
    if windows["steps"].sum() <= thresholds.FEWEST_STEPS:
        return False
    seconds = windows[list(PHASES)].to_numpy(float).sum(axis=1)
    span = Span((windows["end"] - seconds).min(), windows["end"].max())
    seen = [sampled_seconds(replace(node, span=span)) for node in nodes if node.counters.traces]
    return bool(min([seconds.sum(), *seen]) >= thresholds.FEWEST_SECONDS)


def _windows(rhythm: Rhythm) -> pd.DataFrame:
    """Numbered from past the warm-up, as the job was under way."""
    known = {
        "step": thresholds.WARM_UP_STEPS + np.cumsum(rhythm.steps),
        "steps": rhythm.steps,
        "end": rhythm.edges[1:],
        "other": np.diff(rhythm.edges),
    }
    return without_probe(pd.DataFrame(known))


def as_watched(diagnosis: Diagnosis, run: Run) -> Diagnosis:
    if (watch := run.watch) is None:
        return diagnosis
    missing = [NO_STEPS if text == gaps.NO_STEPS else text for text in diagnosis.missing]
    if watch.has_log or _is_too_short(run):
        missing = [text for text in missing if text != NO_STEPS]
    diagnosis = replace(
        diagnosis,
        ranks=watch.ranks,
        steps=diagnosis.steps if len(run.windows) else Steps(None),
        outside_steps=OutsideSteps(),
        missing=(*_unseen(run, watch), *missing),
    )
    if watch.rhythm is None:
        return diagnosis
    sentence = f"Steps are inferred from the traffic of {watch.rhythm}: each is one exchange."
    return replace(
        diagnosis,
        steps=Steps(diagnosis.steps.count, 1, diagnosis.steps.count),
        steps_inferred=True,
        evidence=(*diagnosis.evidence, sentence),
    )


def _is_too_short(run: Run) -> bool:
    return max(node.span.seconds for node in run.nodes) < thresholds.FEWEST_SECONDS


def _unseen(run: Run, watch: Watch) -> Iterator[str]:
    if _is_too_short(run):
        yield f"More time: watch for {thresholds.FEWEST_SECONDS} s at the least, and better for 60."
    if watch.ranks < watch.world_size:
        yield (
            f"{watch.world_size - watch.ranks:,} of {watch.world_size:,} ranks, so a slow peer "
            "cannot be ruled out. Name all of the job's nodes with --hosts."
        )
    if watch.unreadable:
        yield (
            f"The job's own use of disks and links on {listed(list(watch.unreadable))}, as it is "
            "another user's. The node's figures stand in. Watch as that user to tell them apart."
        )
