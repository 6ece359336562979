"""Streams a trace's JSON in batches of events, which msgspec decodes.

Only the fields that are used become objects, which is several times quicker than a streaming
parser that builds all of them.
"""

import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from telemetry.importers.text import RefusedError

MAX_BYTES = 2_000_000_000
TOO_LARGE = (
    f"it holds over {MAX_BYTES // 10**9} GB of JSON. Profile fewer steps, or without `with_stack`"
)
BLOCK_BYTES = 1 << 20
MAX_BATCH_BYTES = 16 << 20  # What has not decoded by this size is damaged.
LEADING = b"\xef\xbb\xbf \t\r\n"
OPENING = b'{"traceEvents":['
LAST_GAP_BETWEEN_EVENTS = re.compile(rb'.*\}\s*(,)\s*\{\s*"(?:ph|name|cat|args|pid)"', re.DOTALL)
# What the profiler writes beyond JSON, such as rates that it cannot work out and unescaped text.
NOT_A_NUMBER = re.compile(rb'":\s*(?:-?(?:inf|nan|Infinity|NaN)|N/A)?(?=\s*[,}])')
BACKSLASH = re.compile(rb'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\')
TRAILING_COMMA = re.compile(rb",(?=\s*\])")
CONTROL_TO_SPACE = bytes.maketrans(bytes(range(32)), b" " * 32)


class Arguments(msgspec.Struct, gc=False):
    correlation: Any = None
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    dtype: Any = None
    group_size: Any = msgspec.field(default=None, name="Group size")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    # Every operator may have these, so they are decoded only where they are needed.
    shapes: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    old_shapes: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input type")


class Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Any = None
    dur: Any = None
    args: Arguments | None = None


class Batch(msgspec.Struct, rename="camel"):
    """Some of the events. The first batch and the last have the keys that stand beside them."""

    trace_events: list[Event] | None = None
    distributed_info: Any = None
    device_properties: Any = None
    base_time_nanoseconds: Any = None
    host_name: Any = msgspec.field(default=None, name="host_name")


DECODER = msgspec.json.Decoder(Batch)


def is_trace(head: bytes) -> bool:
    """Returns whether a file's first bytes are those of a trace in Chrome's format."""
    head = head.lstrip(LEADING)
    if head.startswith(b"["):
        return bool(re.match(rb'\[\s*\{[^\]]{0,2000}"ph"\s*:\s*"', head))
    keys = rb'"(traceEvents|deviceProperties|distributedInfo)"\s*:'
    return head.startswith(b"{") and bool(re.search(keys, head))


def read_batches(file: IO[bytes]) -> Iterator[Batch]:
    """Yields a trace's batches. Raises RefusedError if it is too large, or is not whole."""
    pending = file.read(BLOCK_BYTES).lstrip(LEADING)
    size, is_bare_list = len(pending), pending.startswith(b"[")
    if is_bare_list:
        pending = OPENING + pending[1:]
    while block := file.read(BLOCK_BYTES):
        if (size := size + len(block)) > MAX_BYTES:
            raise RefusedError(TOO_LARGE)
        pending += block
        gap = LAST_GAP_BETWEEN_EVENTS.match(pending)
        # What looks like a gap may be inside an event. Then the next block's is tried.
        if gap and (batch := _decode(pending[: gap.start(1)] + b"]}")):
            yield batch
            pending = OPENING + pending[gap.end(1) :]
        elif len(pending) > MAX_BATCH_BYTES:
            break
    if block or not (batch := _decode(pending + b"}" * is_bare_list)):
        raise RefusedError(
            "its JSON is cut short or damaged. Kernels come last in a trace, so a part of one "
            "would mislead. Export it again"
        )
    yield batch


def _decode(text: bytes) -> Batch | None:
    for version in (bytes, _as_valid_json):
        try:
            return DECODER.decode(version(text))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            continue
    return None


def _as_valid_json(text: bytes) -> bytes:
    text = BACKSLASH.sub(lambda found: found[1] or b"\\\\", text.translate(CONTROL_TO_SPACE))
    return (
        NOT_A_NUMBER.sub(b'": null', TRAILING_COMMA.sub(b"", text))
        .decode(errors="replace")
        .encode()
    )
