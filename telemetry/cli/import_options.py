"""The flags of `telemetry import`, and those that it shares with `diagnose` and `run`."""

import argparse
import re
from collections.abc import Callable
from datetime import tzinfo
from typing import Any

from telemetry.text import parsing

Checked = Callable[[Callable[[str], Any]], Callable[[str], Any]]


def zone(text: str) -> tzinfo:
    import zoneinfo

    from telemetry.importers.clock import fixed_zone

    try:
        return fixed_zone(text.strip()) or zoneinfo.ZoneInfo(text.strip())
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{text!r} is not a zone, such as UTC, UTC+2 or Europe/Berlin") from None


def pattern(text: str) -> str:
    """Checks a `--pattern`, and returns it in Python's syntax. Raises ValueError."""
    from telemetry.importers.steps.columns import role_of

    text = re.sub(r"\(\?<(?=\w+>)", "(?P<", text)  # As other languages name a group.
    try:
        groups = re.compile(text).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    if not any(map(role_of, groups)):
        raise ValueError(r"name its groups, as in 'step (?P<step>\d+) took (?P<seconds>[\d.]+)'")
    return text


def _bits(text: str) -> int:
    if (bits := parsing.count(text)) > 64:
        raise ValueError(f"{text!r} is not a gradient's width in bits, such as 16 or 32")
    return bits


def _of_file(parse: Callable[[str], Any]) -> Callable[[str], tuple[str, Any]]:
    """Extends a parser of VALUE to `[FILE=]VALUE`."""

    def parse_both(text: str) -> tuple[str, Any]:
        name, _, value = text.rpartition("=")
        return name, parse(value)

    return parse_both


def _zone_name(text: str) -> str:
    zone(text)
    return text


def add_pattern(add: Callable[..., Any], checked: Checked) -> None:
    text = r"a line that tells of a step, such as 'step (?P<step>\d+) took (?P<seconds>[\d.]+)'"
    add("--pattern", type=checked(pattern), metavar="REGEX", help=text)


def add_facts(add: Callable[..., Any], checked: Checked) -> None:
    """Adds the flags that state facts about a job, except `--nodes` and `--link-rate`.

    `diagnose` defines those two itself, as it uses them for other runs too.
    """
    add("--parameters", type=checked(parsing.count), metavar="N", help="such as 61M or 7B")
    add("--gradient-bits", type=checked(_bits), metavar="N", help="as they are sent: 16 or 32")
    add("--gpus-per-node", type=checked(parsing.count), metavar="N")


def add_import_options(
    parser: argparse.ArgumentParser, run_id: Callable[[str], str], checked: Checked
) -> None:
    add = parser.add_argument
    add("run_id", type=run_id, metavar="RUN_ID", help="a new run, or an imported or recorded one")
    add("files", nargs="*", metavar="[NODE=]FILE", help="a log, a capture, a trace or a folder")
    add("--json", action="store_true", help="print JSON instead of text")

    add = parser.add_argument_group("other formats").add_argument
    add_pattern(add, checked)
    add(
        "--columns",
        metavar="A,B",
        help="those of a CSV with no heading, or which is which: step=it,step_time=dt",
    )

    add = parser.add_argument_group("clocks, for one file or node or else for all").add_argument
    for flag, parse, metavar, text in (
        ("--zone", _zone_name, "ZONE", "of times that name none (default: this machine's)"),
        ("--start", parsing.moment, "TIME", "when its first step began, or its first sample"),
        ("--interval", parsing.positive_seconds, "TIME", "between samples that have no time"),
    ):
        kind = checked(_of_file(parse))
        add(flag, type=kind, action="append", default=[], metavar=f"[FILE=]{metavar}", help=text)

    add = parser.add_argument_group("what the files do not say").add_argument
    rate = checked(parsing.byte_rate)
    add("--link-rate", type=rate, metavar="RATE", help="what a node's link really gives")
    add("--nodes", type=checked(parsing.count), metavar="N")
    add_facts(add, checked)


def stated_facts(options: argparse.Namespace, nodes: int | None) -> dict[str, float]:
    names = ("parameters", "gradient_bits", "gpus_per_node")
    facts = {name: vars(options).get(name) for name in names}
    facts |= {"link_bytes_per_second": options.link_rate, "nodes": nodes}
    return {name: value for name, value in facts.items() if value}
