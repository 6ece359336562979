"""Parses the stored line of one rank's steps with their phases."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from collectors.probe.records import PHASES
from collectors.run_metrics import FLOORS
from collectors.storage.step_formats import MAY_BE_UNKNOWN
from telemetry.importers.ranks import RankInfo
from telemetry.models.counters import Span
from telemetry.models.run import WINDOW_COLUMNS
from telemetry.models.windows import with_timed_steps
from telemetry.stores.serialization import CONVERTER

# What a column is read as if the file does not give it.
DEFAULTS = {
    **dict.fromkeys(WINDOW_COLUMNS, 0.0),
    **dict.fromkeys(("step", "end", "timed_steps", *MAY_BE_UNKNOWN, *FLOORS), np.nan),
    "steps": 1.0,
}


@dataclass(frozen=True, eq=False)
class StoredRank:
    info: RankInfo
    windows: pd.DataFrame  # This rank's rows of `Run.windows`.

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> "StoredRank":
        """Parses a line from `rank_line`. Raises one of BAD_CONTENT if it is damaged."""
        info = CONVERTER.structure(line, RankInfo)
        windows = CONVERTER.structure(line["windows"], pd.DataFrame).fillna(DEFAULTS)
        if not (0 <= info.rank < info.world_size and _are_valid(windows)):
            raise ValueError(info)
        return cls(info, with_timed_steps(windows).assign(rank=float(info.rank)))

    @property
    def span(self) -> Span:
        ends = self.windows["end"]
        starts = ends - self.windows[list(PHASES)].sum(axis=1)
        return Span(float(starts.min()), float(ends.max()))

    def shifted(self, seconds: float) -> "StoredRank":
        return replace(self, windows=self.windows.assign(end=self.windows["end"] + seconds))

    def is_same_job(self, other: "StoredRank") -> bool:
        """Returns whether both have one world size and a step in common, so they can be joined."""
        shares_a_step = self.windows["step"].isin(other.windows["step"]).any()
        return self.info.world_size == other.info.world_size and bool(shares_a_step)


def _are_valid(windows: pd.DataFrame) -> bool:
    """Returns whether there are windows, with sane times, in order and without overlap."""
    times = windows[["end", *PHASES]].to_numpy()
    steps_fit = windows["steps"].between(1, np.diff(windows["step"], prepend=0)).all()
    return bool(len(windows) and steps_fit and np.isfinite(times).all() and (times >= 0).all())
