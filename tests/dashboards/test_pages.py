"""Clicks through every page in Chromium, over recordings of real jobs."""

import io
import json
import re
from contextlib import redirect_stdout
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from benchmarks.large_run import copy_run
from telemetry import cli
from telemetry.text.units import duration
from tests import servers
from tests.commands import eventually
from tests.dashboards import homes, stacks
from tests.dashboards.browser import (
    choose,
    chromium,
    dashboard,
    drag,
    drawn,
    flame_boxes,
    point_in,
    tab,
)
from tests.telemetry.stores.folders import write_node, write_run
from tests.telemetry.traces.generated import Job

NAMES = ("plain", "link-ddp", "disk", "slow-rank", "changing", "restart", "hang")
SWEEP = "<i>sweep"
MARKUP = '<img src="//example.org/x"></script>%{x}&run=../é'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in NAMES:
        homes.add(home, name)
    for rank, node in enumerate(sorted(homes.add(home, "plain", "sampled").glob("host*"))):
        stacks.write_job(node, rank)
    write_run("unfinished", status=None, home=home)
    write_node("no-steps", home=home)
    homes.add_log(home, "logged")
    traces = json.dumps(Job(ranks=2, fetch=30, transfer=20).traces())
    homes.add_traces(home, "traced", json.loads(traces.replace("aten::mm", "<i>mm")))
    for number in (1, 2):
        write_run(f"{SWEEP}/{number}", start=20 * number, home=home)
    homes.add(home, "preprocessing", f"{SWEEP}/3")
    folder = homes.add(home, "link-ddp", MARKUP)
    for path in folder.glob("*/run.json"):
        path.write_text(path.read_text().replace('"host', "\"<a href='//example.org'>"))
    (home / "runs/ruined/node").mkdir(parents=True)
    (home / "runs/ruined/node/run.json").write_text("{")
    return home


@pytest.fixture(autouse=True)
def same_home_for_commands(own_folders, home, monkeypatch):
    monkeypatch.setenv("TELEMETRY_HOME", str(home))


@pytest.fixture(scope="module")
def url(home):
    with dashboard(home) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with chromium(http_credentials={"username": "ann", "password": "secret"}) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


def printed(*words):
    """By the command line, in this process, which has already loaded what it needs."""
    with redirect_stdout(io.StringIO()) as output:
        assert cli.main(list(map(str, words))) == 0
    return output.getvalue()


def diagnosed(*words):
    return json.loads(printed("diagnose", "--json", *words))


def names(page):
    return page.locator("#rows tbody a")


def test_list_is_searched_filtered_and_sorted_and_opens_a_run_by_keyboard(page, url):
    page.goto(url)
    expect(page.locator("#count")).to_have_text("1 to 15 of 15 runs")
    row = page.get_by_role("row")
    expect(row.filter(has_text="ruined")).to_contain_text("cannot be read")
    expect(row.filter(has_text="link-ddp")).to_contain_text(re.compile("Network-bound.*finished"))
    expect(page.locator(".tile").first).to_contain_text("hang")
    choose(page, "order", "Time lost")
    expect(names(page).first).to_have_text("hang")
    choose(page, "state", "Live")
    expect(page.locator("#count")).to_have_text("No run matches.")
    choose(page, "state", "Ended")
    # A list moves the focus itself just after it opens or closes, so each key waits for that.
    expect(page.locator("#state")).to_be_focused()
    page.get_by_role("searchbox").first.focus()
    for key, focused in (
        ("Tab", page.locator("#verdict")),
        ("Enter", page.get_by_role("option", name="Any verdict").locator("input")),
        ("End", page.get_by_role("option", name="With a straggler").locator("input")),
        ("Enter", page.locator("#verdict")),
    ):
        page.keyboard.press(key)
        expect(focused).to_be_focused()
    expect(names(page)).to_have_text(["slow-rank"])
    choose(page, "verdict", "Any verdict")
    page.get_by_label("Search").first.fill("DISK")
    expect(names(page)).to_have_text(["disk"])
    names(page).press("Enter")
    expect(page.locator("#answer h2")).to_have_text("I/O-bound")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Runs")


