"""`telemetry compare`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from telemetry.analysis import diagnose
from telemetry.analysis.comparison import Comparison, compare, conclusion, signed
from telemetry.cli.selection import found_run, stores
from telemetry.models.diagnosis import SHARE_NAMES
from telemetry.summary.changes import compared_part
from telemetry.sweeps.members import Members, run_or_sweep
from telemetry.text import report
from telemetry.text.units import duration


def main(options: argparse.Namespace) -> int:
    among, diagnoses = stores(options), []
    for run_id, attempt in zip(
        (options.a, options.b), options.attempts or (None, None), strict=True
    ):
        found = run_or_sweep(among, run_id, partial(found_run, among), attempt)
        if isinstance(found, Members):
            diagnosis = found.read().diagnosis
        else:
            diagnosis = diagnose(found[0].load(found[1].run_id, attempt))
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


def _rows(found: Comparison) -> Iterator[list[str]]:
    runs = (found.a, found.b)
    steps = [run.step_seconds.mean or 0.0 for run in runs]
    yield ["", *(run.run_id for run in runs), "change"]
    yield ["verdict", *map(report.headline, runs), ""]
    yield ["step", *map(duration, steps), signed(found.step_change_seconds)]
    for key, name in SHARE_NAMES.items():
        if cells := compared_part(found, key):
            yield [f"  {name}", *cells]
