"""Every metric's name, unit, help text and possible range, for recordings, analysis and docs."""

from dataclasses import dataclass
from typing import NamedTuple

Labels = tuple[tuple[str, str], ...]

RECEIVE = "receive"
TRANSMIT = "transmit"
DIRECTIONS = (RECEIVE, TRANSMIT)
LOOPBACK = "lo"  # The link over which ranks on one node talk.


class Series(NamedTuple):
    """A metric's name and one sorted set of labels."""

    name: str
    labels: Labels


class Sample(NamedTuple):
    series: Series
    value: float


class Range(NamedTuple):
    """What a metric can read on any hardware, with room for the next generations."""

    lowest: float = 0.0
    highest: float = 2.0**62  # Drivers give about 2**63 or 2**64 for a value that they lack.
    highest_rate: float = float("inf")  # Of a counter, for each second.


ABOVE_ZERO = 1e-9  # As the lowest value, where 0 only ever means unknown.
ANY = Range()
SHARE = Range(highest=1.01)  # Profiling counters round to just over 1.
WATTS = Range(ABOVE_ZERO, 10_000)
HERTZ = Range(highest=20e9)
GPU_BYTES = Range(highest=2e12)
NODE_BYTES = Range(highest=1e14)
LINK_TRAFFIC = Range(highest_rate=200e9)  # 1.6 Tbit/s.
STORAGE_TRAFFIC = Range(highest_rate=100e9)
MEMORY_TRAFFIC = Range(highest_rate=4e12)  # Between GPUs, or out of the page cache.
PACKETS = Range(highest_rate=1e9)
ERRORS = Range(highest=2**31 - 17)  # DCGM's blanks begin just above.
LANES = Range(1, 32)
UNIX_TIME = Range(ABOVE_ZERO, 4e9)
ELAPSED = Range(highest_rate=1)  # Time that is counted once, however many tasks share it.
TASK_TIME = Range(highest_rate=10_000)  # Time that is summed over cores or threads.


@dataclass(frozen=True)
class Metric:
    """A declared metric. Its name ends in the unit, or for a counter in the unit and `_total`."""

    name: str
    help: str
    labels: tuple[str, ...]
    possible: Range = ANY

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")

    def series(self, **labels: str) -> Series:
        return Series(self.name, tuple(sorted(labels.items())))

    def sample(self, value: float, **labels: str) -> Sample:
        return Sample(self.series(**labels), value)


METRICS: dict[str, Metric] = {}


def declare(name: str, labels: str, text: str, possible: Range = ANY) -> Metric:
    metric = Metric(f"telemetry_{name}", text, tuple(labels.split()), possible)
    METRICS[metric.name] = metric
    return metric


def range_of(series: Series) -> Range:
    """Returns what a series can read. One that is not declared may be a later release's."""
    return METRICS[series.name].possible if series.name in METRICS else ANY


def is_possible(sample: Sample) -> bool:
    lowest, highest, _ = range_of(sample.series)
    return lowest <= sample.value <= highest


GPU_UP = declare("gpu_up", "index", "1 while the GPU answers, 0 when it is lost or hangs.", SHARE)
GPU_INFO = declare("gpu_info", "gpu index model", "Always 1. The label `gpu` is the UUID.", SHARE)
GPU_UTILIZATION = declare(
    "gpu_utilization_ratio",
    "gpu",
    "Share of time that any kernel ran, waiting in NCCL included.",
    SHARE,
)
GPU_SM_ACTIVITY = declare("gpu_sm_activity_ratio", "gpu", "Share of SMs that were busy.", SHARE)
GPU_TENSOR_ACTIVITY = declare(
    "gpu_tensor_activity_ratio", "gpu", "Share of time that the tensor cores worked.", SHARE
)
GPU_DRAM_ACTIVITY = declare(
    "gpu_dram_activity_ratio",
    "gpu",
    "From dcgm-exporter only: share of the memory's bandwidth.",
    SHARE,
)
GPU_ENGINE_ACTIVITY = declare(
    "gpu_engine_activity_ratio",
    "gpu",
    "From dcgm-exporter only: utilization, by the profiler.",
    SHARE,
)
GPU_MEMORY_USED = declare("gpu_memory_used_bytes", "gpu", "GPU memory allocated.", GPU_BYTES)
GPU_MEMORY_SIZE = declare("gpu_memory_size_bytes", "gpu", "GPU memory installed.", GPU_BYTES)
GPU_POWER = declare("gpu_power_watts", "gpu", "Power drawn.", WATTS)
GPU_POWER_LIMIT = declare("gpu_power_limit_watts", "gpu", "Power limit in force.", WATTS)
GPU_CLOCK = declare("gpu_clock_hertz", "gpu clock", "SM or memory clock.", HERTZ)
GPU_CLOCK_LIMIT = declare(
    "gpu_clock_limit_hertz", "gpu clock", "Highest SM or memory clock.", HERTZ
)
GPU_TEMPERATURE = declare(
    "gpu_temperature_celsius", "gpu", "Temperature of the die.", Range(-50, 200)
)
GPU_THROTTLED = declare(
    "gpu_throttled", "gpu reason", "1 while the reason holds clocks down.", SHARE
)
GPU_BUS_BYTES = declare(
    "gpu_bus_bytes_total", "gpu bus direction", "PCIe or NVLink traffic.", MEMORY_TRAFFIC
)
GPU_BUS_SPEED = declare(
    "gpu_bus_speed_bytes_per_second",
    "gpu bus",
    "The PCIe link's rate in one direction, at its present generation and width.",
    Range(ABOVE_ZERO, 1e12),
)

