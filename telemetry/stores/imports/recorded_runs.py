"""Joins imported files to a run that was recorded under the same id.

The recording wins wherever both have a thing. A file joins only the attempt that it is from.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from collectors.metrics import Series
from telemetry.models.counters import Counters, Span, overlap
from telemetry.models.run import Node, Run
from telemetry.stores.imports.assembly import Assembly
from telemetry.stores.imports.captures import StoredCapture
from telemetry.stores.imports.imported_files import ImportHeader
from telemetry.stores.imports.nodes import CapturePart, build_node, stated_node
from telemetry.stores.imports.placement import Part, explain_unused, local_time
from telemetry.stores.imports.settings import with_settings
from telemetry.stores.imports.traces import StoredTrace
from telemetry.stores.logs import StoredLog, merge_curves
from telemetry.text.units import listed

MAX_BUFFERING_SECONDS = 10  # A buffer may let go of a short job's lines only as it exits.


def join(run: Run, assembly: Assembly) -> Run:
    """Returns one attempt of a recorded run, with what the imported files add to it."""
    run = with_settings(run, _settings_of_job(run, assembly), assembly.settings)
    run = _with_traces(_with_log(run, assembly), assembly)
    return _with_captures(run, assembly)


def parts_used(run: Run, assembly: Assembly) -> set[Part]:
    """Returns the parts that belong to this attempt of a recorded run."""
    used: set[Part] = {part for part, _ in _captures_by_node(run, assembly)}
    if _has_traces(run, assembly):
        used.update(assembly.parts_with(StoredTrace))
    if number := _log_attempt(run, assembly):
        own, attempt = assembly.log_attempts[number - 1]
        used |= {
            part
            for part in assembly.logs
            if part.content.info.reader != own.content.info.reader
            or part is own
            or overlap(part.span, attempt.stepping) > 0
        }
    return used


def explain_not_joined(part: Part, run: Run) -> str:
    """Says why a part belongs to no attempt, and how to correct that. `run` is the newest."""
    if isinstance(part.content, StoredCapture) and _node_of(part, run) is None:
        names = [node.name for node in run.nodes]
        host = stated_node(part)
        whose = f"it is from {host}" if host else "it does not name its node"
        return (
            f"The counters in {part.name} are not used: {whose}, and the recording has "
            f"{listed(names)}. Say which node it is from, as in {names[0]}={part.name}."
        )
    if isinstance(part.content, StoredCapture | StoredLog):
        return explain_unused(part, None, run.clock.span)
    return (
        f"{part.name} is not used: it is from {local_time(part.span.start)}, when this run was "
        "not being recorded. Import it under an id of its own."
    )


def _has_traces(run: Run, assembly: Assembly) -> bool:
    traces, _ = assembly.traces
    return any(overlap(trace.span, run.clock.span) > 0 for trace in traces)


def _with_traces(run: Run, assembly: Assembly) -> Run:
    """Adds the imported traces' details, unless the recording has traces of its own."""
    if run.traces or not _has_traces(run, assembly):
        return run
    return replace(run, traces=assembly.traces[0])


def _settings_of_job(run: Run, assembly: Assembly) -> list[ImportHeader]:
    """Returns the headers of this attempt's logs, and of NCCL's lines from its time."""
    start, end = run.clock.span
    if run.attempt == run.attempts:
        end = inf  # Copying a file makes its last change later.
    lone = (header for header in assembly.settings if not header.has_steps)
    found = [header for header in lone if start <= header.written <= end + MAX_BUFFERING_SECONDS]
    number = _log_attempt(run, assembly)
    return [*found, *(assembly.logged_settings(number) if number else ())]


def _with_log(run: Run, assembly: Assembly) -> Run:
    """Adds the logs' curves and facts, and their steps if the recording has none."""
    if (number := _log_attempt(run, assembly)) is None:
        return run
    logged = assembly.with_logged_values(run, number)
    given = logged.given.overridden_by(run.given)
    run = replace(run, given=given, curves=merge_curves(run.curves, logged.curves))
    if not run.windows.empty:
        return run
    part, own = assembly.log_attempts[number - 1]
    if part.assumption and (late := own.stepping.end - run.clock.span.end) > 0:
        own = next(a for a in own.log.shifted(-late).attempts if a.number == own.number)
    warnings = tuple(text for text in run.warnings if not text.startswith("Steps:"))
    return own.as_steps_of(replace(run, warnings=warnings), _node_of(part, run) or run.clock.name)


def _log_attempt(run: Run, assembly: Assembly) -> int | None:
    """Returns the number of the logs' attempt that tells of this recorded one, or None."""
    span = run.clock.span
    if not run.windows.empty:
        span = Span(run.windows["end"].min(), run.windows["end"].max())
    shared = [overlap(each.stepping, span) for _, each in assembly.log_attempts]
    is_experiment = run.run_id != assembly.run_id
    slack = MAX_BUFFERING_SECONDS if run.attempts == 1 and not is_experiment else 0
    if shared and max(shared) >= -slack:
        return shared.index(max(shared)) + 1
    if is_experiment or run.attempt < run.attempts:
        return None
    # A log with no date is placed by its file's last change, which copying it makes later.
    copied = (
        number
        for number, (part, _) in enumerate(assembly.log_attempts, 1)
        if part.assumption and part.header.written > span.start
    )
    return max(copied, default=None)


def _with_captures(run: Run, assembly: Assembly) -> Run:
    """Adds the captures' counters of each kind of device that a node's recording lacks."""
    nodes, warnings = {node.name: node for node in run.nodes}, []
    found = list(_captures_by_node(run, assembly))
    for name in dict.fromkeys(name for _, name in found):
        own = [part for part, its_name in found if its_name == name]
        node = nodes.get(name) or Node(name, run.clock.span, Counters({}))
        recorded = set(map(_device_kind, node.counters.traces))
        captured = build_node(name, node.span, (part.content for part in own)).counters.traces
        added = {s: trace for s, trace in captured.items() if _device_kind(s) not in recorded}
        nodes[name] = replace(node, counters=Counters({**node.counters.traces, **added}))
        warnings += [
            f"{part.name} is placed in time by assumption. {part.assumption}. If it did not "
            f"begin at {local_time(part.span.start)}, import it again with --start."
            for part in own
            if part.assumption and not added.keys().isdisjoint(part.content.traces)
        ]
    return replace(run, nodes=tuple(nodes.values()), warnings=(*run.warnings, *warnings))


def _device_kind(series: Series) -> str:
    """Returns "gpu", "link", "cpu" and so on. Two tools may give one device two names."""
    return series.name.split("_")[1]


def _captures_by_node(run: Run, assembly: Assembly) -> Iterator[tuple[CapturePart, str]]:
    """Yields each capture that shares time with the run, and the name of its node."""
    spans = {node.name: node.span for node in run.nodes}
    for part in assembly.parts_with(StoredCapture):
        name = _node_of(part, run)
        if name and part.is_placed and overlap(part.span, spans.get(name, run.clock.span)) > 0:
            yield part, name


def _node_of(part: Part, run: Run) -> str | None:
    """Returns the node that a file is from, or None if that is not clear.

    Only the user can add a node, as a container and its host have two names for the same one.
    """
    if (stated := stated_node(part)) is None:
        return run.nodes[0].name if len(run.nodes) == 1 else None
    names = [node.name for node in run.nodes]
    if stated in names:
        return stated
    alike = [name for name in names if _short_name(name) == _short_name(stated)]
    return alike[0] if len(alike) == 1 else part.header.node


def _short_name(host: str) -> str:
    return host.partition(".")[0].casefold()
