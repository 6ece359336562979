"""Runs the installed `telemetry` command as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

TELEMETRY = Path(sys.executable).with_name("telemetry")


def telemetry(*arguments, **options):
    command = [TELEMETRY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def diagnosed(*arguments, **options):
    answer = telemetry("diagnose", "--json", *arguments, **options)
    assert answer.returncode == 0, answer.stderr
    return json.loads(answer.stdout)


def eventually(condition, seconds=30):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true in {seconds} s"
        time.sleep(0.05)
    return value
