"""The command line. Each command imports what it needs only when it runs, to start quickly."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from collectors.recording import LONGEST_RUN_ID, is_run_id
from telemetry.errors import TelemetryError


def _run_id(text: str) -> str:
    if not is_run_id(text):
        raise argparse.ArgumentTypeError(f"a run id is 1 to {LONGEST_RUN_ID} printable characters")
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="telemetry",
        description="Says whether a training run is compute-, network- or I/O-bound, and why.",
        epilog="Recordings are kept in $TELEMETRY_HOME (default: ~/.local/share/telemetry).",
    )
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)

    def command(name: str, text: str, usage: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=text, description=text, usage=usage, allow_abbrev=False
        )
        added.set_defaults(usage_error=added.error)
        return added

    run = command(
        "run",
        "run a job unchanged, record it, and print the verdict on stderr",
        "telemetry run [--run-id ID] -- COMMAND ...",
    )
    run.add_argument(
        "--run-id", type=_run_id, metavar="ID", help="the same on every node (default: the time)"
    )
    run.add_argument("command", nargs=argparse.REMAINDER, help="the job, as you would type it")

    diagnose = command("diagnose", "say what bounds a run, and what to do about it")
    diagnose.add_argument("run_id", metavar="RUN_ID", help="a run's id, or `latest`")
    diagnose.add_argument("--json", action="store_true", help="print JSON instead of text")
    diagnose.add_argument("--attempt", type=int, metavar="N", help="default: the newest")

    command("runs", "list the runs, newest first")
    command("doctor", "say what this node can and cannot measure, and how to mend it")
    command("demo", "record and diagnose three small jobs, one bound by each resource")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status: int = importlib.import_module(f"telemetry.cli.{options.name}").main(options)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python complains again as it exits.
        return 1
    except (TelemetryError, OSError) as error:
        print(f"telemetry: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
