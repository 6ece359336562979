"""Groups a trace's collectives by kind and process group, with their sizes where it has them."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from collectors.probe import traffic
from collectors.probe.faults import suppress
from telemetry.models.counters import Floats
from telemetry.models.traced import TracedCollectives
from telemetry.traces import names
from telemetry.traces.activity import DeviceActivity, enclosing
from telemetry.traces.batches import Arguments
from telemetry.traces.intervals import NONE
from telemetry.traces.steps import StepSpans

LONGEST_GROUP = 200


class _Call(NamedTuple):
    kind: str
    group: str
    size: int | None
    bits: int | None
    payload_bytes: float


def find_collectives(
    activity: DeviceActivity,
    arguments: Mapping[int, Arguments],
    on_host: StepSpans,
    steps: StepSpans,
) -> Iterator[TracedCollectives]:
    """Yields the collectives that were launched in the steps."""
    work = activity.collectives[np.argsort(activity.collectives.starts, kind="stable")]
    launched, threads = activity.launches_of(work)
    step_rows = np.where(threads == NONE, steps.row_at(work.starts), on_host.row_at(launched))
    # A kernel may state its own collective. Otherwise the calls around its launch do.
    sources = [(work, np.arange(len(work)))]
    for pattern in (names.COLLECTIVE_PARAMETERS, names.GPU_COLLECTIVE_CALL):
        spans = activity.host.named(pattern)
        sources.append((spans, enclosing(spans, launched, threads)))
    flows: dict[tuple[str, str], list[tuple[int, _Call]]] = {}
    for row in np.flatnonzero(step_rows != NONE).tolist():
        found = [(events, rows[row]) for events, rows in reversed(sources) if rows[row] != NONE]
        stated = [arguments.get(int(events.numbers[n]), Arguments()) for events, n in found]
        call = _describe_call(stated, [events.name(n) for events, n in found])
        flows.setdefault((call.kind, call.group), []).append((row, call))

    backward = np.append(activity.backward.starts, -np.inf)
    is_in_forward = launched < backward[backward[:-1].searchsorted(on_host.starts)][step_rows]
    is_in_forward |= bool(activity.operators) and not len(activity.backward.starts)  # Inference.
    seconds, exposed = work.ends - work.starts, activity.exposed.within(work.starts, work.ends)
    # Collectives on several streams can be exposed at once, and then share that time.
    once = (activity.exposed & work.union).within(work.starts[:1], np.array([np.inf])).sum()
    exposed *= min(once / (exposed.sum() or 1.0), 1.0)
    for members in flows.values():
        rows = [row for row, _ in members]
        payloads = np.array([call.payload_bytes for _, call in members])
        largest = members[int(payloads.argmax())][1]
        weights = payloads if payloads.any() else seconds[rows]
        yield TracedCollectives(
            largest.kind,
            largest.group,
            largest.size,
            _carries(largest.kind, weights, weights * is_in_forward[rows]),
            largest.bits,
            steps.numbers[step_rows[rows]].astype(float),
            seconds[rows],
            exposed[rows],
            payloads,
        )


def _describe_call(stated: list[Arguments], called: list[str]) -> _Call:
    """Describes a collective by the arguments and names of its events, the outermost first."""
    full = next((each for each in stated if each.dtype), Arguments())
    kinds = map(names.collective_kind, (str(full.collective), *called))
    kind = next(filter(None, kinds), names.UNKNOWN_KIND)
    bits, count = None, 0.0
    with suppress(ArithmeticError, LookupError, TypeError, ValueError, msgspec.DecodeError):
        if full.dtype:
            bits = names.type_bits(str(full.dtype))
            count = float(max(full.elements_in, full.elements_out))
        elif shape := msgspec.json.decode(stated[0].shapes or stated[0].old_shapes)[0]:
            bits = names.type_bits(str(msgspec.json.decode(stated[0].types)[0]))
            count = float(math.prod(map(int, shape)))
    size = full.group_size if isinstance(full.group_size, int) else None
    group = str(full.group_ranks or "")[:LONGEST_GROUP]
    return _Call(kind, group, size, bits, max(count, 0.0) * (bits or 0) / 8)


def _carries(kind: str, weights: Floats, in_forward: Floats) -> str:
    """Infers what travels. Gradients exist only from the backward pass on."""
    if kind in (traffic.ALL_GATHER, traffic.BROADCAST):
        return traffic.PARAMETERS
    is_early = in_forward.max() >= traffic.COMPARABLE * weights.max() and kind != names.UNKNOWN_KIND
    is_point_to_point = kind in (traffic.ALL_TO_ALL, traffic.SEND)
    return traffic.ACTIVATIONS if is_early or is_point_to_point else traffic.GRADIENTS
