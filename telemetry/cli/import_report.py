"""Reports what `telemetry import` took from each file, as JSON and as text."""

import shlex
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from telemetry.cli import import_settings
from telemetry.importers import clock
from telemetry.models.diagnosis import SCHEMA
from telemetry.models.given import LINK_RATE
from telemetry.models.run import Run
from telemetry.models.traced import TracedRank
from telemetry.stores.imports.assembly import Assembly
from telemetry.stores.imports.captures import StoredCapture
from telemetry.stores.imports.nodes import UNNAMED
from telemetry.stores.imports.placement import Part, local_time
from telemetry.stores.imports.traces import StoredTrace
from telemetry.stores.logs import StoredLog, quantiles
from telemetry.text.report import printable
from telemetry.text.units import bit_rate, counted, duration, listed, size

OUTCOMES = {"unchanged": " (imported before; nothing changed)", "replaced": " (read again)"}
FACT_WORDS = {
    "parameters": "{:,} parameters",
    "gradient_bits": "{}-bit gradients",
    "strategy": "{} training",
    "planned_steps": "{:,} steps planned",
    "samples_per_step": "{:,} samples a step",
    "tokens_per_step": "{:,} tokens a step",
}
CAPTURE_KEYS = (
    *("samples", "interval_seconds", "busiest_interface", "mean_receive_bytes_per_second"),
    *("mean_transmit_bytes_per_second", "mean_cpu_busy", "gpus", "mean_gpu_utilization"),
)


def build(
    assembly: Assembly,
    run: Run,
    outcomes: Mapping[tuple[str, str | None], str],
    places: Mapping[Part, str],
) -> dict[str, Any]:
    """Returns the report as `--json` prints it.

    `outcomes` has the files of this command, and `places` says where in a recording each went.
    """
    found = []
    for part in assembly.parts:
        header, content = part.header, part.content
        if outcome := outcomes.get((header.content, header.node)):
            found.append(
                {
                    "file": part.name,
                    "outcome": outcome,
                    "format": content.info.reader,
                    "node": assembly.node_names.get(part, header.node),
                    "start": part.span.start if _has_times(part) else None,
                    "end": part.span.end if _has_times(part) else None,
                    "steps": _steps(content) if isinstance(content, StoredLog) else None,
                    "counters": _counters(part),
                    "trace": _trace(content.trace) if isinstance(content, StoredTrace) else None,
                    "damaged": content.info.damaged,
                    "notes": [
                        *header.notes,
                        *content.info.notes,
                        *_timing_notes(part),
                        *import_settings.nccl_notes(header),
                        *([places[part]] if part in places else []),
                    ],
                    "nccl_tests": import_settings.nccl_test_figures(header),
                }
            )
    told = {(part.header.content, part.header.node) for part in assembly.parts}
    for header in assembly.settings:
        if (key := (header.content, header.node)) in outcomes and key not in told:
            found.append(import_settings.describe_file(header, outcomes[key]))
    given = run.given.stated
    measured = {LINK_RATE: given.pop(LINK_RATE)} if run.given.is_link_measured else {}
    return {
        "schema": SCHEMA,
        "run_id": run.run_id,
        "files": found,
        "given": given,
        "measured": measured,
        "from_log": sorted(run.given.from_log),
        "warnings": [*run.warnings, *import_settings.socket_warnings(run.given)],
    }


def _has_times(part: Part) -> bool:
    return part.content.is_timed if isinstance(part.content, StoredLog) else part.is_placed


def _steps(log: StoredLog) -> dict[str, Any]:
    info, singles = log.info, log.singles
    each = quantiles(singles[:, 1], singles[:, 3], 0.5)[0] if len(singles) else None
    are_steps = info.unit == "step" and not info.epoch_steps
    are_epochs = info.unit == "epoch" or info.epoch_steps
    return {
        "records": info.records,
        "repeats": info.repeats,
        "first_step": info.first_step if are_steps else None,
        "last_step": info.last_step if are_steps else None,
        "last_epoch": info.last_step if info.unit == "epoch" else None,
        "median_step_seconds": each if are_steps else None,
        "median_epoch_seconds": each * (info.epoch_steps or 1) if each and are_epochs else None,
        "median_data_seconds": (
            quantiles(log.waits[:, 0], log.waits[:, 1], 0.5)[0] if len(log.waits) else None
        ),
        "attempts": len(log.attempts),
        "curves": [name for name, points in log.curves.items() if len(points)],
    }


def _trace(trace: TracedRank) -> dict[str, Any]:
    return {
        "rank": trace.rank if trace.states_rank else None,
        "world_size": trace.world_size,
        "device": trace.model or trace.device,
        "steps": len(trace.steps),
        "mean_step_seconds": trace.mean("seconds"),
    }


def _counters(part: Part) -> dict[str, Any] | None:
    if not isinstance(capture := part.content, StoredCapture):
        return None
    figures = {key: capture.info.figures.get(key) for key in CAPTURE_KEYS}
    times = max((trace.times for trace in capture.traces.values()), key=len)
    if figures["interval_seconds"] is None and part.is_placed and len(times) > 1:
        usual = float(np.median(np.diff(times[:10_000])))
        figures["interval_seconds"] = (
            usual or part.span.seconds / (capture.info.figures["samples"] - 1) or None
        )
    return figures


