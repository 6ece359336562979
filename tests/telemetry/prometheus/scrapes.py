"""What a node's collector would have served during a recorded run, as history for a real server."""

import json
import subprocess
import tempfile
import urllib.request
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from collectors.exporter.runs import SpooledRuns
from collectors.metrics import METRICS, Sample
from collectors.probe.records import FORMAT
from collectors.run_metrics import SAMPLE_TIME
from collectors.storage.recording import COUNTER_FILES, RUN_FILE, file_name, json_line
from collectors.storage.spool import JOB_COUNTERS_FILE
from telemetry.stores.recordings.counter_files import read_counters
from telemetry.stores.recordings.folders import NodeFolder
from tests import servers
from tests.commands import eventually

AROUND_SECONDS = 10  # And one scrape more.


def scrapes(home, run_id, start, interval, node_name=lambda name: name):
    """Yields (time, name, labels, value), with the run renamed and moved to begin at `start`."""
    folders = [NodeFolder.open(path, []) for path in sorted(home.glob("runs/*/*/"))]
    shift = start - min(folder.span.start for folder in folders)
    for number, folder in enumerate(folders):
        # Prometheus spreads its targets over the interval.
        first = folder.span.start - AROUND_SECONDS - interval * (1 + number * 0.37 % 1)
        times = np.arange(first, folder.span.end + AROUND_SECONDS + interval, interval)
        node = node_name(folder.node)
        for time, ((name, labels), value) in _served(folder, run_id, times, shift):
            yield time, name, {**{k: v for k, v in labels if v}, "node": node}, value


def _served(folder, run_id, times, shift):
    traces = read_counters(folder.path.glob(COUNTER_FILES), []).traces
    with tempfile.TemporaryDirectory() as root:
        spool = Path(root, "telemetry-spool-0", f"{file_name(run_id)}@{folder.node}@1")
        now = [0.0]
        runs = SpooledRuns(Path(root), None, lambda: now[0])
        for time in times:
            now[0] = time + shift
            of_job = []
            for series, trace in traces.items():
                row = np.searchsorted(trace.times, time, side="right") - 1
                if not series.name.startswith("telemetry_job_"):
                    yield now[0], Sample(series, trace.values[max(row, 0)])
                elif row >= 0 and (METRICS[series.name].is_counter or time < trace.times[-1]):
                    value = trace.values[row] + shift * series.name.endswith("timestamp_seconds")
                    of_job.append([series.name, dict(series.labels), value])
            sampled = max(
                trace.times[trace.times <= time].max(initial=0) for trace in traces.values()
            )
            clock = sampled if folder.span.start < time < folder.span.end and sampled else time
            yield now[0], SAMPLE_TIME.sample(clock + shift)
            if time > folder.span.start and sampled:
                _spool(folder, spool, run_id, time, shift)
                state = "running" if time < folder.span.end else folder.state
                facts = {"format": FORMAT, "time": sampled + shift, "state": state}
                (spool / JOB_COUNTERS_FILE).write_bytes(json_line({**facts, "samples": of_job}))
                yield from ((now[0], sample) for sample in runs.read())


def _spool(folder, spool, run_id, time, shift):
    spool.mkdir(parents=True, exist_ok=True)
    facts = {"run_id": run_id, "node": folder.node, "started": folder.span.start + shift}
    (spool / RUN_FILE).write_bytes(json_line({"format": FORMAT, **facts}))
    for file in folder.step_files:
        records = np.fromfile(file.path, file.record, offset=file.offset)
        if len(records := records[records["end"] <= time]):
            records["end"] += shift
            header = {**file.header, "started": file.header["started"] + shift}
            (spool / file.path.name).write_bytes(json_line(header) + records.tobytes())


def _lines(samples, stamp):
    by_series = defaultdict(dict)
    for time, name, labels, value in samples:
        pairs = (f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items())
        by_series[f"{name}{{{','.join(sorted(pairs))}}}"][round(time, 3)] = value
    return "".join(
        f"{series} {float(value)} {stamp(time)}\n"
        for series, values in sorted(by_series.items())
        for time, value in sorted(values.items())
    )


def backfill(folder, samples):
    """Leaves blocks that a Prometheus started in `folder` will serve."""
    folder.mkdir(parents=True, exist_ok=True)
    history = folder / "history.om"
    history.write_text(_lines(samples, lambda time: time) + "# EOF\n")
    command = [servers.program("promtool"), "tsdb", "create-blocks-from", "openmetrics"]
    subprocess.run([*command, history, folder / "data"], check=True, capture_output=True)
    history.unlink()


@contextmanager
def prometheus_with(folder, samples):
    backfill(folder, samples)
    with servers.prometheus(folder) as url:
        yield url


@contextmanager
def victoria_with(folder, samples):
    with servers.victoria_metrics(folder) as url:
        text = _lines(samples, lambda time: round(time * 1000))
        urllib.request.urlopen(f"{url}/api/v1/import/prometheus", text.encode()).close()

        def is_stored():
            urllib.request.urlopen(f"{url}/internal/force_flush").close()
            query = "sum(count_over_time(%7B__name__=~%22.%2B%22%7D%5B2d%5D)keep_metric_names)"
            with urllib.request.urlopen(f"{url}/api/v1/query?nocache=1&query={query}") as answer:
                result = json.load(answer)["data"]["result"]
            return result and float(result[0]["value"][1]) >= text.count("\n")

        eventually(is_stored)
        yield url
