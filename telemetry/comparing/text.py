"""Prints a comparison for a terminal, or as Markdown for a pull request."""

import re
from collections.abc import Iterator

from telemetry.comparing import wording
from telemetry.comparing.result import RunComparison
from telemetry.comparing.wording import Rows
from telemetry.text import report

# What Markdown, or a forge on top of it, would take for formatting, a link or a mention.
MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&$]")
REFERENCE = re.compile(r"[@#!]|:(?=\S)|(?<=www)\.")
WORD_JOINER = "\u2060"


def _tables(found: RunComparison) -> Iterator[Rows]:
    makers = (wording.figure_rows, wording.setting_rows, wording.moved_rows)
    return filter(None, (make(found) for make in makers))


def as_text(found: RunComparison, width: int) -> str:
    blocks = [
        report.printable(wording.conclusion(found)),
        *map(report.table, _tables(found)),
        "\n".join(report.wrapped(found.step.differences, width)),
        "\n".join(report.section("Warnings", found.warnings, width)),
        wording.describe_gate(found),
    ]
    return "\n\n".join(filter(None, blocks))


def as_markdown(found: RunComparison) -> str:
    gate = wording.describe_gate(found)
    blocks = [
        f"**{_escaped(gate)}**" * bool(gate),
        _escaped(wording.conclusion(found)),
        *(f"> **Warning:** {_escaped(each)}" for each in found.warnings),
        *map(_markdown_table, _tables(found)),
        "\n".join(f"- {_escaped(each)}" for each in found.step.differences),
    ]
    return "\n\n".join(filter(None, blocks))


def _markdown_table(rows: Rows) -> str:
    heading, *body = ([re.sub("^  ", "&emsp;", _escaped(cell)) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))


def _escaped(text: str) -> str:
    return REFERENCE.sub(rf"\g<0>{WORD_JOINER}", MARKUP.sub(r"\\\g<0>", report.printable(text)))
