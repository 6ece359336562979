"""Reads node_exporter and dcgm-exporter, and gives what they have under our own metrics' names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, RECEIVE, TRANSMIT, Metric, Series
from telemetry.models import link_names
from telemetry.models.counters import Floats, Trace
from telemetry.stores.prometheus.client import Client, Grid, ResultSeries
from telemetry.stores.prometheus.collected import Traces
from telemetry.stores.prometheus.means import query_over_time
from telemetry.stores.prometheus.promql import literal, one_of, over_time, quoted
from telemetry.stores.prometheus.traces import sound_clock, trace_of

# IP over InfiniBand repeats an RDMA port's bytes. Validation finds stacked links with other names.
STACKED_LINKS = f"{link_names.STACKED_LINKS}|ib.*"
# node_exporter's own word on a bond, and on any device that took its address from one beneath it.
BONDS, ADDRESS_ORIGIN, BORROWED = "node_bonding_slaves", "node_network_address_assign_type", 2
# A card's two indexes are the same. The second of a veth's is its peer's.
INDEXES = ("node_network_iface_id", "node_network_iface_link")
NOT_OWN_END = 'device!~"(eth|net)[0-9]+"'  # A node that is a container has a veth for its card.
STACKED_DISKS = r"(dm-|md|loop|z?ram|sr).*|(nvme|mmcblk).*p\d+|(sd|vd|xvd)[a-z]+\d+"
NODE_NAMES = ("nodename", "node", "kubernetes_node", "instance")  # Labels, the best first.
GPU_NODE_NAMES = ("hostname", "Hostname", "node", "kubernetes_node", "instance")
GPU_LABELS = ("UUID", "gpu", "GPU_I_ID")
NODE_EXPORTER_MARKERS = (
    "node_uname_info",
    "node_boot_time_seconds",
    "node_network_receive_bytes_total",
)
DOMAIN = r"\.[a-z][^:]*$"
MEBIBYTE = 1 << 20
PORT_ACTIVE = 4  # Lower states are down, or wait for a subnet manager.
HIGHEST_XID = 999  # DCGM's blanks are far higher.


@dataclass(frozen=True)
class MetricMapping:
    """Maps one of an exporter's metrics to one of ours."""

    exporter_name: str
    metric: Metric
    device_label: str | None = None  # Our label for what the exporter calls a device.
    labels: Mapping[str, str] = field(default_factory=dict)
    scale: float = 1.0

    @property
    def function(self) -> str:
        """How the samples in one step of a query become one, as in `avg_over_time`."""
        if self.metric is metrics.PORT_UP:
            return "min"
        return "last" if self.metric.is_counter or self.metric is metrics.GPU_XID_TIME else "avg"


