"""`telemetry diagnose`."""

import argparse
import gc
import io
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from telemetry.analysis import diagnose
from telemetry.cli.diagnose_keeping import EndedRecording
from telemetry.cli.selection import as_stated, chosen_run_or_sweep, stores
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.given import Given
from telemetry.models.run import Run
from telemetry.summary import summarize
from telemetry.summary import text as summary_text
from telemetry.summary.disk import look_at
from telemetry.summary.figures import Summary
from telemetry.sweeps import text as sweep_text
from telemetry.sweeps.members import Members
from telemetry.sweeps.whole import Sweep
from telemetry.text import report
from telemetry.text.report import text_width

STDOUT = "-"


def main(options: argparse.Namespace) -> int:
    if options.html == STDOUT and options.json:
        options.usage_error("--html - and --json both write to stdout: give --html a file")
    gc.set_threshold(500_000)  # Otherwise garbage collection slows the reading of a large run.
    if options.html == STDOUT and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # As the page declares.
    among = stores(options)
    ended = EndedRecording.named_in(options, among)
    found = chosen_run_or_sweep(options, among)
    if isinstance(found, Members):
        sweep = _read_sweep(options, found)
        diagnoses = [each.diagnosis for each in sweep.experiments]
        print(_sweep(options, sweep), flush=True)
    else:
        diagnoses = [diagnose(found, options.what_if)]
        print(_run(options, found, diagnoses[0]), flush=True)
    if ended:
        ended.keep(diagnoses)
    return 0


def _run(options: argparse.Namespace, run: Run, diagnosis: Diagnosis) -> str:
    is_detailed = options.details or _asks_of_one_run(options)
    text = report.render(diagnosis, text_width(), run.given)
    if not (is_detailed or options.json or options.html):
        return text
    facts = Given(planned_steps=options.planned_steps, samples_per_step=options.samples_per_step)
    run = replace(run, given=run.given.overridden_by(facts))
    saved = look_at(options.checkpoints, options.training_set)
    summary = summarize(run, diagnosis, saved)
    if options.html:
        from dashboards import standalone

        page = standalone.run_page(run, diagnosis, saved)
        if options.html == STDOUT:
            return page
        standalone.write(Path(options.html), page)
    if options.json:
        return _json(diagnosis, summary)
    return f"{text}\n\n{summary_text.render(summary, text_width())}" if is_detailed else text


def _asks_of_one_run(options: argparse.Namespace) -> bool:
    paths = options.checkpoints or options.training_set
    return bool(paths or options.planned_steps or options.samples_per_step)


def _read_sweep(options: argparse.Namespace, members: Members) -> Sweep:
    if _asks_of_one_run(options):
        example = report.printable(members.found[0][1].run_id)
        options.usage_error(f"the summary is of one experiment, such as {example}")
    return members.read(options.what_if, lambda run: as_stated(options, run))


def _sweep(options: argparse.Namespace, sweep: Sweep) -> str:
    if options.html:
        from dashboards import standalone

        page = standalone.sweep_page(sweep)
        if options.html == STDOUT:
            return page
        standalone.write(Path(options.html), page)
    if options.json:
        return _json(sweep.diagnosis, Summary(), sweep)
    return sweep_text.render(sweep, text_width(), options.details)


def _json(diagnosis: Diagnosis, summary: Summary, sweep: Sweep | None = None) -> str:
    more = {"summary": asdict(summary), "sweep": sweep.to_json() if sweep else None}
    return json.dumps(diagnosis.to_json() | more, indent=2, allow_nan=False)
