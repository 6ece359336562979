"""Reads one trace file into a `TracedRank`."""

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from collectors.probe.faults import suppress
from telemetry.importers.text import RefusedError
from telemetry.models.probed import Setup
from telemetry.models.traced import (
    IN_PROCESS,
    OPTIMIZER_STEPS,
    WHOLE_TRACE,
    WORKERS,
    TracedRank,
    TracedStep,
)
from telemetry.text.units import counted
from telemetry.traces import names, rankings
from telemetry.traces.activity import DeviceActivity
from telemetry.traces.collectives import find_collectives
from telemetry.traces.events import Kind, TraceFile, read_events
from telemetry.traces.intervals import NONE, Intervals
from telemetry.traces.steps import StepSpans, find_steps

UNIX_TIMES = (1e9, 4e9)
LONG_GAP_SECONDS = 0.002  # A layer's own Python takes tens of microseconds.
MAX_RANKS = 1 << 20
# As `tensorboard_trace_handler` names a file, unless it is given a name for the worker.
HOST_IN_FILE_NAME = re.compile(r"(?!(?i:worker|rank|trace))([\w.-]+)_\d+\.\d+\.pt\.trace\.json")
NO_GPU_ACTIVITY = (
    "its job uses a GPU, but it holds no kernels, and the host's times alone would mislead. "
    "Profile with `ProfilerActivity.CUDA`, and see that the profiler does not warn of CUPTI"
)


def read_trace(file: IO[bytes], file_name: str) -> TracedRank:
    """Reads a trace. Raises RefusedError, with the reason, if it cannot be judged."""
    trace = read_events(file)
    activity, header = DeviceActivity(trace.events), trace.header
    uses_gpu = trace.events.of(Kind.LAUNCH).named(names.KERNEL_LAUNCH) or activity.host.named(
        names.GPU_COLLECTIVE_CALL
    )
    if uses_gpu and not activity.devices:
        raise RefusedError(NO_GPU_ACTIVITY)
    if not activity.devices and not len(activity.kernels):
        raise RefusedError("it is a trace, but holds no operators and no kernels")
    on_host = find_steps(activity)
    steps = on_host.on_device(activity)
    if not (steps.ends > steps.starts).all():
        raise RefusedError("its steps take no time, so its clock is damaged")
    origin = trace.origin + _number(header.get("base_time_nanoseconds")) / 1e9
    rank, world_size, backend = _place_in_job(header)
    device = activity.devices[0] if activity.devices else None
    named = HOST_IN_FILE_NAME.match(file_name)
    thread = activity.training_thread
    return TracedRank(
        rank=rank or 0,
        states_rank=rank is not None,
        world_size=world_size,
        host=str(header.get("host_name") or (named[1] if named else ""))[:255] or None,
        process="" if thread == NONE else str(trace.events.threads[thread][0]),
        device="cuda" if activity.devices else "cpu",
        device_index=device if isinstance(device, int) else None,
        model=_gpu_model(header, device),
        may_hide_gpu=not activity.devices and bool(header.get("device_properties")),
        has_host=bool(activity.operators),
        has_date=UNIX_TIMES[0] < origin < UNIX_TIMES[1],
        has_stacks=bool(trace.events.of(Kind.PYTHON)),
        steps_from=steps.source,
        loader=_loader(activity),
        setup=_setup(activity, backend),
        steps=tuple(_divide_steps(activity, on_host, steps, origin)),
        collectives=tuple(find_collectives(activity, trace.arguments, on_host, steps)),
        kernels=rankings.longest_kernels(activity, steps),
        operators=rankings.longest_operators(activity, steps),
        idle_places=rankings.idle_places(activity, steps),
        synchronizations=rankings.synchronizations(activity, on_host),
        notes=tuple(_notes(trace, activity, steps)),
    )


