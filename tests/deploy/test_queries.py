"""Every rule and Grafana query, in a real Prometheus that scrapes a real collector and jobs."""

import json
import math
import os
import re
import shutil
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from collectors.exporter.collector import NodeCollector
from collectors.metrics import METRICS
from collectors.sources.rdma import RdmaPorts
from tests.collectors.exporter import scrapes
from tests.collectors.exporter.scrapes import collecting, get
from tests.collectors.jobs import wrapped
from tests.collectors.sources import nvml
from tests.collectors.sources.readings import write
from tests.commands import eventually
from tests.deploy.dashboard import DASHBOARD, GRAFANAS_OWN, filled
from tests.deploy.files import DEPLOY, RULE_FILES, rules
from tests.servers import answers, free_port, prometheus_command, serving

PANEL_QUERIES = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
JOB = [sys.executable, Path(__file__).with_name("job.py")]


def with_short_intervals(text):
    text = re.sub(r"(_interval|for): \d+[sm]", r"\1: 1s", text)
    return re.sub(r"([<>]) 420", r"\1 2", text).replace("[3m]", "[5s]").replace("[4m]", "[1s]")


@contextmanager
def shipped_prometheus(folder, targets):
    """On the shipped files, with nothing changed but the lengths of time."""
    address = f"127.0.0.1:{free_port()}"
    command = prometheus_command(folder, address)
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    for path in folder.glob("*.yml"):
        path.write_text(with_short_intervals(path.read_text()))
    groups = [{"targets": targets, "labels": {"node": "as the host list spells it"}}]
    (folder / "targets.json").write_text(json.dumps(groups))
    with serving(command, folder, lambda: answers(f"http://{address}/-/ready")):

        def ask(path, **parameters):
            answer = get(f"http://{address}/api/v1/{path}", params=parameters).json()
            assert answer["status"] == "success", (parameters, answer)
            return answer["data"]

        yield ask


@contextmanager
def node_with_ports(folder):
    """Yields a collector of made-up ports, and an event that breaks them."""
    broken, ended = threading.Event(), threading.Event()
    collector = NodeCollector("ports", {"rdma": RdmaPorts(folder, count(0, 60).__next__)})

    def keep_up():
        for tick in count():
            worn = {"counters/link_downed": tick, "rate": "100 Gb/sec"} if broken.is_set() else {}
            fine = {"state": "4: ACTIVE", "rate": "400 Gb/sec", "counters/link_downed": 0}
            down = {"state": "1: DOWN"}
            for number, changes in enumerate((worn, down if broken.is_set() else {}, down)):
                write(folder / f"class/infiniband/mlx5_{number}/ports/1", fine | changes)
            collector.refresh()
            if ended.wait(0.2):
                return

    write(folder / "class/infiniband/mlx5_2/ports/1", {"state": "1: DOWN"})
    thread = threading.Thread(target=keep_up)
    thread.start()
    try:
        with scrapes.serving(collector) as running:
            yield running, broken
    finally:
        ended.set()
        thread.join()


@contextmanager
def cluster(folder):
    """A run with a straggler, one that stalls, one that fails, faulty parts, and a dead target."""
    with ExitStack() as stack:
        (xids := folder / "xids").write_text("1 13\n")
        faults = {"xids": xids, "field_4": 1, "field_144": 1, "pcie_lanes_1": 4}
        lost = nvml.fault("Handle", nvml.LOST, gpu=2)
        gpus = nvml.environment(nvml.build(folder), lost, gpus=3, **faults)
        ports, broken = stack.enter_context(node_with_ports(folder / "sys"))
        collector = stack.enter_context(collecting("--node", "gpu1", env=gpus))
        dead = stack.enter_context(socket.socket())
        dead.bind(("127.0.0.1", 0))
        targets = [collector.address, f"127.0.0.1:{dead.getsockname()[1]}", ports.address]
        ask = stack.enter_context(shipped_prometheus(folder / "prometheus", targets))
        for rank in "01":
            environment = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            stack.enter_context(wrapped(JOB, "lopsided", env=environment))
        stack.enter_context(wrapped([*JOB, "stall"], "stalled"))
        stack.enter_context(wrapped([*JOB, "fail"], "ruined"))
        for name in ("telemetry_gpu_errors_total", "telemetry_rdma_port_speed_bytes_per_second"):
            eventually(lambda name=name: ask("query", query=name)["result"])
        xids.write_text("1 13\n0 48\n")  # That has the card's errors read again at once.
        broken.set()
        yield ask, targets[1]


def chosen_variables(ask):
    """Grafana asks for each variable's values in turn. This picks the first."""
    variables = dict(GRAFANAS_OWN)
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query = filled(variable["query"], variables)
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            variables[variable["name"]] = ask(f"label/{label}/values", **{"match[]": selector})[0]
    return variables


def without_data(ask, queries):
    deadline = time.monotonic() + 60

    def has_data(query):
        now = time.time()
        found = ask("query_range", query=query, start=now - 5, end=now, step=1)["result"]
        return any(math.isfinite(float(value)) for each in found for _, value in each["values"])

    while (queries := [q for q in queries if not has_data(q)]) and time.monotonic() < deadline:
        time.sleep(0.5)
    return queries


def test_every_rule_and_panel_has_data_and_each_alert_finds_its_culprit(tmp_path):
    with cluster(tmp_path) as (ask, dead):
        queries = [rule.get("record", with_short_intervals(rule["expr"])) for rule in rules()]
        assert without_data(ask, queries) == []
        variables = chosen_variables(ask)
        assert (variables["run_id"], variables["node"]) == ("lopsided", "gpu1")
        # Only a container has links of its own. test_panels.py has one.
        queries = [query for query in PANEL_QUERIES if "telemetry_job_link" not in query]
        variables["node"] = "gpu1|ports"
        assert without_data(ask, [filled(query, variables) for query in queries]) == []

        def summaries():
            firing = [alert for alert in ask("alerts")["alerts"] if alert["state"] == "firing"]
            return "\n".join(sorted(alert["annotations"]["summary"] for alert in firing))

        expected = (
            "GPU 2 on gpu1 does not answer.\n"
            f"{nvml.uuid(0)} on gpu1 has a bad memory row, whose .* pending.\n"
            f"{nvml.uuid(0)} on gpu1 has ecc_uncorrected errors.\n"
            f"{nvml.uuid(0)} on gpu1 has reported Xid 48.\n"
            f"{nvml.uuid(1)} on gpu1 has only 4 PCIe lanes.\n"
            "RDMA port mlx5_0/1 on ports has fallen to 12.5GB/s.\n"
            "RDMA port mlx5_0/1 on ports keeps going down.\n"
            "RDMA port mlx5_1/1 on ports is down.\n"
            r"Rank 1 on gpu1 holds up run lopsided of \S+ by [\d.]+% of each step.\n"
            r"Run ruined of \S+ has failed.\n"
            r"Run stalled of \S+ has taken no step for \d.*s.\n"
            f"The collector at {dead} cannot be scraped."
        )
        assert eventually(lambda: re.fullmatch(expected, summaries()), 60)
        health = {rule["health"] for group in ask("rules")["groups"] for rule in group["rules"]}
        assert health == {"ok"}


def test_queries_name_only_metrics_that_exist():
    """One side of an `or` could be misspelt, and the query would still have data."""
    text = "\n".join([*PANEL_QUERIES, *(path.read_text() for path in RULE_FILES)])
    names = set(re.findall(r"(?<!:)(telemetry_\w+?)(?:_bucket|_sum|_count)?\b", text))
    assert names
    assert names <= METRICS.keys()
