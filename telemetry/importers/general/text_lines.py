"""Reads steps from any lines of text that repeat with a step number on them.

iter 20: loss 2.8028, time 49.52ms, mfu 11.00%
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import ClassVar

from telemetry.importers import cells, names
from telemetry.importers.context import Context
from telemetry.importers.general import shapes
from telemetry.importers.general.durations import Setting
from telemetry.importers.general.evaluation import Evaluation
from telemetry.importers.general.reading import COUNT, MEAN, PREFIX, TOTAL, Reading, Row
from telemetry.importers.general.rows import StepRows
from telemetry.importers.general.shapes import Shape
from telemetry.importers.general.timing_lines import TimingLines
from telemetry.importers.reader import GENERIC, StepReader

WORDS = ("loss", "step", "iter", "epoch", "batch", "update", "acc", "cost", "ppl", "_time")
MAX_FAMILIES, MAX_EARLY_VALUES = 30, 100
MAY_NOT_BE_TRAINING = "The lines of its steps hold no loss or score. Check that they are training."
# Lines that other readers know better: progress bars, Keras's among them, and JSON.
OF_OTHER_READERS = re.compile(r'\d%\||\d\d:\d\d<|\d/\d+ (\[[=>.]+\]|━|- \d+s )|% ━|\{"|^\s*"')
# An indented line belongs to the line before, if it is one value or opens with a step's time.
CONTINUATION = re.compile(
    r"\n[ \t]+(?=[A-Za-z][\w/ ()@.-]{0,80}(?:=|: )[-+\d.,eE]+ ?(?:\n|m?s/(?:iter|step|batch)\b))"
)


class TextLines(StepReader):
    """Each kind of line is a log of its own, and the one that covers the most time is used.

    A framework's reader extends this with `record`, which picks out its one kind of line, and with
    `@on` and `@fact` methods for whatever else the framework prints.
    """

    name = "text log"
    priority = GENERIC
    record: ClassVar[str] = ""  # An expression that its lines of steps match.
    markers: ClassVar[tuple[str, ...]] = ()  # Text that they have, if not `signature`.
    columns: ClassVar[dict[str, str]] = {}  # Its fields' meanings, where labels do not tell.
    timed_by: ClassVar[str | None] = None  # Which to trust, if its lines have both kinds of time.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._named = frozenset(names.words(each.partition("=")[2]) for each in context.columns)
        self._named -= {""}
        self._record = re.compile(self.record)
        self._families: dict[tuple[str, ...], StepRows] = {}
        self._evaluation, self._timing_lines = Evaluation(), TimingLines()
        self._early_values: list[tuple[str, float]] = []
        self._newest: tuple[StepRows, Shape, list[str]] | None = None  # A line of the most usual.
        self._quick: tuple[StepRows, Shape, re.Pattern[str], list[str]] | None = None
        self._block = ""
        self._epoch: str | None = None  # As the last line that had one printed it.
        self._wordings: defaultdict[StepRows, set[str]] = defaultdict(set)  # Of the first rows.
        self._singly = self._in_bulk = 0  # The last block's lines, by how they were read.
        if self.record:
            self._families[()] = self._new_family()
        else:
            self.logs.clear()

    def before_record(self, step: int, time: float | None) -> None:
        """Lets a framework's reader end a pause that the coming record includes."""

    def on_record(self, row: Row, step: int, time: float | None) -> None:
        """Lets a framework's reader see a record. Those amid a regular stretch are not shown."""

    def row_of(self, shape: Shape, parts: list[str]) -> dict[str, str]:
        return shape.row(parts)

    @property
    def has_records(self) -> bool:
        return any(rows.seen and not rows.is_useless for rows in self._families.values())

    def read(self, block: str) -> None:
        self.unclaimed, self._singly, self._in_bulk = None, 0, 0
        if not self._quick:
            for _, action in self._actions(block):
                action()
        else:
            self._read_quickly(block)
        for rows in self._families.values():
            rows.end_block()
        self._learn_quick_pattern()

    def _read_quickly(self, block: str) -> None:
        """Takes the lines of the usual shape as columns, and only the others one at a time."""
        assert self._quick
        rows, _, pattern, fields = self._quick
        parts, width = pattern.split("\n" + block), len(fields) + 1
        columns = {name: parts[place::width] for place, name in enumerate(fields, 1)}
        between = parts[::width]
        self._in_bulk = len(between) - 1
        self.unclaimed = "".join(between)
        actions, done = self._actions(self.unclaimed), 0
        ends = list(accumulate(map(len, between))) if actions else []
        for place, action in (*actions, (None, None)):
            before = len(between) - 1 if place is None else bisect_right(ends, place)
            if (before := min(before, len(between) - 1)) > done:
                self._end_evaluation()
                rows.add_all(columns, done, before)
                done = before
            if action:
                action()

    def _learn_quick_pattern(self) -> None:
        newest, self._newest = self._newest, None
        if not newest or self.context.arrival or (self._quick and self._quick[1] is newest[1]):
            return
        if self._timing_lines.are_in_use and not self._quick:
            return  # The rows are made of several lines.
        rows, shape, parts = newest
        is_stale = not self._quick or self._singly > self._in_bulk
        if (reading := rows.reading) and is_stale:
            used = [reading.step, reading.epoch, *reading.timestamp, *shape.curves, *rows.named]
            used += [each.name for each in (reading.seconds, reading.elapsed, reading.data) if each]
            wanted = {f"{name}{suffix}" for name in used for suffix in ("", MEAN, TOTAL)}
            pattern, fields = shape.pattern(parts, wanted)
            self._quick = rows, shape, re.compile(pattern), fields

    def _actions(self, text: str) -> list[tuple[int, Callable[[], None]]]:
        """Returns what to do for each line of interest, by its place in the text."""
        self._block = text
        # Until the first rows are understood, it is not known whether the job has restarted.
        is_head = self.context.is_head or not all(r.reading for r in self._families.values())
        rules = [rule for rule in self.rules if is_head or not rule.is_fact]
        actions: list[tuple[int, Callable[[], None]]] = [
            (place, partial(self._in_order, partial(self.handle, rule, found)))
            for place, found, rule in self.matches(rules, text)
        ]
        actions += [(at, partial(self._line, line, at)) for at, line in self._lines(text)]
        return sorted(actions, key=itemgetter(0))

    def _in_order(self, action: Callable[[], None]) -> None:
        self._families[()].in_order(action)

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        """Yields the lines that may hold a step or a loss, each with its place."""
        if self.record:
            searched, words = text, self.markers or (self.signature,)
        else:
            text = CONTINUATION.sub(lambda found: "|" * len(found[0]), text)
            searched, words = (
                text.replace("İ", "I").lower(),
                (*WORDS, *(name.split()[0] for name in self._named)),
            )
        spans = {}
        for word in words:
            end = 0
            while (at := searched.find(word, end)) >= 0:
                if (end := searched.find("\n", at)) < 0:
                    end = len(searched)
                spans[end] = at
        for end, at in spans.items():
            line = text[(start := text.rfind("\n", 0, at) + 1) : end]
            head = line[: shapes.MAX_LINE_CHARACTERS]
            if self._record.search(head) if self.record else not OF_OTHER_READERS.search(head):
                yield start, line

    def _line(self, line: str, place: int) -> None:
        shape, parts = shapes.split(line, self._named)
        try:
            if shape:
                self._add(shape, parts, place)
        except (ValueError, ArithmeticError):
            self.damaged += bool(self.record)  # Or else it may have been any other output.

    def _add(self, shape: Shape, parts: list[str], place: int) -> None:
        row = self.row_of(shape, parts)
        if shape.epoch and row[shape.epoch] != self._epoch and not self.record:
            self._name_epoch(row[shape.epoch])
        if shape.evaluation_word or (self._evaluation.has_counted and not shape.counter):
            self._evaluation.add(shape, row)
            if shape.counter and COUNT not in row:
                self._end_evaluation()
            return
        rows = self._family(shape)
        if rows and (shape.curves or rows.seen > 1) and not rows.is_useless:
            self._end_evaluation()
        if not self.record:
            self._share_values(shape, row, rows)
            self._timing_lines.add(shape, row)
        if rows:
            if not rows.seen and not self.clock.read(row[PREFIX]):
                self.anchor(self._block, place, rows.log)
            if not (rows.reading or rows.is_useless):
                self._wordings[rows].add(shape.wording)
            rows.add(row)
            self._singly += 1
            if not self._newest or rows.seen >= self._newest[0].seen:
                self._newest = rows, shape, parts

    def _name_epoch(self, epoch: str) -> None:
        """Tells lines that print no epoch of the next one, so that it is not taken as a restart."""
        before, self._epoch = self._epoch, epoch
        if before is None or cells.number(epoch) == cells.number(before) + 1:
            for rows in self._families.values():
                rows.in_order(rows.announce_epoch)

    def _family(self, shape: Shape) -> StepRows | None:
        if self.record:
            return self._families[()]
        if not (key := shape.family) and self.context.columns:
            key = tuple(name for _, name in shape.fields[:2])
        if key and key not in self._families:
            if len(self._families) >= MAX_FAMILIES:
                least = min(self._families, key=lambda each: self._families[each].seen)
                self._wordings.pop(self._families[least], None)
                self.logs.remove(self._families.pop(least).log)
            self.log = self.new_log()
            self._families[key] = self._new_family()
            for name, value in self._early_values:
                self.log.value(name, value)
        return self._families.get(key)

    def _new_family(self) -> StepRows:
        setting = Setting(is_text=True, timed_by=self.timed_by)
        rows = StepRows(self.context, self.log, setting)
        rows.named = self.columns | rows.named
        rows.accepts = partial(self._accepts, rows)
        rows.before_record, rows.on_record = self.before_record, self.on_record
        return rows

    def _accepts(self, rows: StepRows, reading: Reading) -> bool:
        """Returns whether a kind of line is of training, and not of a download, say."""
        if self.record or reading.step is None:
            return reading.step is not None
        has_duration = bool(reading.seconds or reading.elapsed)
        is_named = reading.step != COUNT and "batch" not in reading.step.lower()
        rows.log.weight = (
            (4.0 if reading.has_loss else 1.0 if reading.has_curves or has_duration else 0.1)
            * (8.0 if reading.data else 1.5 if has_duration else 1.0)
            * (0.5 if reading.step == COUNT and not reading.epoch else 1.0)  # It may be the epoch.
            * (1.0 if reading.unit == "step" else 0.25)
        )
        rows.log.note(reading.summary())
        if reading.has_curves:
            return reading.is_rising
        # The steps of a build or a script each say something else. A loop repeats its words.
        is_loop = 2 * len(self._wordings.pop(rows, ())) <= rows.seen + 1
        if reading.unit == "step" and not (reading.data or reading.epoch):
            rows.log.note(MAY_NOT_BE_TRAINING)
        is_clocked = reading.is_timed or self.context.arrival
        return bool(reading.is_rising and is_loop and is_clocked and (is_named or reading.epoch))

    def _share_values(self, shape: Shape, row: Row, own: StepRows | None) -> None:
        """Gives a line's curves to the other kinds of line, which may be the ones with times."""
        for name in shape.curves:
            value = cells.number(row[name])
            is_evaluation = names.is_evaluation(name)
            if is_evaluation and len(self._early_values) < MAX_EARLY_VALUES:
                self._early_values += [(name, value)] * all(
                    rows.seen < 2 for rows in self._families.values()
                )
            for rows in self._families.values():
                if rows is not own and rows.seen and not rows.is_useless:
                    rows.in_order(partial(rows.add_value_from_elsewhere, name, value, row))

    def _end_evaluation(self) -> None:
        if ended := self._evaluation.end():
            for rows in self._families.values():
                rows.in_order(partial(rows.add_evaluation, *ended))

    def finish(self) -> None:
        self._end_evaluation()
        for rows in self._families.values():
            rows.finish()
        families = sorted(self._families.values(), key=lambda rows: rows.seen, reverse=True)
        self.question = next((rows.question for rows in families if rows.question), None)
        self.damaged += max(families, key=lambda rows: rows.log.merit).damaged if families else 0
