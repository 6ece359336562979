"""NVIDIA GPUs, through NVML."""

from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT, Sample
from collectors.probe.faults import suppress
from collectors.sources.pcie import link_bytes_per_second
from collectors.sources.sampler import AbsentError

ACTIVITY_SECONDS = 0.1  # NVML computes activity from two samples further apart than this.
ALL_LINKS = 0xFFFFFFFF  # A bare field id reads NVLink 0 alone.
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
THROTTLE_BITS = {"power_cap": 0x4, "slowdown": 0x8, "thermal": 0x20 | 0x40, "power_brake": 0x80}
CLOCKS = {"sm": pynvml.NVML_CLOCK_SM, "memory": pynvml.NVML_CLOCK_MEM}
ACTIVITIES = {
    pynvml.NVML_GPM_METRIC_SM_UTIL: metrics.GPU_SM_ACTIVITY,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL: metrics.GPU_TENSOR_ACTIVITY,
}
PCIE_RATES = {
    TRANSMIT: pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    RECEIVE: pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
}
BYTES_PER_MEBIBYTE = 2**20
WRAP = 2**32
BLANK = metrics.ANY.highest  # From here up, a raw reading stands for none.
# Bus, direction, NVML field and bytes per unit. The first field that a card offers is used.
BUS_FIELDS = (
    ("pcie", TRANSMIT, (197, 0), 1),
    ("pcie", RECEIVE, (198, 0), 1),
    ("nvlink", TRANSMIT, (138, ALL_LINKS), 1024),
    ("nvlink", RECEIVE, (139, ALL_LINKS), 1024),
    ("nvlink", TRANSMIT, (202, ALL_LINKS), 1),
    ("nvlink", RECEIVE, (204, ALL_LINKS), 1),
)


def call_nvml(query: Callable[..., Any] | None, *arguments: Any) -> Any:
    """Calls NVML. Returns None for whatever this card, driver, binding or user cannot have."""
    try:
        return query(*arguments) if query else None
    except pynvml.NVMLError as error:
        if error.value in LOST:
            raise
        return None


def field_value(field: Any) -> int | None:
    """Returns the count in one of NVML's field values, or None if it holds none."""
    if field.nvmlReturn != pynvml.NVML_SUCCESS:
        return None
    narrow = field.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
    value: int = field.value.uiVal if narrow else field.value.ullVal
    return value if value < BLANK else None


