"""Infers what each duration on a log's rows covers, and in which unit.

A name gives the likely meanings. A witness decides between them: the timestamps, else a time since
the start, else a rate of steps, else the fall of the ETA.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from telemetry.importers.general.reading import (
    COUNT,
    INTERVAL,
    MEAN,
    ONE_STEP,
    RATE,
    SINCE_START,
    AmbiguousError,
    Duration,
    Reading,
    describe,
)
from telemetry.importers.general.sample import (
    FirstRows,
    Series,
    is_cumulative,
    pace,
    rises,
    stated_unit,
    tick_of,
    usual_interval,
)

AGREEMENT = 1.25  # Two measures of a step agree if neither is more than this times the other.
AGREEMENT_WITH_ETA = 2.0
UNIT_AGREEMENT = 5.0  # Units are at least 60 times apart.
# A printed time stands in for the clock only if it leaves out nearly nothing of the step.
CLOSE_AGREEMENT = 1.1
MIN_UNSTATED_SECONDS = 0.002  # A step's time below this, with no unit, may well be in hours.
MIN_ROWS_TO_OVERRULE = 7  # A name, by how its values behave.
MAX_UNSTATED_SECONDS = 200  # A step's time above this, with no unit, may well be in milliseconds.
MAX_WAIT_IN_STEPS = 20  # A wait of more times the work than this may well be in another unit.
MEAN_ROUNDING = 0.004  # Of a running mean, with a margin, as the error of two of them adds up.
HUNDREDTHS_ROUNDING = 0.012
ROWS_OF_A_FADE = 6
AVERAGE = re.compile(r"(?i)avg|average|mean")
TIMESTAMPS, DURATIONS = "timestamps", "durations"
UNIT_NAMES = {1e-3: "ms", 60.0: "minutes", 3600.0: "hours"}
FLAG_NAMES = {ONE_STEP: "step_time", INTERVAL: "interval_time", SINCE_START: "elapsed"}


@dataclass(frozen=True)
class Setting:
    is_text: bool = False  # Labels in text are looser than the names of a table's columns.
    is_live: bool = False  # Lines are stamped as they arrive, so a doubtful duration is not needed.
    between_arrivals: float = 0.0  # The longest wait for a line, in seconds.
    timed_by: str | None = (
        None  # TIMESTAMPS or DURATIONS, where a framework's are known to be right.
    )


def choose(sample: FirstRows, reading: Reading, by_clock: float | None, setting: Setting) -> None:
    """Fills in the reading's durations. `by_clock` is the timestamps' seconds a step."""
    names = sample.with_role("seconds", "interval", "epoch_time", "elapsed", "time")
    names = [name for name in names if sample.series(name) and not _is_a_count(sample, name)]
    if given := [name for name in names if name in sample.named]:
        names = given
    if setting.timed_by == DURATIONS:
        by_clock = None
    elif setting.is_live:
        names = [name for name in names if not _is_doubtful(sample, name)]
    if reading.unit == "sample" or (setting.timed_by == TIMESTAMPS and by_clock and not given):
        return
    cumulative = [name for name in names if _is_since_start(sample, name)]
    lengths = [name for name in names if name not in cumulative and not _counts_down(sample, name)]
    rates = [Duration(name, 1.0, RATE) for name in sample.with_role("rate") if sample.series(name)]
    by_rate = step_seconds(sample, reading, rates[0]) if rates else None
    by_name = [
        step_seconds(sample, reading, next(_meanings(sample, reading, name)))
        for name in lengths
        if sample.roles[name].name == "seconds" and sample.roles[name].unit
    ]
    hint = by_rate or next(iter(by_name), None)
    witness = _choose_elapsed(sample, reading, cumulative, by_clock, hint) or by_clock
    if given and lengths:
        reading.seconds = next(_meanings(sample, reading, lengths[0]))
    elif witness:
        _choose_by_witness(sample, reading, lengths, witness)
    else:
        _choose_alone(sample, reading, lengths, rates, setting)
    if chosen := reading.seconds:
        is_averaged = bool(AVERAGE.search(chosen.name) or re.search(r"per |/", chosen.name))
        reading.is_mean = chosen.covers != ONE_STEP or is_averaged
        _find_running_mean(sample, reading, chosen)
        witness = step_seconds(sample, reading, chosen)
    # The wait is printed as the step's time is, even if the clock is used in place of that.
    like = witness and _agreeing(sample, reading, lengths, witness, AGREEMENT_WITH_ETA)
    if like and like.unit > 1 and not sample.roles[like.name].unit:
        like = None  # So loose an agreement, in minutes or hours, is chance.
    witness = witness or setting.between_arrivals / reading.interval
    _choose_data(sample, reading, witness, chosen or like or None)
    if reading.data and witness and not chosen:
        _allow_for_accumulation(sample, reading, reading.data, lengths, witness)
    for each in () if setting.is_text or given else (reading.elapsed, reading.seconds):
        if each and sample.roles[each.name].name != _role_for(each):
            reading.remarks.append(f"By its values, {describe(each, reading.unit)}.")


def _role_for(duration: Duration) -> str:
    return {ONE_STEP: "seconds", SINCE_START: "elapsed"}.get(duration.covers, duration.covers)


def _is_a_count(sample: FirstRows, name: str) -> bool:
    """Returns whether a field moves exactly as the step does, as Composer's `time/batch` does."""
    moves = rises(sample.series(name))
    is_alike = 2 * sum(steps == rise for steps, rise in moves) > len(moves)
    return is_alike and "/" in name and name not in sample.named


