"""Runs from a real Prometheus and from simulated GPUs, and every page at three widths."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.commands import eventually
from tests.dashboards import homes, packed
from tests.dashboards.browser import choose, chromium, dashboard, drag, drawn, tab
from tests.telemetry.prometheus.cluster_history import afternoon
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes
from tests.telemetry.stores.folders import write_run
from tests.testbed import kept

WIDTHS = (1400, 800, 390)
LONG_NAME = "resnet50-imagenet-bf16-large-batch"
FAULTS = """() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  const faults = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
  for (const each of all(".scrolls"))
    if (each.scrollWidth > each.clientWidth + 1) faults.push(`cut off: ${each.innerText}`);
  for (const name of all(".runs a"))
    if (name.getClientRects().length > 2) faults.push(`broken up: ${name.innerText}`);
  for (const graph of all(".js-plotly-plot")) {
    if (graph.data?.length && graph.offsetWidth > 0 && graph._fullLayout.width != graph.offsetWidth)
      faults.push(`${graph.parentNode.id} has not been resized`);
    for (const key of all(".legendtext, .legendlines", graph)) {
      const others = all(".nsewdrag, .annotation-text", graph);
      const isCutOff = box(key).right > box(graph).right;
      if (isCutOff || others.some((other) => overlap(box(key), box(other))))
        faults.push(`legend: ${key.parentNode.textContent}`);
    }
    const ticks = all(".xaxislayer-above text", graph).map(box);
    if (ticks.some((a, place) => ticks.slice(place + 1).some((b) => overlap(a, b))))
      faults.push(`ticks overlap in ${graph.parentNode.id}`);
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    packed.add(home, packed.FOUR_SIMULATED_GPUS, LONG_NAME)
    homes.add_log(home, "logged")
    for number in (1, 2):
        write_run(f"lr/{number}", start=20 * number, home=home)
    return home


@pytest.fixture(scope="module")
def url(home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scraped")
    samples = scrapes(kept.unpack("link-ddp", folder / "home"), "scraped", time.time() - 600, 1)
    with (
        prometheus_with(folder, list(samples)) as source,
        dashboard(home, "--prometheus", source) as url,
    ):
        yield url


@pytest.fixture(scope="module")
def page():
    with chromium() as browser, tab(browser) as page:
        yield page


def assert_fits(page):
    """Waits at each width for Plotly, which resizes a chart and then places its legend."""

    def fits():
        faults = page.evaluate(FAULTS)
        print(page.viewport_size["width"], faults)
        return not faults

    for width in (*WIDTHS, WIDTHS[0]):
        page.set_viewport_size({"width": width, "height": 800})
        eventually(fits, 60)


def test_run_is_read_from_prometheus_and_a_link_to_its_span_shows_the_same(page, url):
    page.goto(url)
    expect(page.get_by_role("row").filter(has_text="scraped")).to_contain_text("Network-bound")
    assert_fits(page)
    page.get_by_role("row").get_by_role("link", name="scraped").click()
    expect(page.locator("#heading")).to_contain_text(re.compile("2 nodes.*from prometheus"))
    expect(page.locator("#answer h2")).to_have_text("Network-bound")
    expect(page.locator("#timeline")).to_contain_text("Ceiling as measured")
    drag(page, "shares", 0.5, 0.95)
    expect(page.locator("#zoomed")).to_contain_text(re.compile(r"steps \d+ to \d+"))
    shown = page.locator("#zoomed, #answer").all_inner_texts()
    page.reload()
    expect(page.locator("#zoomed, #answer")).to_have_text(shown, use_inner_text=True)
    page.goto(f"{url}?run=scraped&to=2")
    expect(page.locator("#answer")).to_contain_text("none ended in this span")


def test_run_on_four_simulated_gpus_shows_each_rank_and_the_gpus_at_any_width(page, url):
    page.goto(f"{url}?run={LONG_NAME}&if_network=2x")
    expect(page.locator("#heading")).to_contain_text("2 nodes · 4 GPUs")
    expect(page.locator("#answer h2")).to_have_text("Input-bound")
    expect(page.locator("#ranks .ytick text")).to_have_text(
        [f"rank {rank} · host{rank // 2}" for rank in range(4)]
    )
    lines = [each for each in drawn(page, "timeline")["data"] if each.get("name") == "GPUs"]
    utilization, watts = (max(filter(None, each["y"])) for each in lines)
    assert 40 < utilization <= 100 < watts < 400
    expect(page.locator("#timeline")).to_contain_text("Limit, 400 W")
    choose(page, "node", "host1")
    expect(page.locator("#nodes tbody td")).to_contain_text(["host1", "2", "44%"])
    drawn(page, "scatter")
    assert_fits(page)


@pytest.mark.extended
def test_curves_sweep_and_comparison_fit_any_width(page, url):
    for address, last in (
        ("?run=logged", "#curves .legendtext"),
        ("?run=lr", "#experiments td"),
        (f"?page=compare&a=lr&b={LONG_NAME}", "#difference td"),
    ):
        page.goto(url + address)
        page.locator(last).first.wait_for()
        assert_fits(page)


@pytest.mark.extended
def test_cluster_and_report_keep_their_choices_and_fit_any_width(page, tmp_path):
    with (
        prometheus_with(tmp_path, afternoon(tmp_path / "recorded")[1]) as source,
        dashboard(tmp_path / "empty", "--prometheus", source) as url,
    ):
        page.goto(f"{url}?page=cluster")
        expect(page.locator("#cluster tbody tr")).to_have_count(6)
        assert_fits(page)
        page.get_by_label("Search").fill("gpu00")
        expect(page.locator("#cluster tbody tr")).to_have_count(2)
        page.get_by_role("link", name="Report").click()
        expect(page.get_by_role("status").first).to_have_text(re.compile(r"^8 jobs from [^.]*\.$"))
        choose(page, "report-by", "Account")
        expect(page.locator("#gpu-hours")).to_contain_text("By account")
        page.reload()
        expect(page.locator("#gpu-hours")).to_contain_text("By account")
        assert_fits(page)
        page.evaluate("history.go(-2)")
        expect(page.locator("#cluster tbody tr")).to_have_count(2)
        page.goto("about:blank")  # Or it would go on asking a server that has stopped.
