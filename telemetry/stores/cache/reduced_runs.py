"""Keeps a large recording as it was reduced, so that it is read in full only once."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from collectors import VERSION
from collectors.metrics import Series
from collectors.probe.faults import suppress
from collectors.probe.records import FORMAT
from telemetry.models.counters import Counters, Span, Trace
from telemetry.models.failure import Failure
from telemetry.models.given import Given
from telemetry.models.run import (
    WINDOW_COLUMNS,
    Checkpoint,
    CollectiveTraffic,
    Curve,
    Launch,
    Node,
    Rank,
    Run,
    RunSummary,
    TrainingSet,
    Watch,
)

FACTS = (
    "run_id",
    "world_size",
    "attempt",
    "attempts",
    "is_finished",
    "has_phases",
)
UNREADABLE = (OSError, EOFError, zipfile.BadZipFile, KeyError, TypeError, ValueError)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Readers see the old file or the new one, and never a part."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{os.urandom(4).hex()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class CachedRun:
    path: Path
    stamp: str  # Of the recording.

    def load(self) -> Run | None:
        """None unless this version made it, from the recording as it is now."""
        with suppress(*UNREADABLE), self.path.open("rb") as file, np.load(file) as saved:
            if saved["stamp"].tolist() == [VERSION, str(FORMAT), self.stamp]:
                return _decoded(json.loads(saved["facts"].tobytes()), saved)
        return None

    def save(self, run: Run) -> Run:
        """A home that cannot be written only makes the next read slower."""
        facts = {name: getattr(run, name) for name in (*FACTS, "warnings", "step_percentiles")}
        facts["ranks"] = list(map(astuple, run.ranks))
        facts["watch"] = run.watch and astuple(run.watch)
        facts["failure"] = run.failure and astuple(run.failure)
        facts["launch"] = astuple(run.launch)
        facts["given"] = run.given.stated, sorted(run.given.from_log)
        facts["curves"] = [
            (each.name, each.kind, each.is_evaluation, each.steps.tolist(), each.values.tolist())
            for each in run.curves
        ]
        facts["checkpoints"] = list(map(astuple, run.checkpoints))
        facts["collectives"] = list(map(astuple, run.collectives))
        facts["training_set"] = run.training_set and astuple(run.training_set)
        facts["nodes"] = [
            (node.name, node.span, [(*s, len(t.times)) for s, t in node.counters.traces.items()])
            for node in run.nodes
        ]
        traces = [trace for node in run.nodes for trace in node.counters.traces.values()]
        with suppress(OSError), replacing(self.path) as file:
            np.savez(
                file,
                stamp=np.array([VERSION, str(FORMAT), self.stamp]),
                facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
                windows=run.windows.to_numpy(float),
                single_steps=np.array(run.single_steps or ()),
                times=np.concatenate([[], *(trace.times for trace in traces)]),
                values=np.concatenate([[], *(trace.values for trace in traces)]),
            )
        return run


@dataclass(frozen=True)
class CachedSummary:
    """Making one opens every rank's file."""

    path: Path
    stamp: str

    def load(self) -> RunSummary | None:
        with suppress(*UNREADABLE):
            version, stamp, fields = json.loads(self.path.read_bytes())
            if (version, stamp) == (VERSION, self.stamp):
                return RunSummary(*fields)
        return None

    def save(self, summary: RunSummary) -> RunSummary:
        if summary.state != "running":  # That ends with silence, which changes no file.
            with suppress(OSError), replacing(self.path) as file:
                file.write(json.dumps([VERSION, self.stamp, astuple(summary)]).encode())
        return summary


def _decoded(facts: dict[str, Any], saved: Any) -> Run:
    times, values, nodes, start = saved["times"], saved["values"], [], 0
    for name, span, columns in facts["nodes"]:
        traces = {}
        for metric, labels, count in columns:
            rows = slice(start, start := start + count)
            traces[Series(metric, tuple(map(tuple, labels)))] = Trace(times[rows], values[rows])
        nodes.append(Node(name, Span(*span), Counters(traces)))
    launcher, hosts, tasks, *more = facts["launch"]
    return Run(
        nodes=tuple(nodes),
        ranks=tuple(Rank(*rank) for rank in facts["ranks"]),
        windows=pd.DataFrame(saved["windows"], columns=list(WINDOW_COLUMNS), copy=False),
        watch=(seen := facts["watch"]) and Watch(seen[0], seen[1], tuple(seen[2]), seen[3]),
        failure=facts["failure"] and Failure(*facts["failure"]),
        launch=Launch(launcher, tuple(hosts), tuple(tasks), *more),
        given=Given(**facts["given"][0], from_log=frozenset(facts["given"][1])),
        curves=tuple(
            Curve(name, kind, is_evaluation, np.array(steps), np.array(reported))
            for name, kind, is_evaluation, steps, reported in facts["curves"]
        ),
        checkpoints=tuple(
            Checkpoint(step, tuple(map(tuple, files)), seconds)
            for step, files, seconds in facts["checkpoints"]
        ),
        collectives=tuple(CollectiveTraffic(*each) for each in facts["collectives"]),
        training_set=facts["training_set"] and TrainingSet(*facts["training_set"]),
        warnings=tuple(facts["warnings"]),
        step_percentiles=facts["step_percentiles"] and tuple(facts["step_percentiles"]),
        single_steps=Trace(*steps) if len(steps := saved["single_steps"]) else None,
        **{name: facts[name] for name in FACTS},
    )
