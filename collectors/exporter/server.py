"""The collector's routes, with TLS and authentication."""

import gzip
import hmac
import socket
import ssl
import sys
import threading
import time
from collections.abc import Collection
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client.exposition import gzip_accepted

from collectors import VERSION
from collectors.exporter.collector import NodeCollector
from collectors.probe.faults import suppress, warn

CLIENT_SECONDS = 10  # To send a whole request, and again to take the answer.
MAX_CLIENTS = 128
INDEX = "The telemetry collector. Metrics are at /metrics, and its health at /healthz."


class _Clients:
    """Tracks open connections, and closes those that are overdue.

    At the limit a new client displaces an old one, or idle connections would lock scrapes out.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        # For each client: whether it has sent its request, and when its time limit began.
        self._connections: dict[socket.socket, tuple[bool, float]] = {}

    def admit(self, client: socket.socket) -> None:
        with self._lock:
            if len(self._connections) >= MAX_CLIENTS:
                self._disconnect(min(self._connections, key=self._connections.__getitem__))
            self._connections[client] = (False, time.monotonic())

    def mark_requested(self, client: socket.socket) -> None:
        with self._lock:
            if client in self._connections:
                self._connections[client] = (True, time.monotonic())

    def forget(self, client: socket.socket) -> None:
        with self._lock:
            self._connections.pop(client, None)

    def disconnect_overdue(self) -> None:
        """Closes connections that took too long. A socket timeout would be reset by every byte."""
        with self._lock:
            for client, (_, since) in list(self._connections.items()):
                if time.monotonic() - since > self._seconds:
                    self._disconnect(client)

    def _disconnect(self, client: socket.socket) -> None:
        del self._connections[client]
        with suppress(OSError):  # Beneath TLS, whose state belongs to the client's thread.
            socket.socket.shutdown(client, socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    server_version, sys_version = f"telemetry/{VERSION}", ""

    def do_GET(self) -> None:
        path, collector = self.path.partition("?")[0], self.server.collector
        if path == "/healthz" and collector.is_healthy():
            self._send_text(HTTPStatus.OK, "ok")
        elif path == "/healthz":
            self._send_text(HTTPStatus.SERVICE_UNAVAILABLE, "the sources are no longer being read")
        elif path != "/metrics":
            self._send_text(HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND, INDEX)
        elif not self._may_scrape():
            challenge = {"WWW-Authenticate": 'Basic realm="telemetry"'}
            self._send_text(HTTPStatus.UNAUTHORIZED, "a password or token is needed", challenge)
        else:
            self._scrape()

    do_HEAD = do_GET

    def log_message(self, *_: Any) -> None:
        """Logs nothing, as a line for every scrape would fill the journal."""

    def _may_scrape(self) -> bool:
        scheme, _, secret = self.headers.get("Authorization", "").partition(" ")
        offered = f"{scheme.capitalize()} {secret.strip()}".encode("latin-1", "replace")
        accepted = self.server.accepted
        return not accepted or any(hmac.compare_digest(offered, each.encode()) for each in accepted)

    def _scrape(self) -> None:
        self.server.clients.mark_requested(self.request)
        body, content_type = self.server.collector.page(self.headers.get("Accept", ""))
        headers = {"Content-Type": content_type}
        if gzip_accepted(self.headers.get("Accept-Encoding", "")):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        self._send(HTTPStatus.OK, body, headers)

    def _send_text(
        self, status: HTTPStatus, text: str, headers: dict[str, str] | None = None
    ) -> None:
        plain = {"Content-Type": "text/plain; charset=utf-8"}
        self._send(status, f"{text}\n".encode(), plain | (headers or {}))

    def _send(self, status: HTTPStatus, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingTCPServer):
    """Serves a collector over HTTP or HTTPS.

    `accepted` holds the Authorization headers that may scrape. If it is empty, anyone may.
    prometheus-client's own server has no authentication, and a silent client stalls its TLS.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CLIENTS

    def __init__(
        self,
        address: tuple[str, int],
        collector: NodeCollector,
        tls: ssl.SSLContext | None = None,
        accepted: Collection[str] = (),
        client_seconds: float = CLIENT_SECONDS,
    ) -> None:
        self.collector, self.accepted, self._tls = collector, accepted, tls
        self.clients = _Clients(client_seconds)
        choices = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        # Where a name has both, IPv4: ::1 is often listed for localhost and yet switched off.
        self.address_family, *_, resolved = min(choices, key=lambda c: c[0] != socket.AF_INET)
        super().__init__(resolved, _Handler)  # type: ignore[arg-type]

    def get_request(self) -> tuple[socket.socket, Any]:
        client, address = self.socket.accept()
        if self._tls:  # The handshake comes with the first read, on the client's own thread.
            client = self._tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
        self.clients.admit(client)
        return client, address

    def service_actions(self) -> None:
        self.clients.disconnect_overdue()

    def shutdown_request(self, request: Any) -> None:
        self.clients.forget(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Warns, unless it is an OSError: the client left, was cut off, or does not speak TLS."""
        if not isinstance(error := sys.exc_info()[1], OSError):
            warn(f"a request failed with {type(error).__name__}. The collector goes on.")
