"""A comparison's sentences and tables, which the terminal, Markdown and the dashboard share."""

from collections.abc import Iterator

from telemetry.analysis.comparison import signed
from telemetry.comparing.result import RunComparison
from telemetry.comparing.speed import INTERFERENCE
from telemetry.models.diagnosis import SHARE_NAMES
from telemetry.summary.changes import compared_part
from telemetry.text.report import NEGLIGIBLE_SHARE, headline
from telemetry.text.units import duration, figure

PART_NAMES = SHARE_NAMES | {"evaluation": "evaluation", "pause": "pauses"}
MOST_MOVED, MOST_SETTINGS, LONGEST_VALUE = 6, 30, 60

Rows = list[list[str]]


def conclusion(found: RunComparison) -> str:
    speed, count = found.speed, len(found.baselines)
    a = found.a.name if count == 1 else f"{found.a.name}, the median of {count} baselines"
    ratio = max(speed.speedup, 1 / speed.speedup)
    how = f"{ratio:.2f}× {'faster' if speed.speedup > 1 else 'slower'}"
    measure = f"in {speed.unit} a second"
    if speed.cause == INTERFERENCE:
        return (
            f"No clear difference: {found.b.name} ran {how} {measure}, but other programs on the "
            "machine can account for that."
        )
    if not speed.exceeds_noise:
        change = f"{speed.speedup - 1:+.1%} {measure}"
        return f"No clear difference: {change} is within the noise of ±{speed.noise:.0%}."
    sentence = (
        f"{found.b.name} is {how} than {a}, {measure}, beyond the noise of ±{speed.noise:.0%}."
    )
    if speed.cause is None:
        return f"{sentence} No one resource is seen to account for it."
    name, part = PART_NAMES[speed.cause], signed(speed.change_seconds[speed.cause])
    return f"{sentence} {name[0].upper()}{name[1:]} accounts for it, with {part} {per_work(found)}."


def per_work(found: RunComparison) -> str:
    """Says what the seconds of a change are for: a step, or as much work as one of A's holds."""
    a, b = (run.work_per_step[found.speed.unit] for run in (found.a, found.b))
    return "a step" if a == b else f"for {figure(a, 6)} {found.speed.unit}"


def describe_gate(found: RunComparison) -> str:
    if found.limit is None:
        return ""
    limit = f"the limit of {100 * found.limit:g}%"
    if found.is_cut_short:
        return f"FAILED: {found.b.name} has crashed, stalled or been stopped."
    if found.fails_gate:
        return f"FAILED: the same work takes {found.speed.slowdown:.0%} longer, beyond {limit}."
    return f"Passed: no slowdown beyond both the noise and {limit}."


def speed_row(found: RunComparison) -> list[str]:
    speed = found.speed
    rates = figure(speed.a_per_second), figure(speed.b_per_second)
    return [f"{speed.unit} a second", *rates, f"{speed.speedup - 1:+.0%}"]


def outside_rows(found: RunComparison) -> Iterator[list[str]]:
    """Yields the time that is in no step."""
    runs = (found.a, found.b)
    for key in ("evaluation", "pause"):
        if any(run.parts[key] >= NEGLIGIBLE_SHARE * run.wall_seconds for run in runs):
            yield _seconds_row(f"{PART_NAMES[key]}, for each step", *(r.parts[key] for r in runs))
    before, after = (run.startup_seconds for run in runs)
    if before is not None and after is not None:
        yield _seconds_row("start-up", before, after)
    old, new = (run.diagnosis.wall_clock for run in runs)
    if old and new:
        yield _seconds_row("whole run", old.seconds, new.seconds)


def _seconds_row(name: str, before: float, after: float) -> list[str]:
    return [name, duration(before), duration(after), signed(after - before)]


def figure_rows(found: RunComparison) -> Rows:
    runs = (found.a.diagnosis, found.b.diagnosis)
    parts = ((name, compared_part(found.step, key)) for key, name in SHARE_NAMES.items())
    return [
        ["", found.a.name, found.b.name, "change"],
        ["verdict", *map(headline, runs), ""],
        speed_row(found),
        _seconds_row("step", *(run.step_seconds.mean or 0.0 for run in runs)),
        *([f"  {name}", *cells] for name, cells in parts if cells),
        *outside_rows(found),
    ]


def setting_rows(found: RunComparison) -> Rows:
    def shown(value: str | None) -> str:
        text = "-" if value is None else value
        return text if len(text) <= LONGEST_VALUE else f"…{text[1 - LONGEST_VALUE :]}"

    rows = [[shown(each.name), shown(each.a), shown(each.b)] for each in found.settings]
    if len(rows) > MOST_SETTINGS:
        rows[MOST_SETTINGS:] = [[f"and {len(rows) - MOST_SETTINGS:,} more", "", ""]]
    return [["What differs", found.a.name, found.b.name], *rows] if rows else []


def moved_rows(found: RunComparison) -> Rows:
    rows = [
        [
            each.label,
            *("-" if s is None else duration(s) for s in (each.a_seconds, each.b_seconds)),
            signed(each.change_seconds),
        ]
        for each in found.moved[:MOST_MOVED]
    ]
    heading = [f"Time that moved, {per_work(found)}", found.a.name, found.b.name, "change"]
    return [heading, *rows] if rows else []
