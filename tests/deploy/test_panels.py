"""What Grafana's panels show of runs that are long over, from generated series in Prometheus."""

import re
import time
from itertools import combinations

import pytest

from collectors.run_metrics import RUN_STATES
from tests.collectors.exporter.scrapes import get
from tests.deploy.dashboard import DASHBOARD, GRAFANAS_OWN, filled
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.prometheus.scrapes import prometheus_with

NOW = int(time.time())
START = NOW - 3000


def in_a_pod(run_id, start, state, bytes_per_second):
    """Five minutes of a run on node `a`, with a step a second but for the last 20 s."""
    run = {"node": "a", "owner": "ana", "run_id": run_id, "started": f"{start:.3f}"}
    link = {"link": "eth0", "direction": "receive"}
    for second in range(0, 600, 15):
        lived, now = min(second, 300), "running" if second < 300 else state
        for name, labels, value in (
            *(("run_state", {"state": each}, each == now) for each in RUN_STATES),
            ("run_sample_timestamp_seconds", {}, start + lived),
            ("steps_total", {"rank": "0"}, min(lived, 280)),
            ("last_step_timestamp_seconds", {"rank": "0"}, start + min(lived, 280)),
            ("job_link_bytes_total", link, lived * bytes_per_second),
            ("job_link_active_seconds_total", link, lived / 4),
            ("job_link_sustained_seconds_total", link, lived / 4),
            ("job_link_sustained_bytes_total", link, lived * bytes_per_second),
        ):
            yield start + second, f"telemetry_{name}", labels | run, value


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Returns a panel's values at some time, by their legends."""
    samples = [
        *history([SlurmJob("100", START, START + 1500, {"a": (0,)}, state="failed")], START, NOW),
        *in_a_pod("wmt", START, "failed", 1e6),
        *in_a_pod("wmt", START + 900, "finished", 1e6),
        *in_a_pod("other", START + 900, "finished", 9e6),
    ]
    with prometheus_with(tmp_path_factory.mktemp("panels"), samples) as url:

        def show(title, run_id="wmt", when=NOW):
            variables = GRAFANAS_OWN | {"owner": "ana", "run_id": run_id, "node": "a"}
            [panel], values = [p for p in DASHBOARD["panels"] if p["title"] == title], {}
            for target in panel["targets"]:
                query = {"query": filled(target["expr"], variables), "time": when}
                for each in get(f"{url}/api/v1/query", params=query).json()["data"]["result"]:
                    template = re.sub(r"\{(\{\w+\})\}", r"\1", target["legendFormat"])
                    values[template.format_map(each["metric"])] = float(each["value"][1])
            return values

        yield show


def test_stat_panels_show_the_last_attempt_half_an_hour_after_its_end(shown):
    assert shown("Nodes by state") == {"finished": 1}
    assert shown("Steps") == {"steps": 280}
    assert shown("Since the last step") == {"no step for": 20}


def test_time_since_the_last_step_goes_by_the_nodes_clock_while_the_run_lasts(shown):
    assert shown("Nodes by state", when=START + 1190) == {"running": 1}
    assert shown("Since the last step", when=START + 1190) == {"no step for": 5}


def test_job_without_ranks_has_its_state_and_no_steps(shown):
    assert (shown("Nodes by state", "100"), shown("Steps", "100")) == ({"failed": 1}, {})


@pytest.mark.parametrize(
    ("title", "value"), [("Traffic", 1e6), ("Time on the wire", 0.25), ("Rate while sending", 4e6)]
)
def test_link_panels_show_the_jobs_own_links_and_no_other_jobs(shown, title, value):
    own = {name: v for name, v in shown(title, when=START + 1100).items() if "eth0" in name}
    assert own == {"a eth0 receive, the job's own": pytest.approx(value)}


def test_healthy_node_shows_no_fault(shown):
    assert shown("Faulty GPUs and ports", when=START + 1100) == {}


def test_panels_have_their_own_ids_and_places():
    def cells(panel):
        x, y, width, height = map(panel["gridPos"].get, "xywh")
        return {(x + right, y + down) for right in range(width) for down in range(height)}

    for one, other in combinations(DASHBOARD["panels"], 2):
        assert one["id"] != other["id"]
        assert cells(one).isdisjoint(cells(other))
