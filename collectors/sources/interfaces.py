"""Traffic on network interfaces."""

import os
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from collectors.metrics import (
    LINK_BYTES,
    LINK_DROPS,
    LINK_SPEED,
    LOOPBACK,
    RECEIVE,
    TRANSMIT,
    Sample,
)
from collectors.sources.bursts import CounterSnapshot, Counts
from collectors.sources.kernel import attribute, count
from collectors.sources.rdma import RdmaPorts
from collectors.sources.sampler import AbsentError

IP_OVER_INFINIBAND = "32"  # ARPHRD_INFINIBAND. Its bytes are counted on the RDMA port.
TUNNEL = "65534"  # ARPHRD_NONE: tun and WireGuard, whose bytes go on over another interface.
UNKNOWN_SPEEDS = (0xFFFF, 0xFFFFFFFF)
BYTES_PER_MEGABIT = 125_000
# Columns of /proc/net/dev, after the name.
_RECEIVE_BYTES, _RECEIVE_DROPS, _TRANSMIT_BYTES, _TRANSMIT_DROPS = 0, 3, 8, 11


@cache
def _own_table() -> int:
    """Keeps our /proc/net/dev open, as opening it costs more than reading it.

    A container's is not kept open, as that would keep its namespace alive.
    """
    return os.open("/proc/net/dev", os.O_RDONLY)


def _read_own_table() -> bytes:
    data = b""
    while page := os.pread(_own_table(), 4096, len(data)):
        data += page
    return data


def _table(data: bytes) -> dict[str, list[str]]:
    rows = (line.rpartition(":") for line in data.decode(errors="replace").splitlines()[2:])
    return {name.strip(): figures.split() for name, _, figures in rows}


def _byte_counts(data: bytes, links: list[str]) -> Counts:
    table = _table(data)
    return {
        link: (int(table[link][_RECEIVE_BYTES]), int(table[link][_TRANSMIT_BYTES]))
        for link in links
        if link in table
    }


class Interfaces:
    """Reads the lowest layer of interfaces. Bonds, bridges, VLANs and veths repeat its bytes.

    Loopback is reported too, as ranks on one node talk over it. It is no part of a node's traffic.
    With no sysfs to say what an interface is, all that have carried something are reported.
    """

    def __init__(self, procfs: Path = Path("/proc"), sysfs: Path | None = Path("/sys")) -> None:
        self._has_sysfs, sysfs = sysfs is not None, sysfs or Path(os.devnull)
        self._net, self._dev = procfs / "net", procfs / "net/dev"
        self._is_own = procfs == Path("/proc")
        self._classes = sysfs / "class/net"
        self._rdma = RdmaPorts(sysfs)
        self._counted: list[str] | None = None

    def read(self) -> Iterator[Sample]:
        table = _table(self._dev.read_bytes())
        self._counted = self._choose(table)
        for link in self._counted:
            row = table[link]
            yield LINK_BYTES.sample(int(row[_RECEIVE_BYTES]), link=link, direction=RECEIVE)
            yield LINK_BYTES.sample(int(row[_TRANSMIT_BYTES]), link=link, direction=TRANSMIT)
            yield LINK_DROPS.sample(int(row[_RECEIVE_DROPS]), link=link, direction=RECEIVE)
            yield LINK_DROPS.sample(int(row[_TRANSMIT_DROPS]), link=link, direction=TRANSMIT)
            megabits = count(self._classes / link / "speed")
            # A veth or tun device claims a fixed speed that means nothing.
            if megabits and megabits not in UNKNOWN_SPEEDS and self._is_hardware(link):
                yield LINK_SPEED.sample(megabits * BYTES_PER_MEGABIT, link=link)

    def snapshot(self) -> CounterSnapshot:
        data = _read_own_table() if self._is_own else self._dev.read_bytes()
        if self._counted is None:
            self._counted = self._choose(_table(data))
        return partial(_byte_counts, data, self._counted)

    def _choose(self, table: dict[str, list[str]]) -> list[str]:
        if not self._has_sysfs:
            return [link for link, row in table.items() if any(map(int, row))]
        lowest = [link for link in table if self._is_lowest(link)]
        over_rdma = {link for link in lowest if self._type(link) == IP_OVER_INFINIBAND}
        if over_rdma and self._rdma_is_counted():
            lowest = [link for link in lowest if link not in over_rdma]
        if not any(map(self._is_hardware, [*lowest, *over_rdma])):
            return lowest  # A container: its virtual interfaces are all that it has.
        routes = (line.split() for line in attribute(self._net / "route").splitlines()[1:])
        default = {route[0] for route in routes if route[1] == "00000000"}
        default = {link for link in default if self._type(link) != TUNNEL}
        return [
            link
            for link in lowest
            if link == LOOPBACK or link in default or self._is_hardware(link)
        ]

    def _is_lowest(self, link: str) -> bool:
        folder = self._classes / link
        return attribute(folder / "operstate") != "down" and not any(folder.glob("lower_*"))

    def _type(self, link: str) -> str:
        return attribute(self._classes / link / "type")

    def _rdma_is_counted(self) -> bool:
        """Whether any RDMA port has counters. A container or a virtual function may show none."""
        try:
            return bool(self._rdma.snapshot()())
        except AbsentError:
            return False

    def _is_hardware(self, link: str) -> bool:
        return (self._classes / link / "device").exists()
