"""Parses the stored lines of a training log into attempts, each with windows and curves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from telemetry.importers import clock, names
from telemetry.importers.points import KEPT_IN_FULL
from telemetry.importers.windows import WINDOW_FIELDS
from telemetry.models.counters import Floats, Span
from telemetry.models.given import Given
from telemetry.models.run import Curve, Rank, Run
from telemetry.models.windows import without_probe
from telemetry.stores.serialization import CONVERTER

ATTEMPT, STEP, STEPS, END = range(4)
DATA = WINDOW_FIELDS.index("data")
MAX_START_UP_SECONDS = 6 * 3600
NO_TIMES = (
    "Steps: the log has no times, so it gives curves only. Run the job under `telemetry run --log "
    "-`, which times its lines."
)


def quantiles(values: Floats, weights: Floats, *shares: float) -> list[float]:
    """Returns weighted quantiles of the values, interpolated if all weights are equal."""
    if (weights == weights[0]).all():
        return [float(each) for each in np.quantile(values, shares)]
    order = np.argsort(values)
    ranked = np.cumsum(weights[order])
    return [float(values[order][np.searchsorted(ranked, share * ranked[-1])]) for share in shares]


def merge_curves(curves: tuple[Curve, ...], more: tuple[Curve, ...]) -> tuple[Curve, ...]:
    """Adds to `curves` those of `more` whose kind it lacks.

    Curves are compared by kind, because two logs of one job name the same value differently.
    """
    known = {(curve.kind, curve.is_evaluation) for curve in curves}
    return (*curves, *(each for each in more if (each.kind, each.is_evaluation) not in known))


@dataclass(frozen=True)
class LogInfo:
    """What the reader reported about a log. The field names are stored keys."""

    reader: str  # The format's name.
    clock: str
    unit: str
    records: int
    repeats: int
    damaged: int
    notes: list[str]
    has_data_wait: bool
    merit: list[float]
    epoch_steps: int | None = None
    first_step: int | None = None
    last_step: int | None = None
    strays: int = 0  # Records or durations that were left out.
    # By curve, a flat list of attempts and the step from which each one's values were not finite.
    nan_from: dict[str, list[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class LogAttempt:
    """The part of a log between two starts of its job."""

    log: "StoredLog"
    number: int
    rows: Floats  # With the columns `WINDOW_FIELDS`.

    @property
    def stepping(self) -> Span:
        """The time from the start of the first step to the end of the last."""
        return Span(float(self.rows[0, END] - self.rows[0, END + 1 :].sum()), self.rows[-1, END])

    @property
    def span(self) -> Span:
        """The steps' time, plus start-up and any evaluation or checkpoint after the last step."""
        start, end = self.stepping
        began, tail = self.log.edges.get(self.number, (0.0, 0.0))
        is_its_own = 0 < start - began < MAX_START_UP_SECONDS
        return Span(began if is_its_own else start, max(float(end), start) + tail)

    @property
    def steps(self) -> tuple[int, int]:
        """The numbers of the first and the last step."""
        return int(self.rows[0, STEP] - self.rows[0, STEPS]) + 1, int(self.rows[-1, STEP])

    def curves(self, earlier: Iterable["LogAttempt"] = ()) -> tuple[Curve, ...]:
        """Returns this attempt's curves, extended back through the attempts that it resumed."""
        parts, before = defaultdict(list), np.inf
        for attempt in (self, *reversed(list(earlier))):
            for name, points in attempt.log.curves.items():
                own = points[(points[:, 0] == attempt.number) & (points[:, 1] < before)]
                parts[name].append(own[:, 1:])
            if (before := min(before, attempt.steps[0])) <= attempt.rows[0, STEPS] + 1:
                break
        found = []
        for name, pieces in parts.items():
            points = np.concatenate(pieces)
            steps, first = np.unique(points[:, 0], return_index=True)
            nan_from_step = self._nan_from_step(name)
            if (len(steps) or nan_from_step is not None) and (kind := names.curve_kind(name)):
                is_evaluation, values = names.is_evaluation(name), points[first, 1]
                found.append(Curve(name, kind, is_evaluation, steps, values, nan_from_step))
        return tuple(found)

    def _nan_from_step(self, curve: str) -> int | None:
        numbers = self.log.info.nan_from.get(curve, [])
        return dict(zip(numbers[::2], numbers[1::2], strict=False)).get(self.number)

    def as_steps_of(self, run: Run, node: str) -> Run:
        """Returns the run with this attempt's steps, as one rank without phases on `node`."""
        info = self.log.info
        if not self.log.is_timed:
            return _warned(run, NO_TIMES)
        if info.unit != "step":
            warning = f"Steps: the log counts each {info.unit}, and not how many steps it has."
            return _warned(run, warning)
        if info.strays:
            strays = f"{info.strays:,} stray record{'s' * (info.strays > 1)}"
            run = _warned(run, f"Steps: the figures leave out {strays} of the log.")
        windows = pd.DataFrame(self.rows[:, 1:], columns=list(WINDOW_FIELDS[1:]))
        return replace(
            run,
            ranks=(Rank(0, node),),
            world_size=0,
            windows=without_probe(windows).assign(rank=0),
            has_phases=False,
            step_percentiles=self._percentiles(),
        )

    def _percentiles(self) -> tuple[float, float] | None:
        """Returns the median and 95th percentile step time of the single records.

        Returns None unless windows sum several records, and so would hide the slow ones.
        """
        singles = self.log.singles
        own = singles[(singles[:, 0] == self.number) & (singles[:, 2] == 0)][1:]
        if len(own) <= len(self.rows):
            return None
        median, p95 = quantiles(own[:, 1], own[:, 3], 0.5, 0.95)
        return median, p95


