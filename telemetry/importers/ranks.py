"""What a reader gives for a file that holds one rank's steps with their phases, such as a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from telemetry.importers.clock import ZONED


@dataclass(frozen=True)
class RankInfo:
    """Which rank of which job a file is from. The field names are stored keys."""

    reader: str  # The format's name.
    rank: int
    world_size: int
    host: str | None = None
    device: str | None = None  # "cpu" or "cuda".
    gpu: str | None = None  # Its UUID.
    clock: str = ZONED  # `NONE` if the steps' ends are not Unix times.
    damaged: int = 0  # Records that were skipped.
    notes: tuple[str, ...] = ()


def rank_line(info: RankInfo, windows: Mapping[str, Sequence[float | None]]) -> dict[str, Any]:
    """Returns the line to store for one rank.

    `windows` holds columns of `Run.windows`: `step`, `end`, and any others that the file gives.
    docs/recordings.md says what an absent column is read as.
    """
    return asdict(info) | {"windows": {name: list(values) for name, values in windows.items()}}
