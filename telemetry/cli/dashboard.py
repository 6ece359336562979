"""`telemetry dashboard`."""

import argparse
import gc
import ipaddress
import logging
import signal
import socket
import sys
from functools import partial

import waitress

from collectors.probe.faults import warn
from collectors.storage.recording import default_home
from dashboards.app import build_app
from dashboards.heartbeat import MAX_WAITING_REQUESTS
from dashboards.live_reports import LiveReports
from dashboards.repository import RunRepository
from telemetry.accounting.updating import JobUpdater
from telemetry.cli.collect import listen_address
from telemetry.errors import TelemetryError
from telemetry.settings import Settings
from telemetry.stores.prometheus import Prometheus

DEFAULT_PORT = 8050
THREADS = 8 + MAX_WAITING_REQUESTS
LARGEST_REQUEST_BYTES = 1 << 20


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    settings: Settings = options.settings
    try:
        host, port = listen_address(settings.text("dashboard.listen"), DEFAULT_PORT)
    except ValueError as error:
        options.usage_error(str(error))
    logins, prometheus, reports = _logins(settings), None, None
    if settings.text("prometheus.url"):
        prometheus = partial(Prometheus, settings, options.start)
        prometheus(None)  # Wrong settings are refused now, and not on every page.
    repository = RunRepository(default_home(), prometheus)
    if prometheus:
        updater = JobUpdater(default_home(), partial(Prometheus, settings))
        reports = LiveReports(updater, repository.server_failure)
    app = build_app(repository, logins, reports)

    shown = f"[{host}]" if ":" in host else host
    listener = _listener(host, port, shown)
    bound, port = listener.getsockname()[:2]
    print(f"The dashboard is at http://{shown}:{port}/ (Ctrl-C stops it)", file=sys.stderr)
    if warning := exposure(bound, bool(logins)):
        warn(warning)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page loads many files at once.
    gc.freeze()  # Otherwise each garbage collection during a large run walks all imported code.
    waitress.serve(
        app,
        sockets=[listener],
        threads=THREADS,
        ident="telemetry",
        max_request_body_size=LARGEST_REQUEST_BYTES,
    )
    return 0


def exposure(address: str, has_logins: bool) -> str | None:
    """Returns a warning if other machines could read the runs or the passwords."""
    if ipaddress.ip_address(address).is_loopback:
        return None
    if has_logins:
        return "passwords cross the network in the clear. Put a proxy with TLS in front."
    return "anyone who can reach it can read every run, with its owner and hosts. See --login-file."


def _listener(host: str, port: int, shown: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or "that is no host name").split(" (while")[0]
        raise TelemetryError(
            f"cannot listen on {shown}:{port}: {reason}. Choose another address with --listen."
        ) from None


def _logins(settings: Settings) -> list[str]:
    path = settings.path("dashboard.login_file")
    text = settings.secret("dashboard.login") if path else ""
    logins = [line.strip() for line in text.splitlines() if line.strip()]
    if not all(all(login.partition(":")) for login in logins):
        raise TelemetryError(f"each line of {path} should be USER:PASSWORD.")
    return logins
