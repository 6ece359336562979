"""Finds what a line of the user's code calls, as a stack shows no function that is written in C.

Only names are taken from the source: never a literal, which may be a secret.
"""

import ast
import warnings
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from collectors.probe.faults import suppress
from collectors.storage.spool import open_plain_file

LARGEST_SOURCE_BYTES = 300_000
MAX_CALLS = 6


class SourceIndex(NamedTuple):
    calls: dict[int, list[str]]  # By line, outermost first, such as ["print", "loss.item"].
    generator_lines: set[int]


def index_of(pid: int, file: str) -> SourceIndex:
    """Returns the index of a source file as the process sees it. Empty if it cannot be read."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        root = "root" if file.startswith("/") else "cwd/"
        with open_plain_file(Path(f"/proc/{pid}/{root}{file}")) as opened:
            return index_source(opened.read(LARGEST_SOURCE_BYTES))
    return SourceIndex({}, set())


@lru_cache(maxsize=128)
def index_source(source: bytes) -> SourceIndex:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the user's code, on the user's terminal.
        tree = ast.parse(source)
    calls: dict[int, list[str]] = defaultdict(list)
    generator_lines: set[int] = set()
    waiting: list[tuple[ast.AST, ast.FunctionDef | None]] = [(tree, None)]
    for node, function in waiting:
        if isinstance(node, ast.Call) and (name := _dotted_name(node.func)):
            own = calls[node.func.end_lineno or node.lineno]
            own += [name] * (name not in own and len(own) < MAX_CALLS)
        elif isinstance(node, (ast.Yield, ast.YieldFrom)) and function:
            generator_lines.update(range(function.lineno, (function.end_lineno or 0) + 1))
        inner = node if isinstance(node, ast.FunctionDef) else function
        waiting += [(child, inner) for child in ast.iter_child_nodes(node)]
    return SourceIndex(dict(calls), generator_lines)


def _dotted_name(node: ast.expr) -> str:
    """Returns `np.save` for that callee, and `.item` for one such as `x.sum().item`."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
