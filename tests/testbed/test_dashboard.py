"""Follows a real job on two hosts, through real collectors and a real Prometheus."""

import re
import tempfile
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.commands import eventually
from tests.dashboards.browser import choose, chromium, chromium_path, dashboard, drawn, tab
from tests.testbed import trial
from tests.testbed.cluster import STORE, Cluster, why_not
from tests.testbed.scenarios import Scenario
from tests.testbed.watched import PORTS, Watched

JOB = {"sync": "numpy", "batch": 64, "steps": 100_000}
CAPPED = Scenario("live", "network", "bandwidth", JOB, link_megabits=100, torchrun=False)


@pytest.fixture
def watched(tmp_path):
    """The job starts first, so that it has taken some steps by the time that all else is up."""
    if reason := why_not():
        pytest.skip(reason)
    # The testbed sets its caps on a real disk, which /tmp may not be on.
    with Cluster(pinned=False) as cluster, tempfile.TemporaryDirectory(dir="/var/tmp") as disk:
        watched = Watched(cluster, tmp_path, ["1s"])
        with (
            trial.launched(cluster, CAPPED, Path(disk), run_id="live", spool=watched.spool),
            watched,
        ):
            yield watched


@pytest.fixture
def page(watched, tmp_path):
    """The dashboard's own home is empty, so all that it shows has come through Prometheus."""
    inside, space = tmp_path / "chromium", watched.cluster.namespace(STORE)
    inside.write_text(f'#!/bin/sh\nexec ip netns exec {space} {chromium_path()} "$@"\n')
    inside.chmod(0o755)
    flags, start = ("--prometheus", f"127.0.0.1:{PORTS['1s']}"), watched.cluster.start
    with (
        dashboard(tmp_path / "empty", *flags, start=partial(start, STORE)) as url,
        chromium(inside) as browser,
        tab(browser) as page,
    ):
        page.goto(url)
        yield page


def steps_shown(page):
    return int(re.search(r"(\d+) steps", page.locator("#heading").inner_text())[1])


def test_live_job_is_followed_without_losing_the_zoom_or_a_choice(watched, page):
    row = page.get_by_role("row").filter(has_text="live")
    expect(row).to_contain_text(re.compile("Network-bound.*live"))
    row.get_by_role("link").click()
    expect(page.locator("#answer h2")).to_have_text("Network-bound")
    expect(page.locator("#heading")).to_contain_text("from prometheus")

    choose(page, "node", "host1")
    choose(page, "if-network", "2× as fast")
    page.get_by_label("from (s)").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("#zoomed")).to_contain_text("only 3 s to")
    before = steps_shown(page)
    eventually(lambda: steps_shown(page) > before, 60)
    assert drawn(page, "timeline")["layout"]["xaxis"]["range"][0] == 3
    expect(page.locator("#nodes tbody tr")).to_have_text([re.compile("host1")])
    expect(page.locator(".asked tbody tr").nth(1)).to_contain_text("faster")
    expect(page.locator("#answer h2")).to_have_text("Network-bound")

    watched.kill("host0")
    page.get_by_role("link", name="Cluster").click()
    nodes = page.locator("#cluster tbody tr")
    expect(nodes).to_have_text([re.compile("host0down"), re.compile("host1.*live.*Mbit/s")])
