"""`report` on a generated week of Slurm jobs, in a real Prometheus at one scrape every 15 s."""

import argparse
import json
import math
import random
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cramjam
import numpy as np
import requests

from benchmarks.measuring import compile_source, cost_of, environment_in, judge, show
from benchmarks.scraped import encoded, field, wait_for_compaction
from collectors.run_metrics import KEEP_SECONDS
from telemetry.accounting.records import JobRecord, UsedSpan
from telemetry.accounting.updating import JobUpdater
from telemetry.accounting.workers import useful_workers
from telemetry.models.counters import Span
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus
from tests import servers
from tests.commands import TELEMETRY
from tests.telemetry.prometheus import job_history
from tests.telemetry.prometheus.job_history import INTERVAL, SlurmJob

JOBS, ROUNDS, WEEK, GPUS = 10_000, 5, 7 * 86_400, 8
JOBS_FOR_EACH_NODE = 160  # So 10,000 jobs have 63 nodes, with 504 GPUs.
WRITTEN_SECONDS = 1800  # At a time. Prometheus refuses what is an hour behind.
# How a node's GPUs are divided among jobs. Those of the last kind span two nodes.
LAYOUTS = ((1, 1, 2, 4), (2, 2, 4), (4, 4), (8,))
LOADS = ("working",) * 7 + ("starved",) * 2 + ("idle",)


class LinearSeries(NamedTuple):
    heading: bytes  # Its labels, in the remote-write protocol.
    times: np.ndarray  # Between which its values change evenly.
    values: np.ndarray


def drawn_jobs(count, start):
    """Returns jobs of unequal lengths that follow each other on each set of GPUs for a week."""
    places, chance = [], random.Random(0)
    for pair in range(math.ceil(count / JOBS_FOR_EACH_NODE / 2)):
        nodes, layout = [f"gpu{2 * pair + n:03}" for n in (0, 1)], LAYOUTS[pair % len(LAYOUTS)]
        for indexes in np.split(np.arange(GPUS), np.cumsum(layout)[:-1]):
            own = [{node: tuple(indexes.tolist())} for node in nodes]
            places += own if len(layout) > 1 else [own[0] | own[1]]
    jobs = []
    for place, numbers in zip(places, np.array_split(np.arange(count), len(places)), strict=True):
        lengths = np.cumsum([0, *(0.1 + chance.expovariate(1) for _ in numbers)])
        edges = start + np.round(lengths / (lengths[-1] or 1) * WEEK) + 0.5  # Between two scrapes.
        for number, begins, ends in zip(numbers, edges, edges[1:], strict=False):
            user = chance.randrange(60)
            whose = chance.choice(LOADS), f"user{user}", f"lab{user % 12}"
            jobs.append(SlurmJob(str(1000 + number), begins, ends - 30, place, *whose))
    return jobs


def linear_series(served, times, **labels):
    """Yields each series that `served` gives at the times at which its course may change."""
    values = defaultdict(list)
    for when in times:
        for name, own, value in served(when):
            pairs = {"__name__": f"telemetry_{name}", **own, **labels}
            values[tuple(sorted(pairs.items()))].append(value)
    for pairs, own in values.items():
        named = (field(1, name.encode()) + field(2, text.encode()) for name, text in pairs)
        heading = b"".join(field(1, pair) for pair in named)
        yield LinearSeries(heading, np.array(times, float), np.array(own, float))


def series_on(node, jobs, start, end):
    edges = {edge + side for job in jobs for edge in (job.start, job.end) for side in (-0.5, 0.5)}
    times = sorted({start, end, *edges})
    yield from linear_series(lambda t: job_history._of_node(node, jobs, t, GPUS), times, node=node)
    for job in jobs:
        times = [job.start + 0.5, job.end - 0.5, job.end + 0.5, job.end + KEEP_SECONDS]
        labels = {"owner": job.owner, "run_id": job.run_id, "started": f"{job.start:.3f}"}
        yield from linear_series(
            lambda t, job=job: job_history._of_job(node, job, t), times, node=node, **labels
        )


