"""Places imported files on one clock, and says how to correct a file that does not fit."""

import shlex
import time
from dataclasses import replace
from datetime import UTC, datetime

from telemetry.importers import clock
from telemetry.models.counters import Span, overlap
from telemetry.stores.imports.imported_files import DATED, GIVEN, Content, ImportedPart
from telemetry.stores.logs import StoredLog

SLACK_SECONDS = 3600  # By which a file's last line may seem to be later than its last change.
MAX_ZONE_DIFFERENCE_SECONDS = 26 * 3600
MAX_UTC_OFFSET_SECONDS = 14 * 3600
ZONE_STEPS_SECONDS = (3600, 1800)
UNDATED = "Its date is missing or ambiguous"

Part = ImportedPart[Content]


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def place_in_time(parts: list[Part]) -> list[Part]:
    """Shifts each part that lacks a full date to its likeliest time, and records the assumption."""
    spans = [each.span for each in parts if each.clock in (*DATED, clock.NEARBY)]
    dated = Span(min(s.start for s in spans), max(s.end for s in spans)) if spans else None
    placed = []
    for part in parts:
        if assumed := _assume_shift(part, dated):
            part = replace(part, content=part.content.shifted(assumed[0]), assumption=assumed[1])
        placed.append(part)
    return placed


def _assume_shift(part: Part, dated: Span | None) -> tuple[float, str] | None:
    """Returns the seconds to add to a part's times and the reason, or None if it has a date.

    `dated` is the time that the run's dated files cover.
    """
    written, span = part.header.written, part.span

    def fit(shift: float) -> float:
        return overlap(Span(span.start + shift, span.end + shift), dated or span)

    if part.clock == clock.NONE:
        reason = "It prints no time of day, so it is taken to end when the file last changed"
        return written - span.end, reason
    if part.clock == clock.NO_DATE:
        own = (written + SLACK_SECONDS - span.end) // clock.DAY * clock.DAY
        if dated:
            days = round((dated.start - span.start) / clock.DAY)
            shift = max((n * clock.DAY for n in (days, days - 1, days + 1)), key=fit)
            if fit(shift) > max(fit(own), 0):
                return shift, f"{UNDATED}, so the other files' is taken"
        return own, f"{UNDATED}, so the file's own is taken"
    if part.clock == clock.NO_YEAR:
        start = datetime.fromtimestamp(span.start, UTC)
        if dated and (start.month, start.day) != (2, 29):
            year = datetime.fromtimestamp(dated.start, UTC).year
            moved = start.replace(year=year).timestamp() - span.start
            if moved and fit(moved) > -clock.DAY:
                return moved, "It prints no year, so the other files' is taken"
        return 0.0, "It prints no year, so the file's own is taken"
    if part.clock == clock.NEARBY:
        return 0.0, "Its steps have no time of day, so they follow the last one before them"
    return None


def explain_unused(part: Part, base: Part | None, span: Span) -> str:
    """Says that a part shares no time with `span` of `base`, and which flag would align them.

    A `base` of None stands for a recording, whose clock is taken to be right.
    """
    is_log = isinstance(part.content, StoredLog)
    unused = f"The {'values' if is_log else 'counters'} in {part.name} are not used"
    if untimed := next((each for each in (part, base) if each and not each.is_placed), None):
        start = span.start if untimed is part else part.span.start
        return (
            f"{unused}: {untimed.name} has no times. If it began with the "
            f"{'other files' if base else 'recording'}, import it again with "
            f"{_start_flag(untimed, start)} and --interval."
        )
    other = base.name if base else "the recording"
    text = f"{unused}: they are from {_between(part.span)}, and {other} from {_between(span)}."
    if advice := _zone_advice(part, base, span):
        return f"{text} {advice}"
    moved, start, how = part, span.start, ""
    if base and base.assumption:
        moved, start, how = base, part.span.start, f" {base.name}: {base.assumption}."
    flag = _start_flag(moved, start)
    return f"{text}{how} If they began together, import {moved.name} again with {flag}."


def _zone_advice(capture: Part, base: Part | None, span: Span) -> str | None:
    """Suggests a `--zone`, if a difference of time zones can explain the gap."""
    unzoned = (p for p in (capture, base) if p and p.clock not in (clock.ZONED, clock.NONE))
    if (moved := next(unzoned, None)) is None or moved.clock == GIVEN:
        return None
    gap = (capture.span.start + capture.span.end - span.start - span.end) / 2
    for unit in ZONE_STEPS_SECONDS:
        shift = round(gap / unit) * unit
        offset = moved.header.utc_offset + (shift if moved is capture else -shift)
        if (
            overlap(Span(span.start + shift, span.end + shift), capture.span) > 0
            and 0 < abs(shift) <= MAX_ZONE_DIFFERENCE_SECONDS
            and abs(offset) <= MAX_UTC_OFFSET_SECONDS
        ):
            hours, minutes = divmod(abs(offset) // 60, 60)
            zone = f"{moved.name}=UTC{'-' if offset < 0 else '+'}{hours:02.0f}:{minutes:02.0f}"
            return (
                f"If their zones differ, import {moved.name} again with "
                f"--zone {shlex.quote(zone)}. For a clock that is wrong, give --start."
            )
    return None


def _between(span: Span) -> str:
    return f"{local_time(span.start)} to {local_time(span.end)}"


def _start_flag(part: Part, start: float) -> str:
    return "--start " + shlex.quote(f"{part.name}={local_time(start).replace(' ', 'T')}")
