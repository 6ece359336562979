"""Builds PromQL in which users' text stays text."""

import json
import re
from collections.abc import Iterable
from itertools import product

RENAMED = "exported_"  # What Prometheus puts before a label of ours that clashes with a target's.


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal(text: str) -> str:
    """As a regular expression. Python's own escapes are not all valid in Go's dialect."""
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
    """One series for each set of `labels`, however many scrapers stored it.

    The first `renamed` matchers are also tried under their renamed labels.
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
    """As the exporter had them."""
    renamed = {k.removeprefix(RENAMED): v for k, v in labels.items() if k.startswith(RENAMED)}
    return {k: v for k, v in labels.items() if not k.startswith(RENAMED)} | renamed
