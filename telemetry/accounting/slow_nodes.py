"""Finds the nodes that hold up one job after another."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from telemetry.accounting.records import JobRecord

MIN_SLOW_JOBS = 2
FALSE_ALARM_CHANCE = 0.05  # Of naming any node, if stragglers fall on all nodes alike.


@dataclass(frozen=True)
class SlowNode:
    node: str
    slow_jobs: int
    compared_jobs: int  # Those in which it could have shown as slow.
    owners: int  # Of the slow jobs. One user's may all share one fault.
    lag: float  # The median, as a share of the step.
    run_ids: tuple[str, ...]  # Newest first.


def find_slow_nodes(records: Iterable[JobRecord]) -> list[SlowNode]:
    """Returns the nodes that have stragglers in more jobs than the others' rate explains."""
    compared: dict[str, set[tuple[str, str]]] = defaultdict(set)
    lags: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for record in sorted(records, key=lambda each: -each.job.span.end):
        if record.verdict:
            job = record.job.owner, record.job.run_id  # A requeued job is still one job.
            for node in record.verdict.compared_nodes:
                compared[node].add(job)
            for node, lag in record.verdict.slow_nodes.items():
                lags[node].setdefault(job, lag)
    tried = Counter({node: len(jobs) for node, jobs in compared.items()})
    slow = Counter({node: len(jobs) for node, jobs in lags.items()})
    found = []
    for node, count in slow.most_common():
        rate_elsewhere = (slow.total() - count) / max(tried.total() - tried[node], 1)
        chance = _chance_of_at_least(count, tried[node], rate_elsewhere)
        if count >= MIN_SLOW_JOBS and chance * len(tried) < FALSE_ALARM_CHANCE:
            owners, run_ids = zip(*lags[node], strict=True)
            lag = statistics.median(lags[node].values())
            found.append(SlowNode(node, count, tried[node], len(set(owners)), lag, run_ids))
    return found


def _chance_of_at_least(count: int, tries: int, rate: float) -> float:
    """Returns the upper tail of a binomial distribution."""
    if not 0 < rate < 1:
        return rate
    logs = (
        math.log(math.comb(tries, k)) + k * math.log(rate) + (tries - k) * math.log1p(-rate)
        for k in range(count, tries + 1)
    )
    return sum(map(math.exp, logs))
