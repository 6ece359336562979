"""Every rule and Grafana query, in a real Prometheus that scrapes a real collector and jobs."""

import json
import math
import os
import re
import shutil
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from collectors.metrics import METRICS
from tests.collectors.exporter.scrapes import collecting, get
from tests.collectors.jobs import wrapped
from tests.collectors.sources import nvml
from tests.commands import eventually
from tests.deploy.files import DEPLOY, RULE_FILES, rules
from tests.servers import answers, free_port, prometheus_command, serving

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
PANEL_QUERIES = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
JOB = [sys.executable, Path(__file__).with_name("job.py")]


def with_short_intervals(text):
    return re.sub(r"(_interval|for): \d+[sm]", r"\1: 1s", text).replace("> 600", "> 2")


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
def cluster(folder):
    """A run with a straggler, a stalled run, and a target that refuses every scrape."""
    with ExitStack() as stack:
        gpus = nvml.environment(nvml.build(folder), gpus=2)
        collector = stack.enter_context(collecting("--node", "gpu1", env=gpus))
        dead = stack.enter_context(socket.socket())
        dead.bind(("127.0.0.1", 0))
        targets = [collector.address, f"127.0.0.1:{dead.getsockname()[1]}"]
        ask = stack.enter_context(shipped_prometheus(folder / "prometheus", targets))
        for rank in "01":
            environment = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            stack.enter_context(wrapped(JOB, "lopsided", env=environment))
        stack.enter_context(wrapped([*JOB, "stall"], "stalled"))
        yield ask, targets[1]


def filled(query, variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], query)


def chosen_variables(ask):
    """Grafana asks for each variable's values in turn. This picks the first."""
    variables = {"__rate_interval": "1m"}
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
        assert without_data(ask, [filled(query, variables) for query in PANEL_QUERIES]) == []

        def summaries():
            firing = [alert for alert in ask("alerts")["alerts"] if alert["state"] == "firing"]
            return "\n".join(sorted(alert["annotations"]["summary"] for alert in firing))

        expected = (
            r"Rank 1 on gpu1 holds up run lopsided of \S+ by [\d.]+% of each step.\n"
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