LINK_BYTES = declare(
    "link_bytes_total", "link direction", "Traffic on an interface or RDMA port.", LINK_TRAFFIC
)
LINK_DROPS = declare("link_dropped_packets_total", "link direction", "Packets dropped.", PACKETS)
LINK_SPEED = declare(
    "link_speed_bytes_per_second",
    "link",
    "Rated speed. A capped link may give far less.",
    Range(ABOVE_ZERO, 800e9),
)
LINK_TRANSMIT_WAIT = declare(
    "link_transmit_wait_ticks_total", "link", "Ticks in which an RDMA port could not send its data."
)
LINK_TRANSMIT_WAIT_SECONDS = declare(
    "link_transmit_wait_seconds_total",
    "link",
    "Those ticks as time, where their length is known.",
    ELAPSED,
)
LINK_ACTIVE_SECONDS = declare(
    "link_active_seconds_total",
    "link direction",
    "Time in bursts: at least the time on the wire.",
    ELAPSED,
)
LINK_SUSTAINED_SECONDS = declare(
    "link_sustained_seconds_total",
    "link direction",
    "Time in bursts, less their ragged ends.",
    ELAPSED,
)
LINK_SUSTAINED_BYTES = declare(
    "link_sustained_bytes_total",
    "link direction",
    "Traffic in bursts, less their ragged ends.",
    LINK_TRAFFIC,
)

GPU_XID_TIME = declare(
    "gpu_xid_timestamp_seconds",
    "gpu xid",
    "When the driver last reported this Xid, by the node's clock. Absent until it has.",
    UNIX_TIME,
)
GPU_ERRORS = declare(
    "gpu_errors_total",
    "gpu kind",
    "ecc_corrected, ecc_uncorrected, remapped_rows, pcie_replay, nvlink_crc or nvlink_recovery.",
    ERRORS,
)
GPU_ROW_REMAPPING = declare(
    "gpu_row_remapping", "gpu state", "1 if a memory row's remapping is pending, or failed.", SHARE
)
GPU_PCIE_LANES = declare("gpu_pcie_lanes", "gpu", "Width of the PCIe link now.", LANES)
GPU_PCIE_LANES_LIMIT = declare("gpu_pcie_lanes_limit", "gpu", "The most that it can have.", LANES)
PORT_UP = declare(
    "rdma_port_up", "port", "1 while the port is active, else 0, as when it has no cable.", SHARE
)
PORT_SPEED = declare(
    "rdma_port_speed_bytes_per_second",
    "port",
    "The rate that the port has agreed with its switch.",
    LINK_SPEED.possible,
)
PORT_ERRORS = declare(
    "rdma_port_errors_total",
    "port kind",
    "Times that the link was `downed`, and `symbol` and `receive` errors.",
    ERRORS,
)
# These tell of faults, and not of load: they are neither divided among jobs nor cut to the steps.
HEALTH = {
    metric.name
    for metric in (
        GPU_XID_TIME,
        GPU_ERRORS,
        GPU_ROW_REMAPPING,
        GPU_PCIE_LANES,
        GPU_PCIE_LANES_LIMIT,
        PORT_UP,
        PORT_SPEED,
        PORT_ERRORS,
    )
}

CPU_SECONDS = declare(
    "cpu_seconds_total", "mode", "Time of all CPUs: busy, idle, iowait, steal.", TASK_TIME
)
BUSIEST_CPU_SECONDS = declare(
    "busiest_cpu_seconds_total",
    "mode",
    "Imported only: each sample's busiest core, user or kernel.",
    ELAPSED,
)
GPU_DRIVERS = declare(
    "gpu_drivers", "", "Imported only: accelerator drivers that are loaded.", Range(highest=100)
)
CLOCK_SHIFT = declare(
    "clock_shift_seconds",
    "",
    "Recorded only: how far the clock has been set since the start.",
    Range(-1e10, 1e10),
)
MEMORY_SIZE = declare("memory_size_bytes", "", "Memory installed.", NODE_BYTES)
MEMORY_AVAILABLE = declare(
    "memory_available_bytes", "", "Memory that new work could use.", NODE_BYTES
)
DISK_BYTES = declare(
    "disk_bytes_total", "disk operation", "Reads or writes on a physical disk.", STORAGE_TRAFFIC
)
DISK_BUSY_SECONDS = declare(
    "disk_busy_seconds_total", "disk", "Time with I/O in flight, which is not saturation.", ELAPSED
)
PRESSURE_SECONDS = declare(
    "pressure_seconds_total",
    "resource",
    "Time in which some task waited for cpu, io or memory.",
    ELAPSED,
)
NFS_BYTES = declare(
    "nfs_bytes_total", "operation", "Reads or writes that reached NFS servers.", STORAGE_TRAFFIC
)
FILESYSTEM_BYTES = declare(
    "filesystem_bytes_total",
    "filesystem operation",
    "The node's reads or writes on `lustre` or `gpfs`, cache hits included.",
    MEMORY_TRAFFIC,
)

