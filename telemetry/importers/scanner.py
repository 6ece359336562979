"""Hands a text to every reader, and gives what they found as the lines of a stored file."""

from collections.abc import Iterator
from typing import Any

from telemetry.importers.clock import dated
from telemetry.importers.context import Context
from telemetry.importers.formats import COUNTER_READERS, STEP_READERS
from telemetry.importers.launchers import Launchers
from telemetry.importers.log import Log
from telemetry.importers.reader import CounterReader, Reader, StepReader
from telemetry.importers.steps.pattern import Pattern

HEAD = 4 << 20  # Characters in which a format's preamble is looked for before it has any record.
SURE_RECORDS = 200


class Scanner:
    def __init__(self, context: Context, wants_counters: bool = True) -> None:
        self.context = context
        kinds = (Pattern,) if context.pattern else STEP_READERS
        self.step_readers: list[StepReader] = [kind(context) for kind in kinds]
        self.counter_readers: list[CounterReader] = [
            kind(context) for kind in COUNTER_READERS if wants_counters
        ]
        self._launchers = Launchers(context)
        self._characters = 0
        self._told: dict[int, dict[str, Any]] = {}

    def read(self, block: str) -> None:
        if not block:
            return
        if not self._characters:
            self.context.began = next(dated(block, self.context.zone), None)
        is_head = self._characters < HEAD
        self._characters += len(block)
        readers: list[Reader] = [*self.step_readers, *self.counter_readers]
        self._launchers.read(block)
        for reader in readers:
            if is_head or reader.has_records or (reader.sign and reader.sign in block):
                reader.read(block)
        self.context.earlier.append(block)
        self._drop_outranked()

    def _drop_outranked(self) -> None:
        sure = [log.priority for _, log in self._logs() if log.window_count >= SURE_RECORDS]
        if sure:
            self.step_readers = [
                reader
                for reader in self.step_readers
                if reader.priority + reader.has_records > max(sure) and reader.priority >= max(sure)
            ]

    def _logs(self) -> list[tuple[StepReader, Log]]:
        return [(reader, log) for reader in self.step_readers for log in reader.logs if log.records]

    def finish(self) -> None:
        for reader in (*self.step_readers, *self.counter_readers):
            reader.finish()
        for _, log in self._logs():
            log.close()

    def best(self) -> tuple[StepReader, Log] | None:
        return max(self._logs(), key=lambda pair: pair[1].merit, default=None)

    def line(self, reader: StepReader, log: Log, is_last: bool) -> dict[str, Any]:
        """What has changed in one log since the last call."""
        log.damaged = reader.damaged
        state = log.state() | {"facts": self.context.facts | reader.facts | log.facts}
        told = self._told.setdefault(id(log), {"log": len(self._told)})
        changes = {key: value for key, value in state.items() if told.get(key) != value}
        told |= changes
        changes |= log.take(is_last)
        return changes and {"log": told["log"]} | changes

    def lines(self, is_last: bool) -> Iterator[dict[str, Any]]:
        """Of every log, as it is too early to say which is best."""
        return filter(None, (self.line(reader, log, is_last) for reader, log in self._logs()))