@dataclass(frozen=True, eq=False)
class StoredLog:
    """One sequence of steps from a log, as docs/recordings.md describes it."""

    info: LogInfo
    given: Given
    rows: Floats
    singles: Floats  # Attempt, a record's seconds a step, seconds paused, records it stands for.
    waits: Floats  # A record's wait for data, and the records it stands for.
    curves: dict[str, Floats]  # Attempt, step and value.
    edges: dict[int, tuple[float, float]]  # By attempt: when it began, and seconds after its steps.

    @classmethod
    def best_in(cls, lines: Iterable[dict[str, Any]]) -> "StoredLog | None":
        """Parses the sequence of steps with the highest merit, or returns None if none is timed.

        Raises one of BAD_CONTENT if the lines are damaged.
        """
        logs = defaultdict(list)
        for line in lines:
            logs[line["log"]].append(line)
        states = [({k: v for ln in own for k, v in ln.items()}, own) for own in logs.values()]
        timed = [pair for pair in states if "windows" in pair[0]]
        if not timed:
            return None
        state, own = max(timed, key=lambda pair: list(pair[0]["merit"]))

        def table(parts: Iterable[list[float]], width: int) -> Floats:
            rows = np.concatenate([np.array(part, float) for part in (*parts, [])])
            return np.asarray(rows.reshape(-1, width)[np.isfinite(rows).reshape(-1, width).all(1)])

        widths = {"windows": len(WINDOW_FIELDS), "singles": 3, "waits": 1, "edges": 3}
        rows, singles, waits, edges = (
            table((line.pop(key, []) for line in own), width) for key, width in widths.items()
        )
        pieces = [line.pop("curves", {}) for line in own]
        curves = {
            name: table((piece.get(name, []) for piece in pieces), 3)
            for name in dict.fromkeys(chain(*pieces, state.get("nan_from", ())))
        }
        known = {each.name for each in fields(Given)} - {"from_log"}
        facts = {
            name: value
            for name, value in state["facts"].items()
            if name in known and (isinstance(value, str | bool) or 0 < value < 1e15)
        }
        return cls(
            CONVERTER.structure(state, LogInfo),
            Given(**facts, from_log=frozenset(facts)),
            _with_ends(rows),
            _weighted(singles),
            _weighted(waits),
            curves,
            {int(number): (began, tail) for number, began, tail in edges.tolist()},
        )

    @property
    def is_timed(self) -> bool:
        """False for a log that gives curves only. Each of its attempts is one window of 0 s."""
        return bool(self.rows[:, END + 1 :].any())

    @property
    def attempts(self) -> list[LogAttempt]:
        numbers, starts = np.unique(self.rows[:, ATTEMPT], return_index=True)
        parts = np.split(self.rows, starts[1:])
        return [LogAttempt(self, int(n), rows) for n, rows in zip(numbers, parts, strict=True)]

    @property
    def span(self) -> Span:
        first = self.rows[0, END] - self.rows[0, END + 1 :].sum()
        return Span(float(first), float(max(self.rows[:, END].max(), first)))

    def shifted(self, seconds: float) -> "StoredLog":
        rows = self.rows.copy()
        rows[:, END] += seconds
        edges = {n: (began and began + seconds, tail) for n, (began, tail) in self.edges.items()}
        return replace(self, rows=rows, edges=edges)

    def begun_at(self, time: float | None) -> "StoredLog":
        """Moves the first attempt's start back to `time`, the first timestamp in the file.

        A time that is implausibly long before the first step is ignored.
        """
        first = int(self.rows[0, ATTEMPT])
        began, tail = self.edges.get(first, (0.0, 0.0))
        if time and 0 < self.span.start - time < MAX_START_UP_SECONDS:
            return replace(self, edges=self.edges | {first: (min(time, began or time), tail)})
        return self


def _warned(run: Run, warning: str) -> Run:
    return replace(run, warnings=(*run.warnings, warning))


def _weighted(points: Floats) -> Floats:
    """Adds a column with the number of records that each downsampled point stands for."""
    return np.column_stack([points, 2.0 ** (np.arange(len(points)) // KEPT_IN_FULL)])


def _with_ends(rows: Floats) -> Floats:
    """Fills in the windows' end times, counting back from the next known end.

    An end counts as unknown if it is missing, or if a coarse clock or buffered output made it equal
    to the next.
    """
    ends, total = rows[:, END], np.cumsum(rows[:, END + 1 :].sum(axis=1))
    is_known = (ends > clock.EARLIEST) & (ends < clock.LATEST)
    is_known[:-1] &= ends[:-1] != ends[1:]
    known = np.flatnonzero(is_known)
    if not len(known):
        rows[:, END] = total
        return rows
    later = known[np.minimum(np.searchsorted(known, np.arange(len(rows))), len(known) - 1)]
    rows[:, END] = ends[later] - (total[later] - total)
    for part in np.split(rows, np.flatnonzero(np.diff(rows[:, ATTEMPT])) + 1):
        # A clock that was set back would make time run backwards.
        part[:, END] = np.maximum.accumulate(part[:, END])
    return rows