def fill(url, jobs, start, end):
    on_node = defaultdict(list)
    for job in jobs:
        for node in job.gpus:
            on_node[node].append(job)
    every = [each for node, own in on_node.items() for each in series_on(node, own, start, end)]
    firsts, lasts = np.array([each.times[[0, -1]] for each in every]).T
    count = 0
    for begins in range(start, end, WRITTEN_SECONDS):
        grid, parts = np.arange(begins, min(begins + WRITTEN_SECONDS, end), INTERVAL), []
        for row in np.flatnonzero((firsts <= grid[-1]) & (lasts >= grid[0])):
            times = grid[(grid >= firsts[row]) & (grid <= lasts[row])]
            heading, *course = every[row]
            parts.append(field(1, heading + encoded(times, np.interp(times, *course))))
            count += len(times)
        body = bytes(cramjam.snappy.compress_raw(b"".join(parts)))
        requests.post(f"{url}/api/v1/write", body, timeout=600).raise_for_status()
    print(f"  {len(jobs):,} jobs on {len(on_node)} nodes: {len(every):,} series, {count:,} samples")


def diagnose_some(folder, url, start, count):
    """Diagnoses the newest jobs, and keeps for each other job a verdict like one of theirs."""
    settings = Settings({"prometheus.url": url}, {})
    updater = JobUpdater(folder / "home", partial(Prometheus, settings), useful_workers())
    began = time.monotonic()
    with closing(updater.update(Span(start, updater.now()))) as update:
        next(update)
        listed = time.monotonic()
        list(islice(update, count))
        show("listing, the first time", [listed - began], "s")
        show(f"diagnosing each of {count}", [(time.monotonic() - listed) / count], "ms", 1000)
    models = cycle([each.verdict for each in updater.kept if each.verdict])
    for job in [each.job for each in updater.kept if not each.verdict]:
        model = next(models)
        uses = model.stretches[0].uses
        stretches = tuple(UsedSpan(part.node, part.span, uses) for part in job.parts)
        updater.kept.add(JobRecord(job, replace(model, parts=job.parts, stretches=stretches)))
    updater.kept.save(start)


def measure(folder, count=JOBS, diagnosed=None):
    compile_source()
    end = int(time.time())
    start = end - WEEK - 2 * KEEP_SECONDS
    jobs = drawn_jobs(count, start)
    held = sum(len(gpus) * (job.end - job.start) for job in jobs for gpus in job.gpus.values())
    with servers.prometheus(folder, flags=["--web.enable-remote-write-receiver"]) as url:
        fill(url, jobs, start, end)
        wait_for_compaction(url)

        def reported():
            words = ["report", "--start", start, "--json", "--prometheus", url]
            cost = cost_of([TELEMETRY, *words], env=environment_in(folder))
            found = json.loads(cost.output)
            assert (found["jobs"], found["unread_jobs"]) == (count, 0), found["problems"][:3]
            assert math.isclose(found["gpu_hours"]["total"], held / 3600, rel_tol=1e-3)
            return cost

        if diagnosed:
            diagnose_some(folder, url, start, diagnosed)
        else:
            first = show("the first time", [reported().seconds], "s")
            show("that, for each job", [first / count], "ms", 1000)
        known = [reported() for _ in range(ROUNDS)]
        seconds = show("once known", (each.seconds for each in known), "s")
        show("its memory", (each.memory_bytes for each in known), "MB", 1e-6)
        show("its cache", [sum(f.stat().st_size for f in folder.glob("home/cache/*"))], "MB", 1e-6)
    judge(f"5 s once known, for {count:,} jobs (the target is for {JOBS:,})", seconds <= 5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--jobs", type=int, default=JOBS, metavar="N", help=f"default: {JOBS}")
    parser.add_argument("--diagnose", type=int, metavar="N", help="only these; copy the others'")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        measure(Path(scratch), options.jobs, options.diagnose)
