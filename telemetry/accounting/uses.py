"""Turns a diagnosis into the shares of a run's time that went on each use."""

from collections import defaultdict
from typing import NamedTuple

from telemetry.accounting.records import COMPUTE, STALL, Use
from telemetry.models.counters import Span
from telemetry.models.diagnosis import (
    Cause,
    Confidence,
    Diagnosis,
    Shares,
    TimedSegment,
    Verdict,
    WallClock,
)
from telemetry.stores.prometheus.wrapped import FULL_COVERAGE

UseShares = dict[Use, float]  # They sum to 1 at most, and the rest is unknown.
# Their length is measured, but not whether the job did other work in them.
STARTUP, PAUSE = Use("startup", is_sure=False), Use("pause", is_sure=False)
# The findings whose seconds are in the compute share, though nothing is computed in them.
WITHIN_COMPUTE = (Cause.RECOMPILATION, Cause.GARBAGE_COLLECTION)


class SharedSpan(NamedTuple):
    span: Span
    shares: UseShares


def divide_run(found: Diagnosis, span: Span) -> list[SharedSpan]:
    """Divides a run's span on one node. Start-up, segments and a stall keep their place in time."""
    stalled = min(found.stall.seconds, span.seconds) if found.stall else 0.0
    working = Span(span.start, span.end - stalled)
    if found.wall_clock:
        steady_from = min(working.start + found.wall_clock.startup_seconds, working.end)
        parts = [
            SharedSpan(Span(working.start, steady_from), {STARTUP: 1.0}),
            SharedSpan(Span(steady_from, working.end), _by_the_wall_clock(found, found.wall_clock)),
        ]
    elif found.timed_segments:
        parts = [
            SharedSpan(
                Span(span.start + each.start_seconds, span.start + each.end_seconds),
                _from_counters(found, each),
            )
            for each in found.timed_segments
        ]
    else:
        parts = [SharedSpan(working, _from_counters(found, found))]
    parts.append(SharedSpan(Span(working.end, span.end), {STALL: 1.0} if is_hung(found) else {}))
    return [part for part in parts if part.span.seconds > 0]


def is_hung(found: Diagnosis) -> bool:
    """Whether a stall is lost time. A job may also have left its loop for other work."""
    if found.stall is None:
        return False
    holds_up_peers = found.ranks > 1 and found.stall.rank is not None
    return holds_up_peers or found.stall.phase not in ("other", "evaluation")


def _by_the_wall_clock(found: Diagnosis, clock: WallClock) -> UseShares:
    """Divides the time between start-up and any stall."""
    stalled = found.stall.seconds if found.stall else 0.0
    whole = clock.seconds - clock.startup_seconds - clock.restart_seconds - stalled
    seconds: UseShares = defaultdict(float, {COMPUTE: clock.evaluation_seconds})
    seconds[PAUSE] = sum(pause.seconds for pause in clock.pauses)
    for use, share in _within_steps(found, clock).items():
        seconds[use] += share * (clock.steps_seconds + clock.checkpoint_seconds)
    return {use: each / whole for use, each in seconds.items()} if whole > 0 else {}


def _within_steps(found: Diagnosis, clock: WallClock) -> UseShares:
    """Divides the step by the exposed shares, since a wait under compute loses nothing."""
    shares = _by_resource(found, found.exposed_shares)
    if not shares or not (step := found.step_seconds.mean):
        return shares
    is_sure = found.confidence is not Confidence.LOW
    in_steps = clock.steps_seconds + clock.checkpoint_seconds
    saving = min(clock.checkpoint_seconds / in_steps, found.exposed_shares.io)
    if found.cause is not Cause.CHECKPOINT:  # It is timed by itself, whatever the verdict.
        shares[_wait_for(Verdict.IO, found)] -= saving
        shares[Use(Cause.CHECKPOINT.value, is_sure)] = saving
    not_computing = {
        each.kind: (each.seconds_per_step or 0.0) / step
        for each in found.findings
        if each.kind in WITHIN_COMPUTE
    }
    if found.cause is Cause.HOST and (busy := _utilizations(found)):
        not_computing[Cause.HOST.value] = shares[COMPUTE] - max(busy) - sum(not_computing.values())
    if found.stragglers:
        lag = found.stragglers[0].seconds_per_step / step
        if found.verdict is not Verdict.COMPUTE:  # It may be a wait for data, which is counted.
            lag -= found.exposed_shares.io - saving
        not_computing["straggler"] = lag * (1 - len(found.stragglers) / found.ranks)
    for name, share in not_computing.items():
        moved = min(max(share, 0.0), shares[COMPUTE])
        shares[Use(name, is_sure)] = moved
        shares[COMPUTE] -= moved
    return shares


def _from_counters(found: Diagnosis, judged: Diagnosis | TimedSegment) -> UseShares:
    """Divides time that has no steps. What no scrape covers stays unknown."""
    shares, busy = judged.shares, _utilizations(found)
    if busy and judged is found:  # A GPU that waits for data runs no kernel, so that bounds it.
        shares = Shares(shares.compute, shares.network, min(shares.io, 1 - min(busy)))
    covered = 1.0 if found.coverage is None or found.coverage >= FULL_COVERAGE else found.coverage
    return {use: share * covered for use, share in _by_resource(judged, shares).items()}


def _by_resource(judged: Diagnosis | TimedSegment, shares: Shares) -> UseShares:
    if judged.verdict is Verdict.INCONCLUSIVE:
        return {}
    waits = {_wait_for(each, judged): shares.of(each) for each in (Verdict.NETWORK, Verdict.IO)}
    return {COMPUTE: shares.compute} | waits


def _wait_for(resource: Verdict, judged: Diagnosis | TimedSegment) -> Use:
    """Names a wait: the verdict's by its cause, and any other by its resource."""
    name = judged.cause if judged.cause and resource is judged.verdict else resource
    return Use(name.value, judged.confidence is not Confidence.LOW)


def _utilizations(found: Diagnosis) -> list[float]:
    return [node.gpu_utilization for node in found.nodes if node.gpu_utilization is not None]


def outside_idle_time(shares: UseShares, idle: float) -> UseShares:
    """Returns the shares of the time that is left when a share of it is counted as idle.

    Counters can take idle time for a wait, so it comes out of the waits, and then the unknown time.
    """
    if idle >= 1:
        return {}
    compute = shares.get(COMPUTE, 0.0)
    waits = sum(shares.values()) - compute
    kept = 1 - idle / waits if waits > idle else 0.0
    left = {use: share * kept / (1 - idle) for use, share in shares.items()}
    return left | {COMPUTE: min(compute / (1 - idle), 1.0)}
