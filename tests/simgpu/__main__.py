"""Runs scenarios on the simulated GPU, and prints the truth beside what telemetry says."""

import argparse
import math
import sys
import time
from pathlib import Path

from telemetry.errors import TelemetryError
from tests.accuracy import score
from tests.accuracy.truth import FILE, Truth
from tests.simgpu import trial
from tests.simgpu.scenarios import SCENARIOS


def describe(folder):
    truth = Truth.read(folder)
    best = truth.classes()[0]
    line = f"{folder.name:20}{truth.steps['recorded'] * 1e3:4.0f} ms ±{truth.noise:<4.0%}"
    line += f"truth {best}/{truth.causes[best]}"
    gains = {
        text: f"{text} {truth.base_seconds / truth.steps[text]:.2f}x" for text in truth.changes
    }
    try:
        found = score.full_diagnosis(folder)
    except TelemetryError:
        return f"{line}, no recording\n    {', '.join(gains.values())}"
    line += f", said {found.verdict}/{found.cause} ({found.confidence})"
    if found.verdict != best:
        line += f", WRONG by {truth.regret(found.verdict):.0%} of the step"
    if found.steps.count != truth.steps_taken:
        line += f", {found.steps.count} STEPS of {truth.steps_taken}"
    if not math.isclose(found.network.gradient_bytes or 0, truth.gradient_bytes, rel_tol=0.02):
        line += f", {found.network.gradient_bytes} GRADIENT bytes of {truth.gradient_bytes}"
    for each in (each for each in found.what_if if each.change in gains):
        error = each.step_seconds and each.step_seconds / truth.steps[each.change] - 1
        gains[each.change] += " (no prediction)" if error is None else f" ({error:+.0%})"
    return f"{line}\n    {', '.join(gains.values())}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simgpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument(
        "--folder", type=Path, default=Path("build/simgpu-runs"), help="on a real disk"
    )
    parser.add_argument("--score", action="store_true", help="run nothing, and score the folder")
    parser.add_argument("--unwrapped", action="store_true", help="run without telemetry")
    options = parser.parse_args()
    root = options.folder.absolute()
    print("Each change has its real gain, and in brackets the error of the predicted step.")
    if options.score:
        for path in sorted(root.glob(f"*/{FILE}")):
            if not options.names or path.parent.name in options.names:
                print(describe(path.parent), flush=True)
        return
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"no scenario {unknown}; choose from {', '.join(SCENARIOS)}")
    if reason := trial.why_not():
        sys.exit(reason)
    failed = []
    for name in options.names or SCENARIOS:
        started = time.monotonic()
        try:
            trial.run(SCENARIOS[name], root / name, wrapped=not options.unwrapped)
        except AssertionError:
            print(f"{name} did not run: see {root / name / 'stderr'}", flush=True)
            failed.append(name)
        else:
            print(f"{describe(root / name)}; took {time.monotonic() - started:.0f} s", flush=True)
    sys.exit(f"did not run: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
