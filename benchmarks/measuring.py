"""Alternates between a case and its peers, and prints their figures side by side."""

import compileall
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    memory_bytes: float
    output: str


def cost_of(command, **options):
    """Runs a command under GNU time. A direct child would inherit this process's peak memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        command = ["time", "--format=%M", f"--output={peak.name}", *map(str, command)]
        started = time.perf_counter()
        answer = subprocess.run(command, capture_output=True, text=True, **options)
        seconds = time.perf_counter() - started
        assert answer.returncode == 0, answer.stderr
        return Cost(seconds, int(peak.read()) * 1024, answer.stdout)


def compile_source():
    """Writes the product's bytecode, as installing does. A checkout may have none."""
    for package in ("collectors", "dashboards", "telemetry"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def environment_in(folder):
    places = {"TELEMETRY_HOME": folder / "home", "TELEMETRY_SPOOL": folder / "spool"}
    return os.environ | places | {"XDG_CONFIG_HOME": folder}


def interleaved(rounds, **cases):
    """Returns each case's results. Every other round runs in reverse, so that drift cancels out."""
    results = {name: [] for name in cases}
    for number in range(rounds):
        for name in list(cases)[:: -1 if number % 2 else 1]:
            results[name].append(cases[name]())
    return results


def show(name, values, unit, scale=1.0):
    """Prints the median and the range, and returns the median."""
    values = list(values)
    median = statistics.median(values)
    spread = f"({min(values) * scale:.3g} to {max(values) * scale:.3g}, n={len(values)})"
    print(f"  {name:<48}{median * scale:8.3g} {unit:<4}{spread * (len(values) > 1)}", flush=True)
    return median


def judge(target, is_met):
    print(f"  {'met' if is_met else 'MISSED'}: {target}", flush=True)
