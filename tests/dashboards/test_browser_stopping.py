"""Pages in Chromium over a live cluster, while Prometheus or the dashboard itself stops."""

import re
import signal
import subprocess
import time

import pytest
from playwright.sync_api import expect

from telemetry.stores.lookup import current_user
from tests import servers
from tests.dashboards import live_cluster
from tests.dashboards.browser import TIMEOUT_MILLISECONDS, chromium, dashboard, tab
from tests.telemetry.stores.folders import write_run

# So no page can get its answer by waiting for a request to time out.
NEVER = ("--timeout", "1h")
SILENT_WITH_AGE = re.compile(r"does not answer.*are [\d.]+ (s|min) old")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in ("first", "second"):
        write_run(name, home=home)
    live_cluster.record_sweep(home, "sweep")()
    live_cluster.record_idle_job(home, "beside", "gpu4")
    live_cluster.record_idle_job(home, "alone", "laptop")
    return home


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    samples = live_cluster.scraped(int(time.time()))
    with live_cluster.stoppable_prometheus(tmp_path_factory.mktemp("server"), samples) as server:
        yield server


@pytest.fixture(scope="module")
def url(home, prometheus):
    with dashboard(home, "--prometheus", prometheus.url, *NEVER) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


def cell(page, name, column):
    """In the row whose first cell holds a name."""
    named = page.locator("td:first-child").get_by_text(name, exact=True)
    return page.get_by_role("row").filter(has=named).get_by_role("cell").nth(column)


def live_tags(page):
    return page.locator(".tag.running").filter(visible=True)


def test_cluster_shows_each_nodes_collector_jobs_and_whole_cpu(page, url):
    page.goto(f"{url}?page=cluster")
    nodes = page.locator("#cluster tbody td:first-child")
    expect(nodes).to_have_text(["gpu4", "gpu5", "gpu2", "gpu1", "gpu3", "laptop"])
    expect(page.locator("#cluster .tile")).to_have_text(
        ["Nodes6", "Running a job4", "Partly blind1", "Collector down2"]
    )
    for node, health, runs in (
        ("gpu1", "^up$", "48210_3 ben48213 ana"),
        ("gpu2", "^partly blindthe rdma source fails", "48213 ana"),
        ("gpu3", "^up$", "none"),
        ("gpu4", r"^downrecordingsilent for \d+ min", "beside"),
        ("laptop", "^recording$", "alone"),
    ):
        expect(cell(page, node, 1)).to_have_text(re.compile(health))
        expect(cell(page, node, 2)).to_have_text(runs)
        expect(cell(page, node, 4)).to_have_text(f"{live_cluster.NODE_CPU:.0%}")
    expect(cell(page, "gpu5", 1)).to_have_text(re.compile(r"^downsilent for \d+ min"))
    page.get_by_label("Search").fill("ben")
    expect(nodes).to_have_text(["gpu1"])
    page.get_by_role("link", name="48213").click()
    expect(page.locator("h1")).to_have_text("48213live")
    expect(page.locator("#answer h2")).to_have_text("Input-bound")


@pytest.mark.extended
def test_ended_job_opens_by_its_id(page, url):
    page.goto(f"{url}?run=48100")
    expect(page.locator("h1")).to_have_text("48100finished")
    expect(page.locator("#heading")).to_contain_text("by ana")
    expect(page.locator("#answer")).to_contain_text("leaves 3 of them idle")


def test_other_users_run_is_not_the_local_sweep_of_that_name(page, url):
    page.goto(url)
    links = page.locator("#rows").get_by_role("link", name="sweep", exact=True)
    expect(links).to_have_count(2)
    page.get_by_role("row").filter(has_text="other").get_by_role("link").click()
    expect(page.locator("#heading")).to_contain_text("by other · from prometheus")
    page.goto(f"{url}?run=sweep&owner={current_user()}")
    expect(page.locator("#experiments tbody tr")).to_have_count(2)
    page.goto(f"{url}?page=compare&a=sweep&a_owner=other&b=sweep&b_owner={current_user()}")
    expect(page.locator(".sides > div > .note")).to_contain_text(["2 nodes", "1 node"])


def test_live_run_that_becomes_a_sweep_shows_its_table(page, url, home):
    begin_second = live_cluster.record_sweep(home, "grows", is_live=True)
    page.goto(f"{url}?run=grows")
    expect(page.locator("h1")).to_have_text("growslive")
    begin_second()
    expect(page.locator("#experiments tbody a")).to_have_text(["grows/1", "grows/2"])


