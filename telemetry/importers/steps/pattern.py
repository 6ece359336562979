"""Lines that match the user's regular expression, whose groups are named as columns are."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from telemetry.importers.context import Context
from telemetry.importers.general.reading import PREFIX
from telemetry.importers.general.tables import TableReader
from telemetry.importers.reader import MAX_PREFIX_LENGTH, USER_PATTERN
from telemetry.importers.steps.columns import role_of
from telemetry.importers.text import RefusedError

# Characters of a line. With a leading `.*`, the time grows as their square.
MAX_SEARCHED_CHARACTERS = 4096
MAX_CPU_SECONDS = 3.0  # For a block, which takes a sound pattern a few milliseconds.


class Pattern(TableReader):
    name = "pattern"
    signature = "\n"
    priority = USER_PATTERN

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pattern = re.compile(context.pattern or "")
        for group in self._pattern.groupindex:
            role = role_of(group)
            if role and role.name == "time" and role.unit:  # Such as `seconds` or `ms`.
                self.rows.named.setdefault(group, "step_time")
            elif role and role.name == "seconds":
                self.rows.named.setdefault(group, group)
        self._is_stuck = False
        self.refusal_reason = "no line matches --pattern"

    def read(self, block: str) -> None:
        if self._is_stuck:  # Beside a running job, it must not keep a core busy.
            return
        self._is_stuck = True
        with _cpu_time_limit(MAX_CPU_SECONDS):
            matches = [
                self._pattern.search(line, 0, MAX_SEARCHED_CHARACTERS) for line in block.split("\n")
            ]
        self._is_stuck = False
        for found in filter(None, matches):
            self.refusal_reason = (
                "lines match --pattern, but tell no time. Add a group called timestamp, seconds, "
                "ms or elapsed"
            )
            before = found.string[: found.start()][:MAX_PREFIX_LENGTH]
            if not self.rows.seen and not self.clock.read(before):
                self.anchor(block, block.find(found.string), self.log)
            self.rows.add({**found.groupdict(), PREFIX: before})
        self.end_block()

    def finish(self) -> None:
        reason = self.refusal_reason
        super().finish()
        self.refusal_reason = self.refusal_reason if self.rows.unreadable_time else reason


@contextmanager
def _cpu_time_limit(cpu_seconds: float) -> Iterator[None]:
    """Raises RefusedError if the block uses too much CPU time.

    Only a signal can stop a regular expression search, so this works only in the main thread.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def refuse(*_: object) -> None:
        raise RefusedError(
            "--pattern takes too long on it. Avoid repeats that can match the same text, as in "
            "(.*)+ or .*.*"
        )

    earlier = signal.signal(signal.SIGVTALRM, refuse)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
