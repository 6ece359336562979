"""Says why a training run is slow. Three marks for a job, and `load`, are the whole Python API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from telemetry.marks import experiment, phase, step

if TYPE_CHECKING:
    from telemetry.loading import LoadedRun

__all__ = ["experiment", "load", "phase", "step"]


def load(
    run: str = "latest",
    *,
    attempt: int | None = None,
    prometheus: str | None = None,
    owner: str | None = None,
) -> LoadedRun:
    """Reads a run, with its `steps` and `counters` as DataFrames, and its `diagnosis`.

    It looks where `telemetry diagnose` does, and the keywords mean what that command's flags do.
    Raises LookupError if the run cannot be found or read.
    """
    from telemetry.loading import load_run

    return load_run(str(run), attempt, prometheus, owner)
