"""Sends requests to Prometheus's HTTP API. Every failure is a one-line error with no secret."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from telemetry.errors import TelemetryError
from telemetry.stores.prometheus.retries import BUSY_STATUSES, RetryWithin

CONNECT_SECONDS = 5.0
MAX_MESSAGE_LENGTH = 400
QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
# Thanos would give partial answers, and VictoriaMetrics would shift the times to suit its cache.
STRICT = {"partial_response": "false", "nocache": "1"}
HINTS = {
    401: "Give --user with --password-file, or --token-file, and --tenant if it has tenants.",
    403: "Check the credentials and --tenant.",
    404: "Check the URL's path prefix, such as /prometheus or /select/0/prometheus.",
    **dict.fromkeys(BUSY_STATUSES, "Try again later."),
}
SIGV4_HINT = (
    "Amazon's managed Prometheus takes only requests that are signed with SigV4. Run "
    "aws-sigv4-proxy with a role that may query it, and give the proxy's URL."
)
# How Prometheus, Thanos, Mimir and VictoriaMetrics say that a query reads too much.
TOO_MUCH = re.compile(
    r"too many (samples|points|series|timeseries)|not enough memory|timed out|timeout"
    r"|(exceed|max).*(samples|series|chunks)|(samples|series|chunks|time range).*exceed",
    re.IGNORECASE,
)
TOO_LONG_STATUSES = (413, 414)  # Of proxies.
STATED_LENGTH = re.compile(r"maxQueryLen=(\d{1,9})\b")  # VictoriaMetrics's, 16 KiB by default.


class QueryTooLongError(TelemetryError):
    """The server refused a query for its length. `Endpoint.max_query_bytes` is now below that."""


@dataclass(repr=False)
class Endpoint:
    """One server, as one user reaches it. Several threads may use it at once."""

    url: str  # Without credentials.
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    timeout_seconds: float = 30.0
    secrets: tuple[str, ...] = ()
    warnings: set[str] = field(default_factory=set)  # About answers that may be partial.
    max_query_bytes: float = math.inf  # As far as its refusals have shown.
    _takes_strict: bool = True

    def post(self, route: str, form: dict[str, str]) -> Any:
        """Returns the body of a successful answer."""
        is_strict = self._takes_strict
        response = self._send(route, form | STRICT if is_strict else form)
        if is_strict and response.status_code == requests.codes.bad_request:
            # Google's managed Prometheus refuses every parameter that it does not know.
            response = self._send(route, form)
            if response.ok:
                self._takes_strict = False
        try:
            body = dict(response.json())
        except (ValueError, TypeError):
            body = {}
        if response.status_code != requests.codes.ok or body.get("status") != "success":
            error = self._http_error(response, body)
            stated, length = STATED_LENGTH.search(response.text), len(form["query"].encode())
            if stated or response.status_code in TOO_LONG_STATUSES:
                most = min(int(stated[1]), length - 1) if stated else length // 2
                self.max_query_bytes = min(self.max_query_bytes, most)
                raise QueryTooLongError(*error.args)
            raise error
        partial = ["a storage node did not answer"] * bool(body.get("isPartial"))
        self.warnings.update([*map(self._redact, body.get("warnings") or ()), *partial])
        return body

    def error(self, what: str) -> TelemetryError:
        return TelemetryError(f"Prometheus at {self.url} {what}".rstrip())

    def too_slow(self) -> TelemetryError:
        return self.error(f"did not answer within {self.timeout_seconds:g} s. See --timeout.")

    def _send(self, route: str, form: dict[str, str]) -> requests.Response:
        try:
            with requests.Session() as session:
                adapter = HTTPAdapter(max_retries=RetryWithin.seconds(self.timeout_seconds))
                for scheme in ("http://", "https://"):
                    session.mount(scheme, adapter)
                return session.post(
                    f"{self.url}/api/v1/{route}",
                    data=form,
                    headers=self.headers,
                    # Given any, requests leaves our Authorization header alone and .netrc unread.
                    auth=(lambda request: request) if "Authorization" in self.headers else None,
                    verify=self.ca_file or True,
                    timeout=(min(CONNECT_SECONDS, self.timeout_seconds), self.timeout_seconds),
                    allow_redirects=False,  # They would carry the headers to another host.
                )
        except requests.exceptions.ReadTimeout:
            raise self.too_slow() from None
        except requests.exceptions.SSLError as error:
            hint = "Give its authority with --ca-file, and check that it speaks HTTPS."
            raise self.error(f"failed the TLS check: {_root_cause(error)}. {hint}") from None
        except (OSError, ValueError) as error:
            raise self.error(f"cannot be reached: {_root_cause(error)}.") from None

    def _http_error(self, response: requests.Response, body: dict[str, Any]) -> TelemetryError:
        if response.is_redirect:
            target = response.headers["Location"].split("?")[0]
            return self.error(f"redirects to {self._redact(target)}. Use its own URL, or a token.")
        if response.ok and "error" not in body:
            return self.error(f"gave an answer that is not Prometheus's. {HINTS[404]}")
        reason = self._redact(_reason(response, body)).rstrip(".")
        hint = self._hint(response, reason)
        return self.error(f"refused with {response.status_code}: {reason}. {hint}")

    def _hint(self, response: requests.Response, reason: str) -> str:
        is_amazons = "x-amzn-RequestId" in response.headers or "aps-workspaces." in self.url
        if is_amazons and response.status_code == requests.codes.forbidden:
            return SIGV4_HINT
        if wait := response.headers.get("Retry-After"):
            return (
                f"Its Retry-After is {self._redact(wait)}. Try again then, or give a --timeout "
                "that leaves time to wait."
            )
        if TOO_MUCH.search(reason):
            return "Ask for less with a later --start."
        return HINTS.get(response.status_code, "")

    def _redact(self, message: object) -> str:
        """Makes a server's message safe to print: one short line, with our secrets masked."""
        text = str(message)
        for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        # Servers quote the query first, and give their reason last.
        if len(text) > MAX_MESSAGE_LENGTH:
            text = QUOTED.sub(lambda found: '"..."' if "{" in found[0] else found[0], text)
        if len(text) <= MAX_MESSAGE_LENGTH:
            return text
        start = MAX_MESSAGE_LENGTH // 4
        return f"{text[:start].strip()} ... {text[start - MAX_MESSAGE_LENGTH :].strip()}"


def _reason(response: requests.Response, body: dict[str, Any]) -> object:
    """Returns the server's own words, from where Prometheus, Google or Amazon puts them."""
    error = body.get("error")
    is_plain = response.headers.get("Content-Type", "").startswith("text/plain")
    return (
        (error.get("message") if isinstance(error, dict) else error)
        or body.get("message")
        or response.text * is_plain
        or response.reason
    )


def _root_cause(error: BaseException) -> str:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    if not isinstance(error, OSError) or isinstance(error, requests.RequestException):
        return type(error).__name__  # Its text may quote a header or a proxy's URL.
    return re.sub(r"\[SSL.*?\] | \(_ssl.c:\d+\)", "", error.strerror or str(error)).rstrip(".")
