"""Makes a client out of the user's settings."""

import base64
import re
from urllib.parse import unquote, urlsplit

from collectors.probe.faults import warn
from telemetry.errors import TelemetryError
from telemetry.settings import Settings
from telemetry.stores.prometheus.client import Client
from telemetry.stores.prometheus.endpoint import Endpoint
from telemetry.stores.prometheus.match import parse_match
from telemetry.text import parsing

# What comes along when the address is copied from a browser or from another tool's settings.
PASTED_ENDINGS = r"(/api/v1(/query(_range)?)?|/graph|/query|/vmui)?/*$"
SECRETS = [f"prometheus.{key}" for key in ("password", "password_file", "token", "token_file")]
MAX_TIMEOUT_SECONDS = 86_400


def connect(settings: Settings) -> Client:
    """Builds a client from the settings, after checking the URL, credentials and headers."""
    text = settings.text("prometheus.url").strip()
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
        if "@" in url.path + url.query + url.fragment:  # A password with a bare / ? or # in it.
            raise ValueError
    except ValueError:
        # It is not echoed, as it may hold a password.
        raise TelemetryError("the Prometheus URL should look like http://HOST:9090.") from None
    if url.password and settings.flags.get("prometheus.url"):
        warn("other users can see a password that is on the command line. Use --password-file.")

    # The file's secrets are for the file's server, and go to no other.
    home = str(settings.file.get("prometheus.url", text)).strip()
    trust_file = _origin(home) == _origin(text)
    settings = settings.narrowed(SECRETS, trust_file).narrowed(["prometheus.headers"], trust_file)
    if not settings.text("prometheus.password") and not settings.text("prometheus.password_file"):
        settings = settings.narrowed(["prometheus.user"], trust_file=False)
    user = unquote(url.username or "") or settings.text("prometheus.user")
    password = unquote(url.password or "") or settings.secret("prometheus.password")
    token = settings.secret("prometheus.token")
    if bool(user) != bool(password) or (user and token):
        raise TelemetryError("give Prometheus either --user and --password-file, or --token-file.")
    pair = base64.b64encode(f"{user}:{password}".encode()).decode() if user else ""
    own_headers = settings.table("prometheus.headers")
    headers = {name.title(): value for name, value in own_headers.items()}
    if pair or token:
        headers["Authorization"] = f"Basic {pair}" if pair else f"Bearer {token}"
    if tenant := settings.text("prometheus.tenant"):
        headers["X-Scope-OrgID"] = tenant
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise TelemetryError(f"the value for the header {name} must be one line of ASCII.")

    ca_file = settings.path("prometheus.ca_file")
    if ca_file and not ca_file.exists():
        raise TelemetryError(f"there is no CA file {ca_file}.")
    path = re.sub(PASTED_ENDINGS, "", url.path, count=1)
    endpoint = Endpoint(
        f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}",
        headers,
        str(ca_file) if ca_file else None,
        _timeout(settings),
        (password, pair, token, *own_headers.values()),
    )
    return Client(endpoint, parse_match(settings.text("prometheus.match")))


def _origin(url: str) -> tuple[str, str]:
    scheme, _, rest = url.lower().rpartition("://")
    return scheme or "http", rest.split("/")[0].rpartition("@")[2]


def _timeout(settings: Settings) -> float:
    try:
        seconds = parsing.seconds(settings.text("prometheus.timeout") or "30s")
    except ValueError as error:
        raise TelemetryError(f"the timeout {error}.") from None
    if not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        raise TelemetryError("the timeout must be above zero, and at most a day.")
    return seconds
