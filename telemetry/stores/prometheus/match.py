"""Reads `--match`, the labels that every series must have."""

import re
from typing import NamedTuple

from telemetry.errors import TelemetryError
from telemetry.stores.prometheus.promql import quoted

MAX_LENGTH = 1000
_MATCHER = re.compile(
    r"""
    (?P<name_quote>"?) (?P<label>[a-zA-Z_][\w.]*) (?P=name_quote)
    \s* (?P<operator>=~|!~|!=|==?) \s*
    (?: (?P<quote>["']) (?P<escaped>(?:\\.|(?!(?P=quote))[^\\])*) (?P=quote)
      | `(?P<raw>[^`]*)`
      | (?P<bare>[^\s,"'`{}=]+)  # What a shell leaves of the others.
    )
    (?: \s*,\s* | \s+ | $ )
    """,
    re.VERBOSE | re.ASCII,
)


class LabelMatcher(NamedTuple):
    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        label = quoted(self.label) if "." in self.label else self.label
        return f"{label}{self.operator}{quoted(self.value)}"


def parse_match(typed: str) -> tuple[LabelMatcher, ...]:
    """Parses matchers such as `cluster=east` or `{a="b", c=~"d|e"}`, and sorts them."""
    if len(typed) > MAX_LENGTH or not typed.strip().isprintable():
        raise TelemetryError(f"--match takes one line of at most {MAX_LENGTH:,} characters.")
    rest, matchers = re.sub(r"^\{(.*)\}$", r"\1", typed.strip()).strip(), set()
    while rest:
        found = _MATCHER.match(rest)
        if not found or found["label"] == "__name__":
            raise TelemetryError(
                f"--match cannot read {rest!r}. It takes labels, such as cluster=east or "
                """'{cluster="east",env=~"prod|test"}'."""
            )
        # Any other backslash is left for the regular expression that it is part of.
        unescaped = re.sub(r"""\\([\\"'])""", r"\1", found["escaped"] or "")
        value = found["bare"] or found["raw"] or unescaped
        matchers.add(LabelMatcher(found["label"], found["operator"].replace("==", "="), value))
        rest = rest[found.end() :]
    return tuple(sorted(matchers))
