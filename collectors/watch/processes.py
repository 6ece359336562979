"""Reads what /proc and NVML show of each process. Of its environment, only its rank is kept."""

import os
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil
import pynvml

from collectors.probe.faults import suppress
from collectors.probe.identity import LAUNCHERS
from collectors.process import RUN_MODULE
from collectors.sources.kernel import attribute
from collectors.sources.networks import network_of

CPU_SAMPLE_SECONDS = 0.5
NVML_SECONDS = 5.0  # Its calls take no timeout.
BUSY_CORES = 0.05
FRAMEWORKS = re.compile(r"/(libtorch|libtensorflow|jaxlib/|libmxnet|libpaddle|libnccl|libcuda\.)")
GPU_DRIVERS = re.compile(r"/libcuda\.|/dev/nvidia")
# Any user can read a thread's name.
COLLECTIVE_THREADS = re.compile(r"gloo_tcp_loop|pt_gloo_|pt_nccl_|NCCL ")
PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    parent: int
    user: str
    name: str
    command: list[str]
    is_readable: bool
    network: int  # Its namespace.
    cores: float
    is_blocked: bool
    rank_and_size: tuple[int, int] | None  # From its launcher's variables.
    rendezvous: str | None
    has_framework: bool
    has_collectives: bool
    may_use_gpu: bool
    gpus: frozenset[str]

    @property
    def is_busy(self) -> bool:
        return self.cores >= BUSY_CORES or self.is_blocked

    @property
    def is_python(self) -> bool:
        return bool(PYTHON.fullmatch(os.path.basename(self.command[0])))

    @property
    def program(self) -> str:
        """For Python, its script or module, or `-c`. Empty at its prompt."""
        if not self.is_python:
            return self.command[0]
        arguments = iter(self.command[1:])
        for argument in arguments:
            if argument in ("-W", "-X") or (argument == "-c" and RUN_MODULE in self.command):
                next(arguments, None)
            elif argument in ("-c", "-") or not argument.startswith("-"):
                return argument
        return ""


def inspect_processes(pids: Iterable[int]) -> dict[int, ProcessInfo]:
    """Describes these processes, but for kernel threads and zombies.

    It takes half a second, to measure their CPU use.
    """
    gpus: dict[int, set[str]] = {}
    asking = threading.Thread(target=_ask_nvml, args=(gpus,), daemon=True)
    asking.start()
    handles = []
    for pid in pids:
        with suppress(psutil.Error):
            handle = psutil.Process(pid)
            handle.cpu_percent()
            handles.append(handle)
    time.sleep(CPU_SAMPLE_SECONDS)
    asking.join(NVML_SECONDS)
    found = {}
    for handle in handles:
        with suppress(psutil.Error, OSError), handle.oneshot():
            if command := handle.cmdline():
                found[handle.pid] = _process(handle, command, frozenset(gpus.get(handle.pid, ())))
    return found


def _process(handle: psutil.Process, command: list[str], gpus: frozenset[str]) -> ProcessInfo:
    folder = Path(f"/proc/{handle.pid}")
    try:
        environment, is_readable = handle.environ(), True
    except psutil.AccessDenied:
        environment, is_readable = {}, False
    candidates = ([environment.get(name, "") for name in pair] for pair in LAUNCHERS)
    rank_and_size = next(
        ((int(r), int(s)) for r, s in candidates if r.isdecimal() and s.isdecimal()), None
    )
    port = environment.get("MASTER_PORT")
    libraries = attribute(folder / "maps")
    may_use_gpu = not is_readable or bool(GPU_DRIVERS.search(libraries))
    threads = (attribute(folder / "task" / each / "comm") for each in os.listdir(folder / "task"))
    return ProcessInfo(
        pid=handle.pid,
        parent=handle.ppid(),
        user=handle.username(),
        name=handle.name(),
        command=command,
        is_readable=is_readable,
        network=network_of(handle.pid),
        cores=handle.cpu_percent() / 100,
        is_blocked=handle.status() == psutil.STATUS_DISK_SLEEP,
        rank_and_size=rank_and_size,
        rendezvous=port and f"{environment.get('MASTER_ADDR')}:{port}",
        has_framework=bool(FRAMEWORKS.search(libraries)),
        has_collectives=any(map(COLLECTIVE_THREADS.match, threads)),
        may_use_gpu=may_use_gpu,
        # In a container, an old driver gives the host's process ids, which mean others there.
        gpus=gpus if may_use_gpu else frozenset(),
    )


def output_of(pid: int) -> str | None:
    """Returns the file that a process's stdout goes to, if it is plain and has that path here."""
    with suppress(OSError):
        path = os.readlink(descriptor := f"/proc/{pid}/fd/1")
        if os.path.isfile(descriptor) and os.path.samefile(descriptor, path):
            return path
    return None


def _ask_nvml(gpus: dict[int, set[str]]) -> None:
    """Fills in the UUIDs of the GPUs that each process computes on."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    gpus.setdefault(each.pid, set()).add(pynvml.nvmlDeviceGetUUID(handle))
