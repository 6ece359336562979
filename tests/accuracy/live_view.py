"""Works out from profiler traces what the probe and NVML would have recorded of the same job.

It follows docs/probe.md: the probe knows only when the compute stream reached each of its events,
and NVML only the share of the time in which any kernel ran. A trace has nothing on links.
"""

import gzip

import numpy as np
import pandas as pd

from collectors import metrics
from collectors.probe.records import PHASES
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import Node, Rank, Run
from telemetry.models.windows import without_probe
from telemetry.traces import names
from telemetry.traces.activity import DeviceActivity
from telemetry.traces.collectives import find_collectives
from telemetry.traces.events import read_events
from telemetry.traces.intervals import Intervals
from telemetry.traces.steps import find_steps

STEPS = 60  # The traced steps are repeated, as the job would have run on.
CAUGHT_UP_SECONDS = 20e-6


def as_recorded(paths):
    """Returns the run that `telemetry run` would have made. Absent ranks repeat the first."""
    seen, world_size, gpus_on_node = {}, 1, 0
    for path in paths:
        with gzip.open(path) as file:
            trace = read_events(file)
        info = trace.header.get("distributed_info", {})
        world_size = info.get("world_size", 1)
        gpus_on_node = len(trace.header.get("device_properties", ())) or 8
        seen.setdefault(info.get("rank", 0), []).append(_probed_steps(trace))
    seen = {rank: pd.concat(windows) for rank, windows in seen.items()}
    frames, ranks, counters = [], [], {}
    for rank in range(world_size):
        own = seen.get(rank, seen[min(seen)])
        own = own.iloc[np.arange(STEPS) % len(own)]
        seconds = own.reindex(columns=PHASES, fill_value=0).sum(axis=1)
        frames.append(own.assign(rank=rank, step=np.arange(STEPS) + 1, end=seconds.cumsum()))
        ranks.append(Rank(rank, f"n{rank // gpus_on_node}", "cuda", f"gpu{rank}", 1))
        times, gpu = np.linspace(0, seconds.sum(), 100), {"gpu": f"gpu{rank}"}
        values = {
            metrics.GPU_INFO.series(index=str(rank), **gpu): 1.0,
            metrics.GPU_UTILIZATION.series(**gpu): own["in_kernels"].sum() / seconds.sum(),
        }
        series = {key: Trace(times, np.full(100, value)) for key, value in values.items()}
        counters.setdefault(ranks[-1].node, {}).update(series)
    known = pd.concat(frames, ignore_index=True).assign(steps=1.0)
    windows = without_probe(known).assign(payload_bytes=known["payload_bytes"])
    span = Span(0.0, windows["end"].max())
    nodes = tuple(Node(name, span, Counters(series)) for name, series in counters.items())
    return Run("live", nodes, tuple(ranks), world_size, windows.astype(float))


def _probed_steps(trace):
    activity = DeviceActivity(trace.events)
    on_host = find_steps(activity)
    steps, clock = on_host.on_device(activity), activity.on_device_clock

    def between_events(spans):
        return Intervals.union(clock(spans.starts), clock(spans.ends))

    def in_steps(intervals):
        return intervals.within(steps.starts, steps.ends)

    # The stream waits for a collective only once it has been given its next kernel.
    launched = activity.launches_of(activity.kernels)[0]
    queued = Intervals.union(np.minimum(launched, activity.kernels.starts), activity.kernels.starts)
    data = between_events(activity.fetches)
    waits = (activity.exposed & queued) - data
    updates = between_events(activity.host.named(names.UPDATE)) - (waits | data)
    # What comes before the fetch, or with no loader before the first launch, is `other`.
    marks = np.sort(activity.fetches.starts if len(activity.fetches) else launched)
    firsts = np.append(marks, np.inf)[marks.searchsorted(on_host.starts)]
    firsts = np.where(firsts < on_host.ends, firsts, on_host.starts)
    other = Intervals.union(steps.starts, clock(firsts)) - (waits | data | updates)
    compute = in_steps(steps.union - (waits | data | updates | other))
    flows = list(find_collectives(activity, trace.arguments, on_host, steps))

    def summed(values_of):
        return [sum(values_of(f)[f.steps == n].sum() for f in flows) for n in steps.numbers]

    return pd.DataFrame(
        {
            "data": in_steps(data),
            "communication": in_steps(waits),
            "optimizer": in_steps(updates),
            "other": in_steps(other),
            "compute": compute,
            "starved": compute * _is_starved(activity, on_host),
            "collectives": summed(lambda flow: np.ones(len(flow.steps))),
            "payload_bytes": summed(lambda flow: flow.payload_bytes),
            "batches": on_host.count_of(activity.fetches.starts),
            "workers": bool(activity.fetches.named(names.FETCH_FROM_WORKERS)),
            "in_kernels": in_steps(activity.computing | activity.collectives.union),
        }
    )


def _is_starved(activity, on_host):
    """Whether, in each step, the GPU had caught up both before and after the backward pass."""
    passes, found = activity.backward, []
    for start, end in zip(on_host.starts, on_host.ends, strict=True):
        own = (passes.starts >= start) & (passes.starts < end)
        checks = np.append(passes.starts[own][:1], passes.ends[own][-1:])
        behind = activity.on_device_clock(checks) - checks
        found.append(own.any() and (behind < CAUGHT_UP_SECONDS).all())
    return np.array(found)
