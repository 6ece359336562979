"""Writes what a node would have recorded, at any time and under any name."""

import struct

from collectors.metrics import CPU_SECONDS, LINK_BYTES
from collectors.probe.records import FIELDS, FORMAT, LAYOUT
from collectors.storage.recording import (
    RUN_FILE,
    CounterWriter,
    default_home,
    json_line,
    run_folder,
)
from telemetry.stores.lookup import find
from telemetry.stores.recordings.store import Recordings

EPOCH = 1_700_000_000  # Times below are seconds after it. Each step takes one second.


def write_node(run_id="job", node="a", start=0, seconds=12, status=0, home=None):
    """A folder with no steps yet. A status of None is a wrapper that never ended."""
    started = float(EPOCH + start)
    folder = run_folder(home or default_home(), run_id) / f"{node}@{int(started * 1e9)}"
    folder.mkdir(parents=True)
    facts = {"format": FORMAT, "run_id": run_id, "node": node, "started": started}
    (folder / RUN_FILE).write_bytes(json_line(facts))
    end = b"" if status is None else json_line({"ended": started + seconds, "status": status})
    (folder / "job-1.jsonl").write_bytes(json_line({"format": FORMAT, "wrapper": 1}) + end)
    counters = CounterWriter(folder)
    for second in range(seconds + 1):
        samples = [CPU_SECONDS.sample(second, mode="busy")]
        if second:
            samples.append(LINK_BYTES.sample(1000 * second, link="eth0", direction="receive"))
        counters.write(started + second, samples)
    return folder


def write_steps(folder, rank=0, world_size=1, start=0, steps=10, **facts):
    header = {"format": FORMAT, "started": EPOCH + start + 1.0, "restart": 0, "pid": 1}
    header |= {"rank": rank, "world_size": world_size, "fields": FIELDS, **facts}
    data = json_line(header)
    for step in range(1, steps + 1):
        values = {"step": step, "steps": 1, "end": EPOCH + start + step}
        values |= {"compute": 1.0, "compute_cpu": 1.0, "timed_steps": 1}
        data += struct.pack(LAYOUT, *(values.get(name, 0) for name, _ in FIELDS))
    path = folder / f"rank{rank}-{start}.steps"
    path.write_bytes(data)
    return path


def write_run(run_id="job", node="a", start=0, rank=0, world_size=1, steps=10, **options):
    folder = write_node(run_id, node, start, steps + 2, **options)
    write_steps(folder, rank, world_size, start, steps)
    return folder


def load(run_id="job", attempt=None):
    store, summary = find([Recordings(default_home())], run_id)
    return store.load(summary.run_id, attempt)


def summaries(problems=None):
    return Recordings(default_home()).summaries([] if problems is None else problems)
