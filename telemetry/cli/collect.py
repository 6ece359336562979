"""`telemetry collect`."""

import argparse
import base64
import ipaddress
import re
import signal
import socket
import ssl
import sys
import threading

from collectors.exporter import DEFAULT_PORT
from collectors.exporter.collector import NodeCollector
from collectors.exporter.runs import SpooledRuns
from collectors.exporter.server import Server, routes
from collectors.probe.faults import warn
from collectors.sources import node_sources
from collectors.spool import spool_root
from telemetry.errors import TelemetryError
from telemetry.settings import Settings


def main(options: argparse.Namespace) -> int:
    settings: Settings = options.settings
    listen = settings.text("collect.listen") or "127.0.0.1"
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]*?))(?:(?::|^)(\d+))?", listen)
    if not found or int(found[3] or 0) > 0xFFFF:
        options.usage_error(f"{listen!r} is not HOST:PORT, such as 0.0.0.0:{DEFAULT_PORT}")
    assert found
    # As with other exporters, `:PORT` is every address. A bare port stays on loopback.
    host = found[1] or found[2] or ("0.0.0.0" if listen.startswith(":") else "127.0.0.1")
    tls, accepted = _tls(settings), _accepted_headers(settings)
    try:
        server = Server(host, int(found[3] or DEFAULT_PORT), tls)
    except (OSError, UnicodeError) as error:
        raise TelemetryError(f"cannot listen on {listen}: {error}. Choose with --listen.") from None

    own_name = socket.gethostname()
    runs = SpooledRuns(spool_root(), None if settings.is_on("collect.containers") else own_name)
    node = settings.text("collect.node") or own_name
    collector = NodeCollector(node, {**node_sources(), "runs": runs})
    server.set_app(routes(collector, accepted))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    address = f"[{host}]" if ":" in host else host
    url = f"http{'s' if tls else ''}://{address}:{server.server_port}/metrics"
    print(f"Serving {node} and the runs in {runs.root} at {url}", file=sys.stderr, flush=True)
    if not accepted and not ipaddress.ip_address(server.server_name).is_loopback:
        warn("anyone who can reach it can read run ids and user names. See --token-file.")
    collector.refresh_forever()


def _tls(settings: Settings) -> ssl.SSLContext | None:
    certificate, key = settings.path("collect.tls_cert"), settings.path("collect.tls_key")
    if certificate is None:
        if key:
            raise TelemetryError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise TelemetryError(
            f"cannot load {certificate} with the key in {key or 'it'}: {error.strerror}. "
            "They must be a matching pair in PEM, with no passphrase."
        ) from None
    return context


def _accepted_headers(settings: Settings) -> list[str]:
    user, password = settings.text("collect.user"), settings.secret("collect.password")
    if user and not password:
        raise TelemetryError("--user needs --password-file.")
    pair = base64.b64encode(f"{user or 'telemetry'}:{password}".encode()).decode()
    token = settings.secret("collect.token")
    return [f"Basic {pair}"] * bool(password) + [f"Bearer {token}"] * bool(token)
