"""What was not measured, how to get it, and how far its lack caps the confidence."""

from collections.abc import Iterator

from collectors import metrics
from collectors.probe.records import PHASES
from collectors.probe.traffic import SEND
from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.nodes import NodeView
from telemetry.analysis.evidence.stated_facts import StatedExchange
from telemetry.analysis.findings import Gap
from telemetry.analysis.missing_job import unseen_of_job
from telemetry.analysis.missing_ranks import describe_missing_ranks
from telemetry.models.diagnosis import Confidence
from telemetry.models.run import Run
from telemetry.text.units import counted, duration, listed

NO_STEPS = (
    "Steps: none were seen. PyTorch, JAX and Keras 3 are found by themselves, unless Python runs "
    "with -I, -E or -S, loses PYTHONPATH, or is in a container that the wrapped command did not "
    "start itself. For a job that prints its steps, give `--log -`. In any other loop, call "
    "`telemetry.step()` once a step."
)
NO_PHASES = (
    "Where each step's time goes, which would settle it: run PyTorch, JAX or Keras under "
    "`telemetry run`, or mark the loop with `telemetry.phase`."
)
ONLY_PROFILED_STEPS = (
    Confidence.LOW,
    "Steps without the profiler: nearly all were traced, so the figures include its cost.",
)


def gaps_in_phases(evidence: Evidence, path: CriticalPath) -> Iterator[Gap]:
    yield from unread(evidence.run)
    yield from _few_steps(evidence)
    if not any(evidence.table[phase].any() for phase in PHASES if phase != "other"):
        yield Confidence.MEDIUM, NO_PHASES
    yield from _lost_steps(evidence)
    yield from _absent_counters(evidence)
    yield from _untimed_waits(evidence)
    yield from _unexplained(evidence, path)
    yield from _disk_rate_limit(evidence, path)


def gaps_in_step_times(evidence: Evidence, is_inconclusive: bool) -> Iterator[Gap]:
    yield from ((Confidence.MEDIUM, text) for text in _to_add_to_log(evidence, is_inconclusive))
    yield Confidence.MEDIUM, NO_PHASES
    yield from unread(evidence.run)
    yield from _few_steps(evidence)


def gaps_in_counters(evidence: Evidence) -> Iterator[Gap]:
    run = evidence.run
    # Idle CPUs say nothing of a job that is known to be on GPUs which give no figures.
    is_blind = any(rank.device == "cuda" for rank in run.ranks) and all(
        NodeView.whole(node).summary.gpu_utilization is None for node in run.nodes
    )
    steps = _no_steps(run) if run.windows.empty else [_too_few_steps(evidence)]
    yield from ((Confidence.LOW if is_blind else Confidence.MEDIUM, text) for text in steps)
    yield from ((Confidence.LOW, text) for _, text in unread(run))


def unsampled_stacks(run: Run) -> Iterator[str]:
    for reason, nodes in run.stacks_refused:
        yield f"Python stacks on {listed(list(nodes))}, which name the slow code: {reason}."


def unseen_by_watch(run: Run) -> Iterator[str]:
    """Says what `telemetry watch` could not see from outside the job."""
    if (watch := run.watch) is None:
        return
    if run.seconds < thresholds.MIN_SECONDS and run.around:
        yield f"More time: choose a span of {thresholds.MIN_SECONDS} s at the least."
    elif run.seconds < thresholds.MIN_SECONDS:
        yield f"More time: watch for {thresholds.MIN_SECONDS} s at the least, and better for 60."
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


