"""Traffic on the node's disks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.metrics import DISK_BUSY_SECONDS, DISK_BYTES, Sample
from collectors.sources.kernel import attribute
from collectors.sources.sampler import AbsentError

BYTES_PER_SECTOR = 512  # In these statistics, whatever the disk's own sector size.


@dataclass(frozen=True)
class Disks:
    """Reads the disks with hardware behind them. RAID, LVM and loop devices repeat their bytes."""

    sysfs: Path = Path("/sys")

    def read(self) -> Iterator[Sample]:
        disks = sorted(device.parent for device in self.sysfs.glob("block/*/device"))
        if not disks:
            raise AbsentError("no local disk")
        # Multipath NVMe: nvme0n1 repeats its paths, such as nvme0c1n1, or on older kernels stays 0.
        paths = (re.fullmatch(r"(nvme\d+)c\d+(n\d+)", disk.name) for disk in disks)
        namespaces = {path[1] + path[2] for path in paths if path}
        for disk in disks:
            if disk.name in namespaces or not (stat := attribute(disk / "stat").split()):
                continue
            read, written = int(stat[2]), int(stat[6])
            yield DISK_BYTES.sample(read * BYTES_PER_SECTOR, disk=disk.name, operation="read")
            yield DISK_BYTES.sample(written * BYTES_PER_SECTOR, disk=disk.name, operation="write")
            yield DISK_BUSY_SECONDS.sample(int(stat[9]) / 1e3, disk=disk.name)