def test_hung_prometheus_holds_up_nothing_local_and_no_node_is_up(page, url, prometheus):
    alert = page.get_by_role("alert")
    page.goto(url)
    expect(cell(page, "48213", -1)).to_have_text("live")
    page.get_by_role("link", name="Cluster").click()
    expect(cell(page, "gpu1", 1)).to_have_text("up")
    with prometheus.hung():
        expect(alert).to_have_text(SILENT_WITH_AGE)
        expect(cell(page, "gpu1", 1)).to_have_text(re.compile("^unknownlast read .* ago"))
        expect(live_tags(page)).to_have_text(["recording", "recording"])
        page.get_by_role("link", name="Runs", exact=True).click()
        expect(cell(page, "48213", -1)).to_have_text("unknown")
        expect(cell(page, "alone", -1)).to_have_text("live")
        expect(alert).to_have_text(SILENT_WITH_AGE)
        page.get_by_role("link", name="first", exact=True).click()
        expect(page.locator("#answer h2")).to_have_text("Compute-bound")
        expect(alert).to_contain_text("This is the copy in")
    expect(alert).to_have_count(0)
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(cell(page, "48213", -1)).to_have_text("live")
    page.get_by_role("link", name="Cluster").click()
    expect(cell(page, "gpu1", 1)).to_have_text("up")


@pytest.mark.extended
def test_jobs_and_report_say_their_age_while_prometheus_hangs_and_recover(browser, url, prometheus):
    with tab(browser) as job, tab(browser) as report, tab(browser) as unread:
        job.goto(f"{url}?run=48213")
        report.goto(f"{url}?page=report")

        def expect_live():
            expect(job.locator("h1")).to_have_text("48213live")
            expect(live_tags(report)).to_have_count(1)
            for page in (job, report):
                expect(page.get_by_role("alert")).to_have_count(0)

        expect_live()
        with prometheus.hung():
            unread.goto(f"{url}?run=48210_3")
            expect(unread.get_by_role("alert")).to_contain_text("does not answer")
            for page in (job, report):
                expect(page.get_by_role("alert")).to_have_text(SILENT_WITH_AGE)
                expect(live_tags(page)).to_have_count(0)
            expect(job.locator("h1")).to_have_text("48213unknown")
            expect(job.locator("#answer h2")).to_have_text("Input-bound")
        expect_live()
        expect(unread.locator("h1")).to_have_text("48210_3live")


@pytest.fixture
def failing_page(browser):
    """A page whose requests may fail, as they are logged as errors."""
    with browser.new_page() as page:
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        yield page


def expect_lost(page):
    expect(page.locator("#connection")).to_have_text(re.compile(r"is lost.*answered \d+ s ago"))
    expect(page.locator("#connection")).to_be_visible()
    expect(live_tags(page)).to_have_count(0)


def test_lost_connection_is_shown_and_a_click_meanwhile_is_kept(failing_page, tmp_path):
    page, listen = failing_page, ("--listen", f"127.0.0.1:{servers.free_port()}")
    live_cluster.record_idle_job(tmp_path, "going", "laptop")
    with dashboard(tmp_path, *listen) as url:
        page.goto(f"{url}behind/a/proxy/?page=cluster")
        expect(live_tags(page)).to_have_text(["recording"])
        expect(page.locator("#connection")).to_be_hidden()
    expect_lost(page)
    page.get_by_role("link", name="Runs").click()
    with dashboard(tmp_path, *listen):
        expect(cell(page, "going", -1)).to_have_text("live")
        expect(live_tags(page)).to_have_count(1)
        expect(page.locator("#connection")).to_be_hidden()


@pytest.mark.extended
def test_hung_dashboard_is_a_lost_connection_too(failing_page, tmp_path):
    page, started = failing_page, []

    def start(*command, **options):
        started.append(subprocess.Popen(*command, **options))
        return started[0]

    live_cluster.record_idle_job(tmp_path, "going", "laptop")
    with dashboard(tmp_path, start=start) as url:
        page.goto(f"{url}?page=cluster")
        expect(live_tags(page)).to_have_count(1)
        started[0].send_signal(signal.SIGSTOP)
        try:
            expect_lost(page)
        finally:
            started[0].send_signal(signal.SIGCONT)
        live_cluster.record_idle_job(tmp_path, "later", "other")
        expect(live_tags(page)).to_have_count(2)
        expect(page.locator("#connection")).to_be_hidden()
