"""A real PyTorch job under `telemetry run`, into which a test injects a fault halfway."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from collectors.storage.recording import default_home
from telemetry.errors import TelemetryError
from tests.collectors.jobs import load
from tests.commands import TELEMETRY, eventually

STEPS, STATUS = 40, 3
COMMAND = (sys.executable, Path(__file__).with_name("train.py"))

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount and to unshare")


@cache
def losses_alone():
    return subprocess.run(COMMAND, input="\n", capture_output=True, text=True).stdout


def recorded_steps():
    with suppress(TelemetryError):
        return list(load().windows["step"])
    return []


class Job:
    def __init__(self, process):
        self.process = process
        self._losses = "".join(process.stdout.readline() for _ in range(STEPS // 2))

    def wait_for_recorder(self):
        eventually(lambda: len(recorded_steps()) == STEPS // 2)

    def inside(self, namespace, *command, **options):
        entered = ["nsenter", "--target", str(self.process.pid), namespace]
        subprocess.run([*entered, *map(str, command)], check=True, **options)

    def wait_for_samples(self, count=3):
        def rows():
            return sum(p.read_bytes().count(b"\n[") for p in default_home().glob("*/*/*/counters*"))

        wanted = rows() + count
        eventually(lambda: rows() >= wanted)

    def warnings(self, line="\n"):
        """Lets it run this line and go on. It must end just as it does alone."""
        if line:
            self.process.stdin.write(line)
            self.process.stdin.flush()
        losses, said = self._losses + self.process.stdout.read(), self.process.stderr.read()
        assert (self.process.wait(), losses) == (STATUS, losses_alone()), said
        assert losses.count("\n") == STEPS
        assert "Traceback" not in said
        return [line for line in said.splitlines() if line.startswith("telemetry: ")]


@contextmanager
def halfway(*before, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [*before, TELEMETRY, "run", "--run-id", "job", "--", *COMMAND]
    with subprocess.Popen(words, text=True, start_new_session=True, **pipes, **options) as process:
        try:
            yield Job(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
