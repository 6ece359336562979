"""A TCP server that stands in for the demo's link between two ranks and its store of batches."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Self

from collectors.probe.faults import suppress

PEER, STORE = b"P", b"S"  # A connection's first byte says what it is for.
CHUNK_BYTES = 16_384
BURST_SECONDS = 0.005  # The depth of the token bucket.


class _RateLimiter:
    """Holds all that is sent through it, on any connection, to one total rate. None is no limit."""

    def __init__(self, bytes_per_second: float | None) -> None:
        self._bytes_per_second = bytes_per_second
        self._free_at = 0.0
        self._lock = threading.Lock()

    def send(self, connection: socket.socket, data: bytes) -> None:
        if self._bytes_per_second is None:
            connection.sendall(data)
            return
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            with self._lock:
                due = max(self._free_at, time.monotonic() - BURST_SECONDS)
                self._free_at = due = due + len(chunk) / self._bytes_per_second
            time.sleep(max(due - time.monotonic(), 0.0))
            connection.sendall(chunk)


class Relay:
    def __init__(self, link_rate: float | None, store_rate: float | None) -> None:
        self._link, self._store = _RateLimiter(link_rate), _RateLimiter(store_rate)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._server.getsockname()[1]

    def __enter__(self) -> Self:
        _in_background(self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self) -> None:
        peers = []
        while True:
            connection, _ = self._server.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if connection.recv(1) == STORE:
                _in_background(self._serve_batches, connection)
                continue
            peers.append(connection)
            if len(peers) == 2:
                _in_background(self._forward, *peers)
                _in_background(self._forward, *reversed(peers))

    def _serve_batches(self, connection: socket.socket) -> None:
        with connection:
            for request in _received(connection, 4):
                self._store.send(connection, os.urandom(int.from_bytes(request)))

    def _forward(self, source: socket.socket, target: socket.socket) -> None:
        for data in _received(source, 1 << 20):
            self._link.send(target, data)
        target.shutdown(socket.SHUT_WR)


def _received(connection: socket.socket, most: int) -> Iterator[bytes]:
    return iter(lambda: connection.recv(most), b"")


def _in_background(action: Callable[..., None], *connections: socket.socket) -> None:
    def until_closed() -> None:
        with suppress(OSError):
            action(*connections)

    threading.Thread(target=until_closed, daemon=True).start()
