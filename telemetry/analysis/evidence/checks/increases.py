"""Checks how counters rise: a reading out of order, a fall, and an increase that is too large."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors import metrics
from collectors.metrics import LOOPBACK, Series, range_of
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason, Traces, describe_value
from telemetry.analysis.evidence.checks.values import stacked
from telemetry.analysis.evidence.levels import is_counter
from telemetry.models.counters import Counters, Floats, Span, Trace, out_of_order
from telemetry.text.units import bit_rate, duration

ON_A_LINK = (metrics.LINK_BYTES.name, metrics.LINK_SUSTAINED_BYTES.name)
ON_CORES = (metrics.CPU_SECONDS.name, metrics.JOB_CPU_SECONDS.name, metrics.JOB_KERNEL_SECONDS.name)


@dataclass(frozen=True)
class _Capacities:
    """The highest rates that a node's own hardware allows."""

    speeds: dict[str, float]  # By link.
    counters: Counters

    @cached_property
    def cores(self) -> float | None:
        """About how many cores the node has, and no fewer: its modes' times add up to them."""
        modes = self.counters.select(metrics.CPU_SECONDS)
        rates = [_rates(*trace) for trace in modes if len(trace.times) >= thresholds.MIN_SAMPLES]
        is_whole = len(rates) > 1 and len(rates) == len(modes)
        return sum(float(np.quantile(each, 0.75)) for each in rates) if is_whole else None

    def of(self, series: Series) -> float | None:
        if series.name in ON_A_LINK:
            return self.speeds.get(dict(series.labels).get("link", ""))
        return self.cores if series.name in ON_CORES else None


def check_increases(node: str, traces: Traces, span: Span) -> tuple[Traces, list[Fault]]:
    """Makes every counter rise, at a rate that is possible. `span` is the time that is judged."""
    checked, faults = dict(traces), list[Fault]()
    speeds = {}
    for link, speed, carried in _speeds(Counters(traces)):
        if carried > thresholds.CAPACITY_TOLERANCE * speed:
            series = metrics.LINK_SPEED.series(link=link)
            why = f"the link reports {bit_rate(speed)} and carries {bit_rate(carried)}"
            count = len(checked.pop(series).times)
            faults.append(Fault.of(Reason.CONTRADICTED, node, series, count, why))
        else:
            speeds[link] = speed
    capacities = _Capacities(speeds, Counters(traces))
    for series in _suspects(traces, capacities):
        checked[series], own = _check_counter(node, series, traces[series], capacities, span)
        faults += own
    return checked, faults


def _rates(times: Floats, values: Floats) -> Floats:
    return np.asarray(np.diff(values) / np.maximum(np.diff(times), 1e-9))


def _speeds(counters: Counters) -> Iterator[tuple[str, float, float]]:
    """Yields each link with its reported speed, and a rate that it reaches again and again."""
    for link in counters.labels(metrics.LINK_SPEED, "link"):
        speed, carried = float(counters.select(metrics.LINK_SPEED, link=link)[0].values.max()), 0.0
        for times, values in counters.select(metrics.LINK_BYTES, link=link):
            rates = np.diff(values) / (np.diff(times) + thresholds.COUNTER_LAG_SECONDS)
            rank = max(int(thresholds.MAX_JUMPS * len(rates)), 2)
            if len(rates) > rank:
                carried = max(carried, float(np.partition(rates, -1 - rank)[-1 - rank]))
        if link != LOOPBACK:
            yield link, speed, carried


def _suspects(traces: Traces, capacities: _Capacities) -> Iterator[Series]:
    """Yields the few counters that fall, exceed a limit or have one interval far above the rest."""
    counters = (s for s, trace in traces.items() if is_counter(s) and len(trace.times) > 1)
    for group, values in stacked(traces, counters):
        rates = np.sort(_rates(np.array([traces[series].times for series in group]), values))
        limits = np.array([capacities.of(s) or range_of(s).highest_rate for s in group])
        limits = np.minimum(limits, thresholds.LONE_BURST * rates[:, -2:][:, 0])
        is_suspect = (rates[:, 0] < 0) | (rates[:, -1] > limits)
        yield from (group[row] for row in np.flatnonzero(is_suspect))


