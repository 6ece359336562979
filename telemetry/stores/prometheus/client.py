"""Queries Prometheus's HTTP API. Every failure is a one-line error with no secret in it."""

import math
import multiprocessing
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple, TypeVar

import numpy as np
import requests

from telemetry.errors import TelemetryError
from telemetry.models.counters import Floats
from telemetry.stores.prometheus.promql import own_labels

Key = TypeVar("Key", bound=Hashable)
CONNECT_SECONDS = 5.0
CONCURRENT_QUERIES = 4
HINTS = {
    401: "Give --user with --password-file, or --token-file, and --tenant if it has tenants.",
    403: "Check the credentials and --tenant.",
    404: "Check the URL's path prefix, such as /prometheus or /select/0/prometheus.",
    422: "Ask for less with a later --start.",
    503: "Try again, or ask for less with a later --start.",
}
# Thanos would give partial answers, and VictoriaMetrics would shift the times to suit its cache.
STRICT = {"partial_response": "false", "nocache": "1"}


class Grid(NamedTuple):
    """The evenly spaced times of a range query, in whole seconds by the server's clock."""

    start: int
    step: int
    points: int

    @classmethod
    def over(cls, start: float, end: float, most_points: int) -> "Grid":
        """Returns a grid that covers a span. Keep `most_points` below Prometheus's 11,000."""
        seconds = max(end - start, 1)
        step = math.ceil(seconds / (most_points - 1))
        steps = math.ceil(seconds / step)
        return cls(math.floor(end) - steps * step, step, steps + 1)

    @property
    def times(self) -> Floats:
        return self.start + self.step * np.arange(self.points, dtype=float)


class ResultSeries(NamedTuple):
    labels: dict[str, str]
    values: Floats  # One for each point that was asked for, and NaN where there is none.


@dataclass(repr=False)
class Client:
    url: str  # Without credentials.
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    timeout_seconds: float = 30.0
    secrets: tuple[str, ...] = ()
    warnings: set[str] = field(default_factory=set)  # The server's, about partial results.

    def now(self) -> float:
        """Returns the server's current time."""
        found = self.at({"now": "vector(time())"}, None)["now"]
        if not found:
            raise self._error("gave an answer that is not Prometheus's.")
        return float(found[0].values[0])

    def at(self, queries: Mapping[Key, str], time: float | None) -> dict[Key, list[ResultSeries]]:
        """Runs instant queries at one time, or at the server's present if that is None."""
        when = {} if time is None else {"time": f"{time:.3f}"}
        return self._all(
            queries, "query", when, lambda found: np.array([[float(s["value"][1])] for s in found])
        )

    def over(self, queries: Mapping[Key, str], grid: Grid) -> dict[Key, list[ResultSeries]]:
        """Runs range queries. Each series has a value, or NaN, for every point of the grid."""

        def on_grid(found: list[Any]) -> Floats:
            pairs = [series["values"] for series in found]
            rows = np.repeat(np.arange(len(found)), list(map(len, pairs)))
            numbers = map(float, chain.from_iterable(chain.from_iterable(pairs)))
            times, values = np.fromiter(numbers, float).reshape(len(rows), 2).T
            places = np.rint((times - grid.start) / grid.step).astype(int)
            inside = (places >= 0) & (places < grid.points) & np.isfinite(values)
            filled = np.full((len(found), grid.points), np.nan)
            filled[rows[inside], places[inside]] = values[inside]
            return filled

        when = {"start": str(grid.start), "end": f"{grid.times[-1]:.0f}", "step": str(grid.step)}
        return self._all(queries, "query_range", when, on_grid)

    def _all(
        self,
        queries: Mapping[Key, str],
        route: str,
        when: dict[str, str],
        rows_of: Callable[[list[Any]], Floats],
    ) -> dict[Key, list[ResultSeries]]:
        def ask(query: str) -> list[ResultSeries]:
            body = self._post(route, {"query": query, **when, **STRICT})
            merged: dict[frozenset[tuple[str, str]], Floats] = {}
            try:
                found = body["data"]["result"] or []
                for series, values in zip(found, rows_of(found) if found else (), strict=True):
                    key = frozenset(own_labels(series["metric"]).items())
                    merged[key] = np.fmax(values, merged[key]) if key in merged else values
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                raise self._error("gave an answer that is not Prometheus's.") from None
            return [ResultSeries(dict(key), values) for key, values in merged.items()]

        # Its threads are daemons, so a server that answers drop by drop cannot hold up our exit.
        with ThreadPool(CONCURRENT_QUERIES) as pool:
            answers = pool.imap(ask, queries.values())
            try:
                return {key: answers.next(self.timeout_seconds) for key in queries}
            except multiprocessing.TimeoutError:
                raise self._too_slow() from None

    def _post(self, route: str, form: dict[str, str]) -> Any:
        try:
            response = requests.post(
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
            raise self._too_slow() from None
        except requests.exceptions.SSLError as error:
            hint = "Give its authority with --ca-file, and check that it speaks HTTPS."
            raise self._error(f"failed the TLS check: {_root_cause(error)}. {hint}") from None
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be reached: {_root_cause(error)}.") from None
        try:
            body = dict(response.json())
        except (ValueError, TypeError):
            body = {}
        if response.status_code != requests.codes.ok or body.get("status") != "success":
            raise self._http_error(response, body)
        partial = ["a storage node did not answer"] * bool(body.get("isPartial"))
        self.warnings.update(map(self._redact, [*(body.get("warnings") or ()), *partial]))
        return body

    def _http_error(self, response: requests.Response, body: dict[str, Any]) -> TelemetryError:
        if response.is_redirect:
            target = response.headers["Location"].split("?")[0]
            return self._error(f"redirects to {self._redact(target)}. Use its own URL, or a token.")
        if response.ok and "error" not in body:
            return self._error(f"gave an answer that is not Prometheus's. {HINTS[404]}")
        is_plain = response.headers.get("Content-Type", "").startswith("text/plain")
        message = self._redact(body.get("error") or response.text * is_plain or response.reason)
        hint = HINTS.get(response.status_code, "")
        return self._error(f"refused with {response.status_code}: {message.rstrip('.')}. {hint}")

    def _too_slow(self) -> TelemetryError:
        return self._error(f"did not answer within {self.timeout_seconds:g} s. See --timeout.")

    def _redact(self, message: object) -> str:
        """Makes a server's message safe to print: one short line, with our secrets masked."""
        text = str(message)
        for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:200]

    def _error(self, what: str) -> TelemetryError:
        return TelemetryError(f"Prometheus at {self.url} {what}".rstrip())


def _root_cause(error: BaseException) -> str:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    if not isinstance(error, OSError) or isinstance(error, requests.RequestException):
        return type(error).__name__  # Its text may quote a header or a proxy's URL.
    return re.sub(r"\[SSL.*?\] | \(_ssl.c:\d+\)", "", error.strerror or str(error)).rstrip(".")
