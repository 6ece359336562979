"""The changes that `--what-if` takes."""

import re
from typing import NamedTuple

from telemetry.text import parsing

FORMS = {
    "network": "network=2x or network=25Gbit/s",
    "io": "io=2x",
    "compute": "compute=2x",
    "stragglers": "stragglers=none",
    "gradients": "gradients=0.5x",
    "accumulate": "accumulate=4",
    "nodes": "nodes=8",
    "workers": "workers=4",
    "evaluation": "evaluation=0.25x",
    "startup": "startup=0.5x",
    "pauses": "pauses=none",
}
OUTSIDE_STEPS = ("evaluation", "startup", "pauses")  # These change the run, and not its steps.
LARGEST = 1e6


class Change(NamedTuple):
    text: str
    kind: str
    value: float
    is_rate: bool = False  # Then the value is in bytes a second, and no factor.


Scenario = tuple[Change, ...]


def scenario(text: str) -> Scenario:
    """One change, or several with commas between. Raises ValueError with the fix."""
    changes = tuple(_change(part.strip()) for part in text.split(","))
    if len({change.kind for change in changes}) < len(changes):
        raise ValueError(f"{text!r} changes one thing twice. Give each its own --what-if")
    return changes


def _change(text: str) -> Change:
    kind, _, value = (part.strip() for part in text.partition("="))
    kind = kind.lower().replace("i/o", "io")
    if kind not in FORMS:
        raise ValueError(f"{text!r} is not one of: {', '.join(FORMS.values())}")
    text, wrong = f"{kind}={value}", ValueError(f"{text!r} should look like {FORMS[kind]}")
    if kind in ("stragglers", "pauses"):
        if value.lower() != "none":
            raise wrong
        return Change(text, kind, 0)
    number = re.fullmatch(rf"({parsing.NUMBER})\s*([x×]?)", value, re.I)
    if number is None and kind == "network":
        try:
            return Change(text, kind, parsing.byte_rate(value), is_rate=True)
        except ValueError:
            raise wrong from None
    if number is None or not 1 / LARGEST <= float(number[1]) <= LARGEST:
        raise wrong
    is_count = kind in ("accumulate", "nodes", "workers")
    if (is_count and not float(number[1]).is_integer()) or (
        kind in ("network", "nodes", "workers") and bool(number[2]) == is_count
    ):
        raise wrong  # `network=100` could be a rate, and `nodes=2x` is no count.
    return Change(text, kind, float(number[1]))