def test_run_shows_the_commands_diagnosis_and_predicts_as_it_does(page, url):
    found = diagnosed("link-ddp", "--what-if", "network=4x,nodes=8")
    page.goto(f"{url}?run=link-ddp")
    for title, sentences in (("Why", found["evidence"]), ("Not measured", found["missing"])):
        block = page.locator("#answer .reasons > div").filter(
            has=page.get_by_text(title, exact=True)
        )
        for each in sentences:
            expect(block).to_contain_text(each.replace("`", ""))
    tips = found["tips"]
    expect(page.locator(".tips li")).to_contain_text([tip["text"].replace("`", "") for tip in tips])
    expect(page.locator(".tips pre")).to_have_text([tip["line"] for tip in tips if tip["line"]])
    expect(page.locator("#flame-card")).to_be_hidden()
    expect(page.locator("#scatter-notes")).to_contain_text("Step time against throughput: r =")
    assert any("Ceiling" in each.get("name", "") for each in drawn(page, "timeline")["data"])
    assert drawn(page, "scatter")["data"][0]["x"]
    expect(page.locator(".modebar-btn")).to_have_count(0)

    choose(page, "if-network", "4× as fast")
    page.get_by_role("textbox", name="Nodes").fill("8")
    step, low, high = (duration(found["what_if"][0][k]) for k in ("step_seconds", "low", "high"))
    asked = page.locator("#predictions tbody tr").nth(1)
    expect(asked).to_contain_text(f"network=4x, nodes=8{step} ({low} to {high})")
    page.get_by_role("textbox", name="Nodes").fill("many")
    expect(page.locator("#predictions")).to_contain_text("should look like nodes=8")
    page.get_by_role("textbox", name="Nodes").fill("")
    choose(page, "if-startup", "Half")
    expect(asked).to_contain_text(re.compile("network=4x, startup=0.5x.*the steps an hour"))


def test_traced_run_lists_its_ranks_and_costliest_parts_as_text(page, url):
    page.goto(f"{url}?run=traced")
    expect(page.locator("#answer h2")).to_have_text("Compute-bound")
    expect(page.locator("#trace .traced-ranks tbody tr")).to_have_text(
        [re.compile(f"{rank}150 ms100 ms20 ms30 ms") for rank in (0, 1)]
    )
    expect(page.locator("#trace .rankings code")).to_contain_text(["<i>mm", "sgemm", "all-reduce"])
    expect(page.locator("#predictions")).to_contain_text("A loader with 4 workers")
    assert drawn(page, "ranks")["data"]


def test_flame_graph_keeps_names_as_text_and_zooms_on_the_page_and_in_the_report(
    page, url, tmp_path
):
    printed("diagnose", "sampled", "--html", tmp_path / "report.html")
    for address in ((tmp_path / "report.html").as_uri(), f"{url}?run=sampled"):
        page.goto(address)
        expect(flame_boxes(page, "Loader workers")).to_have_count(1)
        expect(page.locator("#flame-legend")).to_contain_text("Your code, waiting")
        posting = flame_boxes(page, f"{stacks.MARKUP}:7")
        expect(posting).to_have_count(2)
        flame_boxes(page, "rank 1 · host1").first.click()
        expect(posting).to_have_count(1)
        flame_boxes(page, f"{stacks.MARKUP}:7").hover()
        for words in (stacks.MARKUP, "<b>log.py:7", "25.0% of", "rank 1", "for <i>tracker:443"):
            expect(page.locator("#flame .hovertext")).to_contain_text(words)
        expect(page.locator("main svg a")).to_have_count(0)
        page.locator("#flame .pathbar .surface").click()
        expect(posting).to_have_count(2)

    page.get_by_label("to (s)").fill("5")
    page.keyboard.press("Enter")
    expect(page.locator("#flame-notes")).to_contain_text("40 samples from 0 s to 5 s")
    expect(posting).to_have_count(0)
    expect(flame_boxes(page, "Tensor.backward")).to_have_count(2)


def test_flame_graph_appears_with_the_first_stacks_and_keeps_its_zoom_as_more_come(page, url, home):
    [folder] = home.glob("runs/unfinished/*/")
    page.goto(f"{url}?run=unfinished")
    drawn(page, "shares")
    for key in ("flame-card", "ranks-card", "scatter-card", "if-network", "if-nodes"):
        expect(page.locator(f"#{key}")).to_be_hidden()
    stacks.write_job(folder, 0)
    top, whole = flame_boxes(page, "Training thread"), page.locator("#flame")
    eventually(lambda: top.bounding_box()["width"] > 0.95 * whole.bounding_box()["width"], 10)
    flame_boxes(page, "train:23").click()
    expect(top).to_have_count(0)
    stacks.write_turn(folder, 0, 9, 1, [((stacks.own("resize"),), stacks.RUNNING)], role="loader")
    expect(flame_boxes(page, "resize:1")).to_have_count(1)
    expect(top).to_have_count(0)


