"""Infers which fields of a log's first rows count the steps, and which tell the time of day."""

import re
from collections.abc import Callable
from itertools import pairwise
from statistics import median
from typing import Any

from telemetry.importers import cells, clock, names
from telemetry.importers.general import durations
from telemetry.importers.general.reading import COUNT, PREFIX, TOTAL, Reading
from telemetry.importers.general.sample import FirstRows, Series, pace, usual_interval
from telemetry.importers.steps.columns import Role

SAMPLES_IN_A_BATCH = 32  # A bare count that moves by a large multiple of this counts samples.
MIN_SAMPLES_BETWEEN_ROWS, MIN_ROUND_SAMPLES = 128, 500
# Names of a step's time that mean the wait for data beside these others. The last is ESPnet's.
WAIT_BESIDE = {"dt": {"bt"}, "iter time": {"forward time", "train time"}}

ReadTime = Callable[[Any], "float | None"]


def infer(
    sample: FirstRows, new_clock: Callable[[], ReadTime], setting: durations.Setting
) -> Reading:
    """Returns what the fields mean. Raises AmbiguousError if two readings are possible.

    `new_clock` gives a parser of timestamps that has read nothing yet.
    """
    reading = Reading(has_loss=any(map(is_training_loss, sample.curves)))
    curves = sample.curves
    reading.has_curves = bool(curves)
    kinds = (names.curve_kind(name) for name in curves if not names.is_evaluation(name))
    reading.curve_kinds = frozenset(filter(None, kinds))
    reading.rank, reading.split = (next(iter(sample.with_role(r)), None) for r in ("rank", "split"))
    for name in sample.with_role("step") if setting.is_text else ():
        if name not in sample.named and _is_a_length(sample, name):
            sample.roles[name] = Role("seconds")
    spelt = {names.words(name) for name in sample.names}
    for name in sample.with_role("seconds"):
        others = WAIT_BESIDE.get(names.words(name))
        if others and others <= spelt and name not in sample.named:
            sample.roles[name] = Role("data")
    _choose_counter(sample, reading)
    _study_epochs(sample, reading)
    times = _choose_timestamp(sample, reading, new_clock)
    tick = 0.0 if any(time % 1 for _, time in times) else 1.0
    reading.tick = 60.0 * (bool(times) and not any(time % 60 for _, time in times))
    if sample.step == COUNT and COUNT not in sample.named:
        _check_for_samples(sample, reading, pace(times, reading.tick or tick))
        times = [(step // reading.per_step, time) for step, time in times]
    durations.choose(sample, reading, pace(times, reading.tick or tick), setting)
    return reading


def is_training_loss(name: str) -> bool:
    return "\n" not in name and names.curve_kind(name) == "loss" and not names.is_evaluation(name)


def _counts_up(sample: FirstRows, name: str) -> bool:
    """Returns whether a field holds whole numbers that rise more often than they fall."""
    counts = [count for _, count in sample.parsed(name, cells.whole_number)]
    filled = sum(cells.is_filled(row.get(name)) for row in sample.rows)
    changes = [later > earlier for earlier, later in pairwise(counts) if later != earlier]
    is_usual = 2 * len(counts) > filled and (
        PREFIX not in sample.names or 2 * filled > len(sample.rows)
    )
    return is_usual and any(changes) and 2 * sum(changes) >= len(changes)


def _is_epoch_and_count(sample: FirstRows, name: str) -> bool:
    """Returns whether it is the second number of `Batch 3/100` that counts the steps."""
    first, second = ({row.get(key) for row in sample.rows} for key in (name, name + TOTAL))
    return len(second) > max(len(first), 2) and _counts_up(sample, name + TOTAL)


def _choose_counter(sample: FirstRows, reading: Reading) -> None:
    durations_named = " ".join(sample.with_role("seconds", "rate")).lower()

    def preference(name: str) -> tuple[bool, ...]:
        word = names.words(name).rpartition(" ")[2].removesuffix("s")
        return (
            name in sample.named,
            bool(re.search(r"(?i)global|num", name)),
            word in durations_named,  # `iter time` is the time of an `iter`, and not of a `step`.
            word == "step",
            name != COUNT and "batch" not in word,
        )

    counters = [*sample.with_role("step"), *[COUNT] * (COUNT in sample.names)]
    counters.sort(key=preference, reverse=True)
    epochs = [name for name in sample.with_role("epoch") if _is_whole(sample, name)]
    reading.epoch = next(iter(epochs), None)
    if counters and not reading.epoch and _is_epoch_and_count(sample, counters[0]):
        reading.epoch, counters = counters[0], [counters[0] + TOTAL]
    rising = [name for name in counters if name in sample.named or _counts_up(sample, name)]
    reading.is_rising = bool(rising or (reading.epoch and _counts_up(sample, reading.epoch)))
    # One row in each epoch still counts steps, if it says how many an epoch has.
    has_total = counters and counters[0] + TOTAL in sample.names
    if reading.is_rising and not rising and not has_total:
        reading.step, reading.epoch, reading.unit = reading.epoch, None, "epoch"
    sample.step = reading.step = reading.step or next(iter(rising or counters), None)
    if reading.step:
        reading.interval = usual_interval(sample.series(reading.step, cells.whole_number))


def _study_epochs(sample: FirstRows, reading: Reading) -> None:
    reading.starts_again = reading.step == COUNT
    if reading.epoch and reading.step:
        counts: dict[float, list[int]] = {}
        for count, epoch in sample.series(reading.epoch):
            counts.setdefault(epoch, []).append(count)
        reading.first_epoch = 0 if len(counts.get(0, ())) > (len(counts.get(1, ())) > 2) else 1
        pairs = [(counts[epoch - 1], own) for epoch, own in counts.items() if epoch - 1 in counts]
        resets = sum(min(own[:2]) <= min(earlier[-2:]) for earlier, own in pairs)
        reading.starts_again |= 2 * resets > len(pairs)


def _is_a_length(sample: FirstRows, name: str) -> bool:
    """Returns whether a field such as `Batch 0.52` is a step's time, and not its number."""
    values = [value for _, value in sample.parsed(name, cells.number)]
    return 2 * sum(not value.is_integer() for value in values) > len(values) and (
        values != sorted(values)
    )


def _is_whole(sample: FirstRows, name: str) -> bool:
    values = sample.parsed(name, lambda cell: cells.number(cell, sample.has_decimal_comma))
    return bool(values) and all(value.is_integer() for _, value in values)


def _check_for_samples(sample: FirstRows, reading: Reading, by_clock: float | None) -> None:
    """Finds a bare count of samples, as in `[640/60000]`, which must not pass for steps."""
    interval = reading.interval
    is_of_batches = not interval % SAMPLES_IN_A_BATCH and interval % 1000
    # PyTorch's MNIST example prints `Epoch: 1 [1000/60000 (2%)]`.
    is_pytorch_example = reading.epoch and "%" in sample.names and interval >= MIN_ROUND_SAMPLES
    if interval < MIN_SAMPLES_BETWEEN_ROWS or not (is_of_batches or is_pytorch_example):
        return
    first = int(min(count for _, count in sample.parsed(COUNT, cells.whole_number)))
    lengths = [
        value for name in sample.with_role("seconds")[:1] for _, value in sample.series(name)
    ]
    # The clock's time for one of what is counted, beside a step's time, tells the batch.
    is_one_step = bool(by_clock and lengths and 0.8 < by_clock * first / median(lengths) < 1.25)
    if by_clock and lengths and 0.8 < by_clock / median(lengths) < 1.25:
        return
    if first > 1 and not interval % first and (first < interval or is_one_step):
        reading.per_step, reading.interval = first, interval // first
        reading.remarks.append(f"The count is of samples, and its first value, {first:,}, a batch.")
    else:
        reading.unit = "sample"
        reading.remarks.append(
            f"The count moves by {interval:,}, so it is taken to be of samples. If it is of steps, "
            f"give --columns step={COUNT}."
        )


def _is_timestamp(sample: FirstRows, name: str) -> bool:
    """Returns whether a field called `time`, or the like, holds dates or Unix times."""
    lengths = sample.parsed(name, lambda cell: cells.duration(cell, 1.0, sample.has_decimal_comma))
    if 2 * len(lengths) < sum(cells.is_filled(row.get(name)) for row in sample.rows):
        return any(clock.TIME.search(str(row.get(name))) for row in sample.rows)
    if sample.with_role("timestamp") and sample.is_spelt_out(name):
        dates = sample.with_role("timestamp")[0]
        return not any(":" in str(row.get(dates)) for row in sample.rows)  # Date and time apart.
    return median(value for _, value in lengths) > clock.EARLIEST


def _choose_timestamp(
    sample: FirstRows, reading: Reading, new_clock: Callable[[], ReadTime]
) -> Series:
    named = sample.with_role("timestamp")[:1]
    found = [name for name in sample.with_role("time", "epoch_time") if _is_timestamp(sample, name)]
    for name in found:
        del sample.roles[name]
    if named and found and re.search(r"(?i)\bdate$", named[0]):
        reading.timestamp = named[0], found[0]
        joined = [
            {**row, found[0]: f"{row.get(named[0])} {row.get(found[0])}"} for row in sample.rows
        ]
        sample.rows = joined
        return sample.series(found[0], new_clock())
    for name in (*named, *found):
        if (series := sample.series(name, new_clock())) or PREFIX not in sample.names:
            reading.timestamp = (name,)
            return series
    prefixes = clock.TimestampParser(None, clock.LATEST / 5)
    series = sample.series(PREFIX, prefixes.read) if PREFIX in sample.names else []
    if len({time for _, time in series}) > 1 or 0 < len(series) < 3:
        reading.timestamp = (PREFIX,)
    return series