def _divide_steps(
    activity: DeviceActivity, on_host: StepSpans, steps: StepSpans, origin: float
) -> Iterator[TracedStep]:
    idle = steps.union - activity.busy
    in_loader = idle & activity.fetches.union
    updates = activity.host.named(names.UPDATE).union
    updating = Intervals.union(*map(activity.on_device_clock, (updates.starts, updates.ends)))
    to_device = activity.copying & activity.copies.named(names.COPY_TO_DEVICE).union
    parts = {
        "compute": activity.computing,
        "exposed": activity.exposed,
        "copy": activity.copying,
        "idle": idle,
        "communication": activity.collectives.union | activity.exposed,
        "copy_to_device": to_device,
        "idle_in_loader": in_loader,
        "loader_operators": in_loader & activity.on_training_thread(activity.operators).union,
        "idle_in_long_gaps": idle & _long_gaps(activity),
        "optimizer": updating - (activity.exposed | to_device | in_loader | activity.backward),
    }
    seconds = {name: part.within(steps.starts, steps.ends).tolist() for name, part in parts.items()}
    seconds["fetch"] = activity.fetches.union.within(on_host.starts, on_host.ends).tolist()
    kernels = steps.count_of(activity.kernels.starts)
    for row, number in enumerate(steps.numbers.tolist()):
        yield TracedStep(
            number=number,
            end=origin + float(steps.ends[row]),
            kernels=int(kernels[row]),
            **{name: max(values[row], 0.0) for name, values in seconds.items()},
        )


def _long_gaps(activity: DeviceActivity) -> Intervals:
    """Returns the stretches, too long for Python between two operators, in which none runs."""
    if not len(activity.operators):  # The host was not traced.
        return activity.operators.union
    calls = activity.operators.union | activity.events.of(Kind.LAUNCH).union
    gaps = ~(calls | activity.fetches.union)
    is_long = gaps.ends - gaps.starts > LONG_GAP_SECONDS
    return Intervals(gaps.starts[is_long], gaps.ends[is_long])


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e30 else 0.0


def _place_in_job(header: dict[str, Any]) -> tuple[int | None, int | None, str | None]:
    with suppress(ArithmeticError, KeyError, TypeError, ValueError):
        info = header["distributed_info"]
        rank = int(info["rank"])
        world_size = int(info["world_size"]) if "world_size" in info else None
        if 0 <= rank < min(world_size or MAX_RANKS, MAX_RANKS) and (world_size or 0) <= MAX_RANKS:
            return rank, world_size, str(info.get("backend", ""))[:40] or None
    return None, None, None


def _gpu_model(header: dict[str, Any], device: object) -> str | None:
    with suppress(KeyError, TypeError):
        models = {each["id"]: str(each["name"])[:100] for each in header["device_properties"]}
        return models[device]
    return None


def _loader(activity: DeviceActivity) -> str | None:
    fetches = activity.fetches
    if fetches.named(names.FETCH_FROM_WORKERS):
        return WORKERS
    return IN_PROCESS if fetches else None


def _setup(activity: DeviceActivity, backend: str | None) -> Setup:
    frameworks = (name for name, mark in names.FRAMEWORKS.items() if activity.host.named(mark))
    products = activity.kernels.named(names.PRODUCT_KERNEL)
    seconds, is_narrow = products.ends - products.starts, products.matches(names.NARROW_KERNEL)
    by_bits = {16: is_narrow, 32: products.matches(names.WIDE_KERNEL) & ~is_narrow}
    most = (bits for bits, rows in by_bits.items() if 2 * np.sum(seconds[rows]) > seconds.sum())
    return Setup(
        next(frameworks, None),
        backend,
        product_bits=next(most, None),
        is_compiled=bool(activity.events.named(names.COMPILED)),
    )


def _notes(trace: TraceFile, activity: DeviceActivity, steps: StepSpans) -> Iterator[str]:
    if steps.source == OPTIMIZER_STEPS:
        yield "It marks no steps, so each update of the optimizer ends one."
    elif steps.source == WHOLE_TRACE:
        yield "It marks no steps and has no two updates, so the whole of it counts as one step."
    if steps.left_out_first:
        yield "Its first step is left out, as that holds the profiler's start."
    if steps.without_kernels:
        yield (
            f"Left out {counted(steps.without_kernels, 'step')} whose kernels are missing, as when "
            "the profiler's buffer is full."
        )
    if len(activity.devices) > 1:
        yield f"Its process uses {len(activity.devices)} GPUs. The figures are for the busiest."
    if trace.damaged:
        yield f"Skipped {counted(trace.damaged, 'event')} with a missing or impossible time."
