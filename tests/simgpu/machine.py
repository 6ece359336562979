"""Builds the simulated GPU and describes the hosts that have one. See docs/simulated-gpu.md."""

import fcntl
import os
import shutil
import struct
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PYTHON = REPOSITORY / ".venv-cuda/bin/python"
SOURCES = Path(__file__).with_name("native")
BUILD = REPOSITORY / "build/simgpu"
LIBRARY = BUILD / "libsimgpu.so"
NVML = BUILD / "nvml/libnvidia-ml.so.1"

MAX_GPUS = 8
RDMA_PORT = "mlx5_0/ports/1"
RDMA_COUNTERS = ("port_xmit_data", "port_rcv_data", "port_xmit_wait", "port_xmit_discards")
BYTES_PER_GIGABIT = 125e6

# Nothing can be added to a sysfs folder, so /sys/class is rebuilt on a tmpfs.
SHOW_RDMA_PORTS = """
set -e
classes=$1/classes
mount -t tmpfs tmpfs "$classes"
for class in /sys/class/* "$1/infiniband"; do
    mount --bind -o X-mount.mkdir "$class" "$classes/${class##*/}"
done
mount --move "$classes" /sys/class
shift
exec "$@"
"""


def _nvidia_packages():
    return next(PYTHON.parents[1].glob("lib/python*/site-packages/nvidia"), None)


def why_not():
    """The reason that the simulated GPU cannot run here, or None."""
    if not shutil.which("g++"):
        return "the simulated GPU needs g++"
    nvidia = _nvidia_packages()
    if nvidia is None or not (nvidia / "cu13/include/nv/target").exists():
        return "the simulated GPU needs the CUDA build of PyTorch: run `make test-gpu-sim`"
    return None


