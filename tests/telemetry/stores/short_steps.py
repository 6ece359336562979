"""A recording of very short steps, whose ranks cut their records at different steps."""

import numpy as np

from collectors.probe.records import FIELDS, FORMAT
from collectors.storage.recording import json_line
from telemetry.stores.recordings.step_files import RECORD
from tests.telemetry.stores.folders import EPOCH, write_node

STEPS, STEP_SECONDS, TIMED_EVERY = 20_000, 0.001, 100
TIMED_SLOWDOWN = 3
PER_STEP = {
    "local_wait": 0.0001,
    "sent_bytes": 4000,
    "sent_gradient_bytes": 3000,
    "untimed_bytes": 2000,
    "blocking_bytes": 1000,
}


def write_short_steps(home=None, ranks=3, lost=range(0)):
    """All ranks time the same steps. The last rank has lost the records that end in `lost`."""
    timed = np.arange(1, STEPS, TIMED_EVERY)
    seconds = np.full(STEPS, STEP_SECONDS)
    seconds[timed - 1] *= TIMED_SLOWDOWN
    clock = np.cumsum([0, *seconds])
    folder = write_node(seconds=int(clock[-1]) + 1, home=home)
    for rank in range(ranks):
        own = np.random.default_rng(rank).integers(1, STEPS, 150)
        edges = np.unique([0, *timed - 1, *timed, *own, *own - 1, STEPS])
        records = np.zeros(len(edges) - 1, RECORD)
        records["step"], records["end"] = edges[1:], EPOCH + clock[edges[1:]]
        records["steps"] = records["batches"] = records["collectives"] = np.diff(edges)
        records["timed_steps"] = np.isin(edges[1:], timed)
        records["compute"] = records["compute_cpu"] = 0.9 * np.diff(clock[edges])
        records["communication"] = 0.1 * np.diff(clock[edges])
        for name, value in PER_STEP.items():
            records[name] = value * np.diff(edges)
        if rank == ranks - 1:
            records = records[~np.isin(records["step"], lost)]
        header = {"format": FORMAT, "started": EPOCH + 0.01, "restart": 0, "fields": FIELDS}
        header |= {"rank": rank, "world_size": ranks, "pid": rank + 1, "device": "cpu"}
        (folder / f"rank{rank}-1.steps").write_bytes(json_line(header) + records.tobytes())
    return folder
