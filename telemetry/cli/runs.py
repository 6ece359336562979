"""`telemetry runs`."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from telemetry.cli.selection import stores
from telemetry.errors import TelemetryError
from telemetry.models.run import RunSummary
from telemetry.stores.lookup import KnowsExportedJobs, Store, best_copy, current_user, with_imports
from telemetry.sweeps.members import Found, sweep_name, together
from telemetry.text import report
from telemetry.text.units import counted, duration

HEADINGS = ("RUN", "STARTED", "LENGTH", "NODES", "STEPS", "ATTEMPTS", "STATE", "OWNER", "FROM")


def main(options: argparse.Namespace) -> int:
    among, problems, status = stores(options), list[str](), 0
    copies = defaultdict(list)
    for store in among:
        try:
            for run in _summaries(store, problems):
                copies[run.run_id, run.owner or current_user()].append((store, run))
        except TelemetryError as error:
            problems.append(str(error))
            status = 1
    best = (with_imports(among, best_copy(each)) for each in copies.values())
    newest_first = sorted(best, key=lambda found: -found[1].started)
    recent = [
        (s, run) for s, run in newest_first if run.started + run.seconds >= (options.start or 0)
    ]
    rows = list(_rows(recent))
    for problem in problems:
        print(f"telemetry: {problem}", file=sys.stderr)
    if rows:
        shown = None if any(row[-1] != "recording" for row in rows) else -2
        print(report.table([row[:shown] for row in (HEADINGS, *rows)]))
    elif not status:
        place = " or ".join(dict.fromkeys(store.place for store in among))
        print(f"No runs in {place} yet. Record one with `telemetry run -- COMMAND`.")
    return status


def _summaries(store: Store, problems: list[str]) -> list[RunSummary]:
    runs = store.summaries(problems)
    if isinstance(store, KnowsExportedJobs) and not any(run.scheduler for run in runs):
        return [*runs, *store.exported_jobs()]
    return runs


def _rows(runs: Sequence[Found]) -> Iterator[tuple[str, ...]]:
    """Yields the table's rows, with runs named `NAME/1`, `NAME/2` indented under their sweep."""
    groups: dict[tuple[str, str | None, str], list[Found]] = defaultdict(list)
    for store, run in runs:
        name = sweep_name(run.run_id)
        groups[name, run.owner, "" if name else run.run_id].append((store, run))
    for (name, *_), members in groups.items():
        is_sweep = len(members) > 1
        if is_sweep:
            yield _row(members[0][0], together(name, [run for _, run in members]))
        yield from (_row(store, run, "  " * is_sweep) for store, run in members)


def _row(store: Store, run: RunSummary, indent: str = "") -> tuple[str, ...]:
    count = f" ({counted(run.experiments, 'experiment')})" * bool(run.experiments)
    return (
        indent + run.run_id + count,
        report.when(run.started),
        duration(run.seconds),
        f"{run.nodes:,}",
        "-" if run.scheduler else f"{run.steps:,}",
        str(run.attempts),
        run.state,
        run.owner or "-",
        run.scheduler or store.kind,
    )
