"""`diagnose` on a generated run of 128 nodes and 24 hours, in Prometheus at one scrape a minute."""

import json
import time
from collections import defaultdict
from contextlib import redirect_stdout
from io import StringIO
from multiprocessing.pool import ThreadPool
from unittest import mock

import cramjam
import numpy as np
import requests

from benchmarks import large_run
from benchmarks.measuring import cost_of, environment_in, interleaved, judge, show
from telemetry import cli
from telemetry.stores.prometheus.client import CONCURRENT_QUERIES
from tests import servers
from tests.commands import TELEMETRY
from tests.telemetry.prometheus.scrapes import scrapes

ROUNDS, NODES, SECONDS, INTERVAL = 3, 128, 86_400, 60
# A sample of the remote-write protocol, with its time as a varint of six bytes.
SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])


def field(number, data):
    size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *size]) + data


def encoded(times, values):
    samples = np.zeros(len(times), SAMPLE)
    samples["head"], samples["value"], samples["tag"] = b"\x12\x10\x09", values, b"\x10"
    sevens = (times[:, None] * 1000).astype(np.int64) >> np.arange(0, 42, 7) & 127
    samples["time"] = sevens | [128, 128, 128, 128, 128, 0]
    return samples.tobytes()


def labels_on(node, labels):
    own = dict(labels, node=f"gpu{node:03}")
    if "rank" in own:
        own["rank"] = str(int(own["rank"]) + node * large_run.GPUS)
    if "world_size" in own:
        own["world_size"] = str(NODES * large_run.GPUS)
    pairs = (field(1, name.encode()) + field(2, own[name].encode()) for name in sorted(own))
    return b"".join(field(1, pair) for pair in pairs)


def fill(url, folder):
    """Fills Prometheus. Every node repeats what the real collector serves for one, interpolated."""
    start, served = time.time() - SECONDS - 7200, defaultdict(list)
    large_run.write_run(folder / "one", "day", 1, SECONDS, 10)
    for when, name, labels, value in scrapes(folder / "one", "day", start, 5 * INTERVAL):
        served[*labels.items(), ("__name__", name)].append((when, value))
    traces = [np.array(points).T for points in served.values()]
    headings = [[labels_on(node, labels) for labels in served] for node in range(NODES)]
    grid = np.arange(min(t[0][0] for t in traces), max(t[0][-1] for t in traces) + 1, INTERVAL)
    count = 0
    for times in np.array_split(grid, len(grid) // 30):  # It refuses what is an hour behind.
        own = [times[(times > when[0] - 1) & (times < when[-1] + 1)] for when, _ in traces]
        parts = [encoded(t, np.interp(t, *trace)) for t, trace in zip(own, traces, strict=True)]
        count += NODES * sum(map(len, own))
        for heading in headings:
            series = (field(1, h + part) for h, part in zip(heading, parts, strict=True) if part)
            body = bytes(cramjam.snappy.compress_raw(b"".join(series)))
            requests.post(f"{url}/api/v1/write", body, timeout=60).raise_for_status()
    print(f"  {NODES * len(served):,} series, {count:,} samples")


def wait_for_compaction(url):
    def cpu_seconds():
        page = requests.get(f"{url}/metrics", timeout=60).text
        return float(page.split("\nprocess_cpu_seconds_total ")[1].split()[0])

    before = 0
    while (now := cpu_seconds()) - before > 1:
        before = now
        time.sleep(10)


def measure(folder):
    with servers.prometheus(folder, flags=["--web.enable-remote-write-receiver"]) as url:
        fill(url, folder)
        wait_for_compaction(url)
        words = ["diagnose", "day", "--json", "--prometheus", url]
        spy = mock.patch("requests.Session.post", autospec=True, side_effect=requests.Session.post)
        with spy as post, redirect_stdout(StringIO()):
            cli.main(words)
        assert post.call_count, "no query was seen"

        def diagnosed():
            cost = cost_of([TELEMETRY, *words], env=environment_in(folder))
            found = json.loads(cost.output)
            assert (found["verdict"], found["ranks"]) == ("network", NODES * large_run.GPUS), found
            return cost.seconds

        def ask(call):
            requests.post(*call.args[1:], **call.kwargs, stream=True).raw.read()

        def replayed():
            started = time.perf_counter()
            with ThreadPool(CONCURRENT_QUERIES) as pool:
                pool.map(ask, post.call_args_list, chunksize=1)
            return time.perf_counter() - started

        cases = {"diagnose": diagnosed, f"its {post.call_count} queries alone": replayed}
        ours, server = (show(*case, "s") for case in interleaved(ROUNDS, **cases).items())
    judge("10 s", ours <= 10)
    judge("at most twice the server's time", ours <= 2 * server)
