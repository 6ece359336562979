"""NVIDIA GPUs, through NVML."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from collectors import metrics
from collectors.metrics import RECEIVE, TRANSMIT, Sample
from collectors.sampler import AbsentError, Sampler, State

PATIENCE_SECONDS = 0.35  # Less than the sampler's, so that one hung GPU does not hide the rest.
ACTIVITY_SECONDS = 0.1  # NVML computes activity from two samples further apart than this.
ALL_LINKS = 0xFFFFFFFF  # A bare field id reads NVLink 0 alone.
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
THROTTLE_BITS = {"power_cap": 0x4, "slowdown": 0x8, "thermal": 0x20 | 0x40, "power_brake": 0x80}
CLOCKS = {"sm": pynvml.NVML_CLOCK_SM, "memory": pynvml.NVML_CLOCK_MEM}
ACTIVITIES = {
    pynvml.NVML_GPM_METRIC_SM_UTIL: metrics.GPU_SM_ACTIVITY,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL: metrics.GPU_TENSOR_ACTIVITY,
}
# Bus, direction, NVML field and bytes per unit. The first field that a card offers is used.
BUS_FIELDS = (
    ("pcie", TRANSMIT, (197, 0), 1),
    ("pcie", RECEIVE, (198, 0), 1),
    ("nvlink", TRANSMIT, (138, ALL_LINKS), 1024),
    ("nvlink", RECEIVE, (139, ALL_LINKS), 1024),
    ("nvlink", TRANSMIT, (202, ALL_LINKS), 1),
    ("nvlink", RECEIVE, (204, ALL_LINKS), 1),
)


def _ask(query: Callable[..., Any] | None, *arguments: Any) -> Any:
    """The gateway to NVML: None for whatever this card, driver, binding or user cannot have."""
    try:
        return query(*arguments) if query else None
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


class _Gpu:
    def __init__(self, index: int) -> None:
        self._index = index
        self._bus_readings: dict[tuple[str, str], int] = {}
        self._bus_bytes: dict[tuple[str, str], int] = {}
        self._activity_samples: list[Any] = []
        self._activity_at: float | None = None

    def read(self) -> Iterator[Sample]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(self._index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)  # The index differs from CUDA's, and between boots.
        model = _ask(pynvml.nvmlDeviceGetName, handle) or "unknown"
        yield metrics.GPU_INFO.sample(1, gpu=uuid, index=str(self._index), model=model)
        for part in (self._load, self._memory, self._clocks, self._buses, self._activity):
            yield from part(handle, uuid)

    def _load(self, handle: Any, uuid: str) -> Iterator[Sample]:
        if (rates := _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)) is not None:
            yield metrics.GPU_UTILIZATION.sample(rates.gpu / 100, gpu=uuid)
        if (milliwatts := _ask(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
            yield metrics.GPU_POWER.sample(milliwatts / 1e3, gpu=uuid)
        if (milliwatts := _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)) is not None:
            yield metrics.GPU_POWER_LIMIT.sample(milliwatts / 1e3, gpu=uuid)
        celsius = _newest(
            ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"),
            handle,
            pynvml.NVML_TEMPERATURE_GPU,
        )
        if celsius is not None:
            yield metrics.GPU_TEMPERATURE.sample(celsius, gpu=uuid)

    def _memory(self, handle: Any, uuid: str) -> Iterator[Sample]:
        # Version 2 leaves the driver's own reserve out of `used`.
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        if memory := memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle):
            yield metrics.GPU_MEMORY_USED.sample(memory.used, gpu=uuid)
            yield metrics.GPU_MEMORY_SIZE.sample(memory.total, gpu=uuid)

    def _clocks(self, handle: Any, uuid: str) -> Iterator[Sample]:
        for clock, kind in CLOCKS.items():
            if (megahertz := _ask(pynvml.nvmlDeviceGetClockInfo, handle, kind)) is not None:
                yield metrics.GPU_CLOCK.sample(megahertz * 10**6, gpu=uuid, clock=clock)
            if (megahertz := _ask(pynvml.nvmlDeviceGetMaxClockInfo, handle, kind)) is not None:
                yield metrics.GPU_CLOCK_LIMIT.sample(megahertz * 10**6, gpu=uuid, clock=clock)
        reasons = _newest(
            ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"),
            handle,
        )
        if reasons is not None:
            for reason, bits in THROTTLE_BITS.items():
                yield metrics.GPU_THROTTLED.sample(min(reasons & bits, 1), gpu=uuid, reason=reason)

    def _buses(self, handle: Any, uuid: str) -> Iterator[Sample]:
        """From byte counters: NVML's PCIe throughput query blocks for 20 ms a call."""
        fields = _ask(pynvml.nvmlDeviceGetFieldValues, handle, [row[2] for row in BUS_FIELDS])
        seen = set()
        for (bus, direction, _, unit), field in zip(BUS_FIELDS, fields or (), strict=False):
            key = (bus, direction)
            if field.nvmlReturn != pynvml.NVML_SUCCESS or key in seen:
                continue
            seen.add(key)
            narrow = field.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
            reading = field.value.uiVal if narrow else field.value.ullVal
            moved = reading - self._bus_readings.get(key, reading)
            if moved < 0:
                moved = moved + 2**32 if narrow else reading  # Wrapped, or reset.
            self._bus_readings[key] = reading
            total = self._bus_bytes[key] = self._bus_bytes.get(key, 0) + moved * unit
            yield metrics.GPU_BUS_BYTES.sample(total, gpu=uuid, bus=bus, direction=direction)

    def _activity(self, handle: Any, uuid: str) -> Iterator[Sample]:
        """SM and tensor activity since the last read, on Hopper and later."""
        if not self._activity_samples:
            support = _ask(pynvml.nvmlGpmQueryDeviceSupport, handle)
            if support is None or not support.isSupportedDevice:
                return
            self._activity_samples = [pynvml.nvmlGpmSampleAlloc() for _ in range(2)]
        now, before = time.monotonic(), self._activity_at
        if before is not None and now - before <= ACTIVITY_SECONDS:
            return
        older, newer = self._activity_samples
        if _ask(pynvml.nvmlGpmSampleGet, handle, newer) is None:
            return
        self._activity_samples, self._activity_at = [newer, older], now
        if before is None:
            return
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics, request.sample1, request.sample2 = len(ACTIVITIES), older, newer
        for slot, identifier in zip(request.metrics, ACTIVITIES, strict=False):
            slot.metricId = identifier
        if _ask(pynvml.nvmlGpmMetricsGet, request) is not None:
            for slot, metric in zip(request.metrics, ACTIVITIES.values(), strict=False):
                if slot.nvmlReturn == pynvml.NVML_SUCCESS:
                    yield metric.sample(slot.value / 100, gpu=uuid)


def _newest(names: tuple[str, ...], *arguments: Any) -> Any:
    """A query that was renamed: old drivers lack the new name, and CUDA 14 drops the old one."""
    answers = (_ask(getattr(pynvml, name, None), *arguments) for name in names)
    return next((answer for answer in answers if answer is not None), None)


class Gpus:
    """Each GPU is read on its own thread, as NVML calls take no timeout."""

    def __init__(self) -> None:
        self._gpus: Sampler | None = None

    def read(self) -> Iterator[Sample]:
        self._gpus = self._gpus or self._find()
        for index, reading in self._gpus.read().items():
            yield metrics.GPU_UP.sample(int(reading.state is State.OK), index=index)
            yield from reading.samples

    def _find(self) -> Sampler:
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
        return Sampler({str(index): _Gpu(index) for index in indexes}, PATIENCE_SECONDS)
