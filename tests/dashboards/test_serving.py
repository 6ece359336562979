"""The login, the command's refusals, and the list that is kept between starts."""

import socket
import time

import pytest
from werkzeug.test import Client

from collectors import metrics
from collectors.storage.recording import default_home
from dashboards.addresses import Address
from dashboards.app import build_app
from dashboards.pages import cluster
from dashboards.repository import RunRepository
from telemetry import cli
from telemetry.cli.dashboard import exposure
from telemetry.models.run import NodeState
from tests.commands import eventually
from tests.telemetry.analysis.generated import generated, gpu
from tests.telemetry.stores.folders import EPOCH, write_run


@pytest.mark.parametrize("path", ["/", "/_dash-layout", "/proxy/assets/style.css"])
def test_nothing_is_served_without_a_listed_login(path):
    client = Client(build_app(RunRepository(default_home(), None), ["ann:sécret", "bob:other"]))
    logins = (None, ("ann", "other"), ("ann", ""), ("ann", "sécret"))
    answers = [client.get(path, auth=login, buffered=True) for login in logins]
    assert [answer.status_code for answer in answers] == [401, 401, 401, 200]
    assert "default-src 'self'" in answers[-1].headers["Content-Security-Policy"]


def test_only_an_address_beyond_loopback_draws_a_warning():
    assert exposure("127.0.0.1", False) is exposure("::1", True) is None
    assert "--login-file" in exposure("0.0.0.0", False)
    assert "TLS" in exposure("0.0.0.0", True)


def test_taken_port_bad_login_file_and_unwritable_report_are_one_line_each(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_run()
    (tmp_path / "logins").write_text("a password alone\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, said in (
            (["dashboard", "--listen", taken.getsockname()[1]], "Address already in use. Choose"),
            (["dashboard", "--login-file", tmp_path / "logins"], "should be USER:PASSWORD"),
            (["diagnose", "job", "--html", tmp_path / "no/folder"], "cannot write"),
        ):
            assert cli.main(list(map(str, words))) == 1
            [line] = capsys.readouterr().err.splitlines()
            assert said in line


def listed(repository):
    return {address.run_id: entry for address, entry in repository.overview().runs}


def test_list_is_kept_between_starts_and_a_changed_run_is_read_again(monkeypatch):
    write_run("Same run")
    write_run("grows")
    first = RunRepository(default_home(), None)
    eventually(lambda: listed(first) and (default_home() / "cache/runs.json").exists())
    eventually(lambda: b"Same run" in (default_home() / "cache/runs.json").read_bytes())
    write_run("grows", start=100, steps=20)

    read, original = [], RunRepository._read_local
    monkeypatch.setattr(
        RunRepository,
        "_read_local",
        lambda self, entry: read.append(entry.run_id) or original(self, entry),
    )
    second = RunRepository(default_home(), None)
    eventually(
        lambda: (run := listed(second).get("grows")) and run.summary and run.summary.steps == 20
    )
    assert read == ["grows"]
    assert listed(second)["Same run"] == listed(first)["Same run"]


def test_list_ignores_a_cache_whose_entries_do_not_fit():
    write_run()
    first, cache = RunRepository(default_home(), None), default_home() / "cache/runs.json"
    eventually(lambda: listed(first) and cache.exists() and b'"job"' in cache.read_bytes())
    cache.write_text(cache.read_text().replace('"confidence": "', '"confidence": "unheard of '))
    second = RunRepository(default_home(), None)
    assert eventually(lambda: (run := listed(second).get("job")) and run.diagnosis)
    assert second.overview().problems == []


def test_open_run_follows_its_recording_and_is_not_read_again_while_that_stands(monkeypatch):
    monkeypatch.setattr("dashboards.repository.FRESH_SECONDS", 0)
    monkeypatch.setattr("dashboards.pacing.BACKOFF_FACTOR", 0)
    write_run()
    repository = RunRepository(default_home(), None)
    assert repository.open(Address("job")).view is repository.open(Address("job")).view
    write_run(start=100, steps=20)
    assert repository.open(Address("job")).view.diagnosis.steps.count == 20


def test_cluster_without_prometheus_has_the_nodes_of_live_recordings():
    write_run("ended", node="a")
    write_run("going", node="b", start=int(time.time()) - EPOCH + 100, status=None)
    repository = RunRepository(default_home(), None)
    [state] = eventually(lambda: repository.cluster()[0])
    assert (state.node.name, state.runs) == ("b", (("going", None),))
    assert "'recording'" in str(cluster.nodes([state], ""))


def test_cluster_puts_nodes_that_are_down_or_partly_blind_first():
    failing = {metrics.SOURCE_UP.series(source="rdma"): 0, metrics.GPU_UP.series(index="3"): 0}
    sound, blind, down = generated(lambda n: gpu() | (failing if n else {}), 3, 3, compute=1).nodes
    states = [NodeState(sound, (("job", "ann"),)), NodeState(blind)]
    states.append(NodeState(down, is_down=True, silent_seconds=600))
    page = str(cluster.nodes(states, ""))
    wanted = ("'n2'", "silent for 10 min", "'n1'", "rdma source fails; GPU 3", "'n0'", "owner=ann")
    assert sorted(wanted, key=page.index) == list(wanted)
