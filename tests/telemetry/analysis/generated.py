"""Generated traces. They stand for hardware that we lack, and count towards no accuracy figure."""

import numpy as np
import pandas as pd

from collectors import metrics
from collectors.metrics import DIRECTIONS
from collectors.probe.records import PHASES
from collectors.run_metrics import FLOORS
from collectors.storage.step_formats import TRAFFIC_COLUMNS
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.run import WINDOW_COLUMNS, Node, Rank, Run

EPOCH = 1_700_000_000.0
MB = 1e6


def gpu(utilization=1.0, watts=650, sm=None, clock=1.0, thermal=0):
    """Gauges of a 700 W card."""
    values = {
        metrics.GPU_INFO.series(gpu="a", index="0"): 1,
        metrics.GPU_UTILIZATION.series(gpu="a"): utilization,
        metrics.GPU_POWER.series(gpu="a"): watts,
        metrics.GPU_POWER_LIMIT.series(gpu="a"): watts and 700,
        metrics.GPU_SM_ACTIVITY.series(gpu="a"): sm,
        metrics.GPU_CLOCK.series(gpu="a", clock="sm"): clock * 2e9,
        metrics.GPU_CLOCK_LIMIT.series(gpu="a", clock="sm"): 2e9,
        metrics.GPU_THROTTLED.series(gpu="a", reason="thermal"): thermal,
    }
    return {series: value for series, value in values.items() if value is not None}


def link(moved, wire=None, name="eth0", rated=None, tcp=True, active=None, sent=None):
    """For each step: bytes each way, and the seconds at the plateau, if one was resolved."""
    values = {metrics.LINK_SPEED.series(link=name): rated} if rated else {}
    for direction, count in zip(DIRECTIONS, (moved, moved if sent is None else sent), strict=True):
        labels, share = {"link": name, "direction": direction}, count / moved if moved else 0
        values[metrics.LINK_BYTES.series(**labels)] = count
        values[metrics.LINK_ACTIVE_SECONDS.series(**labels)] = (active or wire or 0.02) * share
        values[metrics.LINK_SUSTAINED_BYTES.series(**labels)] = 0.9 * count * bool(wire)
        values[metrics.LINK_SUSTAINED_SECONDS.series(**labels)] = 0.9 * (wire or 0) * share
        if tcp:
            values[metrics.TCP_BYTES.series(path="remote", direction=direction)] = count
    if tcp:
        values[metrics.TCP_BUSY_SECONDS.series(path="remote")] = wire or 0.002
    return values


def generated(counters=None, ranks=2, nodes=2, steps=40, device="cpu", transfer=0.0, **columns):
    """Ranks that meet once a step. A column is a number, or a function of step and rank.

    `counters` gives a gauge's value, or a counter's increase for each step.
    """
    columns = {"gradient_bytes": 100 * MB, "collectives": int(ranks > 1), "batches": 1, **columns}
    columns.setdefault("payload_bytes", columns["gradient_bytes"] * (ranks > 1))
    rows, now = [], EPOCH
    for step in range(1, steps + 1):
        own = [
            dict.fromkeys(WINDOW_COLUMNS, 0.0)
            | dict.fromkeys((*TRAFFIC_COLUMNS, *FLOORS), np.nan)
            | {"timed_steps": 1}
            | {name: v(step, rank) if callable(v) else v for name, v in columns.items()}
            for rank in range(ranks)
        ]
        busy = [sum(row[phase] for phase in PHASES) for row in own]
        seconds = max(busy) + (transfer(step) if callable(transfer) else transfer)
        now += seconds
        for rank, row in enumerate(own):
            if "compute_cpu" not in columns:
                row["compute_cpu"] = row["compute"] + row["optimizer"]
            row["communication"] += seconds - busy[rank]
            rows.append(row | {"rank": rank, "step": step, "steps": 1, "end": now})
    times = np.linspace(EPOCH, now, 200)

    def trace(series, value):
        is_counter = metrics.METRICS[series.name].is_counter
        return Trace(times, value * (np.linspace(0, steps, 200) if is_counter else np.ones(200)))

    def node(number):
        own = counters(number) if callable(counters) else counters or {}
        traces = {series: trace(series, value) for series, value in own.items()}
        return Node(f"n{number}", Span(EPOCH, now), Counters(traces))

    return Run(
        "generated",
        tuple(map(node, range(nodes))),
        tuple(Rank(rank, f"n{rank * nodes // ranks}", device, None, 1) for rank in range(ranks)),
        ranks,
        pd.DataFrame(rows, columns=list(WINDOW_COLUMNS), dtype=float),
    )


def capped(compute=0.2, wire=0.8, **options):
    return generated(link(100 * MB, wire), compute=compute, transfer=wire, **options)
