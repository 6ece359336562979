import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest

from collectors.exporter import collector as collector_module
from collectors.exporter.collector import NodeCollector
from collectors.exporter.server import MAX_CLIENTS
from collectors.metrics import CPU_SECONDS, MEMORY_SIZE
from collectors.run_metrics import RUN_STATE
from collectors.sources.sampler import AbsentError
from tests.collectors.exporter.scrapes import get, serving
from tests.commands import eventually


class Source:
    def __init__(self, *samples, error=None):
        self.samples, self.error = samples, error
        self.may_answer = threading.Event()
        self.may_answer.set()

    def read(self):
        self.may_answer.wait()
        if self.error:
            raise self.error
        return self.samples


def refreshed_until(condition, collector, server):
    def attempt():
        collector.refresh()
        shown = server.scrape()
        return condition(shown) and shown

    return eventually(attempt)


def health(shown):
    return shown.by("source", "source_up")


def connection(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def is_cut(client):
    with suppress(ConnectionError):
        return client.recv(1) == b""
    return True


@pytest.fixture
def tls(certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    return context


def test_a_source_that_never_answers_holds_up_neither_a_scrape_nor_the_others():
    hung = Source()
    hung.may_answer.clear()
    collector = NodeCollector("n", {"hung": hung, "memory": Source(MEMORY_SIZE.sample(8))})
    with serving(collector) as server:
        shown = refreshed_until(lambda s: health(s)["memory"], collector, server)
        assert (health(shown)["hung"], shown.values("memory_size_bytes")) == (0, [8])
        assert server.get("/healthz").status_code == 200
        hung.may_answer.set()
        refreshed_until(lambda shown: health(shown)["hung"], collector, server)


def test_a_slow_spool_keeps_runs_on_show_for_a_while_but_no_stale_node_counter(monkeypatch):
    source = Source(RUN_STATE.sample(1, run_id="job", state="running"), MEMORY_SIZE.sample(8))
    collector = NodeCollector("n", {"slow": source})
    with serving(collector) as server:
        refreshed_until(lambda shown: health(shown)["slow"], collector, server)
        source.may_answer.clear()
        shown = refreshed_until(lambda shown: not health(shown)["slow"], collector, server)
        assert (shown.states(), shown.values("memory_size_bytes")) == (["running"], [])
        monkeypatch.setattr(collector_module, "STALE_SECONDS", 0)
        collector.refresh()
        assert server.scrape().states() == []


def test_a_broken_source_is_reported_once_and_an_absent_one_not_at_all(capfd):
    sources = {"broken": Source(error=OSError("bad driver")), "no": Source(error=AbsentError())}
    collector = NodeCollector("n", sources)
    with serving(collector) as server:
        for _ in range(3):
            refreshed_until(lambda shown: health(shown) == {"broken": 0}, collector, server)
    assert capfd.readouterr().err.count("cannot read broken: bad driver") == 1


def test_health_fails_when_reading_has_stopped(monkeypatch):
    with serving(NodeCollector("n", {})) as server:
        assert server.get("/healthz").text == "ok\n"
        monkeypatch.setattr(collector_module, "STALE_SECONDS", 0)
        assert server.get("/healthz").status_code == 503


def test_other_paths_say_where_the_metrics_are():
    with serving(NodeCollector("n", {})) as server:
        answers = [server.get(path) for path in ("/", "/metric", "/metrics?x=1")]
    assert [answer.status_code for answer in answers] == [200, 404, 200]
    assert "/metrics" in answers[1].text


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize(
    ("accept", "given"),
    [
        ("*/*", "text/plain"),
        ("application/openmetrics-text;version=1.0.0", "application/openmetrics-text"),
        ("application/openmetrics-text;version=x.y", ""),
    ],
)
def test_the_format_and_compression_follow_the_request(accept, given, encoding):
    with serving(NodeCollector("n", {})) as server:
        answer = server.get(headers={"Accept": accept, "Accept-Encoding": encoding})
    assert answer.headers["Content-Type"].startswith(given)
    assert answer.headers.get("Content-Encoding", "identity") == encoding
    assert "telemetry_build_info{" in answer.text


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_more_silent_clients_than_the_limit_do_not_lock_a_scrape_out(scheme, tls, certificate):
    options = {"tls": tls if scheme == "https" else None, "client_seconds": 600}
    with serving(NodeCollector("n", {}), **options) as server, ExitStack() as stack:
        silent = [stack.enter_context(connection(server)) for _ in range(MAX_CLIENTS + 10)]
        assert get(f"{scheme}://{server.address}/metrics", verify=certificate[0]).ok
        assert is_cut(silent[0])


def test_a_client_that_never_finishes_its_request_is_cut_off():
    def trickle():
        try:
            client.sendall(b"x")
        except ConnectionError:
            return True

    with serving(NodeCollector("n", {}), client_seconds=0.2) as server:
        with connection(server) as client:
            assert eventually(trickle)
        with connection(server) as client:
            assert is_cut(client)


@pytest.mark.parametrize("secure", [False, True])
def test_garbage_and_hang_ups_print_nothing(secure, tls, certificate, capfd):
    requests = (b"\x16\x03\xff\0" * 99 + b"\r\n\r\n", b"GET /metrics HTTP/1.0\r\n\r\n", b"")
    with serving(NodeCollector("n", {}), tls=tls if secure else None) as server:
        for request in requests:
            with connection(server) as client:
                client.sendall(request)
        assert get(f"http{'s' * secure}://{server.address}/metrics", verify=certificate[0]).ok
    assert capfd.readouterr().err == ""


def test_each_scrape_has_the_newest_values_under_their_own_labels():
    source = Source()
    collector = NodeCollector("100%s", {"cpu": source})
    with serving(collector) as server:
        for wanted in ({"a": 1, "%d {b} #": 2}, {"a": 3e18, "%d {b} #": 0.25}, {"c": 5}):
            source.samples = [CPU_SECONDS.sample(n, mode=mode) for mode, n in wanted.items()]
            refreshed_until(
                lambda shown, w=wanted: shown.by("mode", "cpu_seconds_total") == w,
                collector,
                server,
            )
