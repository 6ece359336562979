"""Which network namespaces a job is in, and the traffic on its interfaces there."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from collectors.metrics import DIRECTIONS, JOB_LINKS, LINK_BYTES, LOOPBACK, METRICS, Sample, Series
from collectors.probe.faults import suppress
from collectors.sources.bursts import CounterSnapshot, Counts
from collectors.sources.interfaces import Interfaces
from collectors.sources.tree import JobTree, Member, main_pids

OURS = 0


def network_of(pid: int) -> int:
    """Returns an id of the process's network namespace, or OURS.

    It is the inode of `net/dev`, which unlike `ns/net` any user may look at.
    """
    found = os.stat(f"/proc/{pid}/net/dev").st_ino
    return OURS if found == os.stat("/proc/self/net/dev").st_ino else found


def job_networks(members: Iterable[Member]) -> dict[int, int]:
    """Maps each of the job's namespaces to a process in it. If ours is one, only ours counts."""
    found: dict[int, int] = {}
    for pid in main_pids(members):
        with suppress(OSError):  # It has exited.
            found.setdefault(network_of(pid), pid)
    return {OURS: found[OURS]} if OURS in found else found


def numbered(link: str, number: int) -> str:
    """Returns `eth0#2` for the second container's `eth0`, as each on a node has one."""
    return f"{link}#{number}" if number > 1 else link


def as_job_samples(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Renames link samples to `telemetry_job_link_*`, as the collector also serves the node's."""
    for (name, labels), value in samples:
        if own := JOB_LINKS.get(METRICS[name]):
            yield Sample(Series(own.name, labels), value)


def _interfaces_of(pid: int) -> Interfaces:
    sysfs = Path(f"/proc/{pid}/root/sys")
    with suppress(OSError):  # It is another user's process.
        # A sysfs shows the namespace in which it was mounted, so our own would mislead.
        if (sysfs / "class/net").stat().st_dev != os.stat("/sys").st_dev:
            return Interfaces(Path(f"/proc/{pid}"), sysfs)
    return Interfaces(Path(f"/proc/{pid}"), None)


class _Network(NamedTuple):
    interfaces: Interfaces
    number: int
    offsets: dict[Series, float]

    def has(self, link: str) -> bool:
        return link != LOOPBACK or self.number == 1


def _joined(snapshots: list[tuple[_Network, CounterSnapshot]]) -> Counts:
    counts = {}
    for network, snapshot in snapshots:
        for link, moved in snapshot().items():
            name = numbered(link, network.number)
            received, sent = (
                count + int(network.offsets.get(LINK_BYTES.series(link=name, direction=way), 0))
                for way, count in zip(DIRECTIONS, moved, strict=True)
            )
            if network.has(link):
                counts[name] = (received, sent)
    return counts


class JobInterfaces:
    """Reads the node's interfaces, or the job's own once it is seen in another namespace.

    Both may have an `eth0`, so a counter goes on from where the last of its name stood.
    """

    def __init__(self, tree: JobTree) -> None:
        self._tree = tree
        self._node = Interfaces()
        self._networks = {OURS: _Network(self._node, 1, {})}
        self._newest: dict[Series, float] = {}

    @property
    def has_own_namespace(self) -> bool:
        return OURS not in self._networks

    def read(self) -> Iterator[Sample]:
        networks = self._follow()
        samples: list[Sample] = []
        for key, network in networks.items():
            try:
                samples += self._samples(network)
            except OSError:
                if key == OURS:
                    raise  # Any other has ended with its container.
        self._networks = networks  # Last, as the fast sampler must not see it without offsets.
        self._newest.update(samples)
        return iter(samples)

    def snapshot(self) -> CounterSnapshot:
        return partial(
            _joined, [(each, each.interfaces.snapshot()) for each in self._networks.values()]
        )

    def _follow(self) -> dict[int, _Network]:
        pids = job_networks(self._tree.members)
        if not pids:
            return self._networks
        networks = {key: known for key, known in self._networks.items() if key in pids}
        for key, pid in pids.items():
            taken = {network.number for network in networks.values()}
            free = min(set(range(1, len(taken) + 2)) - taken)
            _, number, offsets = networks.get(key) or (None, free, {})
            interfaces = self._node if key == OURS else _interfaces_of(pid)
            networks[key] = _Network(interfaces, number, offsets)
        return networks

    def _samples(self, network: _Network) -> Iterator[Sample]:
        for series, value in network.interfaces.read():
            metric, labels = METRICS[series.name], dict(series.labels)
            if network.has(labels["link"]):
                own = metric.series(**labels | {"link": numbered(labels["link"], network.number)})
                if metric.is_counter:
                    value += network.offsets.setdefault(own, self._newest.get(own, value) - value)
                yield Sample(own, value)
