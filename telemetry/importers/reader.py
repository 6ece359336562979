"""What every reader of a text format is made from."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

from telemetry.importers import clock
from telemetry.importers.capture import Capture
from telemetry.importers.context import Context
from telemetry.importers.log import Log

Match = re.Match[str]
Handler = TypeVar("Handler", bound=Callable[..., None])

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|\.\d+|nan|inf)"
LONGEST_PREFIX = 200
MOST_LOOKS_BACK = 100
# Which log gives the steps where a file holds several, as when Megatron runs on DeepSpeed.
GUESSED, ENGINE, TRAINER, ASKED_FOR = range(4)


class Rule(NamedTuple):
    marker: str
    pattern: re.Pattern[str]
    handle: Callable[[Any, Match], None]
    is_fact: bool


def on(
    pattern: str, marker: str | None = None, is_fact: bool = False
) -> Callable[[Handler], Handler]:
    """Calls the method for each match, in the order of the text.

    A block that lacks the marker is not searched. By default that is the plain text with which
    the pattern starts, which is also what makes a search quick.
    """
    plain = re.match(r"(?:(?:[^\\.^$*+?{\[|(]|\\\W)(?![*?{]))*", pattern)
    assert plain

    def mark(method: Handler) -> Handler:
        text = marker or re.sub(r"\\(.)", r"\1", plain[0])
        rule = Rule(text, re.compile(pattern), method, is_fact)
        method.__dict__.setdefault("rules", []).append(rule)
        return method

    return mark


def fact(pattern: str, marker: str | None = None) -> Callable[[Handler], Handler]:
    """`on`, for what a job prints as it starts. It is not looked for in the rest of a long log."""
    return on(pattern, marker, is_fact=True)


def prefix(found: Match) -> str:
    """What its line holds before a match."""
    start = found.start()
    text = found.string[start - LONGEST_PREFIX if start > LONGEST_PREFIX else 0 : start]
    return text.rpartition("\n")[2]


def count(text: str) -> int:
    return int(text.replace(",", ""))


class Reader:
    name: ClassVar[str]
    sign: ClassVar[str] = ""  # Text without which a block holds no record of this format.
    rules: ClassVar[list[Rule]] = []

    def __init_subclass__(cls) -> None:
        own = (rule for member in vars(cls).values() for rule in getattr(member, "rules", ()))
        cls.rules = [*cls.rules, *own]

    def __init__(self, context: Context) -> None:
        self.context = context
        self.clock = clock.Clock(context.zone, context.written)
        self.damaged = 0
        self.objection: str | None = None  # Why a file that looks like its own gave nothing.

    def read(self, block: str) -> None:
        """Takes whole lines."""
        self.apply([rule for rule in self.rules if self.context.is_head or not rule.is_fact], block)

    def apply(self, rules: list[Rule], block: str) -> None:
        matches = [
            (found.start(), number, found, rule.handle)
            for number, rule in enumerate(rules)
            if rule.marker in block
            for found in rule.pattern.finditer(block)
        ]
        matches.sort()
        for _, _, found, handle in matches:
            try:
                handle(self, found)
            except (ValueError, ArithmeticError):
                self.damaged += 1

    def finish(self) -> None:
        """The text has ended."""

    @property
    def has_records(self) -> bool:
        return False


class CounterReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.capture = Capture(self.name)

    @property
    def has_records(self) -> bool:
        return self.capture.samples > 0

    def sample(self, time: float | None) -> None:
        if time is not None:
            if self.capture.samples and self.capture.clock == clock.NONE:
                time = None  # It is too late to change from numbers to times.
            else:
                self.capture.clock = self.clock.kind
        self.capture.sample(time)


class StepReader(Reader):
    priority: ClassVar[int] = TRAINER

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.logs: list[Log] = []
        self.log = self.new_log()
        self.facts: dict[str, Any] = {}  # By the names of `Given`'s fields.
        self._looks_back = 0

    def new_log(self) -> Log:
        self.logs.append(Log(self.context, self.name, self.priority))
        return self.logs[-1]

    @property
    def has_records(self) -> bool:
        return any(log.records for log in self.logs)

    def time(self, found: Match) -> float | None:
        """What the line's prefix says."""
        return self.clock.read(prefix(found))

    def step(
        self, found: Match, step: int, log: Log | None = None, rank: str = "", /, **printed: Any
    ) -> bool:
        """`Log.step`, with the time that the line's prefix gives, and the rank if it has that."""
        log, before = log or self.log, prefix(found)
        if time := self.clock.read(before):
            log.clock = self.clock.kind
        elif log.at is None:
            self.anchor(found.string, found.start(), log)
        return log.step(step, time, speaker=before + rank, **printed)

    def anchor(self, block: str, end: int, log: Log, less: float = 0.0) -> None:
        """Takes the time from the last line with a date before this place in the block."""
        self._looks_back += 1
        if self.context.arrival or self._looks_back > MOST_LOOKS_BACK:
            return
        for text in (block[:end], *reversed(self.context.earlier)):
            if time := next(clock.dated(text, self.context.zone, is_reversed=True), None):
                log.anchor(time - less)
                return
