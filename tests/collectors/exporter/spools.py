"""Spool folders written directly, for histories that a real job would take too long to make."""

import json
import math
import os
import struct
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from collectors.exporter.runs import SpooledRuns
from collectors.probe.records import FIELDS, FORMAT, LAYOUT
from collectors.storage.step_formats import TRAFFIC_COLUMNS

ALICE, MALLORY, COLLECTOR = 61001, 61002, 61003  # None has a name, so each goes by its number.
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="needs root to act as several users")


def record(step, end, **values):
    values = {"step": step, "steps": 1, "end": end, "compute": 0.25, **values}
    values = {"timed_steps": 1} | dict.fromkeys(TRAFFIC_COLUMNS, math.nan) | values
    return struct.pack(LAYOUT, *(values.get(name, 0) for name, _ in FIELDS))


def header(rank=0, started=1.7e9, **facts):
    usual = {"format": FORMAT, "world_size": 2, "restart": 0, "fields": FIELDS}
    return json.dumps({**usual, "rank": rank, "started": started, **facts}).encode() + b"\n"


@dataclass
class FakeRun:
    folder: Path
    now: float

    def write(self, name, data):
        with open(self.folder / name, "ab") as file:
            file.write(data)
        os.utime(self.folder / name, (self.now, self.now))
        os.utime(self.folder, (self.now, self.now))
        return self

    def steps(self, last, first=1, rank=0):
        records = b"".join(record(step, self.now) for step in range(first, last + 1))
        return self.write(f"rank{rank}.steps", (header(rank) if first == 1 else b"") + records)

    def report(self, state="running", samples=()):
        facts = {"format": FORMAT, "time": self.now, "state": state, "samples": samples}
        (self.folder / "job-counters.json").unlink(missing_ok=True)
        return self.write("job-counters.json", json.dumps(facts).encode())

    def finish(self):
        return self.report("finished").write("copied", b"{}\n")


class Spool:
    """A spool with a clock of its own, and a collector's view of it."""

    def __init__(self, root):
        self.root, self.now, self._made = root, time.time(), 0
        self.restart_collector()

    def restart_collector(self):
        self.source = SpooledRuns(self.root, "node", lambda: self.now)

    def user(self, name):
        return self.root / f"telemetry-spool-{name}"

    def run(self, run_id="job", user="me", host="node", **facts):
        self._made += 1
        folder = self.user(user) / f"run@{host}@{self._made}"
        folder.mkdir(parents=True)
        facts = {"format": FORMAT, "run_id": run_id, "started": self.now, **facts}
        return FakeRun(folder, self.now).write("run.json", json.dumps(facts).encode())

    def give(self, uid):
        for path in [self.user(uid), *self.user(uid).rglob("*")]:
            os.lchown(path, uid, uid)

    def read(self):
        return Shown((name, dict(labels), value) for (name, labels), value in self.source.read())


class Shown(list):
    """Samples, as name, labels and value."""

    def where(self, name, **wanted):
        named = (sample for sample in self if sample[0] == f"telemetry_{name}")
        return [(labels, value) for _, labels, value in named if wanted.items() <= labels.items()]

    def values(self, name, **wanted):
        return [value for _, value in self.where(name, **wanted)]

    def by(self, label, name="steps_total", **wanted):
        return {labels[label]: value for labels, value in self.where(name, **wanted)}

    def states(self, **wanted):
        return [labels["state"] for labels, value in self.where("run_state", **wanted) if value]

    def skipped(self, reason):
        return sum(self.values("spool_skipped_files", reason=reason))
