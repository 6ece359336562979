"""The layouts in which steps files have been released. Readers take all of them."""

from collections.abc import Mapping
from typing import Any

from collectors.probe.records import FIELDS, FORMAT, PHASES

Fields = tuple[tuple[str, str], ...]

COLUMNS = tuple(name for name, _ in FIELDS)
# Format 1 timed every step, and did not measure these.
TRAFFIC_COLUMNS = COLUMNS[COLUMNS.index("timed_steps") + 1 :]
MAY_BE_UNKNOWN = ("payload_bytes", *TRAFFIC_COLUMNS)  # Then they are NaN, and never 0.
NOT_SUMMED = ("step", "end", "gradient_bytes", "workers")  # Many records have their last's.
SECONDS_COLUMNS = (*PHASES, "data_cpu", "compute_cpu", "other_cpu", "starved")  # Neighbours.
FIELDS_BY_FORMAT: dict[int, Fields] = {
    1: (*FIELDS[: COLUMNS.index("workers")], ("workers", "H")),
    FORMAT: FIELDS,
}


def fields_of(header: Mapping[str, Any]) -> Fields | None:
    """The layout of a steps file with this header. None if it is not that of its format."""
    fields = FIELDS_BY_FORMAT.get(header["format"])
    return fields if fields and header.get("fields") == list(map(list, fields)) else None
