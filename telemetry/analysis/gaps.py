"""What was not measured, how to get it, and how far its lack caps the confidence."""

from collections.abc import Iterator

from collectors import metrics
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.path import Path
from telemetry.diagnosis import Confidence
from telemetry.run import Run
from telemetry.units import counted, duration, listed

Gap = tuple[Confidence, str]

NO_STEPS = (
    "Steps: none were seen. PyTorch jobs are found by themselves, unless Python runs with -I, -E "
    "or -S or loses PYTHONPATH. In any other loop, call `telemetry.step()` once a step."
)


def too_few_steps(steps: int) -> str:
    return (
        f"More steps: {counted(steps, 'steady step')} cannot show what is typical. "
        f"Record {thresholds.STEPS_FOR_HIGH + 5} or more."
    )


def store_gaps(run: Run) -> Iterator[Gap]:
    for warning in run.warnings:
        yield Confidence.MEDIUM, warning


def gaps(evidence: Evidence, path: Path) -> Iterator[Gap]:
    yield from store_gaps(evidence.run)
    steps = evidence.table.step_count
    if steps < thresholds.STEPS_FOR_HIGH:
        few = steps < thresholds.STEPS_FOR_MEDIUM
        yield Confidence.LOW if few else Confidence.MEDIUM, too_few_steps(steps)
    yield from _absent_ranks(evidence)
    yield from _absent_counters(evidence)
    yield from _unexplained(evidence, path)


def _absent_ranks(evidence: Evidence) -> Iterator[Gap]:
    if evidence.absent_ranks:
        present = {rank.rank for rank in evidence.table.ranks}
        ranks = range(min(evidence.run.world_size, len(present) + 9))
        absent = [str(rank) for rank in ranks if rank not in present]
        yield (
            Confidence.MEDIUM,
            f"{evidence.absent_ranks:,} of {evidence.run.world_size:,} ranks "
            f"({', '.join(absent[:8])}{', …' * (len(absent) > 8)}), so a slow peer cannot be ruled "
            "out. Wrap the job on every node, and share TELEMETRY_HOME between them or copy their "
            "folders together.",
        )
    table = evidence.table
    if lost := int(table["step"][-1, 0] - table["step"][0, 0] - table.steps[1:].sum()):
        sure = Confidence.HIGH if lost < table.step_count else Confidence.MEDIUM
        yield sure, f"{counted(lost, 'step')} that not every rank recorded."


def _absent_counters(evidence: Evidence) -> Iterator[Gap]:
    nodes = evidence.nodes.values()
    if blind := [node.name for node in nodes if not node.links]:
        yield Confidence.MEDIUM, f"Link counters on {listed(blind)}: run `telemetry doctor` there."
    broken: dict[str, list[str]] = {}
    for node in nodes:
        for metric, label, what in (
            (metrics.SOURCE_UP, "source", "The {} source"),
            (metrics.GPU_UP, "index", "GPU {}"),
        ):
            for name in node.counters.labels(metric, label):
                up = node.mean(metric, **{label: name})
                if up is not None and up < thresholds.EXPLAINS:
                    broken.setdefault(what.format(name), []).append(node.name)
    for what, names in broken.items():
        yield Confidence.MEDIUM, f"{what} failed on {listed(names)}: run `telemetry doctor` there."


def _unexplained(evidence: Evidence, path: Path) -> Iterator[Gap]:
    least = thresholds.WORTH_FIXING * evidence.table.step_seconds
    if path.unexplained_wait >= least:
        yield (
            Confidence.MEDIUM,
            f"The reason for {duration(path.unexplained_wait)} of waiting a step, which the "
            "traffic does not explain. Ranks may be waiting for each other, as pipeline stages "
            "do, or using a link that `telemetry doctor` does not list.",
        )
    if path.unexplained_idle >= least:
        yield (
            Confidence.MEDIUM,
            f"What the job does for {duration(path.unexplained_idle)} a step, when it is neither "
            'computing nor in a timed phase. Mark its waits with `telemetry.phase("data")`, '
            '"communication" or "checkpoint".',
        )
