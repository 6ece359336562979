"""Finds a job among the containers of some pods: which of them trained together, and when."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.stores.prometheus.client import Client, Grid, ResultSeries
from telemetry.stores.prometheus.pod_names import Pods
from telemetry.text.units import listed

CPU_USAGE = "container_cpu_usage_seconds_total"
# The first that the pods have shows when they lived.
LIVENESS_METRICS = (CPU_USAGE, "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE")
NO_CONTAINER = ("", "POD")  # The pod's own cgroup, which repeats the rest, and its pause container.
MIN_WORKER_CPU_SHARE = 0.02  # Of the busiest pod's CPU. Below it are launchers and dashboards.
MIN_SCRAPES = 4  # A container that crashed as it started has fewer.
MAX_PODS = 1024
POINTS, FINEST_STEP_SECONDS = 300, 2


class Container(NamedTuple):
    """One start of one container. A restart has another cgroup."""

    pod: str
    name: str
    cgroup: str

    @classmethod
    def of(cls, answer: ResultSeries) -> "Container":
        return cls(*(answer.labels.get(label, "") for label in LABELS))


LABELS = ("pod", "container", "id")


@dataclass(frozen=True)
class PodJob:
    containers: list[Container]  # One for each pod.
    span: Span
    others: list[Container]  # They worked too, at another time.


def find_job(client: Client, pods: Pods, span: Span, names: Mapping[str, str]) -> PodJob:
    """Finds the container that started last, and those of the other pods that ran with it."""
    for sign in LIVENESS_METRICS:
        if workers := _workers(client, pods, span, names.get(sign, sign), sign == CPU_USAGE):
            break
    else:
        raise TelemetryError(
            f"{client.place} has nothing from cAdvisor or dcgm-exporter on pods named "
            f"{pods.pattern} in {pods.namespace} at that time. {_known_pods(client, pods, span)}"
        )
    window = span
    while True:  # Each round looks more closely at the newest lifetime.
        grid = Grid.over(*window, POINTS)
        lifetimes = _lifetimes(client, pods, grid, names.get(sign, sign), workers)
        newest = max(lifetimes.values())
        closer = Span(max(newest.start - grid.step, span.start), newest.end)
        if grid.step <= FINEST_STEP_SECONDS or closer.seconds > window.seconds / 2:
            break
        window = closer
    middle = newest.start + newest.seconds / 2
    peers = {each.pod: each for each in sorted(lifetimes, key=lifetimes.__getitem__)}.values()
    together = sorted(each for each in peers if lifetimes[each].end >= middle)
    if len(together) > MAX_PODS:
        raise TelemetryError(f"{pods.pattern} matches over {MAX_PODS:,} pods. Narrow it.")
    end = max(min(lifetimes[each].end for each in together) - grid.step, newest.start)
    return PodJob(together, Span(newest.start, end), sorted(workers - set(together)))


def _workers(client: Client, pods: Pods, span: Span, name: str, is_cpu: bool) -> set[Container]:
    """Returns every start of each pod's busiest container, leaving out sidecars and idle pods."""
    queries = {
        function: pods.query(function, name, span.seconds, *LABELS[1:], "cpu")
        for function in ("count", "min", "max")
    }
    answers = client.at(queries, span.end)
    scrapes = {
        container: answer.values[0]
        for answer in answers["count"]
        if (container := Container.of(answer)).name not in NO_CONTAINER or not is_cpu
    }
    used: dict[Container, float] = defaultdict(float)
    for function, sign in (("max", 1), ("min", -1)) if is_cpu else ():
        for answer in answers[function]:
            used[Container.of(answer)] += sign * answer.values[0]
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    for each in scrapes:
        by_name[each.pod][each.name] += int(used[each])
    main = [each for each in scrapes if each.name == by_name[each.pod].most_common(1)[0][0]]
    lasting = [each for each in main if scrapes[each] >= MIN_SCRAPES] or main
    busiest = max((used[each] / scrapes[each] for each in lasting), default=0.0)
    return {
        each for each in lasting if used[each] / scrapes[each] >= MIN_WORKER_CPU_SHARE * busiest
    }


def _lifetimes(
    client: Client, pods: Pods, grid: Grid, name: str, workers: set[Container]
) -> dict[Container, Span]:
    """Returns when each container was scraped. Both ends are rounded up to a grid point."""
    query = pods.query("count", name, grid.step, *LABELS[1:])
    lifetimes = {
        container: Span(float(seen[0]), float(seen[-1]))
        for answer in client.over({"seen": query}, grid)["seen"]
        if (container := Container.of(answer)) in workers
        and (seen := grid.times[np.isfinite(answer.values)]).size
    }
    if not lifetimes:
        raise TelemetryError(f"{client.place} has too few scrapes of {pods.pattern} so far.")
    return lifetimes


def _known_pods(client: Client, pods: Pods, span: Span) -> str:
    query = Pods.matching(pods.namespace, "*").query("count", CPU_USAGE, span.seconds)
    answers = client.at({"pods": query}, span.end)["pods"]
    if known := sorted(filter(None, (answer.labels.get("pod") for answer in answers))):
        return f"That namespace had {listed(known)}."
    return "It has no pod at all there: check --namespace, --start and --end."
