"""The `telemetry` command's entry point, installed under a top-level name of its own.

Jobs often run with PYTHONPATH set to a project that has its own `telemetry` or `collectors`.
"""

import os
import sys


def main() -> int:
    if entries := os.environ.get("PYTHONPATH"):
        theirs = set(map(os.path.abspath, entries.split(os.pathsep)))
        sys.path.sort(key=theirs.__contains__)

    from telemetry import cli

    return cli.main()
