"""What the checks found, and how it is told: one sentence for each kind of fault."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from collectors.metrics import GPU_ENGINE_ACTIVITY, Series
from telemetry.models.counters import Trace
from telemetry.models.diagnosis import Confidence, Dropped, least_sure
from telemetry.text.units import bit_rate, counted, duration, figure, listed, size

Traces = dict[Series, Trace]

CAPITALS = {"gpu", "sm", "dram", "cpu", "tcp", "nfs"}
UNITS = ("_total", "_ratio", "_watts", "_celsius", "_hertz", "_bytes_per_second", "_cores")
SHOWN_NAMES = 3


class Reason(StrEnum):
    IMPOSSIBLE = "impossible"
    STRAY = "stray"
    JUMP = "jump"
    CONTRADICTED = "contradicted"
    INCOMPLETE = "incomplete"
    DUPLICATE = "duplicate"
    WINDOW = "window"
    # Nothing is dropped for these.
    ASSUMED = "assumed"
    BURST = "burst"
    UNCOUNTED = "uncounted"


LASTING = (Reason.CONTRADICTED, Reason.INCOMPLETE, Reason.ASSUMED)
SENTENCES = {
    Reason.IMPOSSIBLE: "{what} on {where}: dropped {samples} that cannot be true ({example}).",
    Reason.STRAY: "{what} on {where}: dropped {samples} out of line with the rest ({example}).",
    Reason.JUMP: (
        "{what} on {where}: dropped {jumps} ({example}), and counted that time at the mean rate."
    ),
    Reason.CONTRADICTED: "{what} on {where}: dropped {samples}, as {example}.",
    Reason.INCOMPLETE: (
        "{what} on {where}: dropped, as {example}, and the node behaved differently in the rest."
    ),
    Reason.DUPLICATE: "{what} on {where}: not counted, as {example}.",
    Reason.WINDOW: (
        "{what} on {where}: dropped {values} that cannot be true ({example}). The steps around "
        "stand in."
    ),
    Reason.ASSUMED: (
        "{what} on {where}: {example}. The node behaved alike in the rest, so they stand for all."
    ),
    Reason.BURST: "{what} on {where}: {example}. It is possible, so it is counted.",
    Reason.UNCOUNTED: (
        "{what} on {where}: the traffic is unknown, as {example}. `telemetry collect` reads EFA's "
        "counters, which node_exporter does not."
    ),
}


@dataclass(frozen=True)
class Fault:
    """What is wrong with one series, or with one column of the steps, on one node."""

    reason: Reason
    node: str
    name: str  # Of the metric or column.
    subject: str  # As a sentence names it.
    samples: int  # How many were dropped.
    example: str
    cap: Confidence = Confidence.HIGH

    @classmethod
    def of(cls, reason: Reason, node: str, series: Series, samples: int, example: str) -> "Fault":
        return cls(reason, node, series.name, describe_series(series), samples, example)


def describe_series(series: Series) -> str:
    """Names a series in words, such as "GPU power" or "link bytes (eth0, receive)"."""
    name = series.name.removeprefix("telemetry_")
    name = name.removesuffix(next(filter(name.endswith, UNITS), ""))
    words = " ".join(word.upper() if word in CAPITALS else word for word in name.split("_"))
    # GPUs go by their UUIDs, which are too long for a sentence.
    labels = [] if name.startswith("gpu") else [value for _, value in series.labels[::-1] if value]
    return f"{words} ({', '.join(labels)})" if labels else words


def describe_value(series: Series, value: float) -> str:
    """Formats a reading or an increase in the series' unit. An absurd one is a bare number."""
    name = series.name.removesuffix("_total")
    if name.endswith("_ratio"):
        return f"{figure(100 * value)}%"
    if name.endswith("_watts"):
        return f"{figure(value)} W"
    for unit, show in (("_bytes_per_second", bit_rate), ("_bytes", size), ("_seconds", duration)):
        if name.endswith(unit) and 0 <= value < (1e8 if show is duration else 1e16):
            return show(value)
    return figure(value)


def cap_of(faults: Iterable[Fault]) -> Confidence:
    return least_sure(Confidence.HIGH, *(fault.cap for fault in faults))


def summarize_faults(faults: Sequence[Fault]) -> Iterator[Dropped]:
    """Yields one record for each reason, however many series and nodes it holds for."""
    by_reason = defaultdict(list)
    for fault in faults:
        by_reason[fault.reason].append(fault)
    for reason, own in by_reason.items():
        nodes, samples = _distinct(f.node for f in own), sum(fault.samples for fault in own)
        what = listed(_distinct(fault.subject for fault in own), SHOWN_NAMES)
        text = SENTENCES[reason].format(
            what=what[0].upper() + what[1:],
            where=listed(nodes, SHOWN_NAMES),
            example=own[0].example,
            samples=counted(samples, "sample"),
            jumps=counted(samples, "jump"),
            values=counted(samples, "value"),
        )
        names = _distinct(fault.name for fault in own)
        if GPU_ENGINE_ACTIVITY.name in names and reason in LASTING:
            text += " Restart dcgm-exporter to bring its DCGM_FI_PROF series back."
        yield Dropped(reason.value, tuple(names), tuple(nodes), samples, text)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
