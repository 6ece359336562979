"""Puts a run together from imported files. Counters from another time are left out, and named."""

import shlex
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from collectors.metrics import Series
from telemetry.importers import clock
from telemetry.models.counters import Counters, Span, Trace, overlap
from telemetry.models.given import Given
from telemetry.models.run import Curve, Node, Run, no_windows
from telemetry.stores.attempts import attempt_number
from telemetry.stores.imports.imported_files import DATED, GIVEN, Source, StoredCapture
from telemetry.stores.imports.logs import DATA, LogAttempt, StoredLog, merge_curves
from telemetry.text.units import duration

UNNAMED = "node"
WIDEST_ZONES = 26 * 3600
ZONE_STEP = 1800


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


@dataclass(frozen=True)
class Assembly:
    run_id: str
    sources: list[Source]  # Aligned, in the order of their import.

    @cached_property
    def logs(self) -> list[tuple[Source, StoredLog]]:
        """First the one that gives the steps."""
        logs = [(s, s.content) for s in self.sources if isinstance(s.content, StoredLog)]
        most = max((log.state["last_step"] for _, log in logs), default=0)

        def merit(pair: tuple[Source, StoredLog]) -> tuple[float, ...]:
            source, state = pair[0], pair[1].state
            counts_steps = state["unit"] == "step" and 2 * state["last_step"] >= most
            clocks = source.clock in DATED, source.clock not in (clock.NONE, clock.NEARBY)
            waited = pair[1].rows[:, DATA].sum()  # The rank that waits most holds up the rest.
            return counts_steps, state["has_data_wait"], *clocks, waited, state["records"]

        return sorted(logs, key=merit, reverse=True)

    @cached_property
    def attempts(self) -> list[tuple[Source, LogAttempt]]:
        """Of logs in the first one's format. Those that ran at once are ranks or copies."""
        kept: list[tuple[Source, LogAttempt]] = []
        for source, log in self.logs:
            if log.state["reader"] == self.logs[0][1].state["reader"]:
                known = [each for _, each in kept]
                new = [a for a in log.attempts if not any(_is_same(a, b) for b in known)]
                kept += [(source, attempt) for attempt in new]
        is_one_file = len({source for source, _ in kept}) < 2
        return kept if is_one_file else sorted(kept, key=lambda pair: pair[1].stepping.start)

    @cached_property
    def captures(self) -> list[tuple[str, Source, StoredCapture]]:
        """Each with its node: the one given, or the one it names, or else the only one."""
        found = [(s, s.content) for s in self.sources if isinstance(s.content, StoredCapture)]
        names = {s: s.header["node"] or capture.state["host"] for s, capture in found}
        known = {*names.values(), *(source.header["node"] for source, _ in self.logs)} - {None}
        named: list[tuple[str, Source, StoredCapture]] = []
        for source, capture in found:
            own = PurePath(source.name).name.removesuffix(".gz").rsplit(".", 1)[0]
            name = names[source] or (next(iter(known), UNNAMED) if len(known) < 2 else own)
            rivals = (
                other
                for its_name, other, its in named
                if its_name == name and its.state["capture"] == capture.state["capture"]
            )
            if not source.header["node"] and any(_is_beside(source, other) for other in rivals):
                name = own if all(own != each[0] for each in named) else source.name
            named.append((name, source, capture))
        return named

    def run(self, attempt: int | None) -> Run:
        number = attempt_number(self.run_id, attempt, max(len(self.attempts), 1))
        run = Run(self.run_id, (), (), 0, no_windows(), number, len(self.attempts) or 1)
        run = replace(run, is_wrapped=False, is_imported=True)
        if not self.attempts:
            return self._of_counters(run)
        source, own = self.attempts[number - 1]
        used, warnings = self._overlapping(source, own.stepping)
        name = source.header["node"] or next((each[0] for each in used), UNNAMED)
        names = dict.fromkeys([name, *(each[0] for each in used)])
        given = Given()
        for _, log in reversed(self.logs):
            given = given.overridden_by(log.given)
        run = replace(
            run,
            nodes=tuple(_node(each, own.span, used) for each in names),
            warnings=tuple(warnings),
            given=given.overridden_by(own.log.given),
            curves=self._curves(number),
        )
        return own.as_steps_of(run, name)

    def _of_counters(self, run: Run) -> Run:
        sources = [source for _, source, _ in self.captures]
        first = max(sources, key=lambda each: (each.clock != clock.NONE, each.span.seconds))
        used, warnings = self._overlapping(first, first.span)
        spans: dict[str, list[float]] = defaultdict(list)
        for name, source, _ in used:
            spans[name] += source.span
        nodes = (_node(name, Span(min(ends), max(ends)), used) for name, ends in spans.items())
        return replace(run, nodes=tuple(nodes), warnings=tuple(warnings))

    def _overlapping(
        self, base: Source, span: Span
    ) -> tuple[list[tuple[str, Source, StoredCapture]], list[str]]:
        used, warnings = [], []
        for name, source, capture in self.captures:
            shared = overlap(source.span, span)
            if source is base or (source.is_placed and base.is_placed and shared > 0):
                used.append((name, source, capture))
                if shared < min(span.seconds, source.span.seconds) / 2:
                    warnings.append(
                        f"{source.name} shares only {duration(shared)} with {base.name}. If their "
                        "clocks or zones differ, import it again with --start or --zone."
                    )
            else:
                warnings.append(_apart(source, base, span))
        for source in dict.fromkeys([base, *(each[1] for each in used)]):
            if source.assumed and any(each[1] is not base for each in used):
                warnings.append(
                    f"{source.name} is placed in time by assumption. {source.assumed}. If it did "
                    f"not begin at {when(source.span.start)}, import it again with --start."
                )
        return used, warnings

    def _curves(self, number: int) -> tuple[Curve, ...]:
        *earlier, own = (attempt for _, attempt in self.attempts[:number])
        curves = own.curves(earlier)
        for _, log in self.logs:
            if log.state["reader"] != own.log.state["reader"] and log.state["unit"] == "step":
                attempts = log.attempts
                shared = [overlap(Span(*each.steps), Span(*own.steps)) for each in attempts]
                best = len(shared) - 1 - int(np.argmax(shared[::-1]))
                curves = merge_curves(curves, attempts[best].curves(attempts[:best]))
        return curves