def test_zoom_diagnoses_just_that_span_and_every_chart_follows(page, url):
    first, last = diagnosed("changing")["segments"]
    page.goto(f"{url}?run=changing")
    layout = drawn(page, "shares")["layout"]
    whole, change = layout["xaxis"]["range"], layout["shapes"][-1]["x0"]
    assert (first["verdict"], last["verdict"]) == ("compute", "io")

    drag(page, "timeline", change / whole[1] + 0.03, 0.98)
    expect(page.locator("#zoomed")).to_be_visible()
    expect(page.locator("#answer h2")).to_have_text("Input-bound")
    for key in ("shares", "timeline", "ranks"):
        eventually(lambda key=key: drawn(page, key)["layout"]["xaxis"]["range"][0] > change)

    page.get_by_role("button", name="Show the whole run").click()
    expect(page.locator("#answer")).to_contain_text("The bottleneck changes")
    page.get_by_label("to (s)").fill(f"{change:.1f}")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).not_to_contain_text("The bottleneck changes")
    expect(page.locator("#answer h2")).to_have_text("Compute-bound")


def test_straggler_is_marked_in_the_heat_map_and_opens_its_node_with_lines_left_hidden(page, url):
    page.goto(f"{url}?run=slow-rank")
    drawn(page, "ranks")
    expect(page.locator("#ranks .ytick text")).to_have_text(["rank 0 · host0", "▶ rank 1 · host1"])

    def hidden_lines():
        lines = drawn(page, "timeline")["data"]
        return [
            each["name"] for each in lines if each.get("visible") == "legendonly" and "name" in each
        ]

    page.locator("#timeline .legend2 .traces").first.click()
    assert eventually(hidden_lines) == ["Sent"]
    page.mouse.move(*(point := point_in(page, "ranks", 0.8, 0.75)))
    expect(page.locator("#ranks .hovertext")).to_contain_text("rank 1")
    page.mouse.click(*point)
    expect(page.locator("#node")).to_contain_text("host1")
    expect(page.locator("#nodes tbody tr")).to_have_text([re.compile("host1rank 1 is .* behind")])
    assert hidden_lines() == ["Sent"]


def test_restarted_run_leads_to_its_attempts_and_to_a_comparison(page, url):
    page.goto(f"{url}?run=restart")
    expect(page.locator("#shares")).to_contain_text("attempt 2 begins")
    page.get_by_role("link", name="Attempt 1").click()
    expect(page.locator("#shares")).to_contain_text("attempt 2 follows")
    page.get_by_role("link", name="Compare with").click()
    choose(page, "run-b", "plain")
    said = printed("compare", "restart", "plain", "--attempts", 1, 1).splitlines()[0]
    expect(page.locator("#difference h2")).to_have_text(said.replace("plain (attempt 1)", "plain"))
    expect(page.locator(".sides h2").last).to_have_text("Compute-bound")
    choose(page, "run-b", "no-steps")
    expect(page.get_by_role("alert")).to_contain_text(["no steady steps to compare"])


def test_missing_unknown_and_damaged_runs_get_a_sentence_under_any_prefix(page, url):
    page.goto(f"{url}node/gpu1/8050?run=no-steps")
    expect(page.locator("#answer h2")).to_have_text("Inconclusive")
    expect(page.locator("#timeline-notes")).to_contain_text("Not measured here")
    page.goto(f"{url}node/gpu1/8050/?run=plian")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean plain?")
    page.get_by_role("link", name="See all runs").click()
    page.get_by_role("link", name="ruined").click()
    expect(page.get_by_role("alert")).to_contain_text("can be read")
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator("#cluster")).to_contain_text("--prometheus URL")
    asked = page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    assert asked
    assert [each for each in asked if not each.startswith(f"{url}node/gpu1/8050/")] == []


