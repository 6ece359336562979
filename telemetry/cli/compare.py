"""`telemetry compare`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace

from telemetry import report
from telemetry.analysis import diagnose
from telemetry.analysis.comparison import Comparison, compare
from telemetry.cli.selection import found_run, stores
from telemetry.units import duration

NAMES = {"compute": "compute", "network": "network", "io": "I/O", "unexplained": "unexplained"}


def main(options: argparse.Namespace) -> int:
    among, diagnoses = stores(options), []
    for run_id, attempt in zip(
        (options.a, options.b), options.attempts or (None, None), strict=True
    ):
        store, summary = found_run(among, run_id)
        diagnosis = diagnose(store.load(summary.run_id, attempt))
        if attempt and not options.json:
            diagnosis = replace(diagnosis, run_id=f"{diagnosis.run_id} (attempt {attempt})")
        diagnoses.append(diagnosis)
    comparison = compare(*diagnoses)
    if options.json:
        print(json.dumps(comparison.to_json(), indent=2, allow_nan=False))
    else:
        print(report.printable(conclusion(comparison)), end="\n\n")
        print(report.table(list(_rows(comparison))))
        if comparison.differences:
            print("", *map(report.printable, comparison.differences), sep="\n")
    return 0


def conclusion(found: Comparison) -> str:
    before = found.a.step_seconds.mean or 0.0
    after, noise = before + found.step_change_seconds, duration(found.noise_seconds)
    if not found.exceeds_noise:
        change = _signed(found.step_change_seconds)
        return f"No clear difference: {change} a step is within the noise of ±{noise}."
    how = f"{before / after:.2f}× faster" if after < before else f"{after / before:.2f}× slower"
    sentence = f"{found.b.run_id} is {how} than {found.a.run_id}, beyond the noise of ±{noise}."
    if found.resource is None:
        return f"{sentence} No one resource is seen to account for it."
    part = _signed(found.change_seconds[found.resource])
    name = NAMES[found.resource]
    return f"{sentence} {name[0].upper()}{name[1:]} accounts for it, with {part} a step."


def _signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def _rows(found: Comparison) -> Iterator[list[str]]:
    runs = (found.a, found.b)
    steps = [run.step_seconds.mean or 0.0 for run in runs]
    yield ["", *(run.run_id for run in runs), "change"]
    yield ["verdict", *map(report.headline, runs), ""]
    yield ["step", *map(duration, steps), _signed(found.step_change_seconds)]
    for key, name in NAMES.items():
        parts = [
            getattr(run.exposed_shares, key) * step for run, step in zip(runs, steps, strict=True)
        ]
        if max(parts) >= 0.005 * max(steps):
            yield [f"  {name}", *map(duration, parts), _signed(found.change_seconds[key])]
