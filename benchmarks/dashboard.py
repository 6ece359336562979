"""How long a huge run and a long list take to open in Chromium: `make benchmark-dashboard`."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import large_run
from dashboards.kept_verdicts import keep_verdict
from telemetry.analysis import diagnose
from telemetry.stores.cache.fingerprint import CACHE, fingerprint_of
from telemetry.stores.recordings.store import Recordings
from tests.commands import telemetry
from tests.dashboards import homes
from tests.dashboards.browser import chromium, dashboard, drawn, tab

TARGET_SECONDS, TARGET_BYTES = 3.0, 2e6
TIMEOUT_MILLISECONDS = 600_000
REPEATS = 3
QUICK = {"nodes": 8, "hours": 8, "step_seconds": 2, "runs": 102}  # Just large enough to be reduced.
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

    def first_opened(url, case):
        opened(url, "plain")  # The browser then has the scripts.
        show(f"run, {case}", timed(page, lambda: opened(url, "large")))

    def with_no_cache(case):
        with dashboard(home) as url:
            first_opened(url, case)
            page.goto("about:blank")
        shutil.rmtree(home / CACHE)

    with_no_cache("old recording, with no sums")
    large_run.add_sums(home, "large")
    with_no_cache("with sums, never diagnosed")
    diagnose_as_a_wrapper_does(home, "large")
    with dashboard(home) as url:
        first_opened(url, "as `telemetry run` leaves it")
        again = [timed(page, lambda: opened(url, "large")) for _ in range(REPEATS)]
        show("run, opened again", *again)
        show("run, zoomed to an hour", timed(page, zoomed))
        show("a small run, for scale", timed(page, lambda: opened(url, "plain")))
        page.goto("about:blank")


def diagnose_as_a_wrapper_does(home, run_id):
    environment = {**os.environ, "TELEMETRY_HOME": str(home)}
    telemetry("diagnose", "--prometheus=", "--", run_id, env=environment, check=True)


def keep_verdicts(home, run_id):
    """Keeps a verdict for each copy of a run, with the product's code, but diagnoses only once."""
    store = Recordings(home)
    summary, diagnosis = store.summary(run_id), diagnose(store.load(run_id))
    for folder in home.glob("runs/*/"):
        own = replace(summary, run_id=folder.name)
        keep_verdict(fingerprint_of(folder), own, {own: diagnosis})


def many_runs(page, home, options):
    folder, old = homes.add(home, "link-ddp"), options.runs // 2  # Half, as each is diagnosed.

    def add_copies(numbers):
        for number in numbers:
            large_run.copy_run(folder, f"run-{number}")

    def opened(url, words, runs):
        page.goto(url, wait_until="commit")
        page.wait_for_selector(f"#count:{words}('1 to 50 of {runs:,} runs')")

    add_copies(range(1, old))
    with dashboard(home) as url:
        first = timed(page, lambda: opened(url, "has-text", old))
        show(f"{old:,} old recordings, verdicts to come", first)
        seconds, _ = timed(page, lambda: opened(url, "text-is", old))
        show(f"{old:,} old recordings, every verdict", (first[0] + seconds, page.evaluate(DATA)))
        page.goto("about:blank")
    shutil.rmtree(home / CACHE, ignore_errors=True)
    add_copies(range(old, options.runs))
    keep_verdicts(home, folder.name)
    with dashboard(home) as url:
        listed = timed(page, lambda: opened(url, "text-is", options.runs))
        show(f"{options.runs:,} runs, first seen, with kept verdicts", listed)
        page.goto("about:blank")


def main():
    cases = {"run": one_run, "list": many_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--nodes", type=int, default=128, help="of 8 ranks each")
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--step-seconds", type=float, default=4)
    parser.add_argument("--runs", type=int, default=1000, help="at least 102")
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmark")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    options = parser.parse_args()
    for name in [options.only] if options.only else cases:
        with tempfile.TemporaryDirectory() as home, chromium() as window, tab(window) as page:
            cases[name](page, Path(home), options)


if __name__ == "__main__":
    main()
