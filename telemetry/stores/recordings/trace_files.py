"""Reads the profiler traces that `telemetry run --profile` left in a recording."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from collectors.storage.recording import TRACE_FILES
from telemetry.importers.text import RefusedError
from telemetry.models.counters import overlap
from telemetry.models.run import Run
from telemetry.models.traced import TracedRank
from telemetry.stores.attempts import Attempt
from telemetry.stores.recordings.folders import NodeFolder
from telemetry.stores.traces import NamedTrace, join_traces
from telemetry.traces.reader import read_trace


def with_traces(run: Run, attempt: Attempt[NodeFolder]) -> Run:
    """Adds the traces that were taken during the run, and a warning for any that is unreadable."""
    spans, found, problems = {node.name: node.span for node in run.nodes}, [], dict[str, None]()
    for folder in attempt.folders:
        for path in sorted(folder.path.glob(TRACE_FILES)):
            try:
                trace = _read(path, path.stat().st_size)
                if trace.device == "cpu" and any(rank.device == "cuda" for rank in run.ranks):
                    raise RefusedError(
                        "it holds no kernels, as when the profiler cannot load CUPTI"
                    )
            except PermissionError:  # A trace is private, as it holds paths.
                continue
            except (RefusedError, OSError) as error:
                problems[f"A trace from {folder.node} is not used: {error}."] = None
            else:
                if overlap(trace.span, spans.get(folder.node, trace.span)) > 0:
                    found.append(
                        NamedTrace(str(path), replace(trace, host=folder.node, file=str(path)))
                    )
    is_being_copied = not run.is_finished
    warnings = () if is_being_copied else problems
    return replace(run, traces=join_traces(found)[0], warnings=(*run.warnings, *warnings))


@lru_cache(maxsize=32)
def _read(path: Path, size: int) -> TracedRank:
    """Reads a trace once for each size that it has, as a live run is loaded again and again."""
    with path.open("rb") as file:
        return read_trace(file, "")
