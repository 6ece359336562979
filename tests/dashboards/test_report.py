"""The report's page in Chromium, and its metrics as a real Prometheus scrapes them."""

import json
import re
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect
from werkzeug.test import Client

from dashboards.app import build_app
from dashboards.repository import RunRepository
from telemetry.accounting.exposition import GAUGES
from tests import servers
from tests.commands import eventually
from tests.dashboards.browser import choose, chromium, dashboard, tab
from tests.deploy.files import DEPLOY, checked, documents
from tests.telemetry.prometheus.cluster_history import ODD_ACCOUNT, afternoon
from tests.telemetry.prometheus.scrapes import prometheus_with

MANUAL = (Path(__file__).parents[2] / "docs/report.md").read_text()
RULES = "prometheus/report-rules.yml"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The URLs of a dashboard, and of a second Prometheus that scrapes it."""
    folder = tmp_path_factory.mktemp("report")
    with (
        prometheus_with(folder, afternoon(folder / "recorded")[1]) as source,
        dashboard(folder / "home", "--prometheus", source) as url,
        servers.prometheus(folder / "scraper", {"telemetry-report": [urlsplit(url).netloc]}) as own,
    ):
        yield url, own


def test_page_shows_the_losses_the_costliest_job_and_the_slow_node(served):
    with chromium() as window, tab(window) as page:
        page.goto(f"{served[0]}?page=report")
        expect(page.get_by_role("status")).to_have_text(re.compile(r"^8 jobs from [^.]*\.$"))
        expect(page.locator("#to-report")).to_have_class("current")
        gpus = page.locator("#gpu-hours")
        expect(gpus.locator(".causes tbody td").first).to_have_text("idle")
        expect(gpus.locator(".costliest tbody tr").first).to_contain_text("ask for only 1.")
        expect(page.locator("#core-hours .groups tbody td").first).to_have_text("dee")
        expect(page.locator(".slow-nodes tbody tr")).to_contain_text("gpu001")

        choose(page, "report-by", "Account")
        expect(gpus.get_by_role("cell", name=ODD_ACCOUNT, exact=True)).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert Path(download.value.path()).read_text().startswith('"account","jobs"')

        choose(page, "report-days", "30 days")
        expect(page.locator("#report-csv")).to_have_attribute("href", re.compile("days=30"))
        gpus.get_by_role("link", name="203").click()
        expect(page.locator("#answer")).to_contain_text("leaves 3 of them idle")


def test_prometheus_scrapes_live_verdicts_and_the_manuals_queries_find_them(served):
    def ask(query):
        url = f"{served[1]}/api/v1/query?{urlencode({'query': query})}"
        with urllib.request.urlopen(url) as answer:
            return json.load(answer)["data"]["result"]

    eventually(lambda: ask("telemetry_report_unread_jobs == 0"), 120)
    [live] = ask("telemetry_report_job_info")
    assert [live["metric"][key] for key in ("run_id", "owner", "verdict")] == [
        "205",
        "eve",
        "inconclusive",
    ]
    [ratio] = ask('telemetry_report_job_lost_ratio{resource="gpu"}')
    assert float(ratio["value"][1]) == pytest.approx(1)
    [idle] = ask('telemetry_report_week_seconds{resource="core",use="lost",cause="idle"}')
    assert float(idle["value"][1]) == pytest.approx(8 * 3600)
    queries = re.search(r"```promql\n(.*?)```", MANUAL, re.DOTALL)[1].split("\n\n")
    assert len(queries) > 2
    assert [query for query in queries if not ask(query)] == []
    names = [f"telemetry_report_{name}" for name in GAUGES]
    assert [name for name in names if name not in MANUAL or not ask(name)] == []
    assert set(re.findall(r"telemetry_report_\w+", str(documents(RULES)))) <= set(names)


def test_alerts_fire_for_a_large_loss_a_slow_node_and_a_stale_report(tmp_path):
    def job(run_id, ratio, hours, resource="gpu"):
        labels = f'{{run_id="{run_id}",resource="{resource}"}}'
        return {
            f"telemetry_report_job_lost_ratio{labels}": ratio,
            f"telemetry_report_job_lost_seconds{labels}": hours * 3600,
        }

    inputs = {
        **job("wasteful", 0.9, 8),
        **job("young", 0.9, 1),
        **job("mended", 0.1, 80),
        **job("no-gpus", 0.9, 80, "core"),
        'telemetry_report_node_slow_jobs{node="gpu7"}': 3,
        'telemetry_report_timestamp_seconds{instance="stuck"}': 0,
        'telemetry_report_timestamp_seconds{instance="fresh"}': 3000,
    }
    firing = [
        '{alertname="TelemetryJobLosesGpuTime",run_id="wasteful",resource="gpu"}',
        '{alertname="TelemetryNodeSlowAcrossJobs",node="gpu7"}',
        '{alertname="TelemetryReportStale",instance="stuck"}',
    ]
    expectation = {
        "expr": 'max without (alertstate, severity) (ALERTS{alertstate="firing"})',
        "eval_time": "50m",
        "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
    }
    series = [{"series": name, "values": f"{value}+0x60"} for name, value in inputs.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [expectation]}
    path = tmp_path / "test.yml"
    path.write_text(json.dumps({"rule_files": [str(DEPLOY / RULES)], "tests": [test]}))
    assert "SUCCESS" in checked("promtool", "test", "rules", path)


def test_scrape_fails_while_the_dashboard_cannot_read_prometheus(tmp_path):
    def refusal():
        try:
            urllib.request.urlopen(f"{url}metrics").close()
        except urllib.error.HTTPError as error:
            return error.code, "cannot be reached" in error.read().decode()

    with dashboard(tmp_path, "--prometheus", f"127.0.0.1:{servers.free_port()}") as url:
        assert eventually(refusal, 60) == (503, True)


@pytest.mark.parametrize("path", ["/metrics", "/proxy/report.csv"])
def test_routes_need_the_login_and_prometheus(path, tmp_path):
    client = Client(build_app(RunRepository(tmp_path, None), ["ann:secret"]))
    assert client.get(path).status_code == 401
    assert "--prometheus URL" in client.get(path, auth=("ann", "secret")).text
