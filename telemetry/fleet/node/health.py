"""Checks this node's collector over loopback."""

import base64
import http.client
import re
import ssl
from contextlib import closing

from telemetry.errors import TelemetryError
from telemetry.fleet.node.records import CollectorStatus
from telemetry.settings import Settings

ANSWER_SECONDS = 10


def check_health(settings: Settings, address: str, port: int, systemd: bool) -> CollectorStatus:
    tls, headers = bool(settings.text("collect.tls_cert")), _authorization(settings)

    def get(path: str) -> str:
        connection = http.client.HTTPConnection(address, port, ANSWER_SECONDS)
        if tls:
            # The caller has seen our own process hold the port, and no certificate names loopback.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(
                address, port, timeout=ANSWER_SECONDS, context=context
            )
        try:
            with closing(connection):
                connection.request("GET", path, headers=headers)
                answer = connection.getresponse()
                text = answer.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise TelemetryError(
                f"the collector does not answer on port {port}: {error}."
            ) from None
        if answer.status != http.client.OK:
            raise TelemetryError(f"the collector answers {answer.status}: {text.strip()[:200]}.")
        return text

    get("/healthz")
    metrics = get("/metrics")
    version = re.search(r'^telemetry_build_info\{.*\bversion="([^"]*)"', metrics, re.M)
    down = re.findall(r'^telemetry_source_up\{.*\bsource="([^"]*)".*\} 0(?:\.0)?$', metrics, re.M)
    return CollectorStatus(
        version[1] if version else "unknown", port, tls, bool(headers), systemd, down
    )


def _authorization(settings: Settings) -> dict[str, str]:
    if password := settings.secret("collect.password"):
        pair = f"{settings.text('collect.user') or 'telemetry'}:{password}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    token = settings.secret("collect.token")
    return {"Authorization": f"Bearer {token}"} if token else {}
