"""Turns `--namespace` and `--pod` into PromQL label matchers."""

import re
from dataclasses import dataclass

from telemetry.stores.prometheus.promql import literal, over_time, quoted

MAX_PATTERN_LENGTH = 4096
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
        """Parses a list of pod names with wildcards. Raises ValueError if it is not valid."""
        if not re.fullmatch(r"[a-z0-9-]{1,63}", namespace):
            raise ValueError(f"{namespace!r} cannot be the name of a namespace")
        text = re.sub(r"\s*,\s*", ",", pattern.strip()).removeprefix("pod/")
        pieces = _PIECE.findall(text)
        if "".join(pieces) != text or not 0 < len(text) <= MAX_PATTERN_LENGTH:
            raise ValueError(
                "--pod takes names with the wildcards *, ? and [0-3], separated by commas, "
                "such as 'wmt-worker-*'"
            )
        parts = (WILDCARDS.get(p) or (p if p.startswith("[") else literal(p)) for p in pieces)
        return cls(namespace, text, "".join(parts))

    def query(self, function: str, name: str, seconds: float, *labels: str) -> str:
        """Builds a query for these pods' series.

        It also matches `exported_namespace` and `exported_pod`, which Prometheus uses when the
        exporter runs in a pod itself.
        """
        matchers = (f"namespace={quoted(self.namespace)}", f"pod=~{quoted(self.expression)}")
        return over_time(function, name, seconds, ("pod", *labels), *matchers, renamed=2)
