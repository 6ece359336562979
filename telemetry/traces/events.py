"""Streams a trace's JSON, and keeps its timed events as arrays."""

import json
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from math import isfinite
from typing import IO, Any

import ijson
import numpy as np
from numpy.typing import NDArray

from collectors.probe.faults import suppress
from telemetry.importers.text import RefusedError
from telemetry.models.counters import Floats
from telemetry.traces import names
from telemetry.traces.intervals import Indices, Intervals

MAX_BYTES = 2_000_000_000
TOO_LARGE = (
    f"it holds over {MAX_BYTES // 10**9} GB of JSON. Profile fewer steps, or without `with_stack`"
)
BLOCK_BYTES = 1 << 16
HEADER_BYTES = 1 << 20  # The keys beside the events are within this of either end.
HEADER_KEYS = ("distributedInfo", "deviceProperties", "baseTimeNanoseconds", "host_name")
MAX_SECONDS = 1e7  # Of one event, and between any and the trace's middle.
MIN_EVENTS_TO_COMPARE = 100
# The profiler writes these for a rate that it cannot work out, though JSON has no such values.
NOT_A_NUMBER = re.compile(rb'": (?:-?(?:inf|nan|Infinity|NaN)|N/A)(?=\s*[,}])')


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
COLLECTIVE_ARGUMENTS = (
    *("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size"),
    *("Process Group Ranks", "Input Dims", "Input dims", "Input type"),
)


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
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def of(self, *kinds: Kind) -> "Events":
        return self[np.isin(self.kinds, kinds)]

    def matches(self, pattern: re.Pattern[str]) -> NDArray[np.bool_]:
        found = [n for n in np.unique(self.name_ids).tolist() if pattern.search(self.names[n])]
        return np.isin(self.name_ids, found)

    def named(self, pattern: re.Pattern[str]) -> "Events":
        return self[self.matches(pattern)]

    def name(self, row: int) -> str:
        return self.names[int(self.name_ids[row])]

    @property
    def union(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)


@dataclass(frozen=True)
class TraceFile:
    events: Events
    origin: float  # The first event's time, in seconds on the trace's own clock.
    header: dict[str, Any]
    arguments: dict[int, dict[str, Any]]  # Of collectives, by `Events.numbers`.
    damaged: int  # Events with an impossible time.


def is_trace(head: bytes) -> bool:
    """Returns whether a file's first bytes are those of a trace in Chrome's format."""
    head = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    if head.startswith(b"["):
        return bool(re.match(rb'\[\s*\{[^\]]{0,2000}"ph"\s*:\s*"', head))
    keys = rb'"(traceEvents|deviceProperties|distributedInfo)"\s*:'
    return head.startswith(b"{") and bool(re.search(keys, head))


