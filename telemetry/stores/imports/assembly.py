"""Builds a `Run` from imported files.

The steps come from profiler traces if there are any, or else from the best log. Logs add curves
and facts, and captures add the counters of the time that they share with the steps.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from telemetry.importers import clock
from telemetry.models.counters import Counters, Span, overlap
from telemetry.models.given import Given
from telemetry.models.run import Curve, Node, Rank, Run, no_windows
from telemetry.models.traced import TracedRank
from telemetry.stores.attempts import attempt_number
from telemetry.stores.imports.captures import StoredCapture
from telemetry.stores.imports.imported_files import DATED, C, ImportedPart, ImportHeader
from telemetry.stores.imports.nodes import (
    UNNAMED,
    CapturePart,
    build_node,
    captures_during,
    name_nodes,
    stated_node,
)
from telemetry.stores.imports.placement import Part
from telemetry.stores.imports.settings import with_settings
from telemetry.stores.imports.traces import StoredTrace
from telemetry.stores.logs import DATA, LogAttempt, StoredLog, merge_curves
from telemetry.stores.traces import NamedTrace, join_traces, windows_of


@dataclass(frozen=True)
class Assembly:
    run_id: str
    parts: list[Part]  # Placed in time, in the order of their import.
    settings: tuple[ImportHeader, ...] = ()  # Of the files that have any, with or without parts.

    def run(self, attempt: int | None) -> Run:
        """Builds an attempt, by default the newest. A run with traces has only one."""
        traces, warnings = self.traces
        count = 1 if traces else max(len(self.log_attempts), 1)
        number = attempt_number(self.run_id, attempt, count)
        run = Run(self.run_id, (), (), 0, no_windows(), number, count, tuple(warnings))
        run = replace(run, is_wrapped=False, is_imported=True)
        if traces:
            return with_settings(self._from_traces(run, traces), self.settings, self.settings)
        if not self.log_attempts:
            return with_settings(self._from_counters(run), self.settings, self.settings)
        of_job = [*(h for h in self.settings if not h.has_steps), *self.logged_settings(number)]
        return with_settings(self._from_log(run, number), of_job, self.settings)

    def logged_settings(self, number: int) -> list[ImportHeader]:
        """Returns the headers of the logs that tell of an attempt, ending with its own log's.

        A file's settings are those of its last start, so its earlier attempts have none.
        """
        own, attempt = self.log_attempts[number - 1]
        if attempt.number != own.content.attempts[-1].number:
            return []
        beside = (p for p in self.logs if p is not own and overlap(p.span, attempt.stepping) > 0)
        return [part.header for part in (*beside, own) if part.header.settings]

    @cached_property
    def node_names(self) -> dict[Part, str]:
        """The node of each capture and rank."""
        return name_nodes(self.parts)

    @cached_property
    def traces(self) -> tuple[tuple[TracedRank, ...], list[str]]:
        """A trace for each rank, and warnings. A file that was rewritten just replaces itself."""
        parts = {part.header.path: part for part in self.parts_with(StoredTrace)}.values()
        return join_traces(
            [NamedTrace(p.name, replace(p.content.trace, host=stated_node(p))) for p in parts]
        )

    def _from_traces(self, run: Run, traces: Sequence[TracedRank]) -> Run:
        first = self.parts_with(StoredTrace)[0]
        ranks = tuple(Rank(t.rank, t.host or self.node_names[first], t.device) for t in traces)
        span = _covering(traces)
        used, warnings = captures_during(self.parts_with(StoredCapture), first, span)
        # A node with ranks is timed by its own clock.
        spans = {
            name: _covering(t for t, rank in zip(traces, ranks, strict=True) if rank.node == name)
            for name in dict.fromkeys(rank.node for rank in ranks)
        }
        spans |= {name: span for name in self._spans_by_node(used) if name not in spans}
        run = replace(
            run,
            nodes=self._nodes(spans, used),
            ranks=ranks,
            world_size=traces[0].world_size or traces[-1].rank + 1,
            windows=pd.concat(map(windows_of, traces), ignore_index=True),
            warnings=(*run.warnings, *warnings),
            setup=traces[0].setup,
            traces=tuple(traces),
            has_traced_steps=True,
        )
        if shared := [overlap(each.stepping, span) for _, each in self.log_attempts]:
            return self.with_logged_values(run, shared.index(max(shared)) + 1)
        return run

    def _from_log(self, run: Run, number: int) -> Run:
        part, own = self.log_attempts[number - 1]
        if not part.content.is_timed and self.parts_with(StoredCapture):
            return self.with_logged_values(self._from_counters(run), number)
        used, warnings = captures_during(self.parts_with(StoredCapture), part, own.stepping)
        names = [self.node_names[each] for each in used]
        name = part.header.node or next(iter(names), UNNAMED)
        nodes = self._nodes(dict.fromkeys([name, *names], own.span), used)
        run = replace(run, nodes=nodes, warnings=tuple(warnings))
        return own.as_steps_of(self.with_logged_values(run, number), name)

    def _from_counters(self, run: Run) -> Run:
        if not (captures := self.parts_with(StoredCapture)):  # It has only NCCL's output.
            time = max(header.began or header.written for header in self.settings)
            return replace(run, nodes=(Node(UNNAMED, Span(time, time), Counters({})),))
        base = max(captures, key=lambda each: (each.clock != clock.NONE, each.span.seconds))
        used, warnings = captures_during(captures, base, base.span)
        nodes = self._nodes(self._spans_by_node(used), used)
        return replace(run, nodes=nodes, warnings=tuple(warnings))

    def parts_with(self, kind: type[C]) -> list[ImportedPart[C]]:
        found = [part for part in self.parts if isinstance(part.content, kind)]
        return cast(list[ImportedPart[C]], found)

    def _spans_by_node(self, parts: Iterable[Part]) -> dict[str, Span]:
        on_node: dict[str, list[Part]] = {}
        for part in parts:
            on_node.setdefault(self.node_names[part], []).append(part)
        return {name: _covering(own) for name, own in on_node.items()}

    def _nodes(self, spans: dict[str, Span], captures: list[CapturePart]) -> tuple[Node, ...]:
        return tuple(
            build_node(name, span, (p.content for p in captures if self.node_names[p] == name))
            for name, span in spans.items()
        )

    @cached_property
    def logs(self) -> list[ImportedPart[StoredLog]]:
        """The logs, starting with the best source of steps."""
        logs = self.parts_with(StoredLog)
        last_step = max((part.content.info.last_step or 0 for part in logs), default=0)

        def preference(part: ImportedPart[StoredLog]) -> tuple[float, ...]:
            info = part.content.info
            counts_steps = info.unit == "step" and 2 * (info.last_step or 0) >= last_step
            clocks = part.clock in DATED, part.clock not in (clock.NONE, clock.NEARBY)
            waited = part.content.rows[:, DATA].sum()  # The rank that waits most holds up the rest.
            is_timed = part.content.is_timed
            return is_timed, counts_steps, info.has_data_wait, *clocks, waited, info.records

        return sorted(logs, key=preference, reverse=True)

    @cached_property
    def log_attempts(self) -> list[tuple[ImportedPart[StoredLog], LogAttempt]]:
        """The attempts of all logs in the best log's format, oldest first and each only once."""
        kept: list[tuple[ImportedPart[StoredLog], LogAttempt]] = []
        for part in self.logs:
            if part.content.info.reader == self.logs[0].content.info.reader:
                known = [each for _, each in kept]
                new = [a for a in part.content.attempts if not any(_is_same(a, b) for b in known)]
                kept += [(part, attempt) for attempt in new]
        is_one_file = len({part for part, _ in kept}) < 2
        return kept if is_one_file else sorted(kept, key=lambda pair: pair[1].stepping.start)

    def with_logged_values(self, run: Run, number: int) -> Run:
        """Adds the logs' facts and curves, as of one of their attempts."""
        given = Given()
        for part in (*reversed(self.logs), self.log_attempts[number - 1][0]):
            given = given.overridden_by(part.content.given)
        return replace(run, given=given, curves=self._curves(number))

    def _curves(self, number: int) -> tuple[Curve, ...]:
        """Returns an attempt's curves, with those that logs in other formats add to them."""
        *earlier, own = (attempt for _, attempt in self.log_attempts[:number])
        curves = own.curves(earlier)
        for log in (part.content for part in self.logs):
            if log.info.reader != own.log.info.reader and log.info.unit == "step":
                attempts = log.attempts
                shared = [overlap(Span(*each.steps), Span(*own.steps)) for each in attempts]
                best = len(shared) - 1 - int(np.argmax(shared[::-1]))
                curves = merge_curves(curves, attempts[best].curves(attempts[:best]))
        return curves


def _covering(parts: Iterable[Part | TracedRank]) -> Span:
    times = [time for part in parts for time in part.span]
    return Span(min(times), max(times))


def _is_same(one: LogAttempt, other: LogAttempt) -> bool:
    """Returns whether two logs tell of one attempt, as two ranks or two copies of a file do."""
    shorter = min(one.stepping.seconds, other.stepping.seconds)
    if overlap(one.stepping, other.stepping) > shorter / 2:
        # With no clock, files that were copied together all seem to have ended at once.
        return one.log.info.clock != clock.NONE or one.steps[0] == other.steps[0]
    count = min(len(one.rows), len(other.rows)) - 1  # A log that has grown since.
    return count > 0 and np.array_equal(one.rows[:count, 4:], other.rows[:count, 4:])