def _timing_notes(part: Part) -> Iterator[str]:
    is_counted = part.content.info.clock == clock.NONE
    if isinstance(part.content, StoredCapture) and is_counted:
        if "interval" not in part.header.options:
            yield "Its samples have no times, and are taken to be 1 s apart unless --interval says."
        if not part.is_placed:
            return
    if part.assumption and _has_times(part):
        yield f"{part.assumption}; --start sets it."


def render(found: dict[str, Any], width: int) -> str:
    lines = []

    def add(text: str, indent: str = "  ") -> None:
        lines.extend(
            textwrap.wrap(
                printable(text),
                width,
                initial_indent=indent,
                subsequent_indent=indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
        )

    for file in found["files"]:
        is_named = file["node"] and not (file["trace"] and file["node"] == UNNAMED)
        node = f", on {file['node']}" if is_named else ""
        add(f"{file['file']}: {file['format']}{node}{OUTCOMES.get(file['outcome'], '')}", "")
        for sentence in (*_describe_contents(file), *_describe_skipped(file), *file["notes"]):
            add(sentence)
    for heading, is_from_log in (("From the log", True), ("Given", False)):
        facts = [
            _fact(name, value)
            for name, value in found["given"].items()
            if (name in found["from_log"]) == is_from_log
        ]
        if facts:
            add(f"{heading}, not measured: {', '.join(facts)}.", "")
    if rate := found["measured"].get(LINK_RATE):
        add(f"Measured by nccl-tests: a link of {bit_rate(rate)} ({size(rate)}/s).", "")
    for warning in found["warnings"]:
        lines.append("")
        add(warning, "")
    words = ["--"] * found["run_id"].startswith("-") + [found["run_id"]]
    return "\n".join([*lines, "", f"For the verdict, run: telemetry diagnose {shlex.join(words)}"])


def _describe_contents(file: dict[str, Any]) -> Iterator[str]:
    if steps := file["steps"]:
        parts = [counted(steps["records"], "record")]
        if steps["last_step"] is not None:
            parts[0] += f" of steps {steps['first_step']:,} to {steps['last_step']:,}"
        elif steps["last_epoch"] is not None:
            parts[0] += f" up to epoch {steps['last_epoch']:,}"
        parts += [f"in {steps['attempts']:,} attempts"] * (steps["attempts"] > 1)
        for name, words in (("step", "step"), ("epoch", "epoch"), ("data", "wait for data")):
            if (seconds := steps[f"median_{name}_seconds"]) is not None:
                parts.append(f"median {words} {duration(seconds)}")
        yield ", ".join(parts) + "."
        if steps["curves"]:
            yield f"Curves: {listed(steps['curves'])}."
    if trace := file["trace"]:
        rank = "" if trace["rank"] is None else f" of rank {trace['rank']}"
        rank += f" of {trace['world_size']:,}" if trace["world_size"] else ""
        device = {"cpu": "the CPU", "cuda": "a GPU"}.get(trace["device"], trace["device"])
        yield (
            f"{counted(trace['steps'], 'step')}{rank} on {device}, mean step "
            f"{duration(trace['mean_step_seconds'])}."
        )
    if counters := file["counters"]:
        parts = [counted(counters["samples"], "sample")]
        if counters["interval_seconds"]:
            parts[0] += f", {duration(counters['interval_seconds'])} apart"
        if link := counters["busiest_interface"]:
            received, sent = (counters[key] or 0.0 for key in CAPTURE_KEYS[3:5])
            parts.append(f"{link} receives {size(received)}/s and sends {size(sent)}/s on average")
        if counters["mean_cpu_busy"] is not None:
            parts.append(f"CPUs {counters['mean_cpu_busy']:.1%} busy")
        if counters["gpus"]:
            parts.append(counted(counters["gpus"], "GPU"))
            if counters["mean_gpu_utilization"] is not None:
                parts[-1] += f" at {counters['mean_gpu_utilization']:.1%} mean utilization"
        yield "; ".join(parts) + "."
    if file["start"] is not None:
        start, end = local_time(file["start"]), local_time(file["end"])
        yield f"From {start} to {end}, in this machine's zone."


def _describe_skipped(file: dict[str, Any]) -> Iterator[str]:
    repeats = file["steps"]["repeats"] if file["steps"] else 0
    parts = [f"{counted(repeats, 'record')} of a step already seen"] * bool(repeats)
    parts += [f"{counted(file['damaged'], 'torn or unreadable record')}"] * bool(file["damaged"])
    if parts:
        yield f"Skipped {' and '.join(parts)}."


def _fact(name: str, value: Any) -> str:
    if name == "link_bytes_per_second":
        return f"a link of {bit_rate(value)}"
    if name in ("nodes", "gpus"):
        return counted(value, "node" if name == "nodes" else "GPU")
    if value == "model":
        return "model parallelism"
    return FACT_WORDS[name].format(value)
