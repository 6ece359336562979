"""The `telemetry` command's entry point, installed under a top-level name of its own.

Jobs often run with PYTHONPATH set to a project that has its own `telemetry` or `collectors`.
"""

import os
import sys


def main() -> int:
    theirs = {
        os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    }
    if os.environ.get("PYTHONPATH"):
        sys.path.sort(key=theirs.__contains__)

    from telemetry import cli

    return cli.main()
