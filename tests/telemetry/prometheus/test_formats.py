"""Step sums come back from a real server, as a collector of either format served them."""

import time

import pytest

from collectors.run_metrics import STEP_SUMS
from collectors.storage.step_formats import TRAFFIC_COLUMNS
from telemetry.analysis.evidence.steps import StepTable
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes
from tests.telemetry.stores.short_steps import PER_STEP, STEPS, TIMED_EVERY, write_short_steps

SINCE_FORMAT_2 = {
    metric.name
    for each in STEP_SUMS
    for metric in (each.total, each.early)
    if set(each.columns.values()) & {"timed_steps", *TRAFFIC_COLUMNS}
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    write_short_steps(home)

    def scraped(run_id):
        return list(scrapes(home, run_id, time.time() - 3600, 2, f"{{}}.{run_id}".format))

    old = [sample for sample in scraped("old") if sample[1] not in SINCE_FORMAT_2]
    with prometheus_with(tmp_path_factory.mktemp("server"), scraped("new") + old) as url:
        yield Prometheus(Settings({"prometheus.url": url}, {}), None)


def test_timed_steps_and_traffic_come_back(server):
    table = StepTable.of(server.load("new"))
    assert table.step_count == STEPS
    assert table.per_step("timed_steps") == pytest.approx(1 / TIMED_EVERY)
    for name, value in PER_STEP.items():
        assert table.per_step(name) == pytest.approx(value)


def test_series_of_format_1_give_every_step_as_timed_and_no_traffic(server):
    windows = server.load("old").windows
    assert windows["steps"].sum() == windows["timed_steps"].sum() == 3 * STEPS
    assert windows[list(TRAFFIC_COLUMNS)].isna().all(axis=None)