def _no_steps(run: Run) -> Iterator[str]:
    if run.around and (run.ranks or run.around.last_step is not None):
        where = ", which is before the first" * (run.last_step == 0)
        yield f"Steps: none ended in this span{where}. Choose a longer one, or the whole run."
    elif run.watch:
        if not run.watch.has_log and run.seconds >= thresholds.MIN_SECONDS:
            yield (
                "Steps: the traffic shows no clear rhythm. Give the job's output with --log FILE, "
                "or start it under `telemetry run`."
            )
    elif run.is_wrapped:
        yield NO_STEPS
    elif run.is_imported:
        if not run.curves:  # Or else it has a log, and a warning says what that lacks.
            yield "Steps: import the job's log or TensorBoard folder under the same id."
    elif run.job and not run.job.is_from_exporters:
        yield "Steps, which would settle it: put `telemetry run --` in front of the job's command."
    else:
        yield (
            "Steps, which would settle it: put `telemetry run --` in front of the job, with "
            "`telemetry collect` on its nodes."
        )
        yield from _exporters_lacking(run)
    if run.job and not run.is_wrapped:
        yield from unseen_of_job(run, run.job)


def _to_add_to_log(evidence: Evidence, is_inconclusive: bool) -> Iterator[str]:
    """Says what would sharpen a verdict from a log's step times, the cheapest first."""
    nodes, given = evidence.nodes.values(), evidence.run.given
    has_links = any(node.links for node in nodes)
    has_ceiling = any(node.rate(metrics.LINK_ACTIVE_SECONDS) is not None for node in nodes)
    may_cross_a_link = given.nodes != 1 and given.gpus != 1
    if is_inconclusive and may_cross_a_link and not has_ceiling:
        wanted = [] if given.link_bytes_per_second else ["--link-rate (as iperf3 measures it)"]
        if not has_links and StatedExchange.of(given) is None and given.strategy != "model":
            wanted += [] if given.parameters else ["--parameters"]
            wanted += [] if given.gpus or given.nodes else ["--nodes", "--gpus-per-node"]
        if wanted:
            yield f"Whether traffic between nodes fills the link: give {', '.join(wanted)}."
    if not has_links:
        yield (
            "Counters from the time of these steps: run `telemetry watch --log FILE` beside the "
            "job, or import each node's `nmon -f -s 1`."
        )
    elif not has_ceiling and not any(n.gpus or n.mean(metrics.GPU_DRIVERS) == 0 for n in nodes):
        yield (
            "GPUs, if there are any: import each node's `nvidia-smi --query-gpu=timestamp,index,"
            "utilization.gpu,power.draw,power.limit --format=csv -l 1`."
        )
    elif any(node.gpus and node.gpu_working_share is None for node in nodes):
        yield "Whether busy GPUs work or wait: capture nvidia-smi's power.draw and power.limit."


def _exporters_lacking(run: Run) -> Iterator[str]:
    names = {series.name for node in run.nodes for series in node.counters.traces}
    is_shared = bool(run.job and run.job.shared_nodes)  # Its nodes' totals are then left out.
    if min(node.span.seconds for node in run.nodes) < thresholds.MIN_SECONDS:
        yield f"More time: give {thresholds.MIN_SECONDS} s or more, with several scrapes."
    if metrics.LINK_BYTES.name not in names:
        if not is_shared:
            yield "Links, CPUs and disks: scrape node_exporter or `telemetry collect` on the nodes."
    elif metrics.LINK_SUSTAINED_BYTES.name not in names:
        yield (
            "Each link's real limit, as a capped one reports its full speed. `telemetry collect` "
            "measures it; or run iperf3 and give --link-rate."
        )
    if metrics.GPU_INFO.name not in names:
        if not is_shared:
            yield "GPUs, if there are any: scrape dcgm-exporter or `telemetry collect`."
    elif names.isdisjoint({metrics.GPU_SM_ACTIVITY.name, metrics.GPU_POWER_LIMIT.name}):
        yield (
            "Whether busy GPUs work or wait: add DCGM_FI_PROF_SM_ACTIVE or "
            "DCGM_FI_DEV_ENFORCED_POWER_LIMIT to dcgm-exporter's counters."
        )


def _too_few_steps(evidence: Evidence) -> str:
    how = "Choose a span with" if evidence.run.around else "Record"
    return (
        f"More steps: {counted(evidence.table.step_count, 'steady step')} cannot show what is "
        f"typical. {how} {thresholds.STEPS_FOR_HIGH + 5} or more."
    )


