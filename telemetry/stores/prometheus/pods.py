"""Builds a `Run` for a job on Kubernetes from cAdvisor, dcgm-exporter and kube-state-metrics.

Each pod stands for a node, and has only its own traffic, CPU limit and GPUs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT, Series
from telemetry.models.counters import Counters, Floats, Span
from telemetry.models.link_names import POD_LINKS
from telemetry.models.run import Run
from telemetry.stores.prometheus.client import Client, Grid, ResultSeries
from telemetry.stores.prometheus.collected import Traces
from telemetry.stores.prometheus.exporters import (
    DCGM_EXPORTER,
    DCGM_FUNCTIONS,
    GPU_LABELS,
    HIGHEST_GPU_LOADS,
    STACKED_LINKS,
    Exporters,
    gpu_traces,
)
from telemetry.stores.prometheus.means import query_over_time
from telemetry.stores.prometheus.pod_hosts import add_host_counters
from telemetry.stores.prometheus.pod_lifetimes import CPU_USAGE, Container, PodJob, find_job
from telemetry.stores.prometheus.pod_names import Pods
from telemetry.stores.prometheus.promql import one_of, over_time
from telemetry.stores.prometheus.traces import trace_of
from telemetry.stores.prometheus.unwrapped import GPUS_PER_NODE, unwrapped_run
from telemetry.stores.prometheus.wrapped import points_for
from telemetry.text.units import listed

NETWORK = {way: f"container_network_{way}_bytes_total" for way in (RECEIVE, TRANSMIT)}
DISK = {operation: f"container_fs_{operation}s_bytes_total" for operation in ("read", "write")}
THROTTLED = "container_cpu_cfs_throttled_periods_total"
IO_PRESSURE = "container_pressure_io_waiting_seconds_total"
MEMORY = "container_memory_working_set_bytes"
QUOTA, PERIOD = "container_spec_cpu_quota", "container_spec_cpu_period"
LIMITS, INFO = "kube_pod_container_resource_limits", "kube_pod_info"
ALLOCATABLE = "kube_node_status_allocatable"
USUAL_PERIOD_MICROSECONDS = 100_000
_OWN = ("container", "id")
LABELS = {
    **dict.fromkeys(NETWORK.values(), ("id", "interface")),
    **dict.fromkeys(DISK.values(), (*_OWN, "device")),
    **dict.fromkeys((THROTTLED, IO_PRESSURE, MEMORY, QUOTA, PERIOD), _OWN),
    CPU_USAGE: (*_OWN, "cpu"),
    LIMITS: ("container", "resource"),
    INFO: ("node", "host_network"),
    **dict.fromkeys((each.exporter_name for each in DCGM_EXPORTER), GPU_LABELS),
}


def _scrapes(answer: ResultSeries) -> int:
    return int(np.isfinite(answer.values).sum())


@dataclass(frozen=True)
class _Pod:
    container: Container
    answers: Mapping[str, list[ResultSeries]]  # This pod's, by their metric's usual name.
    times: Floats

    @property
    def info(self) -> dict[str, str]:
        found = max(self.answers[INFO], key=_scrapes, default=None)
        return found.labels if found else {}

    @property
    def has_hosts_network(self) -> bool:
        """Whether the pod uses the host's network, as it does if it sees other pods' interfaces."""
        links = (answer.labels.get("interface", "") for answer in self.answers[NETWORK[RECEIVE]])
        is_seen = any(re.fullmatch(f"cni.*|{POD_LINKS}", link) for link in links)
        return is_seen or self.info.get("host_network") == "true"

    def limit(self, resource: str) -> float | None:
        for answer in filter(_scrapes, self.answers[LIMITS]):
            is_own = answer.labels.get("container") == self.container.name
            if is_own and re.fullmatch(resource, answer.labels.get("resource", "")):
                return float(np.nanmedian(answer.values))
        return None

    def traces(self, host_cores: float | None) -> Traces:
        values = dict(self._links()) | dict(self._usage(host_cores))
        found = {series: trace_of(self.times, own) for series, own in values.items()}
        known = {series: trace for series, trace in found.items() if trace}
        return known | gpu_traces(self.answers, self.times)

    def _own(self, name: str) -> list[Floats]:
        answers = filter(_scrapes, self.answers[name])
        return [answer.values for answer in answers if Container.of(answer) == self.container]

    def _links(self) -> Iterator[tuple[Series, Floats]]:
        """Yields each interface's bytes, the most scraped series last so that it wins.

        Some runtimes repeat the pause container's figures for every other container.
        """
        answers = [answer for name in NETWORK.values() for answer in self.answers[name]]
        used = {
            answer.labels.get("interface", "") for answer in answers if (answer.values > 0).any()
        }
        for way, name in NETWORK.items():
            for answer in sorted(self.answers[name], key=_scrapes):
                link = answer.labels.get("interface", "")
                if link in used and not re.fullmatch(STACKED_LINKS, link):
                    yield metrics.LINK_BYTES.series(link=link, direction=way), answer.values

    def _usage(self, host_cores: float | None) -> Iterator[tuple[Series, Floats]]:
        period = max(map(np.nanmedian, self._own(PERIOD)), default=USUAL_PERIOD_MICROSECONDS)
        quota = max(map(np.nanmedian, self._own(QUOTA)), default=0.0) / period
        if cpus := self._own(CPU_USAGE):
            yield metrics.JOB_CPU_SECONDS.series(), np.sum(cpus, axis=0)
            for metric, limit in (
                (metrics.JOB_CPU_LIMIT, quota or self.limit("cpu") or host_cores),
                (metrics.JOB_MEMORY_LIMIT, self.limit("memory")),
            ):
                if limit:
                    yield metric.series(), np.where(np.isfinite(cpus[0]), limit, np.nan)
        for name, series, scale in (
            (THROTTLED, metrics.JOB_THROTTLED_SECONDS.series(), period / 1e6),
            (IO_PRESSURE, metrics.PRESSURE_SECONDS.series(resource="io"), 1),
            (MEMORY, metrics.JOB_MEMORY.series(), 1),
            *((name, metrics.JOB_DISK_BYTES.series(operation=op), 1) for op, name in DISK.items()),
        ):
            if own := self._own(name):
                # The busiest device alone, as a logical volume repeats the bytes of its disks.
                yield series, scale * max(own, key=lambda each: np.nanmax(each) - np.nanmin(each))


def read_pods(client: Client, pods: Pods, span: Span, names: Mapping[str, str]) -> Run:
    job = find_job(client, pods, span, names)
    count = len(job.containers)
    grid = Grid.over(*job.span, points_for(GPUS_PER_NODE * count, count))
    found = _query_metrics(client, pods, job, grid, names)
    neighbours = defaultdict(list)
    for name, pod in found.items():
        neighbours[pod.info.get("node", "")].append(name)
    hosts = [host for host in neighbours if host]
    cores = _cores(client, hosts, grid, names.get(ALLOCATABLE, ALLOCATABLE))
    traces = {name: pod.traces(cores.get(pod.info.get("node", ""))) for name, pod in found.items()}
    if hosts:
        exporters = Exporters(client, hosts, grid, names)
        counters, gpus = exporters.node_exporter(), exporters.dcgm_exporter()
        for host in hosts:
            own = {name: traces[name] for name in neighbours[host]}
            is_shared = all(found[name].has_hosts_network for name in own)
            traces |= add_host_counters(own, counters.get(host, {}), job.span, is_shared)
            for name in own:
                # dcgm-exporter may not name pods. A pod that has every GPU needs no name.
                if not _gpus(traces[name]) and _gpus(gpus[host]) == found[name].limit(".*_gpu"):
                    traces[name] |= gpus[host]
    unmonitored = [
        name
        for name, pod in found.items()
        if pod.limit(".*_(gpu|mig_.*)") and not _gpus(traces[name])
    ]
    for name in unmonitored:  # Or its CPUs would be taken for what it computes on.
        traces[name].pop(metrics.JOB_CPU_SECONDS.series(), None)
    shared = [name for name, pod in found.items() if pod.has_hosts_network]
    run_id = f"{pods.namespace}/{pods.pattern}"
    return unwrapped_run(
        client, run_id, traces, job.span, list(_warnings(job, shared, unmonitored))
    )


def _query_metrics(
    client: Client, pods: Pods, job: PodJob, grid: Grid, names: Mapping[str, str]
) -> dict[str, _Pod]:
    def query(function: str, name: str) -> str:
        return pods.query(function, names.get(name, name), grid.step, *LABELS[name])

    functions = {name: "last" if name.endswith("_total") else "avg" for name in LABELS}
    found = query_over_time(client, grid, functions | DCGM_FUNCTIONS, query, HIGHEST_GPU_LOADS)
    by_pod: dict[str, dict[str, list[ResultSeries]]] = defaultdict(lambda: defaultdict(list))
    for name, answers in found.items():
        for answer in answers:
            by_pod[answer.labels.get("pod", "")][name].append(answer)
    return {each.pod: _Pod(each, by_pod[each.pod], grid.times) for each in job.containers}


def _cores(client: Client, hosts: list[str], grid: Grid, name: str) -> dict[str, float]:
    seconds, matchers = grid.step * grid.points, (one_of("node", hosts), 'resource="cpu"')
    queries = {"cores": over_time("max", name, seconds, ("node",), *matchers)}
    answers = client.at(queries, grid.times[-1])["cores"]
    return {answer.labels.get("node", ""): answer.values[0] for answer in answers}


def _gpus(traces: Traces) -> int:
    return len(Counters(traces).labels(metrics.GPU_INFO, "gpu"))


def _warnings(job: PodJob, shared: list[str], unmonitored: list[str]) -> Iterator[str]:
    if job.others:
        yield (
            f"Earlier starts of {listed(sorted({each.pod for each in job.others}))}: only the "
            "newest containers that ran together are judged. Choose others with --end."
        )
    if shared:
        yield (
            f"The own traffic of {listed(shared)}: on the host's network, a pod is given all of "
            "its node's."
        )
    if unmonitored:
        yield (
            f"The GPUs of {listed(unmonitored)}: run dcgm-exporter with "
            "DCGM_EXPORTER_KUBERNETES=true."
        )
