"""Hands a text to every reader, and gives what they found as the lines of a stored file."""

from collections.abc import Iterator
from typing import Any

from telemetry.importers.clock import dated_times
from telemetry.importers.context import Context
from telemetry.importers.counters import COUNTER_READERS
from telemetry.importers.formats import STEP_READERS
from telemetry.importers.launchers import Launchers
from telemetry.importers.log import StepLog
from telemetry.importers.reader import GENERIC, CounterReader, StepReader
from telemetry.importers.steps.pattern import Pattern
from telemetry.importers.text import RefusedError

HEAD = 16 << 20  # Characters in which every reader looks for all that it knows.
HEAD_OF_RESTART = 1 << 20
WINDOWS_TO_OUTRANK = 200
FIRST_PIECES = 1 << 15  # Characters.


class Scanner:
    def __init__(self, context: Context, wants_counters: bool = True) -> None:
        self.context = context
        kinds = (Pattern,) if context.pattern else STEP_READERS
        self.step_readers: list[StepReader] = [kind(context) for kind in kinds]
        self.counter_readers: list[CounterReader] = [
            kind(context) for kind in COUNTER_READERS if wants_counters
        ]
        self._launchers = Launchers(context)
        self._leader: StepReader | None = None  # Of the best log that has plenty of windows.
        self._head_left = HEAD
        self._written_state: dict[int, dict[str, Any]] = {}

    def read(self, block: str) -> None:
        if block and not self.context.earlier:
            self.context.began = next(dated_times(block, self.context.zone), None)
            # Readers are slow until they know the log, which a small piece is enough for.
            while (end := block.find("\n", FIRST_PIECES) + 1) and self._leader is None:
                self._read(block[:end])
                block = block[end:]
        if block:
            self._read(block)

    def _read(self, block: str) -> None:
        context = self.context
        context.is_head, context.has_restarted = self._head_left > 0, False
        self._head_left -= len(block)
        whole = block
        if leader := self._leader:
            leader.read(block)
            block = block if leader.unclaimed is None else leader.unclaimed
        if context.is_head:
            self._launchers.read(block)
        for reader in (*self.step_readers, *self.counter_readers):
            if reader is not leader and (
                context.is_head
                or reader.has_records
                or (reader.signature and reader.signature in block)
            ):
                reader.read(block)
        if context.has_restarted and not context.is_head:  # It may be of another size now.
            self._head_left = HEAD_OF_RESTART
            for reader in (self._launchers, *self.step_readers):
                reader.apply([rule for rule in reader.rules if rule.is_fact], block)
        context.earlier.append(whole)
        self._drop_outranked()

    def _drop_outranked(self) -> None:
        """Once one log has plenty of windows, drops the readers that cannot do better.

        Those have a lower priority, or the same and no records. A bar that ran before training
        must not rule out the general reader, so that stays for the head of the file.
        """
        sure = [pair for pair in self._logs() if pair[1].window_count >= WINDOWS_TO_OUTRANK]
        if sure:
            self._leader, log = max(sure, key=lambda pair: pair[1].merit)
            is_open = self.context.is_head and log.priority == GENERIC
            self.step_readers = [
                reader
                for reader in self.step_readers
                if (reader.priority, reader.has_records or is_open) >= (log.priority, True)
            ]

    def _logs(self) -> list[tuple[StepReader, StepLog]]:
        return [(reader, log) for reader in self.step_readers for log in reader.logs if log.records]

    def finish(self) -> None:
        """Ends the text. Raises RefusedError if its steps' times can be read in two ways."""
        for reader in (*self.step_readers, *self.counter_readers):
            reader.finish()
        for _, log in self._logs():
            log.close()
        # A bar with no loss beside it may be of anything, and does not settle a question.
        timed = [log for _, log in self._logs() if log.seconds]
        if not any(log.priority > GENERIC or log.weight > 1 for log in timed):
            for reader in self.step_readers:
                if reader.question:
                    raise RefusedError(reader.question)

    def best(self) -> tuple[StepReader, StepLog] | None:
        return max(self._logs(), key=lambda pair: pair[1].merit, default=None)

    def line(self, reader: StepReader, log: StepLog, is_last: bool) -> dict[str, Any]:
        """Returns a line to store, with what has changed in one log since the last call."""
        log.damaged = reader.damaged
        state = log.state() | {"facts": self.context.facts | reader.facts | log.facts}
        written = self._written_state.setdefault(id(log), {"log": len(self._written_state)})
        changes = {key: value for key, value in state.items() if written.get(key) != value}
        written |= changes
        changes |= log.take(is_last)
        return changes and {"log": written["log"]} | changes

    def lines(self, is_last: bool) -> Iterator[dict[str, Any]]:
        """Returns such a line for every log, since the best is not known while a job runs."""
        yield from self._launchers.lines()
        yield from filter(None, (self.line(reader, log, is_last) for reader, log in self._logs()))
