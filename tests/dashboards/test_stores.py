"""What the pages' stores ask of a real Prometheus, whose runs are whose, and how work is paced."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from itertools import islice

import pytest

from collectors.storage.recording import default_home
from dashboards import heartbeat, repository, server_catalog
from dashboards.addresses import Address
from dashboards.background import BackgroundCall
from dashboards.pacing import Pacing
from dashboards.pages import runs
from dashboards.repository import RunRepository
from telemetry.errors import TelemetryError
from telemetry.settings import Settings
from telemetry.stores.lookup import current_user
from telemetry.stores.prometheus import Prometheus
from tests.commands import eventually
from tests.dashboards import live_cluster
from tests.telemetry.prometheus.job_history import SlurmJob, history
from tests.telemetry.stores.folders import write_run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Job 1 is the oldest and still runs. Of the others, 5 ended last."""
    folder, now = tmp_path_factory.mktemp("server"), int(time.time())
    start, end = now - 3000, now + live_cluster.LIVE_SECONDS
    jobs = [SlurmJob("1", start, end, {"a": (0,)})]
    jobs += [SlurmJob(str(n), start + n, start + 100 * n, {"a": ()}) for n in range(2, 6)]
    jobs += [SlurmJob("lr/9", start, start + 100, {"a": ()}, owner="other")]
    with live_cluster.stoppable_prometheus(folder, history(jobs, start, end, 1)) as server:
        yield server


@pytest.fixture
def connect(server):
    settings = Settings({"prometheus.url": server.url, "prometheus.timeout": "1h"}, {})
    return partial(Prometheus, settings, None)


def test_list_has_only_the_newest_jobs_and_says_so_and_any_other_opens(connect, monkeypatch):
    for module in (repository, server_catalog):
        monkeypatch.setattr(module, "MAX_LISTED_JOBS", 2)
    found = RunRepository(default_home(), connect)
    eventually(lambda: found.overview().runs)
    overview = found.overview()
    assert [address.run_id for address, _ in overview.runs] == ["5", "1"]
    assert "Of 6 Slurm jobs and pods, only 2 are listed" in str(runs._overview(overview, found))
    assert found.open(Address("2")).summary.state == "finished"


def test_only_the_first_scan_reads_the_past_and_later_ones_keep_it(connect, monkeypatch):
    answers, summaries = [], Prometheus.summaries

    def noted(*arguments):
        answers.append(summaries(*arguments))
        return answers[-1]

    monkeypatch.setattr(Prometheus, "summaries", noted)
    catalog = server_catalog.ServerCatalog(connect)
    assert [len(catalog.update([])) for _ in range(2)] == [6, 6]
    assert list(map(len, answers)) == [6, 1]


def test_requests_beyond_the_spare_threads_do_not_wait_for_a_slow_server(connect, monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENT_SECONDS", 3600)
    beat, answered = heartbeat.Heartbeat(connect), threading.Event()
    call, places = BackgroundCall(answered.wait), heartbeat.MAX_WAITING_REQUESTS
    with ThreadPoolExecutor(places + 3) as requests:
        asked = [requests.submit(beat.result, call) for _ in range(places + 3)]
        try:
            refused = [each.exception() for each in islice(as_completed(asked, 60), 3)]
        finally:
            answered.set()
    assert all("is slow to answer" in str(each) for each in refused)
    assert sum(each.exception() is None for each in asked) == places


def test_new_local_run_is_listed_and_sweep_opens_while_the_server_hangs(server, connect):
    found = RunRepository(default_home(), connect)
    with server.hung():
        for number in (1, 2):
            write_run(f"lr/{number}", start=20 * number)
        eventually(lambda: [entry for _, entry in found.overview().runs if entry.diagnosis])
        assert len(found.sweep(Address("lr")).experiments) == 2


def test_owner_parts_the_runs_that_two_users_named_as_one_sweep(connect):
    for number in (1, 2):
        write_run(f"lr/{number}", start=20 * number)
    found, own = RunRepository(default_home(), connect), Address("lr", current_user())
    wanted = {own, Address("lr/9", "other")}
    eventually(lambda: wanted <= {address for address, _ in found.overview().runs})
    for address, members in ((own, ["lr/1", "lr/2"]), (Address("lr", "other"), ["lr/9"])):
        assert [each.run_id for each in found.sweep(address).experiments] == members


def test_other_users_address_finds_nothing_local_without_prometheus():
    live_cluster.record_sweep(default_home(), "sweep")()
    found = RunRepository(default_home(), None)
    assert found.sweep(Address("sweep", current_user()))
    assert found.sweep(Address("sweep", "other")) is None
    with pytest.raises(TelemetryError, match="no run 'sweep/1' by other"):
        found.open(Address("sweep/1", "other"))


def test_work_that_is_always_slow_is_spaced_out_but_one_hang_is_not():
    pacing = Pacing(2)
    assert [pacing.pause_after(each) for each in (0.1, 70, 0.1, 10, 10)] == [2, 2, 2, 2, 50]
