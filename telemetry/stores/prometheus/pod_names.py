"""Which pods the user means."""

import re
from dataclasses import dataclass

from telemetry.stores.prometheus.promql import literal, over_time, quoted

LONGEST_PATTERN = 4096
# No pod's name has these in it, so a shell's wildcards and a regular expression's cannot clash.
WILDCARDS = {".*": ".*", "*": ".*", ".+": ".+", "?": ".", ",": "|", "|": "|", r"\.": r"\."}
_PIECE = re.compile(r"\.[*+]|\\\.|[*?,|]|\[(?:[a-z0-9](?:-[a-z0-9])?)+\]|[a-z0-9.-]")


@dataclass(frozen=True)
class Pods:
    namespace: str
    pattern: str  # As typed.
    expression: str

    @classmethod
    def matching(cls, namespace: str, pattern: str) -> "Pods":
        """Raises ValueError."""
        if not re.fullmatch(r"[a-z0-9-]{1,63}", namespace):
            raise ValueError(f"{namespace!r} cannot be the name of a namespace")
        text = re.sub(r"\s*,\s*", ",", pattern.strip()).removeprefix("pod/")
        pieces = _PIECE.findall(text)
        if "".join(pieces) != text or not 0 < len(text) <= LONGEST_PATTERN:
            raise ValueError(
                "--pod takes names with the wildcards *, ? and [0-3], separated by commas, "
                "such as 'wmt-worker-*'"
            )
        parts = (WILDCARDS.get(p) or (p if p.startswith("[") else literal(p)) for p in pieces)
        return cls(namespace, text, "".join(parts))

    def query(self, function: str, name: str, seconds: float, *labels: str) -> str:
        """An exporter that is in a pod itself may have either of these two labels renamed."""
        matchers = (f"namespace={quoted(self.namespace)}", f"pod=~{quoted(self.expression)}")
        return over_time(function, name, seconds, ("pod", *labels), *matchers, renamed=2)
