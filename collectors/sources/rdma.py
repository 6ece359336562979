"""Traffic on InfiniBand, RoCE and EFA ports, which /proc/net/dev does not count."""

import re
from collections.abc import Iterator
from pathlib import Path

from collectors.metrics import (
    LINK_BYTES,
    LINK_DROPS,
    LINK_SPEED,
    LINK_TRANSMIT_WAIT,
    RECEIVE,
    TRANSMIT,
    Sample,
)
from collectors.sampler import AbsentError
from collectors.sources.bursts import Glance
from collectors.sources.kernel import attribute, count

BYTES_PER_WORD = 4  # At any link width.
BYTES_PER_GIGABIT = 125_000_000
SATURATED = (2**32 - 1, 2**64 - 1)  # These counters stick at all ones instead of wrapping.
SATURATED_DISCARDS = 2**16 - 1
EFA_FALLBACK_GIGABITS = 100  # What the driver claims when the card does not tell.


def _counter(port: Path, name: str) -> int | None:
    value = count(port / name)
    return None if value in SATURATED else value


def _bytes(port: Path, direction: str) -> int | None:
    word, byte = ("rcv", "rx") if direction == RECEIVE else ("xmit", "tx")
    for name in (f"counters_ext/port_{word}_data_64", f"counters/port_{word}_data"):
        if (words := _counter(port, name)) is not None:
            return words * BYTES_PER_WORD
    if (efa := _counter(port, f"hw_counters/{byte}_bytes")) is not None:
        return efa
    if (unicast := _counter(port, f"hw_counters/{byte}_rdma_ucast_bytes")) is not None:
        return unicast + (_counter(port, f"hw_counters/{byte}_rdma_mcast_bytes") or 0)
    return None


def _speed(port: Path) -> float | None:
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", attribute(port / "rate"))
    gigabits = float(rate[1]) if rate else 0.0
    is_efa = (port.parents[1] / "device/driver").resolve().name == "efa"
    if not gigabits or (is_efa and gigabits == EFA_FALLBACK_GIGABITS):
        return None
    return gigabits * BYTES_PER_GIGABIT


class RdmaPorts:
    """A port is named `device/number`, which no network interface can be."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        self._sysfs = sysfs
        self._found: dict[str, Path] = {}

    def read(self) -> Iterator[Sample]:
        for link, port in self._ports().items():
            for direction, drops in ((RECEIVE, "rcv"), (TRANSMIT, "xmit")):
                if (moved := _bytes(port, direction)) is not None:
                    yield LINK_BYTES.sample(moved, link=link, direction=direction)
                dropped = _counter(port, f"counters/port_{drops}_discards")
                if dropped is not None and dropped != SATURATED_DISCARDS:
                    yield LINK_DROPS.sample(dropped, link=link, direction=direction)
            if (ticks := _counter(port, "counters/port_xmit_wait")) is not None:
                yield LINK_TRANSMIT_WAIT.sample(ticks, link=link)
            if (speed := _speed(port)) is not None:
                yield LINK_SPEED.sample(speed, link=link)

    def glance(self) -> Glance:
        """Of the ports that the last read found: looking for them costs more than counting."""
        counts = {
            link: (received, sent)
            for link, port in (self._found or self._ports()).items()
            if (received := _bytes(port, RECEIVE)) is not None
            and (sent := _bytes(port, TRANSMIT)) is not None
        }
        return lambda: counts

    def _ports(self) -> dict[str, Path]:
        ports = self._found = {
            f"{port.parents[1].name}/{port.name}": port
            for port in sorted(self._sysfs.glob("class/infiniband/*/ports/*"))
            if not attribute(port / "state").endswith("DOWN")
        }
        if not ports:
            raise AbsentError("no InfiniBand, RoCE or EFA port")
        return ports
