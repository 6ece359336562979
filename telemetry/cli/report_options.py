"""The flags of `telemetry report`."""

import argparse
from collections.abc import Callable
from typing import Any


def add_report_options(parser: argparse.ArgumentParser, checked: Callable[..., Any]) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
