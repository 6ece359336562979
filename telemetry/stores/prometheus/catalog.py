"""Lists the runs that the server holds, with each node's launches and each rank's processes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from collectors import run_metrics
from collectors.probe.faults import suppress
from collectors.run_metrics import NODE, RANK_LABELS, RUN_LABELS, RUN_STATES
from telemetry.models.counters import Span
from telemetry.models.run import RunSummary
from telemetry.stores.attempts import LOST, Attempt, group_attempts
from telemetry.stores.prometheus.client import Client, ResultSeries
from telemetry.stores.prometheus.promql import over_time, quoted

LAUNCH_KEY = (NODE, *RUN_LABELS)
PROCESS_KEY = (NODE, *RANK_LABELS)
JOB_FACTS = ("job_id", "scheduler", "account", "nodes")
LOST_SECONDS = 300  # Prometheus's own idea of a series that has gone stale.

Key = tuple[str, ...]


def key_of(answer: ResultSeries, labels: Iterable[str]) -> Key:
    return tuple(answer.labels.get(label, "") for label in labels)


@dataclass
class ScrapedProcess:
    key: Key
    header: dict[str, Any]
    steps: int = 0  # Known only for a node's lowest rank.

    @property
    def rank(self) -> int:
        return int(self.header["rank"])


@dataclass
class NodeLaunch:
    """One start of a run on one node, as its collector reported it. Times are by its clock."""

    key: Key
    node: str
    owner: str
    run_id: str
    span: Span
    state: str = "running"
    step_files: list[ScrapedProcess] = field(default_factory=list)
    job_id: str = ""  # Of the Slurm job or pod that it is, or that it runs in.
    # These are set only if it is such a job itself.
    scheduler: str = ""
    account: str = ""
    node_count: int | None = None


ScrapedAttempt = Attempt[NodeLaunch]
AttemptsByRun = dict[tuple[str, str], list[ScrapedAttempt]]  # By run id and owner.


def find_runs(client: Client, span: Span, run_id: str | None = None) -> AttemptsByRun:
    """Returns the attempts of each run and job. A run that has its job's id stands for the job."""
    launches = find_launches(client, span, run_id)
    jobs = group_by_run(launch for launch in launches if launch.scheduler)
    return jobs | group_by_run(launch for launch in launches if not launch.scheduler)


def group_by_run(launches: Iterable[NodeLaunch]) -> AttemptsByRun:
    runs = defaultdict(list)
    for launch in launches:
        runs[launch.run_id, launch.owner].append(launch)
    return {name: group_attempts(own) for name, own in runs.items()}


def launch_of(alive: ResultSeries) -> NodeLaunch | None:
    """Makes a launch out of its last RUN_SAMPLE_TIME, or returns None if its labels are damaged."""
    node, owner, run_id, started = key = key_of(alive, LAUNCH_KEY)
    with suppress(ValueError):
        lived = Span(float(started), max(float(started), float(alive.values[0])))
        return NodeLaunch(key, node, owner, run_id, lived)
    return None


def find_launches(client: Client, span: Span, run_id: str | None = None) -> list[NodeLaunch]:
    """Returns each node's launches. Without a `run_id`, only their lowest ranks are looked up."""
    matchers = [f"run_id={quoted(run_id)}"] if run_id else []

    def query(function: str, name: str, labels: Iterable[str]) -> str:
        return over_time(function, name, span.seconds, labels, *matchers)

    queries = {
        "alive": query("max", run_metrics.RUN_SAMPLE_TIME.name, LAUNCH_KEY),
        "states": query("last", run_metrics.RUN_STATE.name, (*LAUNCH_KEY, "state")) + " == 1",
        "steps": query("max", f"{run_metrics.STEP_DURATION.name}_count", PROCESS_KEY),
        "jobs": " or ".join(
            query("max", metric.name, (NODE, *metric.labels))
            for metric in (run_metrics.ALLOCATION_INFO, run_metrics.RUN_ALLOCATION)
        ),
    }
    if run_id:
        info = run_metrics.RANK_INFO
        queries["ranks"] = query("max", info.name, (NODE, *info.labels))
    answers = client.at(queries, span.end)

    launches = {each.key: each for each in map(launch_of, answers["alive"]) if each}
    for answer in answers["states"]:
        # One of two scrapers may have stopped early, and still says `running`.
        launch, state = launches.get(key_of(answer, LAUNCH_KEY)), answer.labels.get("state", "")
        if launch and state in RUN_STATES[1:]:
            launch.state = state
    for launch in launches.values():
        if launch.state == "running" and span.end - launch.span.end > LOST_SECONDS:
            launch.state = LOST
    for answer in answers["jobs"]:
        if launch := launches.get(key_of(answer, LAUNCH_KEY)):
            launch.job_id, launch.scheduler, launch.account, nodes = key_of(answer, JOB_FACTS)
            launch.node_count = int(nodes) if nodes.isdecimal() else None
    steps = {key_of(answer, PROCESS_KEY): int(answer.values[0]) for answer in answers["steps"]}
    for answer in answers.get("ranks", answers["steps"]):
        with suppress(KeyError, ValueError):
            key = key_of(answer, PROCESS_KEY)
            process = ScrapedProcess(key, _header(answer.labels), steps.get(key, 0))
            launches[key_of(answer, LAUNCH_KEY)].step_files.append(process)
    return list(launches.values())


def _header(labels: dict[str, str]) -> dict[str, Any]:
    threads = labels.get("threads", "")
    return {
        **{name: int(labels.get(name, 0)) for name in ("rank", "world_size", "restart")},
        **{name: labels.get(name) for name in ("device", "gpu")},
        "threads": int(threads) if threads.isdecimal() else None,
        "started": float(labels["first_step"]),
    }


def summarize(found: list[ScrapedAttempt]) -> RunSummary:
    newest, first = found[-1], found[-1].folders[0]
    steps = max((process.steps for _, process in newest.step_files), default=0)
    summary = newest.summary(first.run_id, steps, len(found))
    return replace(summary, owner=first.owner, scheduler=first.scheduler or None)