def test_report_stands_alone_with_the_pages_figures_and_both_keep_names_as_text(
    page, url, tmp_path
):
    flags = ("--what-if", "network=10x", "--html", tmp_path / "report.html")
    assert "NETWORK-BOUND" in printed("diagnose", MARKUP, *flags)

    def values():
        expect(page.locator("h1")).to_contain_text(MARKUP)
        expect(page.locator("#scatter")).to_contain_text("<a href='//example.org'>")
        expect(page.locator("#ranks")).to_contain_text("<a href=")
        expect(page.locator("main img, main svg a")).to_have_count(0)
        keys = ("shares", "timeline", "ranks", "scatter")
        return [[each["y"] for each in drawn(page, key)["data"]] for key in keys]

    page.goto(f"{url}?run={quote(MARKUP)}")
    served, asked = values(), []
    page.on("request", lambda request: asked.append(request.url))
    page.emulate_media(color_scheme="dark")
    page.goto(report := (tmp_path / "report.html").as_uri())
    assert values() == served
    expect(page.locator("#answer h2")).to_have_text("Network-bound")
    expect(page.locator("#predictions")).to_contain_text("network=10x")
    expect(page.locator(".modebar-btn")).to_have_count(0)
    drag(page, "shares", 0.6, 0.9)
    assert eventually(lambda: drawn(page, "ranks")["layout"]["xaxis"]["range"][0] > 5)
    assert [each for each in asked if not each.startswith("data:")] == [report]


def test_imported_log_shows_its_summary_and_curves_on_the_page_and_in_the_report(
    page, url, tmp_path
):
    answers = diagnosed("logged")["summary"]["answers"]
    printed("diagnose", "logged", "--html", tmp_path / "report.html")
    for address in (f"{url}?run=logged", (tmp_path / "report.html").as_uri()):
        page.goto(address)
        said = [" ".join(each["sentences"]).replace("`", "") for each in answers]
        expect(page.locator("#summary dd")).to_have_text(said)
        expect(page.locator("#curves")).to_contain_text("Overfitting from here")
        names = {each["name"] for each in drawn(page, "curves")["data"]}
        assert names == {"loss", "val_loss (evaluation)", "lr"}
        expect(page.locator("header")).not_to_contain_text("1 rank")


def test_sweep_is_one_row_that_leads_to_its_table_and_its_experiments(page, url, tmp_path):
    page.goto(url)
    row = page.get_by_role("row").filter(has_text="3 experiments")
    expect(row).to_contain_text("2 compute-bound, 1 input-bound")
    page.get_by_label("Search").first.fill("sweep preprocessing")
    expect(names(page)).to_have_text([f"{SWEEP}/3"])
    page.get_by_label("Search").first.fill("")
    row.get_by_role("link").click()
    expect(page.locator("#savings")).to_be_visible()
    rows = page.locator("#experiments tbody tr")
    expect(rows).to_have_count(3)
    served = rows.all_inner_texts()
    assert "Input-bound" in served[2]
    rows.get_by_role("link", name=f"{SWEEP}/3").click()
    expect(page.locator("#answer h2")).to_have_text("Input-bound")
    page.get_by_role("link", name="Whole sweep").click()
    expect(page.locator("h1")).to_have_text(f"{SWEEP}sweep")
    printed("diagnose", SWEEP, "--html", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert rows.all_inner_texts() == served


def test_empty_home_says_how_to_begin_and_fills_though_prometheus_is_down(browser, tmp_path):
    logins, down = tmp_path / "logins", f"127.0.0.1:{servers.free_port()}"
    logins.write_text("ann:secret\n")
    with (
        dashboard(tmp_path / "new", "--prometheus", down, "--login-file", logins) as url,
        tab(browser) as page,
    ):
        page.goto(url)
        expect(page.locator(".empty")).to_contain_text("telemetry run")
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        folder = write_run(home=tmp_path / "staged").parent
        for number in range(52):
            copy_run(folder, f"job-{number:02}")
        (tmp_path / "new").mkdir(exist_ok=True)
        (tmp_path / "staged/runs").rename(tmp_path / "new/runs")
        expect(page.locator("#count")).to_contain_text("1 to 50 of 53 runs")
        page.get_by_role("button", name="Next").click()
        expect(page.locator("#count")).to_contain_text("51 to 53 of 53 runs")
        page.evaluate("document.querySelector('#rows a').click()")  # Rows move as they are read.
        expect(page.locator("#answer h2")).to_have_text("Compute-bound")
        expect(page.get_by_role("alert")).to_contain_text("This is the copy in")
        page.get_by_role("link", name="Cluster").click()
        expect(page.locator("#cluster")).to_contain_text("cannot be reached")
