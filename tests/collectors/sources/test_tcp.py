import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from collectors import metrics
from collectors.metrics import TCP_BUSY_SECONDS, TCP_BYTES, TCP_ROUND_TRIP, TCP_SEGMENTS
from collectors.sources.tcp import TcpInfo, TcpSockets
from collectors.sources.tree import Member
from tests.collectors.sources.readings import read
from tests.collectors.sources.unprivileged import answer_of
from tests.commands import eventually

SIZE = 20_000


@pytest.fixture
def connect():
    """Makes both ends of a loopback connection."""
    with ExitStack() as stack:

        def connect(listen="127.0.0.1", dial=None):
            family = socket.AF_INET6 if ":" in listen else socket.AF_INET
            with socket.socket(family) as server:
                try:
                    server.bind((listen, 0))
                except OSError:
                    pytest.skip(f"cannot listen on {listen}")
                server.listen()
                client = socket.create_connection((dial or listen, server.getsockname()[1]))
                return stack.enter_context(client), stack.enter_context(server.accept()[0])

        yield connect


@pytest.fixture
def job():
    """Makes a job that holds only the given sockets, whatever else the test process has open."""
    with ExitStack() as stack:

        def job(*sockets):
            descriptors = [end.fileno() for end in sockets]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=descriptors, **quiet)
            return SimpleNamespace(members=[Member(stack.enter_context(holder).pid)])

        yield job


def send(sender, receiver):
    sender.sendall(bytes(SIZE))
    receiver.recv(SIZE, socket.MSG_WAITALL)


def received(source):
    return read(source).one(TCP_BYTES, path="local", direction="receive")


@pytest.mark.parametrize(
    "addresses", [("127.0.0.1",), ("127.0.0.2",), ("::1",), ("::ffff:127.0.0.2", "127.0.0.2")]
)
def test_loopback_traffic_is_local_and_has_a_round_trip(connect, job, addresses):
    client, server = connect(*addresses)
    source = TcpSockets(job(server))
    send(server, client)
    witness = TcpSockets(job(server))
    eventually(lambda: read(witness).one(TCP_BYTES, path="local", direction="transmit") == SIZE)
    values = read(source)
    assert values.by(TCP_BYTES, "path", direction="transmit") == {"local": SIZE, "remote": 0}
    assert values.one(TCP_BYTES, path="local", direction="receive") == 0
    assert values.one(TCP_SEGMENTS, path="local") >= 1
    assert 0 < values.one(TCP_ROUND_TRIP, path="local") < 10
    assert read(source).one(TCP_ROUND_TRIP) is None


def test_sockets_of_other_jobs_are_not_counted(connect, job):
    own, other = connect(), connect()
    source = TcpSockets(job(*own))
    send(*other)
    assert received(source) == 0


def test_socket_shared_with_a_forked_worker_counts_once(connect, job):
    ends = connect()
    source = TcpSockets(SimpleNamespace(members=job(*ends).members + job(*ends).members))
    send(*ends)
    assert received(source) == SIZE


def test_socket_that_one_read_misses_is_neither_forgotten_nor_counted_again(connect, job):
    ends = connect()
    tree = job(*ends)
    source, members = TcpSockets(tree), tree.members
    send(*ends)
    assert received(source) == SIZE
    tree.members = [Member(2**22 + 1)]  # Above the highest process id.
    assert received(source) == SIZE
    tree.members = members
    send(*ends)
    assert received(source) == 2 * SIZE


def test_download_on_a_half_closed_connection_is_counted(connect, job):
    client, server = connect()
    source = TcpSockets(job(client))
    client.shutdown(socket.SHUT_WR)
    send(server, client)
    assert received(source) == SIZE


def test_many_sockets_are_all_counted(connect, job):
    pairs = [connect() for _ in range(150)]
    source = TcpSockets(job(*(server for _, server in pairs)))
    for pair in pairs:
        send(*pair)
    assert received(source) == 150 * SIZE


def test_waiting_for_a_peer_that_does_not_read_is_not_busy_time(connect, job):
    client, _ = connect()
    source = TcpSockets(job(client))
    client.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            client.send(bytes(1 << 20))
    time.sleep(0.5)  # Delayed acknowledgements end.
    before, started = read(source).one(TCP_BUSY_SECONDS, path="local"), time.monotonic()
    time.sleep(0.7)
    busy = read(source).one(TCP_BUSY_SECONDS, path="local") - before
    assert busy < (time.monotonic() - started) / 2


def test_segment_counter_that_wraps_keeps_counting():
    assert TcpInfo(segments=5).since(TcpInfo(segments=2**32 - 10)).segments == 15


def test_user_who_is_not_root_sees_the_jobs_sockets():
    code = """
server = socket.create_server(("127.0.0.1", 0))
client = socket.socket()
client.connect(server.getsockname())
peer, _ = server.accept()
client.sendall(bytes(5000))
peer.recv(5000, socket.MSG_WAITALL)
tree.refresh([os.getpid()], {})
values = read(TcpSockets(tree))
answer = os.getuid() != 0, values.one(metrics.TCP_BYTES, path="local", direction="receive")
"""
    assert answer_of(code, stdin=subprocess.DEVNULL) == [True, 5000]


# In a network namespace of its own: two connections between two addresses, over a narrow link.
CAPPED = """
import json, os, socket, subprocess, threading, time
from collectors import metrics
from collectors.sources import JobTree, TcpSockets
from tests.collectors.sources.readings import read

for line in (
    "ip link set lo up mtu 1500",
    "ip address add 192.0.2.1/32 dev lo",
    "ip address add 192.0.2.2/32 dev lo",
    "tc qdisc add dev lo root tbf rate 8mbit burst 4000 limit 6000",
):
    subprocess.run(line.split(), check=True)
server = socket.create_server(("192.0.2.1", 0))
clients = [socket.create_connection(server.getsockname(), None, ("192.0.2.2", 0)) for _ in "ab"]
peers = [server.accept()[0] for _ in clients]
tree = JobTree()
tree.refresh([os.getpid()], {})
started = time.monotonic()
threads = [threading.Thread(target=end.sendall, args=[bytes(250_000)]) for end in clients]
threads += [threading.Thread(target=end.recv, args=[250_000, socket.MSG_WAITALL]) for end in peers]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
values = read(TcpSockets(tree))
print(json.dumps({
    "seconds": time.monotonic() - started,
    "received": values.by(metrics.TCP_BYTES, "path", direction="receive"),
    "busy": values.one(metrics.TCP_BUSY_SECONDS, path="remote"),
    "retransmits": values.one(metrics.TCP_RETRANSMITS, path="remote"),
    "segments": values.one(metrics.TCP_SEGMENTS, path="remote"),
}))
"""


def test_narrow_lossy_link_shows_as_remote_busy_time_and_retransmits():
    if os.getuid() != 0 or not all(map(shutil.which, ("unshare", "ip", "tc"))):
        pytest.skip("needs root, unshare and iproute2 to cap a link")
    if subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("may not make a network namespace")
    output = subprocess.check_output(
        ["unshare", "--net", sys.executable, "-c", CAPPED],
        cwd=Path(metrics.__file__).parents[1],
        timeout=120,
    )
    found = json.loads(output)
    assert found["received"] == {"local": 0, "remote": 500_000}
    assert 0.1 < found["busy"] < found["seconds"] + 0.05  # The kernel counts in ticks.
    assert 0 < found["retransmits"] < found["segments"]
