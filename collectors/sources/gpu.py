"""The node's GPUs, of either maker."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from collectors.metrics import GPU_INFO, GPU_UP, Sample
from collectors.sources.amd import amd_gpus
from collectors.sources.nvidia import nvidia_gpus
from collectors.sources.nvidia_health import NvidiaHealth
from collectors.sources.sampler import AbsentError, MetricSource, Sampler, State

TIMEOUT_SECONDS = 0.35  # Less than the sampler's, so that one hung GPU does not hide the rest.
HEALTH_SHARE = 0.3  # Of that, which is then waited for faults. Both fit in the sampler's.


class NodeGpus:
    """Reads each GPU on its own thread, as neither NVML nor sysfs takes a timeout."""

    def __init__(
        self,
        timeout_seconds: float = TIMEOUT_SECONDS,
        clock: Callable[[], float] = time.monotonic,
        sysfs: Path = Path("/sys"),
    ) -> None:
        self._timeout_seconds = timeout_seconds
        self._clock = clock
        self._sysfs = sysfs
        self._gpus: Sampler | None = None
        self._health: NvidiaHealth | None = None
        self._nvidia_indexes: list[str] = []
        self.uuids: dict[str, str] = {}  # By index, of every card that has answered.

    def read(self) -> Iterator[Sample]:
        self._gpus = self._gpus or self._find()
        readings = {i: r for i, r in self._gpus.read().items() if r.state is not State.ABSENT}
        if not readings:
            raise AbsentError("this user may read none of the GPUs")
        for index, reading in readings.items():
            yield GPU_UP.sample(int(reading.state is State.OK), index=index)
            yield from reading.samples
            for (name, labels), _ in reading.samples:
                if name == GPU_INFO.name:
                    self.uuids[index] = dict(labels)["gpu"]
        if self._health:
            up = (
                i for i in self._nvidia_indexes if i in readings and readings[i].state is State.OK
            )
            yield from self._health.read({index: self.uuids[index] for index in up})

    def _find(self) -> Sampler:
        """Returns a sampler of all cards, with AMD's numbered after NVIDIA's."""
        gpus: list[MetricSource] = []
        reason = ""
        try:
            gpus += nvidia_gpus(self._clock)
            self._nvidia_indexes = list(map(str, range(len(gpus))))
            self._health = NvidiaHealth(HEALTH_SHARE * self._timeout_seconds, self._clock)
        except AbsentError as absence:
            reason = str(absence)
        gpus += amd_gpus(self._sysfs, first_index=len(gpus))
        if not gpus:
            raise AbsentError(f"{reason}, and no AMD card")
        return Sampler({str(index): gpu for index, gpu in enumerate(gpus)}, self._timeout_seconds)
