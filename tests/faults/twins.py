"""Runs one job alone and again under telemetry, and gathers all that it leaves to be compared."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from collectors.storage.spool import spool_root
from collectors.wrapper.command import probed_environment
from telemetry.stores.recordings.step_files import StepFile
from tests.commands import TELEMETRY

# What every job begins with. Alone, `settle` has nothing to wait for.
PRELUDE = """
import glob, os, signal, sys, threading, time, telemetry

def steps(count):
    for _ in range(count):
        telemetry.step()

def spooled(pattern):
    return sum(map(os.path.getsize, glob.glob(f"{os.environ['TELEMETRY_RUN_SPOOL']}/{pattern}")))

def wait_for_probe(condition):
    deadline = time.monotonic() + 30
    while "TELEMETRY_RUN_SPOOL" in os.environ and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

def settle():
    '''Steps until the probe's thread has written something more.'''
    before = "TELEMETRY_RUN_SPOOL" in os.environ and spooled("*.steps")
    steps(1)
    wait_for_probe(lambda: spooled("*.steps") > before)
"""


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str
    files: dict[str, bytes]


def run_job(folder, source, before=(), environment=os.environ, python=sys.executable):
    """Runs in a fresh `folder`. The job's stderr is kept apart from a wrapper's."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    script, stderr = folder.with_name("job.py"), folder.with_name("stderr")
    script.write_text(PRELUDE + textwrap.dedent(source))
    job = subprocess.run(
        [*before, "sh", "-c", f'exec "$@" 2>{stderr}', "sh", python, script],
        env={**environment, "OMP_NUM_THREADS": "1"},
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return Result(job.returncode, job.stdout, stderr.read_text(), files)


def run_both(tmp_path, source, wrapped=False):
    """Returns the result alone, and that under the probe or under all of `telemetry run`."""
    alone = run_job(tmp_path / "work", source)
    if wrapped:
        return alone, run_job(tmp_path / "work", source, (TELEMETRY, "run", "--run-id=job", "--"))
    spool_root().mkdir(exist_ok=True)
    return alone, run_job(tmp_path / "work", source, environment=probed_environment(spool_root()))


def same_both_ways(tmp_path, source, wrapped=False, status=0):
    alone, recorded = run_both(tmp_path, source, wrapped)
    assert alone.status == status, alone.stderr
    assert recorded == alone
    return alone


def spooled_steps():
    """Counts the steps of each process that took any."""
    files = map(StepFile.open, spool_root().rglob("*.steps"))
    return sorted(int(file.windows()["steps"].sum()) for file in files)
