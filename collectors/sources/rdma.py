"""Traffic on InfiniBand, RoCE and EFA ports, which /proc/net/dev does not count."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from collectors.metrics import (
    LINK_BYTES,
    LINK_DROPS,
    LINK_SPEED,
    LINK_TRANSMIT_WAIT,
    LINK_TRANSMIT_WAIT_SECONDS,
    PORT_SPEED,
    RECEIVE,
    TRANSMIT,
    Sample,
)
from collectors.sources.bursts import CounterSnapshot
from collectors.sources.kernel import attribute, count
from collectors.sources.rdma_health import PortHealth
from collectors.sources.sampler import AbsentError

BYTES_PER_WORD = 4  # At any link width.
BYTES_PER_GIGABIT = 125_000_000
SATURATED = (2**32 - 1, 2**64 - 1)  # These counters stick at all ones instead of wrapping.
SATURATED_DISCARDS = 2**16 - 1
EFA_FALLBACK_GIGABITS = 100  # What the driver claims when the card does not tell.
# From HDR on, a tick is the time to send this much at the port's rate. Before, its length varies.
BYTES_PER_TICK = 8
HDR_LANE_BYTES_PER_SECOND = 50 * BYTES_PER_GIGABIT


def _counter(path: Path) -> int | None:
    value = count(path)
    return None if value in SATURATED else value


class _ByteCounter(NamedTuple):
    """Where a port counts its traffic in one direction."""

    path: Path
    unit_bytes: int = 1
    multicast: Path | None = None

    def read(self) -> int | None:
        if (units := _counter(self.path)) is None:
            return None
        return units * self.unit_bytes + ((self.multicast and _counter(self.multicast)) or 0)


def _find_bytes(port: Path, direction: str) -> tuple[_ByteCounter, int] | None:
    """The first of the drivers' counters that answers, and its count."""
    word, byte = ("rcv", "rx") if direction == RECEIVE else ("xmit", "tx")
    own = port / "hw_counters"
    for counter in (
        _ByteCounter(port / f"counters_ext/port_{word}_data_64", BYTES_PER_WORD),
        _ByteCounter(port / f"counters/port_{word}_data", BYTES_PER_WORD),
        _ByteCounter(own / f"{byte}_bytes"),
        _ByteCounter(own / f"{byte}_rdma_ucast_bytes", 1, own / f"{byte}_rdma_mcast_bytes"),
    ):
        if (moved := counter.read()) is not None:
            return counter, moved
    return None


def _rate(port: Path) -> tuple[float | None, int | None]:
    """Returns the port's bytes a second and its lanes, each None if unknown."""
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec(?: \((\d+)X)?", attribute(port / "rate"))
    if not rate or not (gigabits := float(rate[1])):
        return None, None
    is_efa = (port.parents[1] / "device/driver").resolve().name == "efa"
    if is_efa and gigabits == EFA_FALLBACK_GIGABITS:
        return None, None
    return gigabits * BYTES_PER_GIGABIT, int(rate[2]) if rate[2] else None


def _tick_seconds(port: Path, speed: float | None, lanes: int | None) -> float | None:
    """The length of a tick of `port_xmit_wait`, which sysfs does not give."""
    if not speed or not lanes or speed / lanes < HDR_LANE_BYTES_PER_SECOND:
        return None
    return None if attribute(port / "link_layer") == "Ethernet" else BYTES_PER_TICK / speed


def _name(port: Path) -> str:
    return f"{port.parents[1].name}/{port.name}"


def _not_down(states: dict[Path, str]) -> dict[str, Path]:
    return {_name(port): port for port, state in states.items() if not state.endswith("DOWN")}


class RdmaPorts:
    """Reads RDMA ports. Each is named `device/number`, which no network interface can be."""

    def __init__(
        self, sysfs: Path = Path("/sys"), clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._sysfs = sysfs
        self._health = PortHealth(clock)
        self._counters: dict[str, tuple[_ByteCounter, _ByteCounter]] | None = None
        self._waits: dict[str, tuple[int, float]] = {}  # Ticks and seconds at the last read.

    def read(self) -> Iterator[Sample]:
        states = self._states()
        for port, state in states.items():
            yield from self._health.read(_name(port), port, state)
        ports = _not_down(states)
        yield from self._traffic(ports)
        for link, port in ports.items():
            for direction, drops in ((RECEIVE, "rcv"), (TRANSMIT, "xmit")):
                dropped = _counter(port / f"counters/port_{drops}_discards")
                if dropped is not None and dropped != SATURATED_DISCARDS:
                    yield LINK_DROPS.sample(dropped, link=link, direction=direction)
            speed, lanes = _rate(port)
            if speed is not None:
                yield LINK_SPEED.sample(speed, link=link)
                yield PORT_SPEED.sample(speed, port=link)
            if (ticks := _counter(port / "counters/port_xmit_wait")) is not None:
                yield LINK_TRANSMIT_WAIT.sample(ticks, link=link)
                if tick_seconds := _tick_seconds(port, speed, lanes):
                    seconds = self._waited_seconds(link, ticks, tick_seconds)
                    yield LINK_TRANSMIT_WAIT_SECONDS.sample(seconds, link=link)

    def snapshot(self) -> CounterSnapshot:
        """Reads only the counters that the last read found: each may cost a firmware command."""
        if self._counters is None:
            self._traffic(_not_down(self._states()))
            if self._counters is None:
                raise AbsentError("no RDMA port is up")
        counts = {
            link: (received, sent)
            for link, (receive, transmit) in (self._counters or {}).items()
            if (received := receive.read()) is not None and (sent := transmit.read()) is not None
        }
        return lambda: counts

    def _traffic(self, ports: dict[str, Path]) -> list[Sample]:
        """Returns the ports' bytes, and remembers the counters that answered for `snapshot`."""
        samples, counters = [], {}
        for link, port in ports.items():
            found = {d: each for d in (RECEIVE, TRANSMIT) if (each := _find_bytes(port, d))}
            samples += [LINK_BYTES.sample(n, link=link, direction=d) for d, (_, n) in found.items()]
            if RECEIVE in found and TRANSMIT in found:
                counters[link] = (found[RECEIVE][0], found[TRANSMIT][0])
        self._counters = counters if ports else None
        return samples

    def _waited_seconds(self, link: str, ticks: int, tick_seconds: float) -> float:
        """Returns the port's total wait. Old ticks keep their length, as its rate may change."""
        before, seconds = self._waits.get(link, (0, 0.0))
        seconds += (ticks - before if ticks >= before else ticks) * tick_seconds
        self._waits[link] = (ticks, seconds)
        return seconds

    def _states(self) -> dict[Path, str]:
        ports = sorted(self._sysfs.glob("class/infiniband/*/ports/*"))
        if not ports:
            self._counters = None
            raise AbsentError("no InfiniBand, RoCE or EFA port")
        return {port: attribute(port / "state") for port in ports}
