"""Prometheus as a store that cannot hold up a page: every question to it is a background call."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from dashboards.background import BackgroundCall
from dashboards.heartbeat import BRIEF_SECONDS, Connect, Heartbeat
from dashboards.server_catalog import ServerCatalog
from telemetry.models.counters import Span
from telemetry.models.run import Run, RunSummary
from telemetry.stores.lookup import current_user
from telemetry.stores.prometheus import Prometheus

KEPT_LOOKUPS = 1024
Search = Callable[[Prometheus, str], RunSummary | None]


class _Lookup(NamedTuple):
    store: Prometheus  # It remembers what it found, and loads the run with no new search.
    summary: RunSummary | None


class SharedServer:
    """What all pages share of one Prometheus."""

    def __init__(self, connect: Connect) -> None:
        self.connect = connect
        self.heartbeat, self.catalog = Heartbeat(connect), ServerCatalog(connect)
        self.runs = BackgroundCall(lambda: self.catalog.update([]))
        self.lookup = lru_cache(KEPT_LOOKUPS)(self._new_lookup)

    def store(self, owner: str | None, is_optional: bool) -> "ServerStore":
        """Returns a store for one search. If it `is_optional`, the search waits only briefly."""
        return ServerStore(
            self, owner, time.monotonic() + BRIEF_SECONDS if is_optional else math.inf
        )

    def _new_lookup(
        self, search: Search, run_id: str, owner: str | None
    ) -> BackgroundCall[_Lookup]:
        def look_up() -> _Lookup:
            store = self.connect(owner)
            return _Lookup(store, search(store, run_id))

        return BackgroundCall(look_up)


@dataclass(frozen=True)
class ServerStore:
    """One owner's runs, or everyone's. It raises where it would wait too long."""

    server: SharedServer
    owner: str | None
    deadline: float  # Of searches, by `time.monotonic`.
    kind = Prometheus.kind

    @property
    def place(self) -> str:
        return self.server.catalog.place

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        runs = self.server.heartbeat.result(self.server.runs, self.deadline)
        wanted = (each for each in runs if self.owner in (None, each.owner))
        return sorted(wanted, key=lambda each: -each.started)

    def run_ids(self) -> list[str]:
        user = current_user()
        runs = sorted(self.summaries([]), key=lambda each: each.owner != user)
        return list(dict.fromkeys(each.run_id for each in runs))

    def summary(self, run_id: str) -> RunSummary | None:
        return self._look_up(Prometheus.summary, run_id)

    def exported_job(self, run_id: str) -> RunSummary | None:
        return self._look_up(Prometheus.exported_job, run_id)

    def exported_jobs(self) -> list[RunSummary]:
        return []  # They are too costly to list here.

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        found = self.server.lookup(Prometheus.summary, run_id, self.owner).last
        store = found.value.store if found else self.server.connect(self.owner)
        loading = BackgroundCall(lambda: store.load(run_id, attempt, part))
        return self.server.heartbeat.result(loading)

    def _look_up(self, search: Search, run_id: str) -> RunSummary | None:
        lookup = self.server.lookup(search, run_id, self.owner)
        return self.server.heartbeat.result(lookup, self.deadline).summary
