"""Reads the current state of every node that was scraped recently, and what runs on it."""

from collections import defaultdict

from collectors.run_metrics import NODE, RUN_STATE, SAMPLE_TIME
from telemetry.models.counters import Counters, Span
from telemetry.models.run import NOW_SECONDS, Node, NodeState
from telemetry.stores.prometheus.client import Client, Grid
from telemetry.stores.prometheus.collected import node_traces

NODE_RETENTION = "1d"  # A node that has been gone for longer is taken to be retired.
RECENT_SECONDS = 150  # Holds two scrapes at Prometheus's default interval.
MAX_POINTS, MIN_POINTS, ALL_POINTS = 51, 6, 2000


def read_cluster(client: Client, now: float) -> list[NodeState]:
    clock = SAMPLE_TIME.name
    heard = f"max_over_time({clock}[{NODE_RETENTION}])"
    queries = {
        "heard": heard,
        "up": clock,
        "running": f'{RUN_STATE.name}{{state="running"}} == 1',
        "failing": f'up{{job=~".*telemetry.*"}} == 0 or (up == 0 and on (job) {heard})',
    }
    answers = client.at(queries, now)
    last_heard: dict[str, float] = {}
    for answer in answers["heard"]:
        name = answer.labels.get(NODE, "")
        last_heard[name] = max(float(answer.values[0]), last_heard.get(name, 0.0))
    runs = defaultdict(set)
    for labels, _ in answers["running"]:
        runs[labels.get(NODE, "")].add((labels.get("run_id", ""), labels.get("owner", "")))

    up = sorted({answer.labels.get(NODE, "") for answer in answers["up"]})
    points = min(max(ALL_POINTS // max(len(up), 1), MIN_POINTS), MAX_POINTS)
    traces = node_traces(client, up, Grid.over(now - RECENT_SECONDS, now, points)) if up else {}
    states = []
    for name in up:
        own = traces.get(name, {})
        times = own.pop(SAMPLE_TIME.series()).values if own else [now]
        start = min(times[-1] - NOW_SECONDS, times[-2:][0])
        node = Node(name, Span(start, times[-1]), Counters(own))
        states.append(NodeState(node, tuple(sorted(runs[name]))))

    silences: dict[str, float | None] = {
        name: max(now - time, 0.0) for name, time in last_heard.items() if name not in up
    }
    known = {answer.labels.get("instance") for answer in answers["heard"]}
    targets = {answer.labels.get("instance", "") for answer in answers["failing"]}
    silences |= dict.fromkeys(targets - known)
    return states + [
        NodeState(Node(name, Span(now, now), Counters({})), is_down=True, silent_seconds=seconds)
        for name, seconds in silences.items()
    ]