def _is_doubtful(sample: FirstRows, name: str) -> bool:
    is_plain = name in sample.named or name + MEAN in sample.names
    return not is_plain and (sample.roles[name].name != "seconds" or not sample.roles[name].unit)


def _is_since_start(sample: FirstRows, name: str) -> bool:
    role, series = sample.roles[name].name, sample.series(name)
    if name in sample.named or role not in ("elapsed", "time"):
        return role == "elapsed"
    if role == "elapsed" and len(series) < MIN_ROWS_TO_OVERRULE:
        return all(seconds > 0 for _, seconds in rises(series))
    return name + MEAN not in sample.names and is_cumulative(series, role == "elapsed")


def _counts_down(sample: FirstRows, name: str) -> bool:
    """Returns whether a bare clock, such as `0:12:05`, is the time that remains."""
    falls = [seconds < 0 for _, seconds in rises(sample.series(name))]
    return sample.is_spelt_out(name) and len(falls) > 2 and sum(falls) > 0.7 * len(falls)


def _units(sample: FirstRows, name: str) -> tuple[float, ...]:
    """Returns the units that a field may have, the likeliest first."""
    if sample.is_spelt_out(name):
        return (1.0,)
    return (unit,) if (unit := sample.roles[name].unit) else (1.0, 1e-3, 60.0, 3600.0)


def _agree(one: float, other: float, tolerance: float = AGREEMENT) -> bool:
    return one <= tolerance * other and other <= tolerance * one


