"""The address, the controls and what the charts claim, in Chromium."""

import re
import subprocess
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.large_run import copy_run
from dashboards import standalone
from telemetry.analysis import diagnose
from telemetry.models.run import Curve
from tests.commands import TELEMETRY, eventually
from tests.dashboards import homes, packed
from tests.dashboards.browser import choose, chromium, dashboard, drag, drawn, point_in, tab
from tests.telemetry.analysis.generated import capped
from tests.telemetry.stores.folders import write_run

COPIES = 52


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in ("link-ddp", "hang"):
        homes.add(home, name)
    packed.add(home, packed.DEMO_NETWORK, "demo-network")
    for name, status in (("lr/10", 0), ("lr/2", 0), ("lr/0.5", 1)):
        write_run(name, status=status, home=home)
    folder = write_run("copy-0", home=home).parent
    for number in range(1, COPIES):
        copy_run(folder, f"copy-{number}")
    return home


@pytest.fixture(scope="module")
def url(home):
    with dashboard(home) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


def query(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def names(page):
    return page.locator("#rows tbody a")


def enter(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def wait_for_axis(page, key, start):
    """Waits until the server has redrawn a chart, whose first tick then lies after its start."""

    def is_redrawn():
        axis = drawn(page, key)["layout"]["xaxis"]
        return axis["range"][0] == start <= axis["tickvals"][0] and not axis.get("autorange")

    eventually(is_redrawn, 60)
    expect(page.locator("[data-dash-is-loading], .dash-graph--pending")).to_have_count(0)


def test_list_keeps_its_search_filters_order_and_page_through_back_and_forward(page, url):
    page.goto(url)
    page.get_by_label("Search").first.click()  # Unlike typing, it waits until the field shows.
    page.get_by_label("Search").first.press_sequentially("copy")
    choose(page, "state", "Ended")
    choose(page, "order", "Name")
    expect(page.locator("#count")).to_have_text(f"1 to 50 of {COPIES} runs")
    page.get_by_role("button", name="Next").click()
    expect(names(page)).to_have_text(["copy-50", "copy-51"])
    assert query(page) == {"search": "copy", "state": "ended", "sort": "name", "p": "2"}

    names(page).first.click()
    expect(page.locator("h1")).to_contain_text("copy-50")
    page.go_back()
    expect(names(page)).to_have_text(["copy-50", "copy-51"])
    expect(page.locator("#search")).to_have_value("copy")
    expect(page.locator("#order")).to_contain_text("Name")
    page.go_back()
    expect(names(page).nth(2)).to_have_text("copy-2")
    page.go_forward()
    expect(names(page)).to_have_text(["copy-50", "copy-51"])
    page.evaluate("history.go(-4)")  # The word that was typed is one entry.
    expect(page.locator("#search")).to_have_value("")
    assert query(page) == {}


def test_failed_and_stalled_runs_are_found_by_those_names_and_a_sweep_is_compared(page, url):
    page.goto(f"{url}?state=failed&sort=name&p=9&verdict=<i>")
    expect(page.get_by_role("alert")).to_contain_text("verdict=<i> is not a choice")
    expect(names(page)).to_have_text(["hang", "lr/0.5"])
    expect(page.locator("#rows .verdict").first).to_have_text("Stalled")
    choose(page, "state", "Any state")
    page.get_by_label("Search").first.fill("lr/")
    expect(names(page)).to_have_text(["lr/0.5", "lr/2", "lr/10"])
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#search")).to_have_value("")

    page.get_by_role("link", name="Compare").click()
    page.locator("#run-a").click()
    page.get_by_placeholder("Search").fill("whole")
    page.get_by_role("option", name="lr (whole sweep)").click()
    eventually(lambda: query(page).get("a") == "lr")


def test_span_node_and_what_if_survive_a_reload_and_back_undoes_them(page, url):
    page.goto(f"{url}?run=link-ddp")
    whole = page.locator("#answer").inner_text()
    drag(page, "shares", 0.6, 0.95)
    expect(page.locator("#zoomed")).to_contain_text(re.compile(r"only [\d.]+ s to [\d.]+ s, steps"))
    choose(page, "if-network", "4× as fast")
    choose(page, "node", "host1")
    expect(page.locator("#nodes tbody tr")).to_have_text([re.compile("host1")])
    expect(page.locator(".asked")).to_contain_text("network=4x")
    assert query(page).keys() == {"run", "from", "to", "node", "if_network"}

    def shown():
        texts = page.locator("#zoomed, #answer, #predictions, #nodes, #summary").all_inner_texts()
        return texts, drawn(page, "timeline")["layout"]["xaxis"]["range"]

    before = shown()
    page.reload()
    expect(page.locator("#zoomed")).to_be_visible()
    assert shown() == before
    assert page.locator("#answer").inner_text() != whole
    page.evaluate("history.go(-3)")
    expect(page.locator("#zoomed")).to_be_hidden()
    expect(page.locator("#answer")).to_have_text(whole, use_inner_text=True)
    expect(page.locator("#if-network")).to_contain_text("As it is")


def test_same_drag_and_double_click_work_each_time(page, url):
    page.goto(f"{url}?run=link-ddp")
    for key in ("shares", "shares", "ranks"):
        drag(page, key, 0.6, 0.9)
        expect(page.locator("#zoomed")).to_be_visible()
        wait_for_axis(page, key, float(query(page)["from"]))
        page.mouse.dblclick(*point_in(page, key, 0.5, 0.25))
        expect(page.locator("#zoomed")).to_be_hidden()
        wait_for_axis(page, key, 0)
    assert query(page) == {"run": "link-ddp"}


def test_hung_runs_spans_show_the_stall_and_its_rank_and_bad_times_are_refused(page, url):
    page.goto(f"{url}?run=hang&from=1&to=0:31")
    expect(page.locator("#zoomed")).to_contain_text("only 1 s to 31 s")
    expect(page.locator("#answer h2")).to_have_text("Stalled for 25.6 s")
    drawn(page, "ranks")
    expect(page.locator("#ranks .ytick text")).to_have_text(["rank 0 · host0", "▶ rank 1 · host1"])
    for y, node in ((0.75, "host1"), (0.25, "host0")):
        page.mouse.click(*point_in(page, "ranks", 0.7, y))  # No step is drawn there.
        expect(page.locator("#nodes tbody tr")).to_have_text([re.compile(node)])
        wait_for_axis(page, "ranks", 1)

    enter(page, "to (s)", "3s")
    expect(page.locator("#answer")).to_contain_text("none ended in this span")
    expect(page.locator("#answer")).not_to_contain_text("PYTHONPATH")
    for label, text, said in (
        ("to (s)", "<i>soon", "“<i>soon” is not a time"),
        ("to (s)", "0.5", "From (1 s) must be before to (0.5 s)"),
        ("from (s)", "1:00", "From (1 min) must be before"),
        ("to (s)", "2h", "From (1 min) is past the run's end (32.3 s). This is the whole run."),
    ):
        enter(page, label, text)
        expect(page.get_by_role("alert")).to_contain_text(said)
        expect(page.locator("#zoomed")).to_be_hidden()
    enter(page, "from (s)", "10")
    expect(page.locator("#zoomed")).to_contain_text("only 10 s to 32.3 s")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_report_on_stdout_gives_one_rate_for_loopback_in_words_charts_and_table(
    page, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("TELEMETRY_HOME", str(home))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with (tmp_path / "report.html").open("wb") as file:
        command = [TELEMETRY, "diagnose", "demo-network", "--html", "-"]
        subprocess.run(command, stdout=file, cwd=tmp_path, check=True)
    assert not (tmp_path / "-").exists()
    assert (tmp_path / "report.html").read_text().strip().endswith("</html>")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page).to_have_title("demo-network · telemetry")
    expect(page.locator("#answer")).to_contain_text("tops out at 172 Mbit/s")
    expect(page.locator("#timeline")).to_contain_text("Ceiling as measured, 172 Mbit/s")
    expect(page.locator("#scatter")).to_contain_text("Ceiling, 172 Mbit/s")
    expect(page.locator("#nodes")).to_contain_text(re.compile("Sent on lo.*174 Mbit/s174 Mbit/s"))


def test_charts_leave_out_evaluation_and_an_untrained_score_and_name_smoothing(page, tmp_path):
    steps = np.arange(1.0, 401)
    curves = (
        Curve("loss", "loss", False, steps, 1 + 1 / steps + 0.1 * (steps % 2)),
        Curve("bleu", "score", True, np.array([0.0, 400]), np.array([0.98, 0.3])),
    )
    run = replace(capped(evaluation=lambda step, _: 5.0 * (step % 10 == 0)), curves=curves)
    standalone.write(tmp_path / "report.html", standalone.run_page(run, diagnose(run)))
    page.goto((tmp_path / "report.html").as_uri())
    assert set(drawn(page, "scatter")["data"][0]["y"]) == {1000}  # Milliseconds.
    expect(page.locator("#summary")).to_contain_text("bleu was read once: 0.3")
    assert drawn(page, "curves")["data"][-1]["y"] == [0.3]
    expect(page.locator("#summary")).to_contain_text(re.compile(r"from 2.1 to [\d.]+ \(smoothed\)"))
    expect(page.locator("#curves .legendtext").first).to_have_text("loss, smoothed")
