"""The flags of `telemetry report`."""

import argparse
from collections.abc import Callable
from typing import Any

from telemetry.text import parsing

GROUPINGS = ("user", "account", "cause", "node", "job")


def add_report_options(parser: argparse.ArgumentParser, checked: Callable[..., Any]) -> None:
    add = parser.add_argument
    add("--by", choices=GROUPINGS, default="user", help="what each line is of (default: user)")
    add("--end", type=checked(parsing.moment), metavar="TIME", help="default: now")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON instead of text")
    add("--csv", action="store_true", help="print the lines as CSV instead of text")