def _is_same(one: LogAttempt, other: LogAttempt) -> bool:
    shorter = min(one.stepping.seconds, other.stepping.seconds)
    if overlap(one.stepping, other.stepping) > shorter / 2:
        # With no clock, files that were copied together all seem to have ended at once.
        return one.log.state["clock"] != clock.NONE or one.steps[0] == other.steps[0]
    count = min(len(one.rows), len(other.rows)) - 1  # A log that has grown since.
    return count > 0 and np.array_equal(one.rows[:count, 4:], other.rows[:count, 4:])


def _is_beside(one: Source, other: Source) -> bool:
    """Two captures of one kind at one time are of two nodes, unless one grew from the other."""
    is_same_file = one.header["path"] == other.header["path"]
    return not is_same_file and overlap(one.span, other.span) > 0


def _apart(source: Source, base: Source, span: Span) -> str:
    def start(of: Source, at: float) -> str:
        return "--start " + shlex.quote(f"{of.name}={when(at).replace(' ', 'T')}")

    unused = f"The counters in {source.name} are not used"
    if not source.is_placed or not base.is_placed:
        blind = base if source.is_placed else source
        return (
            f"{unused}: {blind.name} has no times. If it began with the other files, import it "
            f"again with {start(blind, (source.span if source.is_placed else span).start)} and "
            "--interval."
        )
    text = (
        f"{unused}: they are from {when(source.span.start)} to {when(source.span.end)}, and "
        f"{base.name} from {when(span.start)} to {when(span.end)}."
    )
    gap = (source.span.start + source.span.end - span.start - span.end) / 2
    for unit in (2 * ZONE_STEP, ZONE_STEP):
        shift = round(gap / unit) * unit
        fits = overlap(Span(span.start + shift, span.end + shift), source.span) > 0
        moved = next((s for s in (source, base) if s.clock not in (clock.ZONED, clock.NONE)), None)
        if fits and moved and 0 < abs(shift) <= WIDEST_ZONES and moved.clock != GIVEN:
            offset = moved.header["utc_offset"] + (shift if moved is source else -shift)
            if abs(offset) <= 14 * 3600:
                hours, minutes = divmod(abs(offset) // 60, 60)
                zone = f"{moved.name}=UTC{'-' if offset < 0 else '+'}{hours:02.0f}:{minutes:02.0f}"
                return (
                    f"{text} If their zones differ, import {moved.name} again with "
                    f"--zone {shlex.quote(zone)}. For a clock that is wrong, give --start."
                )
    moved, at = (base, source.span.start) if base.assumed else (source, span.start)
    how = f" {base.name}: {base.assumed}." if base.assumed else ""
    return f"{text}{how} If they began together, import {moved.name} again with {start(moved, at)}."


def _node(name: str, span: Span, used: list[tuple[str, Source, StoredCapture]]) -> Node:
    """Where two captures have one series at one time, the longer is taken."""
    parts: dict[Series, list[Trace]] = defaultdict(list)
    own = (capture for node, _, capture in used if node == name)
    for capture in sorted(own, key=lambda each: -each.span.seconds):
        for series, (times, values) in capture.traces.items():
            first, last = (
                np.searchsorted(times, span.start),
                np.searchsorted(times, span.end, "right"),
            )
            rows = slice(max(first - 1, 0), last + 1)
            others = (trace.times for trace in parts[series])
            if all(times[-1] < each[0] or times[0] > each[-1] for each in others):
                parts[series].append(Trace(times[rows], values[rows]))
    traces = {
        series: Trace(*np.concatenate(sorted(pieces, key=lambda piece: piece.times[0]), axis=1))
        for series, pieces in parts.items()
    }
    return Node(name, span, Counters(traces))
