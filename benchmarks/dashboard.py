"""How long a huge run and a long list take to open in Chromium: `make benchmark-dashboard`."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import large_run
from tests.dashboards import homes
from tests.dashboards.browser import chromium, dashboard, drawn, tab

TARGET_SECONDS, TARGET_BYTES = 3.0, 2e6
TIMEOUT_MILLISECONDS = 600_000
REPEATS = 3
DATA = """performance.getEntriesByType('resource')
    .filter(each => each.name.includes('_dash-update-component'))
    .reduce((sum, each) => sum + each.decodedBodySize, 0)"""


def timed(page, action):
    """Returns the action's seconds, and the bytes of data (not scripts) that it fetched."""
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    page.evaluate("performance.clearResourceTimings()")
    started = time.perf_counter()
    action()
    return time.perf_counter() - started, page.evaluate(DATA)


def show(case, *results):
    seconds, data = map(statistics.median, zip(*results, strict=True))
    verdict = "met" if seconds <= TARGET_SECONDS and data < TARGET_BYTES else "missed"
    print(f"{case:<44}{seconds:6.1f} s {data / 1e6:6.2f} MB  {verdict}", flush=True)


def one_run(page, home, options):
    large_run.write_run(home, "large", options.nodes, 3600 * options.hours, options.step_seconds)
    homes.add(home, "plain")

    def opened(url, run_id):
        page.goto(f"{url}?run={run_id}", wait_until="commit")
        for key in ("shares", "timeline", "ranks", "scatter"):
            page.wait_for_selector(f"#{key} .xtick", state="attached")

    def zoomed():
        page.get_by_label("to (s)").fill("3600")
        page.keyboard.press("Enter")
        page.wait_for_selector("#zoomed")
        drawn(page, "timeline")

    for case in ("read for the first time", "after a restart of the dashboard"):
        with dashboard(home) as url:
            opened(url, "plain")  # The browser then has the scripts.
            show(f"run, {case}", timed(page, lambda url=url: opened(url, "large")))
            if "restart" in case:
                again = [timed(page, lambda url=url: opened(url, "large")) for _ in range(REPEATS)]
                show("run, opened again", *again)
                show("run, zoomed to an hour", timed(page, zoomed))
                show("a small run, for scale", timed(page, lambda url=url: opened(url, "plain")))
            page.goto("about:blank")


def many_runs(page, home, options):
    folder = homes.add(home, "link-ddp")
    for number in range(options.runs - 1):
        large_run.copy_run(folder, f"run-{number}")

    def opened(url, words):
        page.goto(url, wait_until="commit")
        page.wait_for_selector(f"#count:{words}('1 to 50 of {options.runs:,} runs')")

    with dashboard(home) as url:
        first = timed(page, lambda: opened(url, "has-text"))
        show("list, first seen, verdicts to come", first)
        seconds, _ = timed(page, lambda: opened(url, "text-is"))
        show("list, first seen, with every verdict", (first[0] + seconds, page.evaluate(DATA)))
        page.goto("about:blank")
    with dashboard(home) as url:
        show("list, after a restart of the dashboard", timed(page, lambda: opened(url, "text-is")))
        page.goto("about:blank")


def main():
    cases = {"run": one_run, "list": many_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--nodes", type=int, default=128, help="of 8 ranks each")
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--step-seconds", type=float, default=4)
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    for name in [options.only] if options.only else cases:
        with tempfile.TemporaryDirectory() as home, chromium() as window, tab(window) as page:
            cases[name](page, Path(home), options)


if __name__ == "__main__":
    main()