class NvidiaGpu:
    def __init__(self, index: int, clock: Callable[[], float]) -> None:
        self._index = index
        self._clock = clock
        self._buses_at = 0.0
        self._bus_readings: dict[tuple[str, str], int] = {}
        self._bus_bytes: dict[tuple[str, str], int] = {}
        self._activity_samples: list[Any] = []
        self._activity_at: float | None = None

    def read(self) -> Iterator[Sample]:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        except pynvml.NVMLError_NoPermission as error:
            raise AbsentError("this GPU is another job's") from error
        uuid = pynvml.nvmlDeviceGetUUID(handle)  # The index differs from CUDA's, and between boots.
        model = call_nvml(pynvml.nvmlDeviceGetName, handle) or "unknown"
        yield metrics.GPU_INFO.sample(1, gpu=uuid, index=str(self._index), model=model)
        parts = (self._load, self._memory, self._clocks)
        basics = [sample for part in parts for sample in part(handle, uuid)]
        if not basics:
            # A dead card may keep its name and answer UNKNOWN to all else. A Jetson declines.
            with suppress(pynvml.NVMLError_NotSupported, pynvml.NVMLError_NoPermission):
                pynvml.nvmlDeviceGetPowerUsage(handle)
        yield from basics
        activity = self._activity(handle)
        for identifier, metric in ACTIVITIES.items():
            if identifier in activity:
                yield metric.sample(activity[identifier] / 100, gpu=uuid)
        yield from self._buses(handle, uuid, activity)
        generation = call_nvml(pynvml.nvmlDeviceGetCurrPcieLinkGeneration, handle)
        width = call_nvml(pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle)
        if speed := link_bytes_per_second(generation, width):
            yield metrics.GPU_BUS_SPEED.sample(speed, gpu=uuid, bus="pcie")
        if width:
            yield metrics.GPU_PCIE_LANES.sample(width, gpu=uuid)

    def _load(self, handle: Any, uuid: str) -> Iterator[Sample]:
        if (rates := call_nvml(pynvml.nvmlDeviceGetUtilizationRates, handle)) is not None:
            yield metrics.GPU_UTILIZATION.sample(rates.gpu / 100, gpu=uuid)
        if (milliwatts := call_nvml(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
            yield metrics.GPU_POWER.sample(milliwatts / 1e3, gpu=uuid)
        if (milliwatts := call_nvml(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)) is not None:
            yield metrics.GPU_POWER_LIMIT.sample(milliwatts / 1e3, gpu=uuid)
        celsius = _call_first_available(
            ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"),
            handle,
            pynvml.NVML_TEMPERATURE_GPU,
        )
        if celsius is not None:
            yield metrics.GPU_TEMPERATURE.sample(celsius, gpu=uuid)

    def _memory(self, handle: Any, uuid: str) -> Iterator[Sample]:
        # Version 2 leaves the driver's own reserve out of `used`.
        memory = call_nvml(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        memory = memory or call_nvml(pynvml.nvmlDeviceGetMemoryInfo, handle)
        if memory and memory.total:  # A card that shares the host's memory may claim to have none.
            yield metrics.GPU_MEMORY_USED.sample(memory.used, gpu=uuid)
            yield metrics.GPU_MEMORY_SIZE.sample(memory.total, gpu=uuid)

    def _clocks(self, handle: Any, uuid: str) -> Iterator[Sample]:
        for clock, kind in CLOCKS.items():
            if (megahertz := call_nvml(pynvml.nvmlDeviceGetClockInfo, handle, kind)) is not None:
                yield metrics.GPU_CLOCK.sample(megahertz * 10**6, gpu=uuid, clock=clock)
            if (megahertz := call_nvml(pynvml.nvmlDeviceGetMaxClockInfo, handle, kind)) is not None:
                yield metrics.GPU_CLOCK_LIMIT.sample(megahertz * 10**6, gpu=uuid, clock=clock)
        reasons = _call_first_available(
            ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"),
            handle,
        )
        if reasons is not None and reasons < BLANK:
            for reason, bits in THROTTLE_BITS.items():
                yield metrics.GPU_THROTTLED.sample(min(reasons & bits, 1), gpu=uuid, reason=reason)

    def _buses(self, handle: Any, uuid: str, activity: dict[int, float]) -> Iterator[Sample]:
        """Yields PCIe and NVLink traffic from byte counters: the throughput query blocks for 20 ms.

        A busy PCIe link wraps a 32-bit counter several times a second. GPM's rate tells how often;
        on a card without it, traffic beyond 4 GiB between two reads goes uncounted.
        """
        now = self._clock()
        seconds, self._buses_at = now - self._buses_at, now
        fields = call_nvml(pynvml.nvmlDeviceGetFieldValues, handle, [row[2] for row in BUS_FIELDS])
        seen = set()
        for (bus, direction, _, unit), field in zip(BUS_FIELDS, fields or (), strict=False):
            key = (bus, direction)
            if field.nvmlReturn != pynvml.NVML_SUCCESS or key in seen:
                continue
            seen.add(key)
            if (reading := field_value(field)) is None:
                continue
            moved = reading - self._bus_readings.get(key, reading)
            if field.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT:
                moved %= WRAP
                if bus == "pcie" and key in self._bus_readings:
                    rate = activity.get(PCIE_RATES[direction], 0.0) * BYTES_PER_MEBIBYTE
                    if rate <= metrics.GPU_BUS_SPEED.possible.highest:
                        moved += WRAP * max(0, round((rate * seconds - moved) / WRAP))
            elif moved < 0:
                moved = reading  # It was reset.
            self._bus_readings[key] = reading
            total = self._bus_bytes[key] = self._bus_bytes.get(key, 0) + moved * unit
            yield metrics.GPU_BUS_BYTES.sample(total, gpu=uuid, bus=bus, direction=direction)

    def _activity(self, handle: Any) -> dict[int, float]:
        """GPM's figures since the last read, by their id, on Hopper and later."""
        if not self._activity_samples:
            support = call_nvml(pynvml.nvmlGpmQueryDeviceSupport, handle)
            if support is None or not support.isSupportedDevice:
                return {}
        while len(self._activity_samples) < 2:
            if (sample := call_nvml(pynvml.nvmlGpmSampleAlloc)) is None:
                return {}
            self._activity_samples.append(sample)
        now, before = self._clock(), self._activity_at
        if before is not None and now - before <= ACTIVITY_SECONDS:
            return {}
        older, newer = self._activity_samples
        if call_nvml(pynvml.nvmlGpmSampleGet, handle, newer) is None:
            return {}
        self._activity_samples, self._activity_at = [newer, older], now
        if before is None:
            return {}
        identifiers = [*ACTIVITIES, *PCIE_RATES.values()]
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics, request.sample1, request.sample2 = len(identifiers), older, newer
        slots = request.metrics[: len(identifiers)]
        for slot, identifier in zip(slots, identifiers, strict=True):
            slot.metricId = identifier
        if call_nvml(pynvml.nvmlGpmMetricsGet, request) is None:
            return {}
        return {
            slot.metricId: slot.value for slot in slots if slot.nvmlReturn == pynvml.NVML_SUCCESS
        }


def _call_first_available(names: tuple[str, ...], *arguments: Any) -> Any:
    """Tries each name of a renamed query. Old drivers lack the new one, and CUDA 14 the old."""
    answers = (call_nvml(getattr(pynvml, name, None), *arguments) for name in names)
    return next((answer for answer in answers if answer is not None), None)


def nvidia_gpus(clock: Callable[[], float]) -> list[NvidiaGpu]:
    """Returns the cards in NVML's order. Raises AbsentError if there is none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value in NO_DRIVER:
            raise AbsentError("no NVIDIA driver") from error
        raise
    indexes = range(pynvml.nvmlDeviceGetCount())
    if not indexes:
        pynvml.nvmlShutdown()
        raise AbsentError("the NVIDIA driver shows no GPU")
    return [NvidiaGpu(index, clock) for index in indexes]
