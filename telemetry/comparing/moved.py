"""The functions and collectives whose time differs between two runs, for the same work."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from telemetry.analysis import thresholds
from telemetry.comparing.sides import ComparedRun
from telemetry.text.units import place_of


@dataclass(frozen=True)
class MovedCode:
    """Its seconds are for the work of one of A's steps, and None where it was too small to list."""

    kind: str  # "function" or "collective".
    name: str
    file: str
    line: int
    a_seconds: float | None
    b_seconds: float | None

    @property
    def change_seconds(self) -> float:
        return (self.b_seconds or 0.0) - (self.a_seconds or 0.0)

    @property
    def label(self) -> str:
        return f"{self.name} ({place_of(self.file, self.line)})"


class _Time(NamedTuple):
    file: str
    line: int
    seconds: float
    error: float  # Two standard errors.


# By name and the file's own name: lines shift, and CI checks out each commit in another folder.
Times = dict[tuple[str, str], _Time]


def moved_code(a: ComparedRun, b: ComparedRun, unit: str) -> list[MovedCode]:
    """Returns the changes that exceed their own noise and are noticeable, the largest first."""
    scale = a.work_per_step[unit] / b.work_per_step[unit]
    least = thresholds.NOTICEABLE * max(a.wall_seconds, b.wall_seconds * scale)
    found = [
        *_moved("function", _functions(a, 1.0), _functions(b, scale), least),
        *_moved("collective", _collectives(a, 1.0), _collectives(b, scale), least),
    ]
    return sorted(found, key=lambda each: -abs(each.change_seconds))


def _moved(
    kind: str, a: tuple[Times, float], b: tuple[Times, float], least: float
) -> Iterator[MovedCode]:
    """Each side has its times, and the most that anything which is not among them may have."""
    (old, old_rest), (new, new_rest) = a, b
    for key, place in (old | new).items() if old and new else ():
        before, after = old.get(key), new.get(key)
        if before and after:
            change = abs(after.seconds - before.seconds)
            error = math.hypot(before.error, after.error)
        else:
            change, error = place.seconds - (new_rest if before else old_rest), place.error
        if change > max(error, least):
            seconds = (each.seconds if each else None for each in (before, after))
            yield MovedCode(kind, key[0], place.file, place.line, *seconds)


def _functions(run: ComparedRun, scale: float) -> tuple[Times, float]:
    times: Times = {}
    listed = [each for each in run.diagnosis.functions if each.seconds_per_step and each.samples]
    for each in listed:
        seconds = (each.seconds_per_step or 0.0) * scale
        error = seconds * math.hypot(2 / math.sqrt(each.samples), run.noise)
        callee = (each.callee or "").partition(" > ")[0]
        name = " > ".join(filter(None, (each.function.replace("<module>", ""), callee)))
        _add(times, name or each.function, _Time(each.file, each.line, seconds, error))
    own = (each for each in listed if each.thread == "training")
    unlisted = max(1 - sum(each.share for each in own), 0.0) * run.wall_seconds * scale
    return times, min([unlisted, *(each.seconds for each in times.values())])


def _collectives(run: ComparedRun, scale: float) -> tuple[Times, float]:
    times: Times = {}
    for each in run.collectives:
        seconds, site = each.share * run.exchange_seconds * scale, each.site
        name = each.kind if site.name == "<module>" else f"{each.kind} in {site.name}"
        _add(times, name, _Time(site.file, site.line, seconds, seconds * run.noise))
    unlisted = max(1 - sum(each.share for each in run.collectives), 0.0)
    return times, unlisted * run.exchange_seconds * scale


def _add(times: Times, name: str, time: _Time) -> None:
    key = (name, PurePath(time.file).name)
    if known := times.get(key):
        error = math.hypot(known.error, time.error)
        time = known._replace(seconds=known.seconds + time.seconds, error=error)
    times[key] = time