class _JsonStream:
    """Gives a file as valid JSON in UTF-8, counts its bytes, and keeps both of its ends."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, 0
        self.head = self._next_block(HEADER_BYTES).lstrip(b"\xef\xbb\xbf \t\r\n")
        self._unread, self._last_blocks = self.head, (b"", b"")

    @property
    def tail(self) -> bytes:
        return b"".join(self._last_blocks)

    def read(self, size: int) -> bytes:
        block, self._unread = self._unread[:size], self._unread[size:]
        if size and not block and (block := self._next_block(BLOCK_BYTES)):
            self._last_blocks = self._last_blocks[1], block
        return block

    def _next_block(self, size: int) -> bytes:
        block = self._file.read(size) + self._file.readline(BLOCK_BYTES)
        self._size += len(block)
        if self._size > MAX_BYTES:
            raise RefusedError(TOO_LARGE)
        return NOT_A_NUMBER.sub(b'": null', block).decode(errors="replace").encode()


def read_events(file: IO[bytes]) -> TraceFile:
    """Reads a trace. Raises RefusedError if it is too large, is not whole or has no events."""
    stream = _JsonStream(file)
    place = "item" if stream.head.startswith(b"[") else "traceEvents.item"
    try:
        parsed = ijson.items(stream, place, use_float=True, buf_size=4 * BLOCK_BYTES)
        events, arguments, damaged = _collect(parsed)
    except (ijson.JSONError, UnicodeError) as error:
        reason = str(error).partition("\n")[0].rstrip(". ")
        raise RefusedError(
            f"its JSON is cut short or damaged ({reason}). Kernels come last in a trace, so a "
            "part of one would mislead. Export it again"
        ) from None
    if not len(events):
        raise RefusedError("it is a trace, but holds none of the PyTorch profiler's events")
    is_near = _is_near_the_rest(events.starts, events.starts + events.ends)
    events, origin = events[is_near], float(events.starts[is_near].min(initial=np.inf))
    starts = events.starts - origin
    events = replace(events, starts=starts / 1e6, ends=(starts + events.ends) / 1e6)
    damaged += int(np.sum(~is_near))
    return TraceFile(events, origin / 1e6, _header(stream), arguments, damaged)


def _is_near_the_rest(starts: Floats, ends: Floats) -> NDArray[np.bool_]:
    """Returns which events have a possible time.

    The profiler gives a time of 0 to every kernel whose record it lost. And whatever really lasts
    far longer than all else does so in at least two events: a step, and what it waits for.
    """
    is_near = np.abs(starts - np.sort(starts)[len(starts) // 2]) < MAX_SECONDS * 1e6
    if is_near.sum() < MIN_EVENTS_TO_COMPARE:
        return is_near
    first, last = np.sort(starts[is_near])[1], np.sort(ends[is_near])[-2]
    return np.asarray(is_near & (starts > 2 * first - last) & (ends < 2 * last - first))


def _collect(parsed: Iterable[Any]) -> tuple[Events, dict[int, dict[str, Any]], int]:
    """Keeps the timed events. Times stay in microseconds, and `ends` holds durations."""
    numbers, arguments, damaged = array("d"), dict[int, dict[str, Any]](), 0
    name_ids, thread_ids = dict[str, int](), dict[tuple[Any, Any], int]()
    collective_ids, kinds = set[int](), {name: int(kind) for name, kind in KINDS.items()}
    for event in parsed:
        try:
            if (kind := kinds.get(event.get("cat"))) is None or event["ph"] != "X":
                continue
            name, args = event["name"], event.get("args") or {}
            start, length = float(event["ts"]), float(event["dur"])
            if not (0 <= length < MAX_SECONDS * 1e6 and isfinite(start)):
                raise ValueError(event)
            if (name_id := name_ids.get(name)) is None:
                pattern = names.COLLECTIVE_KERNEL if kind == Kind.KERNEL else names.COLLECTIVE_CALL
                if pattern.search(name):
                    collective_ids.add(len(name_ids))
                name_id = name_ids[name] = len(name_ids)
            thread = thread_ids.setdefault((event["pid"], event["tid"]), len(thread_ids))
            correlation = float(args.get("correlation", "nan"))
            if name_id in collective_ids:
                arguments[len(numbers) // 6] = {
                    k: args[k] for k in COLLECTIVE_ARGUMENTS if k in args
                }
            numbers.extend((kind, name_id, thread, start, length, correlation))
        except (AttributeError, KeyError, TypeError, ValueError):
            damaged += 1
    columns = np.frombuffer(numbers).reshape(-1, 6).T
    kind_ids, named, threads = columns[:3].astype(np.intp)
    starts, lengths, correlations = columns[3:]
    events = Events(
        kind_ids,
        named,
        threads,
        starts,
        lengths,
        correlations,
        np.arange(len(starts)),
        list(name_ids),
        list(thread_ids),
    )
    return events, arguments, damaged


def _header(stream: _JsonStream) -> dict[str, Any]:
    text, header = (stream.head + stream.tail).decode(errors="replace"), {}
    for key in HEADER_KEYS:
        if found := re.search(rf'"{key}"\s*:\s*', text):
            with suppress(ValueError, RecursionError):
                header[key] = json.JSONDecoder().raw_decode(text, found.end())[0]
    return header