JOB_CPU_SECONDS = declare(
    "job_cpu_seconds_total", "", "CPU time of the job's process tree.", TASK_TIME
)
JOB_KERNEL_SECONDS = declare(
    "job_kernel_seconds_total", "", "The kernel's part of that CPU time.", TASK_TIME
)
JOB_MAIN_THREAD_SECONDS = declare(
    "job_main_thread_seconds_total", "", "CPU time of the busiest rank's main thread.", ELAPSED
)
JOB_MEMORY = declare(
    "job_memory_bytes",
    "",
    "Resident memory of the tree. Shared pages count in each process.",
    NODE_BYTES,
)
JOB_DISK_BYTES = declare(
    "job_disk_bytes_total",
    "operation",
    "The tree's reads or writes that reached storage.",
    STORAGE_TRAFFIC,
)
JOB_IO_PRESSURE_SECONDS = declare(
    "job_io_pressure_seconds_total",
    "",
    "Time in which some task of a Slurm job or pod waited for I/O. It needs cgroup v2.",
    ELAPSED,
)
JOB_FILE_BYTES = declare(
    "job_file_bytes_total",
    "operation",
    "The tree's reads or writes by system call, on any file system or pipe, cache hits included.",
    MEMORY_TRAFFIC,
)
JOB_OPEN_FILES = declare(
    "job_open_files",
    "mount filesystem",
    "Data files that the tree holds open on a mount.",
    Range(highest=1e9),
)
JOB_CPU_LIMIT = declare(
    "job_cpu_limit_cores", "", "Cores allowed by CPU affinity and quota.", Range(ABOVE_ZERO, 10_000)
)
JOB_MEMORY_LIMIT = declare("job_memory_limit_bytes", "", "The job's cgroup memory limit.")
JOB_THROTTLED_SECONDS = declare(
    "job_throttled_seconds_total", "", "Time in periods when the job's CPU quota ran out.", ELAPSED
)
JOB_TASK_SECONDS = declare(
    "job_task_seconds_total",
    "rank role state",
    "Time of a rank's `trainer` or `loader` processes: running, queued for a CPU, blocked on I/O.",
    TASK_TIME,
)
JOB_PAUSED_SINCE = declare(
    "job_pause_timestamp_seconds",
    "rank phase",
    "Since when a rank has done nothing that is timed. Absent while it makes progress.",
    UNIX_TIME,
)
# By the metric that each stands in for. A recording holds a container's links under those names.
JOB_LINKS = {
    link: declare(
        link.name.replace("telemetry", "job"),
        "link direction",
        f"As {link.name}, in the job's own network namespace.",
        link.possible,
    )
    for link in (LINK_BYTES, LINK_ACTIVE_SECONDS, LINK_SUSTAINED_SECONDS, LINK_SUSTAINED_BYTES)
}
TCP_PACING_LIMIT = declare(
    "job_tcp_pacing_limit_bytes_per_second", "path", "A rate limit set on the job's busiest socket."
)
TCP_PEER = declare(
    "job_tcp_peer_info",
    "address peer",
    "Always 1. The ends of the job's busiest remote socket.",
    SHARE,
)
TCP_BYTES = declare(
    "job_tcp_bytes_total", "path direction", "Traffic on the job's sockets.", LINK_TRAFFIC
)
TCP_BUSY_SECONDS = declare(
    "job_tcp_busy_seconds_total",
    "path",
    "Time that the job's busiest socket spent sending, less time limited by the receiver.",
    ELAPSED,
)
TCP_ROUND_TRIP = declare(
    "job_tcp_round_trip_seconds",
    "path",
    "Unloaded round trip of the job's busiest socket.",
    Range(highest=60),
)
TCP_SEGMENTS = declare("job_tcp_segments_total", "path", "Data segments sent.", PACKETS)
TCP_RETRANSMITS = declare("job_tcp_retransmits_total", "path", "Segments sent again.", PACKETS)

SOURCE_UP = declare(
    "source_up",
    "source",
    "1 if the source was read, 0 if it failed or hung. None if it is absent.",
    SHARE,
)
SOURCE_DURATION = declare("source_duration_seconds", "source", "How long the last read took.")
