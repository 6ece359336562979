"""Decides which node each imported file is from, and builds a node from its captures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np

from collectors.metrics import Series
from telemetry.models.counters import Counters, Span, Trace, overlap
from telemetry.models.run import Node
from telemetry.stores.imports.captures import StoredCapture
from telemetry.stores.imports.imported_files import ImportedPart
from telemetry.stores.imports.placement import Part, explain_unused, local_time
from telemetry.stores.logs import StoredLog
from telemetry.text.units import duration

UNNAMED = "node"

CapturePart = ImportedPart[StoredCapture]


def name_nodes(parts: Sequence[Part]) -> dict[Part, str]:
    """Returns the node of each capture and rank.

    That is the node that the user gave, or else the host that the file names, or else the run's
    only node. Failing those, the node is named after the file.
    """
    known = set(filter(None, map(stated_node, parts)))
    names: dict[Part, str] = {}
    for part in parts:
        if isinstance(part.content, StoredLog):
            continue
        stem = PurePath(part.name).name.removesuffix(".gz").rsplit(".", 1)[0]
        name = stated_node(part) or (next(iter(known), UNNAMED) if len(known) < 2 else stem)
        on_node = (other for other, its_name in names.items() if its_name == name)
        if not part.header.node and any(_are_two_nodes(part, other) for other in on_node):
            name = part.name if stem in names.values() else stem
        names[part] = name
    return names


def stated_node(part: Part) -> str | None:
    """Returns the node that the user gave for a file, or else the host that it names."""
    host = None if isinstance(part.content, StoredLog) else part.content.info.host
    return part.header.node or host


def _are_two_nodes(one: Part, other: Part) -> bool:
    """Returns whether two files are captures in one format at one time, and so of two nodes."""
    return (
        isinstance(one.content, StoredCapture)
        and one.content.info.reader == other.content.info.reader
        and one.header.path != other.header.path  # Or else one grew from the other.
        and overlap(one.span, other.span) > 0
    )


def captures_during(
    captures: Iterable[CapturePart], base: Part, span: Span
) -> tuple[list[CapturePart], list[str]]:
    """Returns the captures that share time with `span` of `base`, and warnings about the clocks."""
    used, warnings = [], []
    for capture in captures:
        shared = overlap(capture.span, span)
        if capture is base or (capture.is_placed and base.is_placed and shared > 0):
            used.append(capture)
            if shared < min(span.seconds, capture.span.seconds) / 2:
                warnings.append(
                    f"{capture.name} shares only {duration(shared)} with {base.name}. If their "
                    "clocks or zones differ, import it again with --start or --zone."
                )
        else:
            warnings.append(explain_unused(capture, base, span))
    for part in dict.fromkeys([base, *used]):
        if part.assumption and any(each is not base for each in used):
            warnings.append(
                f"{part.name} is placed in time by assumption. {part.assumption}. If it did "
                f"not begin at {local_time(part.span.start)}, import it again with --start."
            )
    return used, warnings


def build_node(name: str, span: Span, captures: Iterable[StoredCapture]) -> Node:
    """Builds a node from its captures. Where two have one series at one time, the longer wins."""
    parts: dict[Series, list[Trace]] = defaultdict(list)
    for capture in sorted(captures, key=lambda each: -each.span.seconds):
        for series, (times, values) in capture.traces.items():
            first = np.searchsorted(times, span.start)
            rows = slice(max(first - 1, 0), np.searchsorted(times, span.end, "right") + 1)
            others = (trace.times for trace in parts[series])
            if all(times[-1] < each[0] or times[0] > each[-1] for each in others):
                parts[series].append(Trace(times[rows], values[rows]))
    traces = {
        series: Trace(*np.concatenate(sorted(pieces, key=lambda piece: piece.times[0]), axis=1))
        for series, pieces in parts.items()
    }
    return Node(name, span, Counters(traces))
