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
from pathlib import Path

from collectors.allocations.kubernetes import Kubelet
from collectors.allocations.membership import KUBERNETES, SLURM
from collectors.allocations.slurm import Slurm
from collectors.allocations.source import Allocations
from collectors.exporter import DEFAULT_PORT
from collectors.exporter.collector import NodeCollector
from collectors.exporter.expected_gpus import ExpectedGpus
from collectors.exporter.runs import SpooledRuns
from collectors.exporter.server import Server
from collectors.probe.faults import warn
from collectors.sources import node_sources
from collectors.sources.gpu import NodeGpus
from collectors.storage.spool import spool_root
from telemetry.errors import TelemetryError
from telemetry.settings import Settings
from telemetry.text.hosts import expand_hosts


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    settings: Settings = options.settings
    listen, own_name = settings.text("collect.listen"), socket.gethostname()
    node = settings.text("collect.node") or own_name
    try:
        host, port = listen_address(listen)
    except ValueError as error:
        options.usage_error(str(error))
    if not node.isprintable():
        options.usage_error(f"{node!r} cannot be a node's name. Choose one with --node.")
    tls, accepted = _tls(settings), _accepted_headers(settings)

    gpus = NodeGpus()
    jobs = None if settings.is_on("collect.no_jobs") else _jobs(settings, gpus, node, own_name)
    host_of_runs = None if settings.is_on("collect.containers") else own_name
    runs = SpooledRuns(spool_root(), host_of_runs, jobs=jobs)
    sources = {**node_sources(), "gpu": ExpectedGpus(gpus), "runs": runs}
    collector = NodeCollector(node, {**sources, "jobs": jobs} if jobs else sources)
    shown = f"[{host}]" if ":" in host else host
    try:
        server = Server((host, port), collector, tls, accepted)
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "that is no host name"
        raise TelemetryError(
            f"cannot listen on {shown}:{port}: {reason}. Choose another address with --listen."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()

    bound, port = server.socket.getsockname()[:2]
    url = f"http{'s' if tls else ''}://{shown}:{port}/metrics"
    print(f"Serving {node} and the runs in {runs.root} at {url}", file=sys.stderr, flush=True)
    if warning := exposure(bound, bool(tls), bool(accepted)):
        warn(warning)
    collector.refresh_forever()


def _jobs(settings: Settings, gpus: NodeGpus, *node_names: str) -> Allocations:
    names = {*node_names, *(name.partition(".")[0] for name in node_names)}
    slurm = Slurm(lambda nodes: not names.isdisjoint(expand_hosts(nodes)))
    kubelet = Kubelet(settings.path("collect.host_root") or Path("/"))
    return Allocations({SLURM: slurm, KUBERNETES: kubelet}, gpus.uuids)


def listen_address(text: str, port: int = DEFAULT_PORT) -> tuple[str, int]:
    """Parses HOST:PORT. As with other exporters, `:PORT` is every address; `PORT` is loopback."""
    found = re.fullmatch(r"(?:\[(.+)\]|([\w.-]*?))(?:(?::|^)(\d{1,5}))?", text, re.ASCII)
    if not found or int(found[3] or 0) > 0xFFFF or (found[2] or "").isdecimal():
        raise ValueError(f"{text!r} is not HOST:PORT, such as 0.0.0.0:{port} or [::1]:{port}")
    host = found[1] or found[2] or ("0.0.0.0" if text.startswith(":") else "127.0.0.1")
    return host, int(found[3] or port)


def exposure(address: str, has_tls: bool, has_secret: bool) -> str | None:
    """Returns a warning if other machines could read the metrics or the credentials."""
    if ipaddress.ip_address(address).is_loopback or (has_tls and has_secret):
        return None
    if has_secret:
        return "the password or token crosses the network in the clear. See --tls-cert."
    return "anyone who can reach it can read run ids, job ids and user names. See --token-file."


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
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            reason = "they must be a matching pair in PEM, with no passphrase"
        raise TelemetryError(
            f"cannot load {certificate} with the key in {key or 'it'}: {reason}."
        ) from None
    return context


def _accepted_headers(settings: Settings) -> list[str]:
    user, password = settings.text("collect.user"), settings.secret("collect.password")
    if user and not password:
        raise TelemetryError("--user needs --password-file.")
    if ":" in user or not user.isprintable():
        raise TelemetryError(f"basic authentication cannot carry the user name {user!r}.")
    pair = base64.b64encode(f"{user or 'telemetry'}:{password}".encode()).decode()
    token = settings.secret("collect.token")
    if not token.isprintable():
        raise TelemetryError(
            f"{settings.path('collect.token_file')} must hold one line: the token."
        )
    return [f"Basic {pair}"] * bool(password) + [f"Bearer {token}"] * bool(token)