def _few_steps(evidence: Evidence) -> Iterator[Gap]:
    if (steps := evidence.table.step_count) < thresholds.STEPS_FOR_HIGH:
        few = steps < thresholds.STEPS_FOR_MEDIUM
        yield Confidence.LOW if few else Confidence.MEDIUM, _too_few_steps(evidence)


def unread(run: Run) -> Iterator[Gap]:
    """Yields what the store could not read, and the ranks that it does not have."""
    for warning in run.warnings:
        yield Confidence.MEDIUM, warning
    if sentence := describe_missing_ranks(run):
        yield Confidence.MEDIUM, sentence


def _lost_steps(evidence: Evidence) -> Iterator[Gap]:
    table = evidence.table
    if lost := int(table["step"][-1, 0] - table["step"][0, 0] - table.steps[1:].sum()):
        sure = Confidence.HIGH if lost < table.step_count else Confidence.MEDIUM
        yield sure, f"{counted(lost, 'step')} that not every rank recorded."


def _absent_counters(evidence: Evidence) -> Iterator[Gap]:
    nodes = evidence.nodes.values()
    blind = [node.name for node in nodes if not node.links]
    if blind and not evidence.links.has_no_peers:
        how = "import `nmon -f -s 1` from" if evidence.run.is_imported else "run `telemetry doctor`"
        yield Confidence.MEDIUM, f"Link counters on {listed(blind)}: {how} there."
    broken: dict[str, list[str]] = {}
    for node in nodes:
        for metric, label, what in (
            (metrics.SOURCE_UP, "source", "The {} source"),
            (metrics.GPU_UP, "index", "GPU {}"),
        ):
            for name in node.counters.labels(metric, label):
                up = node.mean(metric, **{label: name})
                if up is not None and up < thresholds.MIN_SOURCE_UPTIME:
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
    collectives, share = evidence.collectives, evidence.collectives.untimed_share
    most_payload = thresholds.MAX_BYTES_PER_PAYLOAD * collectives.sent_bytes
    is_on_links = evidence.links.busiest and collectives.payload_bytes <= most_payload
    step = evidence.table.step_seconds
    longest = share * (evidence.links.max_wait_seconds if is_on_links else step)
    if longest >= thresholds.WORTH_FIXING * step:
        yield (
            Confidence.MEDIUM,
            f"The waits for {share:.0%} of the traffic, where no timing event can go: inside a "
            "CUDA graph, or under CUDA_DEVICE_MAX_CONNECTIONS=1. They are worked out from its "
            "bytes, the link and the steps before the capture, and may be longer.",
        )


def _unexplained(evidence: Evidence, path: CriticalPath) -> Iterator[Gap]:
    least = thresholds.WORTH_FIXING * evidence.table.step_seconds
    if path.pipeline_bubble >= least:
        # On GPUs, a congested fabric looks the same, unless the job is seen to be a pipeline.
        is_doubtful = evidence.is_on_gpus and not evidence.collectives.bytes_in(SEND)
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


def _disk_rate_limit(evidence: Evidence, path: CriticalPath) -> Iterator[Gap]:
    """Doubts any verdict but I/O while a rank waits for an idle disk, as under a rate limit.

    The limit builds up credit during the rest of the step, so even a short wait may set the pace.
    """
    rank = evidence.table.ranks[int((path.loading + path.checkpoint).argmax())]
    node, least = evidence.nodes[rank.node], thresholds.NOTICEABLE * evidence.table.step_seconds
    busy = node.per_step(metrics.DISK_BUSY_SECONDS)
    blocked = min(node.task(rank.rank, "trainer", "blocked") or 0.0, path.io)
    if busy is None or blocked < least or path.io > max(path.compute, path.network):
        return
    moved = node.disk_bytes("read") + node.disk_bytes("write")
    if node.is_material(moved) and busy < thresholds.MAX_THROTTLED_DISK_BUSY * blocked:
        text = (
            f"Whether a rate limit on the disk sets the pace: rank {rank.rank} waits for it while "
            "it is idle. If so, only raising that limit (the cgroup's io.max) gains much."
        )
        yield Confidence.LOW, text