def _check_counter(
    node: str, series: Series, trace: Trace, capacities: _Capacities, span: Span
) -> tuple[Trace, list[Fault]]:
    faults = []
    if (is_stray := out_of_order(trace.values)).any():
        place = int(is_stray.argmax())
        value, before = (describe_value(series, trace.values[row]) for row in (place, place - 1))
        example = f"a total of {value} after one of {before}"
        faults.append(Fault.of(Reason.STRAY, node, series, int(is_stray.sum()), example))
        trace = Trace(trace.times[~is_stray], trace.values[~is_stray])
    changes, seconds = np.diff(trace.values), np.diff(trace.times)
    highest = _highest_rate(series, _rates(*trace), capacities.of(series))
    is_good = (changes >= 0) & (changes <= highest * (seconds + thresholds.COUNTER_LAG_SECONDS))
    if not is_good.all():
        rate = changes[is_good].sum() / (seconds[is_good].sum() or 1.0)
        # After a restart, a counter holds no more than it can have counted since. That is routine.
        most = _rates(*trace)[is_good].max(initial=0.0) * seconds
        is_reset = (changes < 0) & (trace.values[1:] <= thresholds.CAPACITY_TOLERANCE * most)
        is_reset[-1] = False  # Nothing shows that it went on from there.
        if (jumps := np.flatnonzero(~is_good & ~is_reset)).size:
            example = _describe_change(series, changes[jumps[0]], seconds[jumps[0]])
            faults.append(Fault.of(Reason.JUMP, node, series, len(jumps), example))
        changes = np.where(is_good, changes, rate * seconds)
        rows = slice(None) if is_good.any() else slice(1)  # Then its rate is unknown, and not 0.
        trace = Trace(trace.times[rows], np.cumsum(np.append(0.0, changes))[rows])
    if burst := _lone_burst(series, trace, span):
        faults.append(Fault.of(Reason.BURST, node, series, 0, burst))
    return trace, faults


def _highest_rate(series: Series, rates: Floats, capacity: float | None) -> float:
    """Returns the most that is believed of a counter: by its hardware, or else by its own rates.

    A link or disk that is otherwise idle may well have one burst, so its rates set no limit.
    """
    highest = thresholds.CAPACITY_TOLERANCE * (capacity or range_of(series).highest_rate)
    if len(rates) < thresholds.MIN_SAMPLES:
        return highest
    if capacity:  # A counter that is refreshed seldom exceeds it regularly, and idles in between.
        regular = float(np.quantile(rates, 1 - thresholds.MAX_JUMPS, method="lower"))
        return max(highest, thresholds.CAPACITY_TOLERANCE * regular)
    second = float(np.partition(rates, -2)[-2])
    if series.name.endswith("_seconds_total"):
        return min(highest, thresholds.STRAY_COUNT * max(second, thresholds.WORKING_CORES))
    is_at_work = (
        rates.mean(where=(rates >= 0) & (rates <= second)) >= thresholds.WORKING_BYTES_PER_SECOND
    )
    return min(highest, thresholds.STRAY_COUNT * second) if is_at_work else highest


def _lone_burst(series: Series, trace: Trace, span: Span) -> str | None:
    """Describes one interval that holds much of a steady counter's increase, if there is one."""
    inside = (trace.times[1:] > span.start) & (trace.times[:-1] < span.end)
    changes, seconds = np.diff(trace.values)[inside], np.diff(trace.times)[inside]
    if len(changes) < thresholds.MIN_SAMPLES:
        return None
    rates = changes / np.maximum(seconds, np.median(seconds) or 1.0)  # A short one is no burst.
    second, top = np.argsort(rates)[-2:]
    is_time = series.name.endswith("_seconds_total")
    least = thresholds.WORKING_CORES if is_time else thresholds.WORKING_BYTES_PER_SECOND
    factor = thresholds.STRAY_TIME if is_time else thresholds.LONE_BURST
    if np.median(rates) < least or rates[top] < factor * rates[second]:
        return None
    if (share := changes[top] / changes.sum()) < thresholds.MAX_UNANNOUNCED:
        return None
    change = _describe_change(series, changes[top], seconds[top])
    return f"one interval holds {share:.0%} of the total ({change})"


def _describe_change(series: Series, change: float, seconds: float) -> str:
    way = "up" if change > 0 else "down"
    return f"{way} by {describe_value(series, abs(change))} in {duration(seconds)}"
