"""Works out which card a scheduler means by a number.

Slurm numbers cards as NVML does, or by their device files, according to its version and gres.conf.
On some machines those orders differ.
"""

import re
from collections.abc import Collection, Mapping, Set
from pathlib import Path

from collectors.sources.kernel import attribute


class GpuNumbering:
    def __init__(self, uuids: Mapping[str, str], procfs: Path = Path("/proc")) -> None:
        """`uuids` has the node's cards by NVML's index, and may still be filling."""
        self._uuids, self._procfs = uuids, procfs
        self._cards: dict[str, str] = {}
        self._orders: list[Mapping[str, str]] = [{}]  # Those that no job has contradicted.

    def cards_of(self, named: Collection[str], in_use: Set[str]) -> set[str]:
        """Returns the UUIDs that are certainly a job's, by their numbers or UUIDs and by use."""
        if (cards := dict(self._uuids)) != self._cards:
            self._cards, self._orders = cards, [cards, self._by_device_file() or cards]

        def given(order: Mapping[str, str]) -> set[str]:
            return {order.get(gpu, gpu) for gpu in named} & set(cards.values())

        if not (fitting := [order for order in self._orders if in_use <= given(order)]):
            return set(in_use)
        self._orders = fitting
        return set.intersection(*map(given, fitting))

    def _by_device_file(self) -> dict[str, str]:
        texts = map(attribute, self._procfs.glob("driver/nvidia/gpus/*/information"))
        found = (re.search(r"GPU UUID:\s*(\S+).*Device Minor:\s*(\d+)", t, re.S) for t in texts)
        by_minor = sorted((int(each[2]), each[1]) for each in found if each)
        order = {str(place): uuid for place, (_, uuid) in enumerate(by_minor)}
        return order if set(order.values()) >= set(self._uuids.values()) else {}
