"""Which network namespaces a job is in, and the traffic on its interfaces there."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from collectors.metrics import DIRECTIONS, JOB_LINKS, LINK_BYTES, LOOPBACK, METRICS, Sample, Series
from collectors.probe.faults import suppress
from collectors.sources.bursts import Counts, Glance
from collectors.sources.interfaces import Interfaces
from collectors.sources.tree import JobTree, Member, principals

OURS = 0


def network_of(pid: int) -> int:
    """Each namespace has a `net/dev` of its own, which unlike `ns/net` any user may look at."""
    found = os.stat(f"/proc/{pid}/net/dev").st_ino
    return OURS if found == os.stat("/proc/self/net/dev").st_ino else found


def job_networks(members: Iterable[Member]) -> dict[int, int]:
    """A process in each of the job's namespaces. Ours stands for all, if the job is in it too."""
    found: dict[int, int] = {}
    for pid in principals(members):
        with suppress(OSError):  # It has exited.
            found.setdefault(network_of(pid), pid)
    return {OURS: found[OURS]} if OURS in found else found


def numbered(link: str, number: int) -> str:
    """Containers on one node all have an `eth0`."""
    return f"{link}#{number}" if number > 1 else link


def as_the_jobs(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Under names of their own, as the collector serves the node's links beside them."""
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


def _joined(glances: list[tuple[_Network, Glance]]) -> Counts:
    counts = {}
    for network, glance in glances:
        for link, moved in glance().items():
            name = numbered(link, network.number)
            received, sent = (
                count + int(network.offsets.get(LINK_BYTES.series(link=name, direction=way), 0))
                for way, count in zip(DIRECTIONS, moved, strict=True)
            )
            if network.has(link):
                counts[name] = (received, sent)
    return counts


class JobInterfaces:
    """The node's interfaces until the job is seen elsewhere, and from then on the job's own.

    Both may have an `eth0`, so a counter goes on from where the last of its name stood.
    """

    def __init__(self, tree: JobTree) -> None:
        self._tree = tree
        self._node = Interfaces()
        self._networks = {OURS: _Network(self._node, 1, {})}
        self._newest: dict[Series, float] = {}

    @property
    def are_its_own(self) -> bool:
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

    def glance(self) -> Glance:
        return partial(
            _joined, [(each, each.interfaces.glance()) for each in self._networks.values()]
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
