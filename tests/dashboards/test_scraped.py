"""A real Prometheus that holds a generated GPU job, which is still under way."""

import time
from functools import partial

import pytest

from benchmarks import large_run
from dashboards.addresses import Address
from dashboards.pages import cluster
from dashboards.repository import RunRepository
from telemetry.models.counters import Span
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus, wrapped
from tests.commands import eventually
from tests.telemetry.prometheus.scrapes import prometheus_with, scrapes

SECONDS = 1200


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("scraped"), time.time()
    large_run.write_run(folder / "home", "job", nodes=1, seconds=SECONDS + 400, step_seconds=4)
    samples = scrapes(folder / "home", "job", now - SECONDS, 30)
    with prometheus_with(folder, list(samples)) as url:
        settings = Settings({"prometheus.url": url}, {})
        yield RunRepository(folder / "empty", partial(Prometheus, settings, None))


def test_zoom_asks_for_finer_data_and_diagnoses_only_its_span(repository, monkeypatch):
    monkeypatch.setattr(wrapped, "MAX_POINTS", 16)
    whole = repository.open(Address("job"))
    part = repository.zoom(whole, Address("job"), Span(700, 1000))
    assert part.steady.steps.mean() < whole.view.steady.steps.max() / 2
    assert 100 < part.diagnosis.steps.first < part.diagnosis.steps.last < 250
    assert part.diagnosis.verdict == whole.view.diagnosis.verdict
    assert part.diagnosis.nodes[0].transmit_bytes_per_second == pytest.approx(7.5e9, rel=0.1)


def test_cluster_shows_the_nodes_gpus_link_disk_and_run(repository):
    eventually(lambda: repository.cluster()[0])
    states, problems = repository.cluster()
    page = str(cluster.nodes(states, "JOB"))
    assert problems == []
    for words in ("gpu000", "8 at 9", "mlx5_0/1", "200 MB/s, 10 MB/s", "?run=job"):
        assert words in page
