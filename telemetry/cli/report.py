"""`telemetry report`."""

import argparse
import json
import sys
from collections.abc import Generator
from contextlib import closing
from functools import partial

from tqdm import tqdm

from collectors.probe.faults import warn
from collectors.storage.recording import default_home
from telemetry.accounting import exports, text
from telemetry.accounting.totals import DEFAULT_PERIOD_SECONDS, build_report
from telemetry.accounting.updating import JobUpdater, UpdateProgress
from telemetry.accounting.workers import useful_workers
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.stores.prometheus import Prometheus
from telemetry.text.report import printable, text_width
from telemetry.text.units import counted

MANY_JOBS = 10  # Fewer are diagnosed before anyone wonders.
SHOWN_PROBLEMS = 3
LOGGED_PROGRESS_SECONDS = 30  # Between two lines of progress, where no terminal redraws one.


def main(options: argparse.Namespace) -> int:
    if not options.settings.text("prometheus.url"):
        options.usage_error("give --prometheus URL, or set it once in the settings file")
    if options.start and options.end and options.start >= options.end:
        options.usage_error("--start must be before --end")
    updater = JobUpdater(default_home(), partial(Prometheus, options.settings), useful_workers())
    now = updater.now()
    end = min(options.end or now, now)
    period = Span(options.start or end - DEFAULT_PERIOD_SECONDS, end)
    if period.seconds <= 0:
        raise TelemetryError("--start is in the future, by the clock of Prometheus.")
    _follow(updater.update(period))
    report = build_report(updater.kept, period, updater.problems)
    for problem in report.problems[:SHOWN_PROBLEMS]:
        warn(printable(problem))
    if (more := len(report.problems) - SHOWN_PROBLEMS) > 0:
        warn(f"and {counted(more, 'more problem')}, which --json lists.")
    if options.json:
        print(json.dumps(exports.to_json(report, options.by), indent=2))
    elif options.csv:
        print(exports.to_csv(report, options.by), end="")
    else:
        print(text.render(report, options.by, text_width()))
    return 0


def _follow(update: Generator[UpdateProgress, None, None]) -> None:
    """Runs an update to its end, and shows its progress on stderr if it is a long one."""
    with closing(update):
        due = next(update).due
        if due >= MANY_JOBS:
            warn(f"diagnosing {counted(due, 'job')}. The verdicts are kept, even after Ctrl-C.")
        seconds = 0.2 if sys.stderr.isatty() else LOGGED_PROGRESS_SECONDS
        for _ in tqdm(update, total=due, unit="job", mininterval=seconds, delay=seconds):
            pass
