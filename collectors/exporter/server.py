"""The collector's routes, with TLS and authentication."""

import hmac
import socket
import ssl
import threading
from collections.abc import Collection, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from collectors.exporter.collector import NodeCollector

CLIENT_SECONDS = 10  # For each read or write, after which a silent client is dropped.
MOST_CLIENTS = 128
INDEX = "The telemetry collector. Metrics are at /metrics, and its health at /healthz."


def routes(collector: NodeCollector, accepted: Collection[str]) -> WSGIApplication:
    """`accepted` holds the Authorization headers that may scrape. If it is empty, anyone may."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(collector)
    metrics = make_wsgi_app(registry)

    def application(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        def plain(status: str, text: str, *headers: tuple[str, str]) -> list[bytes]:
            respond(status, [("Content-Type", "text/plain; charset=utf-8"), *headers])
            return [f"{text}\n".encode()]

        path, offered = request["PATH_INFO"], request.get("HTTP_AUTHORIZATION", "").encode()
        if path == "/healthz":
            if collector.is_healthy():
                return plain("200 OK", "ok")
            return plain("503 Service Unavailable", "the sources are no longer being read")
        if path != "/metrics":
            return plain("200 OK" if path == "/" else "404 Not Found", INDEX)
        if accepted and not any(hmac.compare_digest(offered, each.encode()) for each in accepted):
            challenge = ("WWW-Authenticate", 'Basic realm="telemetry"')
            return plain("401 Unauthorized", "a password or token is needed", challenge)
        body: Iterable[bytes] = metrics(request, respond)
        return body

    return application


class _Handler(WSGIRequestHandler):
    timeout = CLIENT_SECONDS

    def log_message(self, *_: Any) -> None:
        """A line for every scrape would fill the journal."""


class Server(ThreadingMixIn, WSGIServer):
    """prometheus-client's own server has no authentication, and one silent client stalls its TLS."""

    daemon_threads = True
    request_queue_size = MOST_CLIENTS

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self.address_family, *_, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[0]
        self._tls = tls
        self._places = threading.Semaphore(MOST_CLIENTS)
        super().__init__((str(address[0]), port), _Handler)

    def server_bind(self) -> None:
        """Without the inherited reverse lookup, which hangs where DNS does."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            request.settimeout(CLIENT_SECONDS)
            with self._tls.wrap_socket(request, server_side=True) if self._tls else request as peer:
                super().finish_request(peer, client_address)
        except OSError:
            return  # The client left, fell silent, or does not speak TLS.
        finally:
            self._places.release()
