"""The report as JSON and as CSV."""

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from telemetry.accounting.hours import Hours, JobHours
from telemetry.accounting.totals import ClusterReport, HoursGroup, top_fix
from telemetry.models.diagnosis import SCHEMA
from telemetry.text.report import printable

FIGURES = ("total", "compute", "lost", "suspected", "unknown")
UNITS = ("gpu_hours", "core_hours")
DECIMALS = 6  # Of an hour: 4 ms.
FORMULA_STARTS = ("=", "+", "-", "@")
JOB_COLUMNS = ("run_id", "owner", "account", "state", "verdict", "confidence", "fix")


def to_json(report: ClusterReport, by: str) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "start": report.period.start,
        "end": report.period.end,
        "jobs": report.whole.jobs,
        "unread_jobs": report.unread_jobs,
        **_both_units(report.whole),
        "by": by,
        "groups": list(_groups(report, by)),
        "costliest_jobs": list(map(_job, report.costliest)),
        "slow_nodes": list(map(asdict, report.slow_nodes)),
        "problems": report.problems,
    }


def to_csv(report: ClusterReport, by: str) -> str:
    """Returns the table of groups, with the lost and suspected hours of each cause in columns."""
    keys = JOB_COLUMNS if by == "job" else ("name", "jobs")
    causes = [
        (unit, cause)
        for unit in UNITS
        for cause, *_ in sorted(getattr(report.whole, unit).causes)
        if by != "cause"
    ]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(
        [
            *(by if key == "name" else key for key in keys),
            *(f"{unit}_{figure}" for unit in UNITS for figure in FIGURES),
            *(f"{unit}_{kind}_{cause}" for unit, cause in causes for kind in ("lost", "suspected")),
        ]
    )
    for row in _groups(report, by):
        own = {(unit, each["cause"]): each for unit in UNITS for each in row[unit]["causes"]}
        writer.writerow(
            [
                *(_as_cell(row[key]) for key in keys),
                *(row[unit][figure] for unit in UNITS for figure in FIGURES),
                *(
                    own.get(key, {}).get(kind, 0)
                    for key in causes
                    for kind in ("lost", "suspected")
                ),
            ]
        )
    return text.getvalue()


def _as_cell(value: object) -> object:
    """Marks text that a spreadsheet would take for a formula. Quotes alone do not prevent that."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def _groups(report: ClusterReport, by: str) -> Iterator[dict[str, Any]]:
    if by == "job":
        return map(_job, report.jobs)
    return ({"name": g.name, "jobs": g.jobs, **_both_units(g)} for g in report.groups(by))


def _job(each: JobHours) -> dict[str, Any]:
    job, verdict = each.record.job, each.record.verdict
    return {
        "run_id": job.run_id,
        "owner": job.owner,
        "account": job.account,
        "state": job.state,
        "start": job.span.start,
        "end": job.span.end,
        "verdict": verdict and verdict.verdict,
        "cause": verdict and verdict.cause,
        "confidence": verdict and verdict.confidence,
        "fix": top_fix(each),
        **_both_units(HoursGroup.of(None, [each])),
    }


def _both_units(group: HoursGroup) -> dict[str, Any]:
    return {unit: _hours(getattr(group, unit)) for unit in UNITS}


def _hours(hours: Hours) -> dict[str, Any]:
    causes = [
        {"cause": cause, "lost": round(lost, DECIMALS), "suspected": round(suspected, DECIMALS)}
        for cause, lost, suspected in hours.causes
    ]
    return {name: round(float(getattr(hours, name)), DECIMALS) for name in FIGURES} | {
        "causes": causes
    }
