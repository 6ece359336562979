"""AMD GPUs, through the amdgpu driver's files in sysfs."""

import re
from collections.abc import Iterator
from pathlib import Path
from uuid import UUID

from collectors import metrics
from collectors.metrics import Sample
from collectors.probe.faults import suppress
from collectors.sources.kernel import attribute, count
from collectors.sources.pcie import slowest_link_bytes_per_second

KFD = "class/kfd/kfd"  # The driver's compute side, which is what ROCm reads.
# Each with the sensors that may give it, of which the first that answers is used, and their unit.
SENSORS = (
    (metrics.GPU_POWER, ("power1_average", "power1_input"), 1e6),
    (metrics.GPU_POWER_LIMIT, ("power1_cap",), 1e6),
    (metrics.GPU_TEMPERATURE, ("temp1_input", "temp2_input"), 1e3),  # Edge, or else junction.
)
CLOCKS = {"sm": ("freq1_input", "pp_dpm_sclk"), "memory": ("freq2_input", "pp_dpm_mclk")}
CLOCK_LEVEL = re.compile(r"(\d+)\s*MHz( \*)?", re.IGNORECASE)  # The star marks the present one.


def hip_uuid(unique_id: int) -> str:
    """Returns the UUID that a ROCm rank reports: the id's 16 hex digits, taken as its bytes."""
    return f"GPU-{UUID(bytes=f'{unique_id:016x}'.encode())}"


class AmdGpu:
    def __init__(self, device: Path, index: int, uuid: str, processes: Path) -> None:
        self._device, self._uuid, self._processes = device, uuid, processes
        model = attribute(device / "product_name") or f"AMD {attribute(device / 'device')}".strip()
        self._info = metrics.GPU_INFO.sample(1, gpu=uuid, index=str(index), model=model)

    def read(self) -> Iterator[Sample]:
        yield self._info
        if self._may_be_suspended():
            return
        sensors = next(self._device.glob("hwmon/hwmon*"), self._device)
        figures = [*self._load(sensors), *self._clocks(sensors)]
        memory = list(self._memory())
        # Memory is the kernel's own count, and goes on after the card has stopped answering.
        if not figures and (sensors != self._device or not memory):
            raise OSError(f"{self._device.name} does not answer")
        yield from (*figures, *memory)
        if speed := slowest_link_bytes_per_second(self._device):
            yield metrics.GPU_BUS_SPEED.sample(speed, gpu=self._uuid, bus="pcie")

    def _may_be_suspended(self) -> bool:
        """Whether the card is or may be suspended, in which case reading a sensor would wake it."""
        if attribute(self._device / "power/runtime_status") in ("suspended", "suspending"):
            return True
        if attribute(self._device / "power/control") == "auto":
            with suppress(OSError):
                return not any(self._processes.iterdir())
        return False

    def _load(self, sensors: Path) -> Iterator[Sample]:
        # Of a card that is split into partitions, the whole says nothing about any one rank.
        is_whole = attribute(self._device / "current_compute_partition") in ("", "SPX")
        if is_whole and (percent := count(self._device / "gpu_busy_percent")) is not None:
            yield metrics.GPU_UTILIZATION.sample(percent / 100, gpu=self._uuid)
        for metric, names, unit in SENSORS:
            # A sensor that the card lacks may read 0.
            if value := next(filter(None, (count(sensors / name) for name in names)), None):
                yield metric.sample(value / unit, gpu=self._uuid)

    def _clocks(self, sensors: Path) -> Iterator[Sample]:
        for clock, (sensor, table) in CLOCKS.items():
            levels = CLOCK_LEVEL.findall(attribute(self._device / table))
            starred = next((int(mhz) * 10**6 for mhz, star in levels if star), None)
            if hertz := count(sensors / sensor) or starred:
                yield metrics.GPU_CLOCK.sample(hertz, gpu=self._uuid, clock=clock)
            if highest := max((int(mhz) * 10**6 for mhz, _ in levels), default=None):
                yield metrics.GPU_CLOCK_LIMIT.sample(highest, gpu=self._uuid, clock=clock)

    def _memory(self) -> Iterator[Sample]:
        if size := count(self._device / "mem_info_vram_total"):
            yield metrics.GPU_MEMORY_SIZE.sample(size, gpu=self._uuid)
            if (used := count(self._device / "mem_info_vram_used")) is not None:
                yield metrics.GPU_MEMORY_USED.sample(used, gpu=self._uuid)


def amd_gpus(sysfs: Path, first_index: int) -> list[AmdGpu]:
    """Returns the AMD cards, in the order of their PCI addresses.

    One with no unique id, such as a CPU's own graphics, is left out: no rank could name it.
    """
    known = _ids_by_render_node(sysfs)
    gpus: list[AmdGpu] = []
    for device in sorted(sysfs.glob("bus/pci/drivers/amdgpu/*:*:*")):
        ids = (known.get(node.name) for node in device.glob("drm/renderD*"))
        if unique_id := next(filter(None, ids), None) or _own_id(device):
            index, processes = first_index + len(gpus), sysfs / KFD / "proc"
            gpus.append(AmdGpu(device.resolve(), index, hip_uuid(unique_id), processes))
    return gpus


def _ids_by_render_node(sysfs: Path) -> dict[str, int]:
    """The ids that ROCm goes by. On some cards they differ from the device's own."""
    ids = {}
    for path in sysfs.glob(f"{KFD}/topology/nodes/*/properties"):
        facts = dict(re.findall(r"^(\w+) (\d{1,20})$", attribute(path), re.MULTILINE))
        ids[f"renderD{facts.get('drm_render_minor')}"] = int(facts.get("unique_id", 0)) % 2**64
    return ids


def _own_id(device: Path) -> int | None:
    text = attribute(device / "unique_id")
    return int(text, 16) if re.fullmatch(r"[0-9a-f]{1,16}", text) else None
