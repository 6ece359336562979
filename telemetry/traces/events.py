"""Keeps a trace's timed events as arrays."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property
from itertools import count
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from telemetry.importers.text import RefusedError
from telemetry.models.counters import Floats
from telemetry.traces import names
from telemetry.traces.batches import Arguments, read_batches
from telemetry.traces.intervals import Indices, Intervals

MAX_MICROSECONDS = 1e13  # Of one event, and between any and the trace's middle.
MIN_EVENTS_TO_COMPARE = 100
HEADER_KEYS = ("distributed_info", "device_properties", "base_time_nanoseconds", "host_name")


class Kind(IntEnum):
    OPERATOR = 0
    ANNOTATION = 1
    PYTHON = 2
    LAUNCH = 3  # Any call of the GPU's runtime or driver.
    KERNEL = 4
    COPY = 5
    GPU_ANNOTATION = 6


# By category, as PyTorch has spelt them since 1.8.
KINDS = {
    **dict.fromkeys(("cpu_op", "Operator", "operator"), Kind.OPERATOR),
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime", "runtime"), Kind.LAUNCH),
    **dict.fromkeys(("hip_runtime", "xpu_runtime", "xpu_driver"), Kind.LAUNCH),
    **dict.fromkeys(("kernel", "Kernel"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), Kind.COPY),
    "gpu_user_annotation": Kind.GPU_ANNOTATION,
}


@dataclass(frozen=True, eq=False)
class Events:
    """Timed events, with an item in each array for each. Times are seconds from the first."""

    kinds: Indices
    name_ids: Indices
    thread_ids: Indices
    starts: Floats
    ends: Floats
    correlations: Floats  # The same for a launch and what it launches, or NaN.
    numbers: Indices  # Each one's place in the file.
    names: list[str]
    threads: list[tuple[Any, Any]]  # A process and its thread, or a device and its stream.

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: NDArray[Any]) -> "Events":
        columns = ("kinds", "name_ids", "thread_ids", "starts", "ends", "correlations", "numbers")
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def of(self, *kinds: Kind) -> "Events":
        return self[np.isin(self.kinds, kinds)]

    def matches(self, pattern: re.Pattern[str]) -> NDArray[np.bool_]:
        is_match = np.zeros(len(self.names), bool)
        present = np.flatnonzero(np.bincount(self.name_ids)).tolist()
        is_match[[number for number in present if pattern.search(self.names[number])]] = True
        return is_match[self.name_ids]

    def named(self, pattern: re.Pattern[str]) -> "Events":
        return self[self.matches(pattern)]

    def name(self, row: int) -> str:
        return self.names[int(self.name_ids[row])]

    @cached_property
    def union(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)


@dataclass(frozen=True)
class TraceFile:
    events: Events
    origin: float  # The first event's time, in seconds on the trace's own clock.
    header: dict[str, Any]  # By the fields of `Batch`.
    arguments: dict[int, Arguments]  # Of collectives, by `Events.numbers`.
    damaged: int  # Events with an impossible time.


def read_events(file: IO[bytes]) -> TraceFile:
    """Reads a trace. Raises RefusedError if it is too large, is not whole or has no events."""
    name_ids = defaultdict[str, int](count().__next__)
    thread_ids = defaultdict[tuple[Any, Any], int](count().__next__)
    header, arguments = dict[str, Any](), dict[int, Arguments]()
    tables, total, is_collective = [], 0, cache(names.COLLECTIVE_EVENT.search)
    for batch in read_batches(file):
        header |= {key: value for key in HEADER_KEYS if (value := getattr(batch, key))}
        timed = [e for e in batch.trace_events or () if e.ph == "X" and e.cat in KINDS]
        called = [event.name or "" for event in timed]
        collectives = set(filter(is_collective, set(called)))
        arguments |= {
            total + row: _detached(event.args)
            for row, event in enumerate(timed)
            if event.name in collectives and event.args
        }
        columns: tuple[list[Any], ...] = (
            [KINDS[event.cat or ""] for event in timed],
            [name_ids[name] for name in called],
            [thread_ids[event.pid, event.tid] for event in timed],
            [event.ts for event in timed],
            [event.dur for event in timed],
            [event.args and event.args.correlation for event in timed],
        )
        tables.append(np.stack(list(map(_numbers, columns))))
        total += len(timed)
    table = np.concatenate(tables, axis=1)
    tables.clear()
    kept = np.flatnonzero(_has_possible_time(table[3], table[4]))
    if not len(kept):
        raise RefusedError("it is a trace, but holds none of the PyTorch profiler's events")
    kinds, named, threads = (column[kept].astype(np.intp) for column in table[:3])
    origin = float(table[3, kept].min())
    starts = table[3, kept] - origin
    events = Events(
        kinds=kinds,
        name_ids=named,
        thread_ids=threads,
        starts=starts / 1e6,
        ends=(starts + table[4, kept]) / 1e6,
        correlations=table[5, kept],
        numbers=kept,
        names=list(name_ids),
        threads=list(thread_ids),
    )
    return TraceFile(events, origin / 1e6, header, arguments, total - len(kept))


def _detached(arguments: Arguments) -> Arguments:
    """Copies an event's undecoded parts, which would keep their whole batch in memory."""
    raw = {name: getattr(arguments, name).copy() for name in ("shapes", "old_shapes", "types")}
    return msgspec.structs.replace(arguments, **raw)


def _numbers(values: Sequence[Any]) -> Floats:
    """Returns the values as numbers, with NaN for any that is none."""
    try:
        return np.array(values, float).reshape(len(values))
    except (OverflowError, TypeError, ValueError):
        return np.array(
            [v if type(v) in (int, float) and abs(v) < 1e30 else None for v in values], float
        )


def _has_possible_time(starts: Floats, lengths: Floats) -> NDArray[np.bool_]:
    """Returns which events lie near the rest.

    The profiler gives a time of 0 to every kernel whose record it lost. And whatever really lasts
    far longer than all else does so in at least two events: a step, and what it waits for.
    """
    is_valid = np.isfinite(starts) & (lengths >= 0) & (lengths < MAX_MICROSECONDS)
    if is_valid.any():
        is_valid &= (
            np.abs(starts - np.sort(starts[is_valid])[is_valid.sum() // 2]) < MAX_MICROSECONDS
        )
    if is_valid.sum() >= MIN_EVENTS_TO_COMPARE:
        ends = starts + lengths
        first, last = np.sort(starts[is_valid])[1], np.sort(ends[is_valid])[-2]
        is_valid &= (starts > 2 * first - last) & (ends < 2 * last - first)
    return np.asarray(is_valid)
