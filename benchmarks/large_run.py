"""Writes a generated recording of a large GPU job, with a straggler, a slow step and saves."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from collectors import metrics
from collectors.probe.records import FIELDS, FORMAT
from collectors.recorder.summing import SumsWriter
from collectors.storage.recording import RUN_FILE, STEP_FILES, json_line, run_folder
from collectors.storage.step_sums import SUMS_SUFFIX
from telemetry.stores.recordings.step_files import RECORD, StepFile

STARTED = 1_700_000_000.0
GPUS = 8
COMPUTE, WIRE, LAG = 0.15, 0.65, 0.2  # Shares of an ordinary step.
SPIKE = 10  # One step takes this many times as long.
LINK_RATE = 12e9
VARIANTS = 31  # Ranks take turns among so many series of step times.


def straggler_of(ranks):
    return ranks * 5 // 8 + 3


def _variant(rank, ranks):
    return VARIANTS if rank == straggler_of(ranks) else rank % VARIANTS


def write_run(home, run_id, nodes, seconds, step_seconds):
    """Writes the recording. To save disk, the nodes share one counters file by hard links."""
    steps = round(seconds / step_seconds)
    random = np.random.default_rng(0)
    wire = WIRE * step_seconds * random.normal(1, 0.04, steps)
    wire[steps // 3] += (SPIKE - 1) * step_seconds
    saves = np.where(np.arange(1, steps + 1) % max(steps // 12, 1) == 0, 3 * step_seconds, 0.0)
    lengths = (COMPUTE + LAG) * step_seconds + wire + saves
    records = np.zeros(steps, RECORD)
    records["step"], records["end"] = np.arange(1, steps + 1), STARTED + np.cumsum(lengths)
    records["steps"] = records["batches"] = records["collectives"] = records["timed_steps"] = 1
    records["checkpoint"] = saves
    payload = WIRE * step_seconds * LINK_RATE / 2
    records["payload_bytes"] = records["gradient_bytes"] = payload
    records["sent_bytes"] = records["sent_gradient_bytes"] = 2 * payload
    computes = random.normal(1, 0.01, (VARIANTS + 1, steps))
    ended, shared = float(records["end"][-1]), home / "counters"
    home.mkdir(parents=True, exist_ok=True)
    _write_counters(shared, records["end"], 2 * payload)
    for node in range(nodes):
        name = f"gpu{node:03}"
        folder = run_folder(home, run_id) / f"{name}@{STARTED * 1e9:.0f}"
        folder.mkdir(parents=True)
        facts = {"format": FORMAT, "run_id": run_id, "node": name, "started": STARTED}
        (folder / RUN_FILE).write_bytes(json_line(facts))
        (folder / "job-1.jsonl").write_bytes(json_line({"ended": ended, "status": 0}))
        os.link(shared, folder / "counters-1.jsonl")
        for rank in range(node * GPUS, (node + 1) * GPUS):
            share = COMPUTE + LAG * (rank == straggler_of(nodes * GPUS))
            records["compute"] = share * step_seconds * computes[_variant(rank, nodes * GPUS)]
            records["communication"] = lengths - saves - records["compute"]
            header = {"format": FORMAT, "started": STARTED + 1, "restart": 0, "fields": FIELDS}
            header |= {"rank": rank, "world_size": nodes * GPUS, "device": "cuda"}
            header |= {"gpu": f"GPU-{rank % GPUS}"}
            (folder / f"rank{rank}-1.steps").write_bytes(json_line(header) + records.tobytes())
    shared.unlink()


def add_sums(home, run_id):
    """Adds the sums that recorders would have written, with the recorder's own code.

    Ranks with the same records get the same bytes, so each series is summed once and then copied.
    """
    paths, summed = list(run_folder(home, run_id).glob(f"*/{STEP_FILES}")), {}
    for path in paths:
        sums, variant = (
            path.with_suffix(SUMS_SUFFIX),
            _variant(StepFile.open(path).rank, len(paths)),
        )
        if variant not in summed:
            with tempfile.TemporaryDirectory(dir=home) as spool:
                os.link(path, Path(spool, path.name))
                SumsWriter(Path(spool)).catch_up(path.parent)
            summed[variant] = sums
        elif summed[variant].exists():
            shutil.copy(summed[variant], sums)


def _write_counters(path, ends, step_bytes):
    times = np.append(np.arange(STARTED, ends[-1]), ends[-1])
    elapsed, random = times - STARTED, np.random.default_rng(1)
    moved = step_bytes * np.interp(times, [STARTED, *ends], np.arange(len(ends) + 1))
    columns = {
        metrics.CPU_SECONDS.series(mode="busy"): 20 * elapsed,
        metrics.CPU_SECONDS.series(mode="idle"): 76 * elapsed,
        metrics.SOURCE_UP.series(source="gpu"): 1,
        metrics.LINK_SPEED.series(link="mlx5_0/1"): 12.5e9,
        metrics.DISK_BYTES.series(disk="nvme0n1", operation="read"): 2e8 * elapsed,
        metrics.DISK_BYTES.series(disk="nvme0n1", operation="write"): 1e7 * elapsed,
    }
    for direction in metrics.DIRECTIONS:
        labels = {"link": "mlx5_0/1", "direction": direction}
        columns[metrics.LINK_BYTES.series(**labels)] = moved.round()
        columns[metrics.LINK_SUSTAINED_BYTES.series(**labels)] = moved.round()
        columns[metrics.LINK_SUSTAINED_SECONDS.series(**labels)] = moved / LINK_RATE
        columns[metrics.LINK_ACTIVE_SECONDS.series(**labels)] = moved / LINK_RATE
    for index in range(GPUS):
        gpu = f"GPU-{index}"
        columns |= {
            metrics.GPU_UP.series(index=str(index)): 1,
            metrics.GPU_INFO.series(gpu=gpu, index=str(index), model="generated"): 1,
            metrics.GPU_UTILIZATION.series(gpu=gpu): random.uniform(0.96, 1, len(times)),
            metrics.GPU_POWER.series(gpu=gpu): random.normal(330, 25, len(times)),
            metrics.GPU_POWER_LIMIT.series(gpu=gpu): 700,
            metrics.GPU_SM_ACTIVITY.series(gpu=gpu): 0.35,
            metrics.GPU_MEMORY_USED.series(gpu=gpu): 7e10,
            metrics.GPU_MEMORY_SIZE.series(gpu=gpu): 8e10,
            metrics.GPU_TEMPERATURE.series(gpu=gpu): 61,
            metrics.GPU_CLOCK.series(gpu=gpu, clock="sm"): 1.98e9,
            metrics.GPU_CLOCK_LIMIT.series(gpu=gpu, clock="sm"): 1.98e9,
        }
    table = np.stack(np.broadcast_arrays(times, *columns.values()), axis=1)
    with path.open("wb") as file:
        file.write(json_line({"format": FORMAT}))
        file.write(json_line({"column": 1, "series": [[n, dict(ls)] for n, ls in columns]}))
        file.writelines(map(json_line, table.round(3).tolist()))


def copy_run(folder, run_id):
    """Copies a run under a new id. The folder's name overrules the id in the run's files."""
    shutil.copytree(folder, folder.with_name(run_id), copy_function=os.link)
