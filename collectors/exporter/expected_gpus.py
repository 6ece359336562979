"""Tells a node that has no GPUs from one whose GPUs the collector cannot see."""

import time
from collections.abc import Iterator
from pathlib import Path

from collectors.exporter.collector import ABSENT_SECONDS
from collectors.metrics import Sample
from collectors.sources.sampler import AbsentError, MetricSource

REPAIR = (
    "In a container, use NVIDIA's runtime (`runtimeClassName: nvidia` in a pod). "
    "Under systemd, do not set PrivateDevices"
)


class ExpectedGpus:
    """The node's GPUs, which fail and are not just absent if NVIDIA's driver holds any card."""

    def __init__(self, gpus: MetricSource, sysfs: Path = Path("/sys")) -> None:
        self._gpus, self._sysfs = gpus, sysfs
        self._failure, self._retry_at = "", 0.0

    def read(self) -> Iterator[Sample]:
        if time.monotonic() < self._retry_at:
            raise RuntimeError(self._failure)
        try:
            yield from self._gpus.read()
        except AbsentError as absence:
            if not (cards := len(list(self._sysfs.glob("bus/pci/drivers/nvidia/*:*")))):
                raise
            self._failure = f"NVIDIA's driver holds {cards} of them, but {absence}. {REPAIR}"
            self._retry_at = time.monotonic() + ABSENT_SECONDS
            raise RuntimeError(self._failure) from None
