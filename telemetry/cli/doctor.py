"""`telemetry doctor`: tries every source and the probe for real, and says how to mend each."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from collectors import metrics
from collectors.metrics import Metric
from collectors.probe.run_folders import user_folder
from collectors.sources import job_sources, node_sources
from collectors.sources.sampler import Sampler, SourceReading, State
from collectors.sources.tree import JobTree
from collectors.storage.recording import STEP_FILES, default_home
from collectors.storage.spool import spool_root
from collectors.wrapper.command import probed_environment
from telemetry.cli.doctor_faults import faulty_parts
from telemetry.text import report
from telemetry.text.units import bit_rate, counted, listed, size

Row = tuple[str, str, str]  # State, subject, detail.

FAULTY = "faulty"  # The state of a part that can be measured, and is broken.
PURPOSES = {
    "interface_bursts": "the rate that interfaces sustain",
    "rdma_bursts": "the rate that RDMA ports sustain",
    "cpu": "CPU time",
    "pressure": "waits for CPU, I/O and memory",
    "nfs": "reads from NFS servers",
    "lustre": "reads and writes on Lustre",
    "gpfs": "reads and writes on GPFS",
    "processes": "the job's own CPU, memory, disk and file use",
    "open_files": "the file systems under the job's open files",
    "tcp": "the job's TCP busy time, round trip and retransmits",
}
FIXES = {
    "gpu": "If there are GPUs, check `nvidia-smi` or `amd-smi`; give a container `--gpus all`.",
    "rdma": "If there is one, a container needs /sys/class/infiniband.",
    "tcp": "Load the tcp_diag module, and let containers open netlink sockets.",
}
GPU_SIGNALS = {
    "utilization (hidden by partitions and by sleep)": metrics.GPU_UTILIZATION,
    "SM activity (needs NVIDIA's Hopper or later)": metrics.GPU_SM_ACTIVITY,
    "power": metrics.GPU_POWER,
    "memory": metrics.GPU_MEMORY_USED,
    "throttle reasons": metrics.GPU_THROTTLED,
    "bus traffic": metrics.GPU_BUS_BYTES,
    "error counts": metrics.GPU_ERRORS,
}
PROBE_TRIAL = "import sys; sys.modules['_cluster_telemetry_probe'].timeline.step()"


def main(_: argparse.Namespace) -> int:
    essentials = [*folders(), _probe()]
    print(f"What can be measured on {socket.gethostname()}\n")
    print(report.table([*essentials, *_sources()]))
    return int(any(state == State.FAILED for state, _, _ in essentials))


def folders() -> list[Row]:
    """Checks that the recordings' folder and the spool can be written."""
    return [_folder("recordings", "TELEMETRY_HOME"), _folder("spool", "TELEMETRY_SPOOL")]


def _folder(subject: str, variable: str) -> Row:
    try:
        folder = default_home() if subject == "recordings" else user_folder(spool_root())
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        return State.FAILED, subject, f"{error}. Set {variable} to a folder that you can write."
    return State.OK, subject, str(folder)


def _probe() -> Row:
    with tempfile.TemporaryDirectory() as spool:
        command = [sys.executable, "-c", PROBE_TRIAL]
        trial = subprocess.run(command, env=probed_environment(Path(spool)), capture_output=True)
        if any(Path(spool).glob(STEP_FILES)):
            return State.OK, "probe", "step timings, from any Python 3.9 or later"
    return State.FAILED, "probe", f"{trial.stderr.decode(errors='replace')[-200:]} Reinstall."


def _sources() -> Iterator[Row]:
    tree = JobTree()
    tree.refresh([os.getpid()], {})
    sampler = Sampler(node_sources() | job_sources(tree), timeout_seconds=10)
    sampler.read()
    time.sleep(0.2)  # Some values come only from two readings.
    for name, reading in sampler.read().items():
        if reading.state is State.OK:
            yield from _details(name, reading)
            yield from ((FAULTY, *each) for each in faulty_parts(reading.samples))
        elif not (name.endswith("_bursts") and reading.state is State.ABSENT):
            yield reading.state, name, f"{reading.reason}. {FIXES.get(name, '')}"


def _values(reading: SourceReading, metric: Metric, label: str = "") -> dict[str, float]:
    samples = (sample for sample in reading.samples if sample.series.name == metric.name)
    return {dict(series.labels).get(label, ""): value for series, value in samples}


def _details(name: str, reading: SourceReading) -> Iterator[Row]:
    detail = PURPOSES.get(name, "")
    if name == "gpu":
        for index, up in _values(reading, metrics.GPU_UP, "index").items():
            if not up:
                yield (
                    State.FAILED,
                    f"gpu {index}",
                    "lost or hung. Look for its errors in `dmesg`.",
                )
        models = listed(list(_values(reading, metrics.GPU_INFO, "model")))
        lacking = [what for what, metric in GPU_SIGNALS.items() if not _values(reading, metric)]
        detail = f"{counted(len(_values(reading, metrics.GPU_INFO, 'gpu')), 'GPU')}: {models}"
        detail += f"; no {listed(lacking)}" if lacking else ""
    elif name in ("interfaces", "rdma"):
        speeds = _values(reading, metrics.LINK_SPEED, "link")
        links = _values(reading, metrics.LINK_BYTES, "link")
        detail = listed([f"{n} ({bit_rate(speeds[n])})" if n in speeds else n for n in links])
        states = _values(reading, metrics.PORT_UP, "port")
        down = [port for port, is_up in states.items() if not is_up]
        if not detail and (not states or len(down) < len(states)):
            detail = "its ports have no byte counters, so their traffic goes unseen"
        detail = "; ".join(filter(None, (detail, f"not active: {listed(down)}" * bool(down))))
    elif name == "disks":
        detail = listed(list(_values(reading, metrics.DISK_BYTES, "disk")))
    elif name == "memory":
        detail = size(_values(reading, metrics.MEMORY_SIZE)[""])
    elif name == "limits":
        detail = f"a job started here may use {_values(reading, metrics.JOB_CPU_LIMIT)['']:g} cores"
    yield State.OK, name, detail
