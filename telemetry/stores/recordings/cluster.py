"""Reads the current state of every node that is being recorded, and what runs on it."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import COUNTER_FILES, SILENT_SECONDS
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import NOW_SECONDS, Node, NodeState
from telemetry.stores.recordings.counter_files import read_counters
from telemetry.stores.recordings.downsampling import downsample
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.stored_files import DamagedFileError

ROWS = 32


def read_recorded_nodes(home: Path) -> list[NodeState]:
    """Of several recordings on one node, the counters are those of the one that began first."""
    folders: dict[str, list[NodeFolder]] = {}
    for folder in sorted(_live_folders(home), key=lambda folder: folder.span):
        folders.setdefault(folder.node, []).append(folder)
    return [
        NodeState(
            _last_samples(own[0]),
            tuple((run_id, None) for run_id in sorted({each.run_id for each in own})),
            has_collector=False,
            is_recorded=True,
        )
        for own in folders.values()
    ]


def _live_folders(home: Path) -> Iterator[NodeFolder]:
    written = set()
    for path in home.glob(f"runs/*/*/{COUNTER_FILES}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime < SILENT_SECONDS:
                written.add(path.parent)
    for path in written:
        with suppress(OSError, DamagedFileError, TelemetryError):  # The list of runs names these.
            if (folder := NodeFolder.open(path, [])).state == "running":
                yield folder


def _last_samples(folder: NodeFolder) -> Node:
    start, end = folder.span
    span = Span(max(start, end - NOW_SECONDS), end)
    read = partial(downsample, span=span, rows=ROWS)
    return Node(folder.node, span, read_counters(folder.path.glob(COUNTER_FILES), [], read))
