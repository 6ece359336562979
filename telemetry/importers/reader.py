"""Base classes and decorators for the readers of text formats."""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, TypeVar

from telemetry.importers import clock
from telemetry.importers.capture import Capture
from telemetry.importers.context import Context
from telemetry.importers.log import StepLog

Match = re.Match[str]
Handler = TypeVar("Handler", bound=Callable[..., None])

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|\.\d+|nan|inf)"
MAX_PREFIX_LENGTH = 200
MAX_LOOKS_BACK = 100
# Which log gives the steps where a file holds several, as when Megatron runs on DeepSpeed.
GENERIC, ENGINE, TRAINER, USER_PATTERN = range(4)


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
    """Like `on`, for what a job prints as it starts. The rest of a long log is not searched."""
    return on(pattern, marker, is_fact=True)


def prefix(found: Match) -> str:
    """Returns the text of the match's line that comes before it."""
    start = found.start()
    text = found.string[start - MAX_PREFIX_LENGTH if start > MAX_PREFIX_LENGTH else 0 : start]
    return text.rpartition("\n")[2]


def count(text: str) -> int:
    return int(text.replace(",", ""))


class Reader:
    """Reads one format, by calling its `@on` and `@fact` methods for the text that they match."""

    name: ClassVar[str]
    signature: ClassVar[str] = ""  # Text without which a block holds no record of this format.
    rules: ClassVar[list[Rule]] = []

    def __init_subclass__(cls) -> None:
        own = (rule for member in vars(cls).values() for rule in getattr(member, "rules", ()))
        cls.rules = [*cls.rules, *own]

    def __init__(self, context: Context) -> None:
        self.context = context
        self.clock = clock.TimestampParser(context.zone, context.written)
        self.damaged = 0
        self.refusal_reason: str | None = None  # Why a file in this format gave nothing.

    def read(self, block: str) -> None:
        """Parses a block of whole lines."""
        self.apply([rule for rule in self.rules if self.context.is_head or not rule.is_fact], block)

    def apply(self, rules: list[Rule], block: str) -> None:
        for _, found, rule in self.matches(rules, block):
            self.handle(rule, found)

    def matches(self, rules: list[Rule], block: str) -> list[tuple[int, Match, Rule]]:
        """Returns each match with its place and its rule, in the order of the text."""
        matches = [
            (found.start(), found, rule)
            for rule in rules
            if rule.marker in block
            for found in rule.pattern.finditer(block)
        ]
        return sorted(matches, key=itemgetter(0))

    def handle(self, rule: Rule, found: Match) -> None:
        try:
            rule.handle(self, found)
        except (ValueError, ArithmeticError):
            self.damaged += 1

    def finish(self) -> None:
        """Handles anything that is still pending when the text has ended."""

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
        self.logs: list[StepLog] = []
        self.log = self.new_log()
        self.facts: dict[str, Any] = {}  # By the names of `Given`'s fields.
        self.question: str | None = None  # What the user must settle before it can give steps.
        # The last block less the lines that it took in bulk, which no other reader need look at.
        self.unclaimed: str | None = None
        self._looks_back = 0

    def new_log(self) -> StepLog:
        self.logs.append(StepLog(self.context, self.name, self.priority))
        return self.logs[-1]

    @property
    def has_records(self) -> bool:
        return any(log.records for log in self.logs)

    def time(self, found: Match) -> float | None:
        """Returns the timestamp in the prefix of the match's line, or None."""
        return self.clock.read(prefix(found))

    def step(
        self, found: Match, step: int, log: StepLog | None = None, rank: str = "", /, **printed: Any
    ) -> bool:
        """Calls `StepLog.step` with the timestamp and the rank from the line's prefix."""
        log, before = log or self.log, prefix(found)
        if time := self.clock.read(before):
            log.clock = self.clock.kind
        elif log.current_step is None:
            self.anchor(found.string, found.start(), log)
        return log.step(step, time, line_prefix=before + rank, **printed)

    def anchor(self, block: str, end: int, log: StepLog, less: float = 0.0) -> None:
        """Dates a log's first step from the last dated line before this place in the block."""
        self._looks_back += 1
        if self.context.arrival or self._looks_back > MAX_LOOKS_BACK:
            return
        for text in (block[:end], *reversed(self.context.earlier)):
            if time := next(clock.dated_times(text, self.context.zone, is_reversed=True), None):
                log.anchor(time - less)
                return
