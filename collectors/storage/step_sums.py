"""The sums file beside a long steps file: one row for each block of steps.

Its bytes depend only on the steps file, so a writer that starts again can complete it.
"""

import math
import struct
import zlib
from collections.abc import Sequence
from itertools import compress
from operator import add, mul, truediv

from collectors.probe.records import FORMAT, LAYOUT
from collectors.run_metrics import FLOOR_STEPS, FLOORS, JITTER
from collectors.storage.recording import json_line
from collectors.storage.step_formats import COLUMNS, NOT_SUMMED, SECONDS_COLUMNS

SUMS_SUFFIX = ".sums"
BLOCK_STEPS = 64
BLOCK_BYTES = BLOCK_STEPS * struct.calcsize(LAYOUT)
# `floor_from` is the step after which lie all the steps that later floors look back on.
SUM_COLUMNS = (*COLUMNS, *FLOORS, "floor_from")
SUMS_HEADER = json_line(
    {"format": FORMAT, "steps": BLOCK_STEPS, "floor": [FLOOR_STEPS, JITTER], "columns": SUM_COLUMNS}
)
VALUES = struct.Struct(f"<{len(SUM_COLUMNS)}d")
CHECKSUM = struct.Struct("<I")  # Ends each row: the CRC-32 of all of the file before it.


class _RollingFloor:
    """Sums a phase's seconds a block at a time, with a slow step at the rolling minimum rate."""

    def __init__(self) -> None:
        self.steps: list[int] = []  # The last few that counted.
        self._rates = [math.inf] * (FLOOR_STEPS - 1)

    def add(
        self, steps: Sequence[int], seconds: Sequence[float], weights: Sequence[float]
    ) -> float:
        """Returns the floor of one block. Steps with no weight do not count."""
        if not all(weights):
            steps, seconds = list(compress(steps, weights)), list(compress(seconds, weights))
            weights = list(filter(None, weights))
        own = list(map(truediv, seconds, weights))
        rates = self._rates + own
        self._rates, self.steps = rates[len(own) :], [*self.steps, *steps][1 - FLOOR_STEPS :]
        if max(rates) > JITTER * min(rates):
            minima = map(min, *(rates[start:] for start in range(FLOOR_STEPS)))
            own = [
                rate if rate <= JITTER * least else least
                for rate, least in zip(own, minima, strict=False)
            ]
        return math.fsum(map(mul, own, weights))


class BlockSummer:
    """Turns one steps file's blocks, in order, into the bytes of its sums file."""

    def __init__(self) -> None:
        self.steps = 0
        self._floors = tuple(_RollingFloor() for _ in FLOORS)
        self._checksum = 0

    def add(self, block: bytes) -> bytes:
        """Returns the block's row, after the header if it is the first.

        Raises ValueError unless the block has a valid record for each of the next steps.
        """
        columns = zip(*struct.iter_unpack(LAYOUT, block), strict=False)
        each = dict(zip(COLUMNS, columns, strict=True))
        sums = {
            name: values[-1] if name in NOT_SUMMED else math.fsum(values)
            for name, values in each.items()
        }
        steps = each["step"]
        if not (
            steps == tuple(range(self.steps + 1, self.steps + BLOCK_STEPS + 1))
            and each["steps"].count(1) == BLOCK_STEPS
            and all(1 <= end <= 1e10 for end in each["end"])
            and all(min(each[name]) > -1e-6 and sums[name] < 1e8 for name in SECONDS_COLUMNS)
        ):
            raise ValueError(f"the records after step {self.steps} cannot be summed")
        exchanged = [
            payload if payload > 0 else count
            for payload, count in zip(each["payload_bytes"], each["collectives"], strict=False)
        ]
        work = list(map(add, map(add, each["compute"], each["optimizer"]), each["other"]))
        communication, data, compute = self._floors
        row = (b"" if self.steps else SUMS_HEADER) + VALUES.pack(
            *sums.values(),
            communication.add(steps, each["communication"], exchanged),
            data.add(steps, each["data"], each["steps"]),
            compute.add(steps, work, each["steps"]),
            min(floor.steps[0] for floor in self._floors if floor.steps) - 1,
        )
        row += CHECKSUM.pack(zlib.crc32(row, self._checksum))
        self.steps, self._checksum = steps[-1], zlib.crc32(row, self._checksum)
        return row