def build():
    """Compiles what has changed. Concurrent callers wait, and running jobs keep their library."""
    NVML.parent.mkdir(parents=True, exist_ok=True)
    with (BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        objects = {source.stem: _compile(source) for source in sorted(SOURCES.glob("*.cpp"))}
        nvml = objects.pop("nvml")
        _make(NVML, [nvml], ["-shared", nvml])
        # Under the driver's name, it is also what dlopen("libcuda.so.1") finds.
        link = ["-shared", "-Wl,-soname,libcuda.so.1", *objects.values(), "-pthread", "-ldl"]
        _make(LIBRARY, objects.values(), link)


def _compile(source):
    includes = [f"-isystem{_nvidia_packages() / name}/include" for name in ("cu13", "nccl")]
    options = ["-std=c++17", "-O1", "-Wall", "-fPIC", *includes, "-c", source]
    return _make(BUILD / f"{source.stem}.o", [source, *SOURCES.glob("*.h")], options)


def _make(target, inputs, options):
    if not target.exists() or target.stat().st_mtime < max(i.stat().st_mtime for i in inputs):
        unfinished = target.with_suffix(".new")
        subprocess.run(["g++", *options, "-o", unfinished], check=True)
        unfinished.replace(target)
    return target


class Node:
    """One host's GPUs, bus and RDMA port. Their state is a file under `folder`.

    `tflops` is one speed, or one for each GPU. `pcie_bytes_per_second` is for copies to and from
    the host, and `bus_bytes_per_second` for transfers between this node's GPUs, each way. With
    `rdma_bytes_per_second`, traffic to other nodes takes an RDMA port, whose sysfs `rate` is
    `rdma_rated_bytes_per_second`, or else follows the real one. `gpm` gives NVML SM activity.
    """

    def __init__(
        self,
        folder,
        number,
        gpus=1,
        address="127.0.0.1",
        tflops=1.0,
        pcie_bytes_per_second=20e9,
        bus="pcie",
        bus_bytes_per_second=20e9,
        rdma_bytes_per_second=None,
        rdma_rated_bytes_per_second=None,
        gpm=False,
    ):
        if not 1 <= gpus <= MAX_GPUS or bus not in ("pcie", "nvlink"):
            raise ValueError(f"a node has 1 to {MAX_GPUS} GPUs, on pcie or nvlink")
        self.folder = Path(folder).absolute() / f"simgpu{number}"
        self.number = number
        self.gpus = gpus
        self.address = address
        self.tflops = tflops
        self.pcie_bytes_per_second = pcie_bytes_per_second
        self.bus = bus
        self.bus_bytes_per_second = bus_bytes_per_second
        self.rdma_bytes_per_second = rdma_bytes_per_second
        self.rdma_rated_bytes_per_second = rdma_rated_bytes_per_second
        self.gpm = gpm
        self.rdma_port = self.folder / "infiniband" / RDMA_PORT
        self._state = self.folder / "state"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._state.write_bytes(b"")
        if rdma_bytes_per_second:
            self._add_rdma_port()
        self.set()

    def wrapper_environment(self):
        """What `telemetry run` needs in its environment to find this node's NVML."""
        return {"LD_LIBRARY_PATH": str(NVML.parent), "SIMGPU_STATE": str(self._state)}

    def wrapper_prefix(self):
        """Goes before `telemetry run`, to show the RDMA port in /sys. That needs root."""
        if not self.rdma_bytes_per_second:
            return []
        return ["unshare", "--mount", "sh", "-c", SHOW_RDMA_PORTS, "sh", str(self.folder)]

    def job_prefix(self):
        """Goes before the CUDA Python or its torchrun."""
        variables = {
            "LD_PRELOAD": LIBRARY,
            "SIMGPU_STATE": self._state,
            "SIMGPU_ADDRESS": self.address,
            "SIMGPU_RDMA_PORT": self.rdma_port,
        }
        return ["env", "-u", "LD_LIBRARY_PATH", *(f"{k}={v}" for k, v in variables.items())]

    def set(
        self,
        tflops=None,
        bus_bytes_per_second=None,
        pcie_bytes_per_second=None,
        rdma_bytes_per_second=None,
    ):
        """Changes the speeds that are given, at once, also under a running job."""
        if rdma_bytes_per_second and not self.rdma_bytes_per_second:
            raise ValueError("this node has no RDMA port")
        self.tflops = tflops or self.tflops
        self.bus_bytes_per_second = bus_bytes_per_second or self.bus_bytes_per_second
        self.pcie_bytes_per_second = pcie_bytes_per_second or self.pcie_bytes_per_second
        self.rdma_bytes_per_second = rdma_bytes_per_second or self.rdma_bytes_per_second
        rated = self.rdma_rated_bytes_per_second or self.rdma_bytes_per_second or 0
        speeds = self.tflops if isinstance(self.tflops, list | tuple) else [self.tflops] * self.gpus
        if len(speeds) != self.gpus:
            raise ValueError(f"tflops needs one speed, or {self.gpus}")
        settings = (  # In the order of `Settings` in native/state.h.
            self.number,
            self.gpus,
            self.bus == "nvlink",
            self.gpm,
            self.pcie_bytes_per_second,
            self.bus_bytes_per_second,
            self.rdma_bytes_per_second or 0,
            rated,
            *(speed * 1e12 for speed in speeds),
        )
        with self._state.open("r+b") as state:
            os.pwrite(state.fileno(), struct.pack(f"{len(settings)}d", *settings), 0)
        if self.rdma_bytes_per_second:
            (self.rdma_port / "rate.new").write_text(f"{rated / BYTES_PER_GIGABIT:g} Gb/sec (4X)\n")
            (self.rdma_port / "rate.new").replace(self.rdma_port / "rate")

    def _add_rdma_port(self):
        (self.folder / "classes").mkdir(exist_ok=True)
        (self.rdma_port / "counters").mkdir(parents=True, exist_ok=True)
        (self.rdma_port / "state").write_text("4: ACTIVE\n")
        for counter in RDMA_COUNTERS:
            (self.rdma_port / "counters" / counter).write_text("0\n")
