"""`telemetry compare`."""

import argparse
import json
from dataclasses import replace
from functools import partial

from telemetry.analysis import diagnose
from telemetry.cli.selection import found_run, stores
from telemetry.comparing import text
from telemetry.comparing.result import compare_runs
from telemetry.comparing.sides import ComparedRun
from telemetry.stores.lookup import Store
from telemetry.sweeps.members import Members, run_or_sweep
from telemetry.text.report import text_width

SLOWER = 3  # The exit status of a gate that fails, so that a script can tell it from an error.


def main(options: argparse.Namespace) -> int:
    run_ids = [options.a, options.b, *options.more]
    if options.attempts and options.more:
        options.usage_error("--attempts goes with two runs")
    among = stores(options)
    *baselines, new = (
        _read(among, run_id, attempt, options.json)
        for run_id, attempt in zip(run_ids, options.attempts or [None] * len(run_ids), strict=True)
    )
    found = compare_runs(baselines, new, options.fail_if_slower)
    if options.json:
        print(json.dumps(found.to_json(), indent=2, allow_nan=False))
    else:
        print(text.as_markdown(found) if options.markdown else text.as_text(found, text_width()))
    return SLOWER if found.fails_gate else 0


def _read(among: list[Store], run_id: str, attempt: int | None, keeps_id: bool) -> ComparedRun:
    found = run_or_sweep(among, run_id, partial(found_run, among), attempt)
    if isinstance(found, Members):
        side = ComparedRun(found.read().diagnosis)
    else:
        run = found[0].load(found[1].run_id, attempt)
        side = ComparedRun.of(run, diagnose(run))
    if attempt and not keeps_id:
        name = f"{side.name} (attempt {attempt})"
        side = replace(side, diagnosis=replace(side.diagnosis, run_id=name))
    return side
