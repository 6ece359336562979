"""Builds PromQL queries, escaping all text that comes from users."""

import json
import re
from collections.abc import Iterable
from itertools import product

RENAMED = "exported_"  # What Prometheus puts before a label of ours that clashes with a target's.


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal(text: str) -> str:
    """Escapes text for a Go regular expression, in which not all of `re.escape` is valid."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def one_of(label: str, values: Iterable[str]) -> str:
    return f"{label}=~{quoted('|'.join(map(literal, values)))}"


def over_time(
    function: str,
    name: str,
    seconds: float,
    labels: Iterable[str],
    *matchers: str,
    renamed: int = 1,
) -> str:
    """Builds a `FUNCTION_over_time` query that gives one series for each set of `labels`.

    Copies from several scrapers are merged. The first `renamed` matchers are also tried with the
    `exported_` prefix.
    """
    spellings = [
        (f'{matcher},{RENAMED}{re.split("[=!]", matcher)[0]}=""', RENAMED + matcher)
        for matcher in matchers[:renamed]
    ]
    selectors = [",".join((*each, *matchers[renamed:])) for each in product(*spellings)]
    window = f"[{max(round(seconds), 1)}s]"
    series = " or ".join(f"{function}_over_time({name}{{{each}}}{window})" for each in selectors)
    kept = ",".join(f"{label},{RENAMED}{label}" for label in labels)
    return f"max by ({kept}) ({series})"


def own_labels(labels: dict[str, str]) -> dict[str, str]:
    """Returns the labels as the exporter had them, undoing Prometheus's `exported_` prefix."""
    renamed = {k.removeprefix(RENAMED): v for k, v in labels.items() if k.startswith(RENAMED)}
    return {k: v for k, v in labels.items() if not k.startswith(RENAMED)} | renamed
