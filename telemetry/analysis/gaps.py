"""What was not measured, how to get it, and how far its lack caps the confidence."""

from collections.abc import Iterator

from collectors import metrics
from collectors.probe.records import PHASES
from collectors.probe.traffic import SEND
from telemetry.analysis import thresholds
from telemetry.analysis.absences import absence
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.path import Path
from telemetry.models.diagnosis import Confidence
from telemetry.models.run import Run
from telemetry.text.units import counted, duration, listed

Gap = tuple[Confidence, str]

NO_STEPS = (
    "Steps: none were seen. PyTorch and Keras 3 are found by themselves, unless Python runs with "
    "-I, -E or -S or loses PYTHONPATH. For a job that prints its steps, give `--log -`. In any "
    "other loop, call `telemetry.step()` once a step."
)

NO_PHASES = (
    "Where each step's time goes, which would settle it: run PyTorch or Keras under "
    "`telemetry run`, or mark the loop with `telemetry.phase`."
)
NOT_WRAPPED = (
    "Steps, which would settle it: put `telemetry run --` in front of the job, with "
    "`telemetry collect` on its nodes."
)


def without_steps(run: Run) -> Iterator[str]:
    """What would sharpen a verdict from counters alone."""
    if run.is_wrapped:
        yield NO_STEPS
    elif run.is_imported:
        yield "Steps: import the job's log or TensorBoard folder under the same id."
    else:
        yield NOT_WRAPPED
        yield from _exporters_lacking(run)


def _exporters_lacking(run: Run) -> Iterator[str]:
    names = {series.name for node in run.nodes for series in node.counters.traces}
    if min(node.span.seconds for node in run.nodes) < thresholds.FEWEST_SECONDS:
        yield f"More time: give {thresholds.FEWEST_SECONDS} s or more, with several scrapes."
    if metrics.LINK_BYTES.name not in names:
        yield "Links, CPUs and disks: scrape node_exporter or `telemetry collect` on the nodes."
    elif metrics.LINK_SUSTAINED_BYTES.name not in names:
        yield (
            "Each link's real limit, as a capped one reports its full speed. `telemetry collect` "
            "measures it; or run iperf3 and give --link-rate."
        )
    if metrics.GPU_INFO.name not in names:
        yield "GPUs, if there are any: scrape dcgm-exporter or `telemetry collect`."
    elif names.isdisjoint({metrics.GPU_SM_ACTIVITY.name, metrics.GPU_POWER_LIMIT.name}):
        yield (
            "Whether busy GPUs work or wait: add DCGM_FI_PROF_SM_ACTIVE or "
            "DCGM_FI_DEV_ENFORCED_POWER_LIMIT to dcgm-exporter's counters."
        )


def too_few_steps(steps: int) -> str:
    return (
        f"More steps: {counted(steps, 'steady step')} cannot show what is typical. "
        f"Record {thresholds.STEPS_FOR_HIGH + 5} or more."
    )


def few_steps(steps: int) -> Iterator[Gap]:
    if steps < thresholds.STEPS_FOR_HIGH:
        few = steps < thresholds.STEPS_FOR_MEDIUM
        yield Confidence.LOW if few else Confidence.MEDIUM, too_few_steps(steps)


def store_gaps(run: Run) -> Iterator[Gap]:
    for warning in run.warnings:
        yield Confidence.MEDIUM, warning
    if sentence := absence(run):
        yield Confidence.MEDIUM, sentence


def gaps(evidence: Evidence, path: Path) -> Iterator[Gap]:
    yield from store_gaps(evidence.run)
    yield from few_steps(evidence.table.step_count)
    if not any(evidence.table[phase].any() for phase in PHASES if phase != "other"):
        yield Confidence.MEDIUM, NO_PHASES
    yield from _lost_steps(evidence)
    yield from _absent_counters(evidence)
    yield from _untimed_waits(evidence)
    yield from _unexplained(evidence, path)


def _lost_steps(evidence: Evidence) -> Iterator[Gap]:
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
    if names := broken.pop("The tcp source", None):
        yield (
            Confidence.MEDIUM,
            f"TCP's own figures on {listed(names)}, which show loss, round trips and whose the "
            "traffic is. For a container or another user's job, they may need root.",
        )
    for what, names in broken.items():
        yield Confidence.MEDIUM, f"{what} failed on {listed(names)}: run `telemetry doctor` there."


def _untimed_waits(evidence: Evidence) -> Iterator[Gap]:
    share, sent = evidence.collectives_seen.untimed_share, evidence.collectives_seen.sent_bytes
    is_on_links = evidence.link and evidence.payload_bytes <= thresholds.UNTIMED_TRAFFIC * (
        sent or 0
    )
    longest = share * (evidence.transfer_seconds if is_on_links else evidence.table.step_seconds)
    if longest >= thresholds.WORTH_FIXING * evidence.table.step_seconds:
        yield (
            Confidence.MEDIUM,
            f"The waits for {share:.0%} of the traffic, where no timing event can go: inside a "
            "CUDA graph, or under CUDA_DEVICE_MAX_CONNECTIONS=1. They are worked out from its "
            "bytes, the link and the steps before the capture, and may be longer.",
        )


def _unexplained(evidence: Evidence, path: Path) -> Iterator[Gap]:
    least = thresholds.WORTH_FIXING * evidence.table.step_seconds
    if path.other_stages >= least:
        # On GPUs, a congested fabric looks the same, unless the job is seen to be a pipeline.
        is_on_gpus = evidence.uses_gpu(evidence.table.ranks[0])
        is_doubtful = is_on_gpus and not evidence.collectives_seen.bytes_in(SEND)
        yield (
            Confidence.LOW if is_doubtful else Confidence.MEDIUM,
            "Which rank each wait was for. That they wait for each other's work is inferred from "
            "the idle link.",
        )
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
