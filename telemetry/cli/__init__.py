"""The command line. Each command imports what it needs only when it runs, to start quickly."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType

from collectors import VERSION
from collectors.probe.faults import VERBOSE_VARIABLE, is_verbose, log, warn
from telemetry.cli.options import build_parser
from telemetry.errors import TelemetryError
from telemetry.settings import Settings


def _with_times_attached(words: Sequence[str]) -> list[str]:
    """Rewrites `--start -2h` as `--start=-2h`, since argparse would take `-2h` for a flag."""
    joined: list[str] = []
    command = next((word for word in words if not word.startswith("-")), None)
    for word in words:
        takes_time = joined[-1:] in (["--start"], ["--end"], ["--zone"])
        if takes_time and re.match(r"-\d", word) and command != "run":
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _settings(options: argparse.Namespace) -> Settings:
    try:
        return Settings.load(vars(options))
    except TelemetryError as error:
        if options.name != "run":
            raise
        warn(f"{error} The job runs without the file's settings.")
        return Settings(vars(options), {})


def _load_command(name: str) -> ModuleType:
    """Imports a command. What that loads lives until the exit, so collecting it only takes time."""
    if (module := sys.modules.get(f"telemetry.cli.{name}")) is None:
        gc.disable()
        try:
            module = importlib.import_module(f"telemetry.cli.{name}")
        finally:
            gc.freeze()
            gc.enable()
    return module


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(_with_times_attached(argv or sys.argv[1:]))
    if options.verbose and not is_verbose():
        os.environ[VERBOSE_VARIABLE] = "1"  # So that it reaches the recorder and the probes.
    log(f"telemetry {VERSION}, Python {sys.version.split()[0]}: {options.name}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        options.settings = _settings(options)
        options.settings.export_folders()
        status: int = _load_command(options.name).main(options)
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
