"""Checks a GPU's profiling series against its utilization and power, which are read apart."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from collectors import metrics
from collectors.metrics import Series
from telemetry.analysis import thresholds
from telemetry.analysis.evidence.checks.faults import Fault, Reason, Traces
from telemetry.analysis.evidence.levels import stretches
from telemetry.models.counters import Counters, Floats, Trace
from telemetry.models.diagnosis import Confidence
from telemetry.text.units import duration

# No kernel can run without these two. It can without tensor cores, and almost without memory.
NEVER_ZERO_AT_WORK = (metrics.GPU_ENGINE_ACTIVITY, metrics.GPU_SM_ACTIVITY)
PROFILING = (*NEVER_ZERO_AT_WORK, metrics.GPU_TENSOR_ACTIVITY, metrics.GPU_DRAM_ACTIVITY)
MIG_MARK = "/"  # Between a card and its instance. The card's power is not the instance's.


def check_profiling(node: str, traces: Traces) -> tuple[Traces, list[Fault]]:
    """Drops the stretches in which a GPU's profiling series read 0 although it works."""
    checked, faults, counters = dict(traces), [], Counters(traces)
    gpus = {gpu for metric in NEVER_ZERO_AT_WORK for gpu in counters.labels(metric, "gpu")}
    for gpu in sorted(gpus):
        own = {s: traces[s] for metric in PROFILING if (s := metric.series(gpu=gpu)) in traces}
        for metric in NEVER_ZERO_AT_WORK:
            if (trace := own.get(metric.series(gpu=gpu))) is None or trace.values.all():
                continue
            for part in stretches(trace.values == 0):
                times = trace.times[part]
                if not (witness := _sign_of_work(traces, gpu, times)):
                    continue
                why = (
                    f"these profiling series read 0 for {duration(np.ptp(times))} {witness}, "
                    "which a driver can do after an Xid error"
                )
                for series in own.keys() & checked.keys():
                    if count := _drop(checked, series, _zeros_during(checked[series], times)):
                        fault = Fault.of(Reason.CONTRADICTED, node, series, count, why)
                        faults.append(replace(fault, cap=Confidence.MEDIUM))
    return checked, sorted(faults, key=lambda fault: fault.name)


def with_one_utilization(traces: Traces) -> Traces:
    """Gives each GPU its engine activity as its utilization, unless the driver's own is fuller.

    Engine activity is a mean since the last reading, where the driver's figure is of one instant.
    Under MIG, the driver's is absent, blank or 0.
    """
    chosen = dict(traces)
    for series in [each for each in traces if each.name == metrics.GPU_ENGINE_ACTIVITY.name]:
        engine, target = chosen.pop(series), Series(metrics.GPU_UTILIZATION.name, series.labels)
        own = traces.get(target)
        is_fuller = own and len(engine.times) < thresholds.FULL_COVERAGE * len(own.times)
        if not (own and is_fuller and own.values.any()):
            chosen[target] = engine
    return chosen


def _sign_of_work(traces: Traces, gpu: str, times: Floats) -> str | None:
    """Says what shows a GPU at work during these times. Brief ones may differ by their timing."""
    if len(times) < thresholds.MIN_SAMPLES or np.ptp(times) < thresholds.MIN_SECONDS:
        return None
    busy, watts, limit = (
        float(np.interp(times, *trace).mean()) if (trace := traces.get(m.series(gpu=gpu))) else 0.0
        for m in (metrics.GPU_UTILIZATION, metrics.GPU_POWER, metrics.GPU_POWER_LIMIT)
    )
    drawn = f"at {watts:,.0f} W"
    if busy >= thresholds.SUBSTANTIAL:
        return f"while utilization read {busy:.0%}{f' {drawn}' * bool(watts)}"
    is_hot = limit and watts >= thresholds.BUSY_POWER * limit and MIG_MARK not in gpu
    return f"{drawn} of {limit:,.0f} W" if is_hot else None


def _zeros_during(trace: Trace, times: Floats) -> NDArray[np.bool_]:
    return np.asarray((trace.values == 0) & (trace.times >= times[0]) & (trace.times <= times[-1]))


def _drop(traces: Traces, series: Series, is_bad: NDArray[np.bool_]) -> int:
    times, values = traces.pop(series)
    if not is_bad.all():
        traces[series] = Trace(times[~is_bad], values[~is_bad])
    return int(is_bad.sum())