def _choose_elapsed(
    sample: FirstRows,
    reading: Reading,
    names: list[str],
    by_clock: float | None,
    hint: float | None,
) -> float | None:
    """Chooses a time since the start that agrees with any timestamps, and returns its pace.

    `hint` is roughly a step's length, which tells the unit where nothing else does.
    """
    found = []
    for name in names:
        for unit in _units(sample, name):
            series = [(n // reading.per_step, value * unit) for n, value in sample.series(name)]
            tick = tick_of([value for _, value in series])
            if tick > 1 and unit <= 1:  # Steps may be that regular, and no such clock that coarse.
                tick = 1.0
            own = pace(series, tick)
            if name in sample.named or not by_clock or (own and _agree(own, by_clock)):
                found.append((Duration(name, unit, SINCE_START), tick, own))
    if not found:
        return None
    hinted = [each for each in found if hint and each[2] and _agree(each[2], hint, UNIT_AGREEMENT)]
    elapsed, reading.tick, own = (hinted or found)[0]
    is_guessed = not (by_clock or hinted or elapsed.name in sample.named)
    if is_guessed and own and len(_units(sample, elapsed.name)) > 1:
        if own < MIN_UNSTATED_SECONDS:
            raise _unit_question(elapsed, 3600.0)
        if own > MAX_UNSTATED_SECONDS and reading.unit == "step":
            raise _unit_question(elapsed, 1e-3)
    reading.elapsed = elapsed
    return own


def _meanings(sample: FirstRows, reading: Reading, name: str) -> Iterator[Duration]:
    """Yields what a duration may mean, the likeliest first."""
    role = sample.roles[name].name
    is_interval = role == "interval" or (role == "epoch_time" and reading.unit != "epoch")
    for unit in _units(sample, name):
        for covers in (INTERVAL, ONE_STEP) if is_interval else (ONE_STEP, INTERVAL):
            yield Duration(name, unit, covers)


def step_seconds(sample: FirstRows, reading: Reading, duration: Duration) -> float:
    """Returns the usual length of a step, if a duration has this meaning."""
    series = sample.series(duration.name)
    if duration.covers == ONE_STEP and duration.name + MEAN in sample.names:
        series = sample.series(duration.name + MEAN) or series
    usual = median(value for _, value in series) * duration.unit
    if duration.covers == RATE:
        return 1 / usual if usual else 0.0
    if duration.covers == INTERVAL:
        return usual * reading.per_step / usual_interval(series)
    return usual


def _agreeing(
    sample: FirstRows,
    reading: Reading,
    names: list[str],
    witness: float,
    tolerance: float = AGREEMENT,
) -> Duration | None:
    """Returns the meaning that comes closest to the witness, if any is close."""
    meanings = [each for name in names for each in _meanings(sample, reading, name)]
    paces = {each: step_seconds(sample, reading, each) for each in meanings}
    for each in meanings:
        # If each step is printed, it can be held against the clock even where steps vary widely.
        later = [value * each.unit for _, value in sample.series(each.name)[1:]]
        is_each_step = reading.interval == 1 and each.covers == ONE_STEP and later
        if is_each_step and _agree(median(later), witness, CLOSE_AGREEMENT):
            paces[each] = median(later)
    close = [each for each in meanings if _agree(paces[each], witness, tolerance)]
    return min(close, key=lambda each: round(10 * abs(paces[each] / witness - 1)), default=None)


def _choose_by_witness(
    sample: FirstRows, reading: Reading, names: list[str], witness: float
) -> None:
    # A mean over the whole run hides every change, which the witness shows.
    names = [name for name in names if not AVERAGE.search(name)]
    has_mean = any(name + MEAN in sample.names for name in names)  # It includes the start-up.
    tolerance = AGREEMENT if has_mean else CLOSE_AGREEMENT
    reading.seconds = _agreeing(sample, reading, names, witness, tolerance)
    if names and not reading.seconds:
        source = f'"{reading.elapsed.name}"' if reading.elapsed else "the timestamps"
        reading.remarks.append(
            f'"{names[0]}" is not used, as it does not agree with {source}, by which a '
            f"{reading.unit} takes {witness:.3g} s. To use it, give "
            f"{_flag(Duration(names[0], 1.0, ONE_STEP))}."
        )


def _choose_alone(
    sample: FirstRows, reading: Reading, names: list[str], rates: list[Duration], setting: Setting
) -> None:
    """Chooses a step's time where no clock runs beside it."""
    if rates:
        witness = step_seconds(sample, reading, rates[0])
        reading.seconds = _agreeing(sample, reading, names, witness) or rates[0]
        return
    if not names:
        return
    for eta in sample.with_role("eta"):
        falls = [-seconds / steps for steps, seconds in rises(sample.series(eta))]
        if sample.is_spelt_out(eta) and falls and (witness := median(falls)) > 0:
            reading.seconds = _agreeing(sample, reading, names, witness, AGREEMENT_WITH_ETA)
    if reading.seconds:
        return
    counted = (reading.step or "").lower()
    role = sample.roles[names[0]].name
    alike = [name for name in names if sample.roles[name].name == role]
    alike = [name for name in alike if counted in name.lower()] or alike
    first, *others = (next(_meanings(sample, reading, name)) for name in alike)
    length = step_seconds(sample, reading, first)
    for other in others:
        if not _agree(length, step_seconds(sample, reading, other)):
            raise _question(f'either "{first.name}" or "{other.name}" may be', first, other)
    if setting.is_text:
        _check_bare_label(sample, reading, first, length)
    reading.seconds = first


def _check_bare_label(sample: FirstRows, reading: Reading, first: Duration, length: float) -> None:
    """Asks, or says what is assumed, where a label gives no unit or does not say what it covers."""
    name, role = first.name, sample.roles[first.name]
    if first.covers != ONE_STEP or reading.unit != "step":
        return
    is_bare = role.name != "seconds" and name + MEAN not in sample.names
    if is_bare and reading.interval > 1 and not sample.with_role("data"):
        other = first._replace(covers=INTERVAL)
        is_likely_one = role.name == "time" and (length < 1 or first.unit < 1)
        if not is_likely_one or not re.match(r"(?i).*time|ms$", name):
            subject = f'"{name}" may be'
            raise _question(subject, first, other, f"or of the {reading.interval:,} between lines")
        reading.remarks.append(
            f'If "{name}" covers all {reading.interval:,} steps between two lines, give '
            f"{_flag(other)}."
        )
    if len(_units(sample, name)) > 1 and length > MAX_UNSTATED_SECONDS:
        raise _unit_question(first, 1e-3)


def _flag(duration: Duration) -> str:
    name = re.sub(r" \([a-z]+\)$", "", duration.name)
    is_stated = stated_unit(duration.name) is not None
    unit = "" if is_stated or duration.unit == 1 else f"_{UNIT_NAMES[duration.unit]}"
    return "--columns " + shlex.quote(f"{FLAG_NAMES[duration.covers]}{unit}={name}")


def _unit_question(duration: Duration, unit: float) -> AmbiguousError:
    return AmbiguousError(
        f'"{duration.name}" may be in seconds or in {UNIT_NAMES[unit]}, and nothing else in it '
        f"tells which. Give {_flag(duration)} for the first, or "
        f"{_flag(duration._replace(unit=unit))} for the second"
    )


def _question(subject: str, one: Duration, other: Duration, choice: str = "") -> AmbiguousError:
    return AmbiguousError(
        f"{subject} the time of one step{', ' * bool(choice)}{choice}, and nothing else in it "
        f"tells which. Give {_flag(one)} for the first, or {_flag(other)} for the second"
    )


def _find_running_mean(sample: FirstRows, reading: Reading, duration: Duration) -> None:
    """Finds whether a duration, or the bracket after it, is the mean since the epoch began."""
    if reading.elapsed or duration.covers != ONE_STEP:
        return
    is_bare = duration.name + MEAN not in sample.names
    means = sample.series(duration.name + MEAN * (not is_bare))
    if not (_fades_as_a_mean(sample, reading, means) if is_bare else sample.step == COUNT):
        return
    is_in_hundredths = all(round(mean, 2) == mean for _, mean in means)
    reading.mean_rounding = HUNDREDTHS_ROUNDING if is_bare and is_in_hundredths else MEAN_ROUNDING
    sums = [(count, (count + 1) * mean) for count, mean in means]
    falls = [seconds < -reading.mean_rounding * sums[-1][0] for _, seconds in rises(sums)]
    reading.has_running_means = bool(means) and sum(falls) <= max(len(falls) // 5, 1)
    reading.is_mean_bare = is_bare and reading.has_running_means


def _fades_as_a_mean(sample: FirstRows, reading: Reading, series: Series) -> bool:
    """Returns whether values fall from a slow first step as the mean of even steps would."""
    first = series[:ROWS_OF_A_FADE]
    if reading.timestamp or sample.with_role("data") or len(first) < ROWS_OF_A_FADE:
        return False
    sums = [(count, (count + (first[0][0] == 0)) * mean) for count, mean in first]
    paces = [seconds / steps for steps, seconds in rises(sums)]
    is_falling = all(later < earlier for (_, earlier), (_, later) in pairwise(first))
    is_from_slow = first[0][0] <= reading.interval and first[1][1] > AGREEMENT * first[-1][1]
    return is_falling and is_from_slow and bool(paces) and max(paces) < 2 * min(paces)


def _allow_for_accumulation(
    sample: FirstRows, reading: Reading, data: Duration, lengths: list[str], step: float
) -> None:
    """Multiplies the wait where the times are of one batch, and a step has several."""
    for counter in (*sample.with_role("step"), COUNT):
        moves = rises(sample.series(counter)) if counter in sample.names else []
        batches = round(median([rise / steps for steps, rise in moves if rise > 0] or [1]))
        if batches > 1 and _agreeing(sample, reading, lengths, step / batches):
            reading.data = data._replace(unit=data.unit * batches)
            reading.remarks.append(f'A step has {batches} batches, and "{data.name}" is of one.')
            return


def _may_exclude(sample: FirstRows, reading: Reading, data: Duration) -> bool:
    """Returns whether a step's time may be of the work alone: no clock has shown it to be whole."""
    seconds = reading.seconds
    if not seconds or reading.timestamp or reading.elapsed or reading.has_running_means:
        return False
    own, wait = sample.roles[seconds.name], sample.roles[data.name]
    return own.name == "seconds" and seconds.covers == ONE_STEP and own.unit == wait.unit


def _choose_data(
    sample: FirstRows, reading: Reading, step: float | None, like: Duration | None
) -> None:
    """Chooses the wait for data. With no unit of its own, it is printed as the step's time is."""
    names = [name for name in sample.with_role("data") if sample.series(name)]
    names.sort(key=lambda name: (name not in sample.named, "last" in name.lower()))
    for name in names:
        unit = sample.roles[name].unit
        if not (unit or name in sample.named or re.search(r"(?i)data|time|cost|^dt$", name)):
            continue
        if like is None or like.covers == RATE:
            like = Duration(name, 1.0, ONE_STEP)
        data = Duration(name, 1.0 if sample.is_spelt_out(name) else unit or like.unit, like.covers)
        if is_cumulative(sample.series(name)) and name + MEAN not in sample.names:
            continue
        if data.covers == INTERVAL and not reading.seconds:
            continue
        wait = step_seconds(sample, reading, data)
        if name in sample.named or wait <= AGREEMENT * (step or 1e9):
            reading.data = data
        elif step and wait < MAX_WAIT_IN_STEPS * step and _may_exclude(sample, reading, data):
            reading.data, reading.seconds_exclude_data = data, True
            reading.remarks.append(
                f'"{name}" is longer than "{like.name}", so a step is taken to be the two together.'
            )
        else:
            reading.remarks.append(f'"{name}" is not used, as it is longer than a step.')
        return
