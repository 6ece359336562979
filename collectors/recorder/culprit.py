"""Chooses the rank that the others wait for, in a stall. The hook and the diagnosis both use it."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

# Ranks in these phases may only be waiting for another: a collective holds up the GPU's stream too.
PASSIVE = ("communication", "gpu")
EXTERNAL = ("data", "checkpoint")

Key = TypeVar("Key")


def find_culprit(pauses: Mapping[Key, tuple[str, float]]) -> Key | None:
    """Returns the rank to blame, given each one's phase and length of pause. None if all wait.

    That is one that waits for something outside the job, then one in the rarest phase, and then
    the one that stopped first.
    """
    counts = Counter(phase for phase, _ in pauses.values())

    def order(rank: Key) -> tuple[bool, int, float]:
        phase, seconds = pauses[rank]
        return phase not in EXTERNAL, counts[phase], -seconds

    active = (rank for rank, (phase, _) in pauses.items() if phase not in PASSIVE)
    return min(active, key=order, default=None)
