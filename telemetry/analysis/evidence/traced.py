"""Lines up the ranks' traces, and tells each collective's transfer from its wait for a peer."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors.probe.traffic import SEND, sent_share
from telemetry.models.counters import Floats
from telemetry.models.traced import TracedCollectives, TracedRank


@dataclass(frozen=True)
class TimedCollectives:
    """One rank's collectives of one kind and group. Figures are for an average step."""

    flow: TracedCollectives
    calls: float
    seconds: float
    exposed: float
    transfer: float  # The part of `seconds` that is no wait for a peer, as far as that is known.
    exposed_transfer: float
    payload_bytes: float  # 0 if it is not known.
    size: int

    @property
    def bus_bytes_per_second(self) -> float | None:
        """The rate at which a rank sends, as nccl-tests counts it."""
        sent = self.payload_bytes * sent_share(self.flow.kind, self.size)
        return sent / self.transfer if sent and self.transfer else None


@dataclass(frozen=True)
class TracedSteps:
    """The steps that all of a run's traces have."""

    ranks: tuple[TracedRank, ...]
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, ranks: Collection[TracedRank], among: Collection[float] = ()) -> "TracedSteps":
        shared = set.intersection(*({step.number for step in each.steps} for each in ranks))
        return cls(tuple(ranks), tuple(sorted(shared.intersection(among) or shared)))

    def __getitem__(self, name: str) -> Floats:
        """Returns one of `TracedStep`'s figures, with a row per step and a column per rank."""
        wanted = set(self.numbers)
        return np.array(
            [[getattr(s, name) for s in rank.steps if s.number in wanted] for rank in self.ranks],
            float,
        ).T

    def mean(self, name: str, column: int) -> float:
        return float(self[name][:, column].mean())

    @property
    def has_all_ranks(self) -> bool:
        return len(self.ranks) == self.ranks[0].world_size

    @property
    def pairs_calls(self) -> bool:
        """Whether each call's peers are known, which is not so for sends or unnamed groups."""
        flows = (flow for rank in self.ranks for flow in rank.collectives)
        return all(f.kind != SEND and (f.group or f.size == len(self.ranks)) for f in flows)

    @property
    def most_transferring(self) -> int:
        """The column of the rank that waits longest for transfers, or least if some are absent."""
        if not self.has_all_ranks:
            return int(self["exposed"].mean(axis=0).argmin())
        shares = [self.transfer_share(column) for column in range(len(self.ranks))]
        return int((self["exposed"].mean(axis=0) * shares).argmax())

    @property
    def is_one_node(self) -> bool | None:
        """Whether the job is on one node, or None if the traces do not tell."""
        hosts = {rank.host for rank in self.ranks}
        if len(hosts - {None}) > 1:
            return False
        if not self.has_all_ranks:
            return None
        devices = {rank.device_index for rank in self.ranks}
        return True if None not in hosts or len(devices) == len(self.ranks) else None

    def collectives(self, column: int) -> list[TimedCollectives]:
        """Returns a rank's collectives, the most exposed first."""
        rank, found = self.ranks[column], []
        for flow in rank.collectives:
            rows, transfer = self._rows(flow), self._transfer_seconds(flow)
            columns = (
                np.ones(len(transfer)),
                flow.seconds[rows],
                flow.exposed[rows],
                transfer,
                np.minimum(transfer, flow.exposed[rows]),
                flow.payload_bytes[rows],
            )
            calls, seconds, exposed, moving, exposed_moving, payload = (
                float(values.sum()) / len(self.numbers) for values in columns
            )
            size = flow.size or rank.world_size or 0
            if calls:
                found.append(
                    TimedCollectives(
                        flow, calls, seconds, exposed, moving, exposed_moving, payload, size
                    )
                )
        return sorted(found, key=lambda each: -each.exposed)

    def transfer_share(self, column: int) -> float:
        """Returns how much of a rank's exposed time in collectives is not a wait for a peer."""
        own = self.collectives(column)
        exposed = sum(each.exposed for each in own)
        return min(sum(each.exposed_transfer for each in own) / exposed, 1.0) if exposed else 1.0

    def _rows(self, flow: TracedCollectives) -> np.typing.NDArray[np.bool_]:
        return np.isin(flow.steps, self.numbers)

    def _transfer_seconds(self, flow: TracedCollectives) -> Floats:
        """Returns each call's time on the rank that came to it last, and so waited for nobody.

        Stages send in different orders, so a send counts as long as the quickest of its size.
        """
        rows = self._rows(flow)
        own = flow.seconds[rows]
        if not self.has_all_ranks:
            return own
        if flow.kind == SEND:
            quickest = self._quickest_sends
            return np.array([quickest[size] for size in flow.payload_bytes[rows].tolist()])
        return self._shortest_calls.get((flow.kind, flow.group, len(own)), own)

    @cached_property
    def _shortest_calls(self) -> dict[tuple[str, str, int], Floats]:
        shortest: dict[tuple[str, str, int], Floats] = {}
        for flow in (flow for rank in self.ranks for flow in rank.collectives):
            seconds = flow.seconds[self._rows(flow)]
            key = flow.kind, flow.group, len(seconds)
            shortest[key] = np.minimum(shortest.get(key, seconds), seconds)
        return shortest

    @cached_property
    def _quickest_sends(self) -> dict[float, float]:
        quickest: dict[float, float] = {}
        for flow in (f for rank in self.ranks for f in rank.collectives if f.kind == SEND):
            for size, seconds in zip(
                flow.payload_bytes.tolist(), flow.seconds.tolist(), strict=True
            ):
                quickest[size] = min(quickest.get(size, seconds), seconds)
        return quickest