NODE_EXPORTER = (
    *(
        MetricMapping(f"node_{name}_total", metrics.LINK_BYTES, "link", {"direction": direction})
        for name, direction in (
            ("network_receive_bytes", RECEIVE),
            ("network_transmit_bytes", TRANSMIT),
            ("infiniband_port_data_received_bytes", RECEIVE),  # It has multiplied by 4 already.
            ("infiniband_port_data_transmitted_bytes", TRANSMIT),
        )
    ),
    MetricMapping("node_network_speed_bytes", metrics.LINK_SPEED, "link"),
    MetricMapping("node_infiniband_rate_bytes_per_second", metrics.LINK_SPEED, "link"),
    MetricMapping("node_infiniband_rate_bytes_per_second", metrics.PORT_SPEED, "port"),
    MetricMapping("node_infiniband_state_id", metrics.PORT_UP, "port"),
    *(
        MetricMapping(f"node_infiniband_{name}_total", metrics.PORT_ERRORS, "port", {"kind": kind})
        for name, kind in (
            ("link_downed", "downed"),
            ("symbol_error", "symbol"),
            ("port_errors_received", "receive"),
        )
    ),
    MetricMapping("node_disk_read_bytes_total", metrics.DISK_BYTES, "disk", {"operation": "read"}),
    MetricMapping(
        "node_disk_written_bytes_total", metrics.DISK_BYTES, "disk", {"operation": "write"}
    ),
    *(
        MetricMapping(
            f"node_pressure_{r}_waiting_seconds_total",
            metrics.PRESSURE_SECONDS,
            None,
            {"resource": r},
        )
        for r in ("cpu", "io", "memory")
    ),
)
# Where two give the same metric, the first that a GPU has is used.
DCGM_EXPORTER = (
    MetricMapping("DCGM_FI_PROF_GR_ENGINE_ACTIVE", metrics.GPU_ENGINE_ACTIVITY),
    MetricMapping("DCGM_FI_DEV_GPU_UTIL", metrics.GPU_UTILIZATION, scale=0.01),
    MetricMapping("DCGM_FI_DEV_GPU_UTIL_RATIO", metrics.GPU_UTILIZATION),
    MetricMapping("DCGM_FI_PROF_SM_ACTIVE", metrics.GPU_SM_ACTIVITY),
    MetricMapping("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", metrics.GPU_TENSOR_ACTIVITY),
    MetricMapping("DCGM_FI_PROF_DRAM_ACTIVE", metrics.GPU_DRAM_ACTIVITY),
    MetricMapping("DCGM_FI_DEV_POWER_USAGE", metrics.GPU_POWER),
    MetricMapping("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", metrics.GPU_POWER_LIMIT),
    MetricMapping("DCGM_FI_DEV_POWER_MGMT_LIMIT", metrics.GPU_POWER_LIMIT),
    MetricMapping("DCGM_FI_DEV_FB_USED", metrics.GPU_MEMORY_USED, scale=MEBIBYTE),
    MetricMapping("DCGM_FI_DEV_GPU_TEMP", metrics.GPU_TEMPERATURE),
    MetricMapping("DCGM_FI_DEV_XID_ERRORS", metrics.GPU_XID_TIME),
    *(
        MetricMapping(f"DCGM_FI_DEV_{name}", metrics.GPU_ERRORS, labels={"kind": kind})
        for name, kind in (
            ("ECC_DBE_VOL_TOTAL", "ecc_uncorrected"),
            ("UNCORRECTABLE_REMAPPED_ROWS", "remapped_rows"),
            ("PCIE_REPLAY_COUNTER", "pcie_replay"),
            ("NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "nvlink_crc"),
            ("NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "nvlink_recovery"),
        )
    ),
    *(
        MetricMapping(f"DCGM_FI_DEV_{name}", metrics.GPU_ROW_REMAPPING, labels={"state": state})
        for name, state in (("ROW_REMAP_PENDING", "pending"), ("ROW_REMAP_FAILURE", "failed"))
    ),
    MetricMapping("DCGM_FI_DEV_PCIE_LINK_WIDTH", metrics.GPU_PCIE_LANES),
    MetricMapping("DCGM_FI_DEV_PCIE_MAX_LINK_WIDTH", metrics.GPU_PCIE_LANES_LIMIT),
)
DCGM_FUNCTIONS = {each.exporter_name: each.function for each in DCGM_EXPORTER}
HIGHEST_GPU_LOADS = {
    each.exporter_name: each.metric.possible.highest / each.scale
    for each in DCGM_EXPORTER
    if each.metric.possible is metrics.SHARE or each.metric is metrics.GPU_POWER
}


def spellings(nodes: Sequence[str]) -> dict[str, str]:
    """Maps each node name in lower case, with and without its domain, to the name as typed."""
    short = {re.sub(DOMAIN, "", node.lower()): node for node in nodes}
    return short | {node.lower(): node for node in nodes}


def host_pattern(nodes: Sequence[str]) -> str:
    """Returns a regular expression that matches each name with or without a domain and a port."""
    short = dict.fromkeys(re.sub(DOMAIN, "", node.lower()) for node in nodes)
    names = "|".join(map(literal, short))
    return rf"(?i)({names})(\.[a-zA-Z][^:]*)?(:[0-9]+)?"


def node_named(answer: ResultSeries, labels: Sequence[str], nodes: Mapping[str, str]) -> str | None:
    """Returns the node that one of a series' labels names, or None."""
    for label in labels:
        name = answer.labels.get(label, "").lower()
        host = re.sub(r":\d+$", "", name)
        for spelling in (name, host, re.sub(DOMAIN, "", host)):
            if spelling in nodes:
                return nodes[spelling]
    return None


def gpu_named(answer: ResultSeries) -> str:
    """Returns our `gpu` label for a series of dcgm-exporter's: its card, and any MIG slice."""
    card = answer.labels.get("UUID") or answer.labels.get("gpu", "")
    return "/".join(filter(None, (card, answer.labels.get("GPU_I_ID"))))


def gpu_traces(answers: Mapping[str, list[ResultSeries]], times: Floats) -> Traces:
    """Converts dcgm-exporter's series, keyed by their standard names, to our GPU metrics."""
    found: Traces = {}
    for each in DCGM_EXPORTER:
        for answer in answers[each.exporter_name]:
            gpu = gpu_named(answer)
            series = each.metric.series(gpu=gpu, **each.labels)
            info = metrics.GPU_INFO.series(gpu=gpu, index=answer.labels.get("gpu", ""))
            if series in found or not (trace := trace_of(times, answer.values * each.scale)):
                continue
            if each.metric is metrics.GPU_XID_TIME:
                found |= _new_xids(gpu, trace, found.get(info, trace).times[0])
            else:
                found[series] = trace
            if info not in found or each.metric.name not in metrics.HEALTH:
                found[info] = Trace(trace.times, np.ones(len(trace.times)))
    return found


def _new_xids(gpu: str, last_codes: Trace, first_scrape: float) -> Traces:
    """Dates the changes in DCGM's gauge, which holds a GPU's last Xid for good.

    A code that it held at the GPU's first scrape is an old one. Until a GPU's first Xid, the gauge
    is 0 or absent, by the exporter's version.
    """
    times, codes = (each[last_codes.values <= HIGHEST_XID] for each in last_codes)
    is_new = (np.diff(codes, prepend=0) != 0) & (codes > 0) & (times > first_scrape)
    return {
        metrics.GPU_XID_TIME.series(gpu=gpu, xid=f"{code:g}"): Trace(own, own)
        for code in np.unique(codes[is_new])
        for own in [times[is_new & (codes == code)]]
    }


@dataclass(frozen=True)
class Exporters:
    """Queries the exporters on some nodes. Traces come by node, timed by the server's clock."""

    client: Client
    nodes: Sequence[str]
    grid: Grid
    names: Mapping[str, str]  # The site's own name for a metric, by its usual one.

    def node_exporter(self) -> dict[str, Traces]:
        instances = self._instances()
        if not instances:
            return {}
        matcher, labels = one_of("instance", instances), ("instance", "device", "port")
        stacked = {"link": STACKED_LINKS, "disk": STACKED_DISKS}
        queries = {}
        for each in NODE_EXPORTER:
            is_rdma = "infiniband" in each.exporter_name
            left_out = [] if is_rdma else [stacked[each.device_label]] if each.device_label else []
            matchers = [matcher, *(f"device!~{quoted(pattern)}" for pattern in left_out)]
            queries[each.exporter_name] = self._query(
                each.function, each.exporter_name, labels, *matchers
            )
        cpus = self._query("last", "node_cpu_seconds_total", ("instance", "cpu", "mode"), matcher)
        queries["cpu"] = f"sum by (instance,exported_instance,mode) ({cpus})"
        queries["clock"] = self._query("last", "node_time_seconds", ("instance",), matcher)
        answers = self.client.over(queries, self.grid)
        upper_links = self._upper_links(matcher, answers["node_network_receive_bytes_total"])

        # A point holds a scrape from some time before it, and the node's clock says from when.
        clocks = {
            answer.labels["instance"]: clock + np.nanmin(self.grid.times - clock)
            for answer in answers["clock"]
            if np.isfinite(clock := sound_clock(self.grid.times, answer.values)).any()
        }
        values: dict[tuple[str, Series], Floats] = {}
        for each in NODE_EXPORTER:
            for answer in answers[each.exporter_name]:
                device = "/".join(filter(None, map(answer.labels.get, ("device", "port"))))
                own = {each.device_label: device} if each.device_label else {}
                if (
                    each.device_label == "link"
                    and (answer.labels["instance"], device) in upper_links
                ):
                    continue
                known = answer.values
                if each.metric is metrics.LINK_SPEED:  # This is how it says that it knows none.
                    known = np.where(known > 0, known, np.nan)
                elif each.metric is metrics.PORT_UP:
                    known = np.where(np.isnan(known), np.nan, known >= PORT_ACTIVE)
                values[answer.labels["instance"], each.metric.series(**each.labels, **own)] = known
        for answer in answers["cpu"]:
            mode = answer.labels.get("mode", "")
            series = metrics.CPU_SECONDS.series(
                mode=mode if mode in ("idle", "iowait", "steal") else "busy"
            )
            key = (answer.labels["instance"], series)
            values[key] = answer.values + values.get(key, 0.0)
        found: dict[str, Traces] = defaultdict(dict)
        for (instance, series), own_values in values.items():
            trace = trace_of(clocks.get(instance, self.grid.times), own_values)
            if trace and instance in instances:
                found[instances[instance]][series] = trace
        return found

    def dcgm_exporter(self) -> dict[str, Traces]:
        labels = (*GPU_NODE_NAMES, *GPU_LABELS)
        found = query_over_time(
            self.client,
            self.grid,
            DCGM_FUNCTIONS,
            lambda function, name: self._on_nodes(function, name, labels, GPU_NODE_NAMES),
            HIGHEST_GPU_LOADS,
        )
        by_node: dict[str, dict[str, list[ResultSeries]]] = {
            n: defaultdict(list) for n in self.nodes
        }
        for name, answers in found.items():
            for node, answer in self._by_node(answers, GPU_NODE_NAMES):
                by_node[node][name].append(answer)
        return {node: gpu_traces(own, self.grid.times) for node, own in by_node.items()}

    def _upper_links(self, matcher: str, received: list[ResultSeries]) -> set[tuple[str, str]]:
        """Returns the instance and name of each link that node_exporter says lies on others.

        In a container or behind a filter it may not see those others, and the link then stays.
        """
        seconds, labels = self.grid.step * self.grid.points, ("instance", "device", "master")
        bonds, origins = (
            over_time("last", self.names.get(name, name), seconds, labels, matcher)
            for name in (BONDS, ADDRESS_ORIGIN)
        )
        query = {"bonds": bonds, "borrowers": f"{origins} == {BORROWED}"}
        query["veths"] = " != ".join(
            over_time("last", self.names.get(name, name), seconds, labels, matcher, NOT_OWN_END)
            for name in INDEXES
        )
        upper = {
            (labels["instance"], labels.get("master") or labels.get("device", ""))
            for answers in self.client.at(query, self.grid.times[-1]).values()
            for labels, _ in answers
        }
        with_lower = {
            labels["instance"]
            for labels, values in received
            if (labels["instance"], labels.get("device")) not in upper
            and labels.get("device") != LOOPBACK
            and (values > 0).any()
        }
        return {(instance, link) for instance, link in upper if instance in with_lower}

    def _instances(self) -> dict[str, str]:
        """Maps `instance` labels to nodes, choosing one if a node has two addresses."""
        seconds = self.grid.step * self.grid.points
        queries = {
            name: self._on_nodes("count", name, NODE_NAMES, NODE_NAMES, seconds)
            for name in NODE_EXPORTER_MARKERS
        }
        answers = [a for own in self.client.at(queries, self.grid.times[-1]).values() for a in own]
        answers.sort(key=lambda answer: answer.values[0])  # The one with the most scrapes wins.
        best = {n: a.labels.get("instance", "") for n, a in self._by_node(answers, NODE_NAMES)}
        return {instance: node for node, instance in best.items() if instance}

    def _by_node(
        self, answers: list[ResultSeries], labels: Sequence[str]
    ) -> Iterator[tuple[str, ResultSeries]]:
        known = spellings(self.nodes)
        return ((node, a) for a in answers if (node := node_named(a, labels, known)))

    def _on_nodes(
        self, function: str, name: str, labels: Sequence[str], by: Sequence[str], seconds: float = 0
    ) -> str:
        pattern, name = quoted(host_pattern(self.nodes)), self.names.get(name, name)
        return " or ".join(
            over_time(function, name, seconds or self.grid.step, labels, f"{label}=~{pattern}")
            for label in by
        )

    def _query(self, function: str, name: str, labels: Sequence[str], *matchers: str) -> str:
        return over_time(function, self.names.get(name, name), self.grid.step, labels, *matchers)
