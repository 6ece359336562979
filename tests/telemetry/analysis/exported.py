"""Generated runs without steps, as node_exporter and dcgm-exporter would show them."""

from dataclasses import replace

import numpy as np

from collectors import metrics
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import Node, Run, no_windows
from tests.telemetry.analysis.generated import EPOCH

HOUR = 3600
GAUGES = {
    "utilization": metrics.GPU_UTILIZATION,
    "engine": metrics.GPU_ENGINE_ACTIVITY,
    "sm": metrics.GPU_SM_ACTIVITY,
    "tensor": metrics.GPU_TENSOR_ACTIVITY,
    "dram": metrics.GPU_DRAM_ACTIVITY,
    "watts": metrics.GPU_POWER,
    "limit": metrics.GPU_POWER_LIMIT,
}
RATES = {
    "received": metrics.LINK_BYTES.series(link="eth0", direction="receive"),
    "sent": metrics.LINK_BYTES.series(link="eth0", direction="transmit"),
    "read": metrics.DISK_BYTES.series(disk="sda", operation="read"),
    "written": metrics.DISK_BYTES.series(disk="sda", operation="write"),
    **{mode: metrics.CPU_SECONDS.series(mode=mode) for mode in ("busy", "idle", "iowait")},
}
SPEED = metrics.LINK_SPEED.series(link="eth0")
STOCK = ("sm", "limit")  # What dcgm-exporter lacks by default.


def state(utilization, sm, tensor, dram, watts, traffic=2e3, iowait=0.0, **rates):
    gpu = {"utilization": utilization, "engine": utilization, "sm": sm, "tensor": tensor}
    gpu |= {"dram": dram, "watts": watts, "limit": 700}
    cpus = {"busy": 2.0, "iowait": iowait, "idle": 6.0 - iowait}
    return gpu | cpus | {"received": traffic, "sent": traffic, "read": 0, "written": 0} | rates


COMPUTING = state(0.99, 0.85, 0.55, 0.4, 620, traffic=2e8)
STARVED = state(0.2, 0.16, 0.1, 0.08, 150, traffic=2e7, iowait=0.8, read=4e8)
EXCHANGING = state(1.0, 0.12, 0.04, 0.05, 150, traffic=1.1e9)
HANGING = state(1.0, 0.08, 0.0, 0.001, 100)
ENDED = state(0.0, 0.0, 0.0, 0.0, 70)
EVALUATING = state(0.97, 0.4, 0.15, 0.2, 260)
SAVING = HANGING | {"written": 3e8}
UPLOADING = HANGING | {"sent": 1e8}


def exported(*states, interval=30, without=(), nodes=2, changed=None, noise=0.0):
    """An hour on nodes of two GPUs. `states` are a state, then pairs of a second and the next.

    `changed(node, gpu, second)` may return values that replace those of one GPU.
    """
    seconds = np.arange(0, HOUR + 1, interval, dtype=float)
    timeline = [states[::2][np.searchsorted(states[1::2], second)] for second in seconds]
    random = np.random.default_rng(0)

    def varied(values):
        return np.array(values, float) * random.uniform(1 - noise, 1, len(seconds))

    def node(number):
        values = {SPEED: np.full(len(seconds), 1.25e9)} if "speed" not in without else {}
        for name in sorted(RATES.keys() - set(without)):
            rates = varied([each[name] for each in timeline])
            values[RATES[name]] = 1e5 * rates.max() + np.cumsum(rates * interval)
        for gpu in range(2):
            own = [
                each | ((changed and changed(number, gpu, second)) or {})
                for each, second in zip(timeline, seconds, strict=True)
            ]
            values[metrics.GPU_INFO.series(gpu=f"GPU-{gpu}", index=str(gpu))] = seconds * 0 + 1
            for name in sorted(GAUGES.keys() - set(without)):
                read = [each[name] for each in own]
                read = np.array(read, float) if name == "limit" else varied(read)
                values[GAUGES[name].series(gpu=f"GPU-{gpu}")] = read
        traces = {series: Trace(EPOCH + seconds, own) for series, own in values.items()}
        return Node(f"n{number}", Span(EPOCH, EPOCH + HOUR), Counters(traces))

    return Run("exported", tuple(map(node, range(nodes))), (), 0, no_windows(), is_wrapped=False)


def edited(run, edit, nodes=(0,)):
    """Applies `edit(series, trace)` on some nodes. It returns the new trace, or None to keep it."""

    def node(old):
        traces = {s: edit(s, trace) or trace for s, trace in old.counters.traces.items()}
        return replace(old, counters=Counters(traces))

    own = (node(old) if number in nodes else old for number, old in enumerate(run.nodes))
    return replace(run, nodes=tuple(own))


def with_values(run, series, rows, value, node=0):
    """Sets some samples of one series. `value` is a number, or a function of the old ones."""

    def edit(each, trace):
        if each != series:
            return None
        values = trace.values.copy()
        values[rows] = value(values[rows]) if callable(value) else value
        return Trace(trace.times, values)

    return edited(run, edit, (node,))
