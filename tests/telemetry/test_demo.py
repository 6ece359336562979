"""The demo's parts. Its three verdicts are tested where it is installed afresh."""

import socket
from types import SimpleNamespace

import pytest

from telemetry.demo.relay import BURST_SECONDS, PEER, STORE, Relay
from tests.commands import telemetry

PAYLOAD = bytes(range(256)) * 200
RATE = 5 * len(PAYLOAD)  # So it takes 0.2 s.


@pytest.fixture
def sleeps(monkeypatch):
    """Stops the relay's clock, so that each sleep is the time at which a chunk is due."""
    asked = []
    clock = SimpleNamespace(monotonic=lambda: 100.0, sleep=asked.append)
    monkeypatch.setattr("telemetry.demo.relay.time", clock)
    return asked


def connect(relay, purpose):
    connection = socket.create_connection(("127.0.0.1", relay.port))
    connection.sendall(purpose)
    return connection


def test_link_delivers_the_same_bytes_both_ways_at_one_shared_rate(sleeps):
    with Relay(RATE, None) as relay, connect(relay, PEER) as left, connect(relay, PEER) as right:
        left.sendall(PAYLOAD)
        right.sendall(PAYLOAD[::-1])
        assert right.recv(len(PAYLOAD), socket.MSG_WAITALL) == PAYLOAD
        assert left.recv(len(PAYLOAD), socket.MSG_WAITALL) == PAYLOAD[::-1]
    assert max(sleeps) == pytest.approx(0.4 - BURST_SECONDS)


def test_store_sends_what_is_asked_at_its_rate(sleeps):
    with Relay(None, RATE) as relay, connect(relay, STORE) as store:
        store.sendall(len(PAYLOAD).to_bytes(4))
        assert len(store.recv(len(PAYLOAD), socket.MSG_WAITALL)) == len(PAYLOAD)
    assert max(sleeps) == pytest.approx(0.2 - BURST_SECONDS)


def test_rank_learns_that_its_peer_has_gone():
    with Relay(None, None) as relay, connect(relay, PEER) as survivor:
        connect(relay, PEER).close()
        assert survivor.recv(1) == b""


@pytest.mark.parametrize("variable", ["TELEMETRY_HOME", "TELEMETRY_SPOOL"])
def test_demo_that_cannot_record_says_what_to_set_before_it_starts(variable, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(variable, str(tmp_path / "file" / "folder"))
    answer = telemetry("demo")
    assert (answer.returncode, answer.stdout) == (1, "")
    assert f"Set {variable}" in answer.stderr
