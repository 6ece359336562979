"""Finds, loads and caches the runs that the pages show, from recordings, Prometheus or both."""

import hashlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import run_folder
from dashboards.addresses import Address
from dashboards.entries import Entry, ShortDiagnosis
from dashboards.failures import describe_error
from dashboards.groups import group_sweeps, sweep_entry
from dashboards.listing import Entries, Listing
from dashboards.result_cache import ResultCache
from dashboards.views import View
from telemetry.analysis import diagnose
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import NodeState, RunSummary
from telemetry.stores.archives.store import Archives
from telemetry.stores.cache.fingerprint import CACHE, fingerprint_of
from telemetry.stores.imports.store import Imports
from telemetry.stores.lookup import Store, best_copy, current_user, find
from telemetry.stores.prometheus import Prometheus
from telemetry.stores.prometheus.cluster import NOW_SECONDS
from telemetry.stores.recordings.store import Recordings
from telemetry.stores.run_ids import run_id_in
from telemetry.sweeps.members import Members, experiments_in, run_or_sweep
from telemetry.sweeps.whole import Sweep

FRESH_SECONDS = 2.0
FIRST_SCAN_SECONDS = 1.5  # The list waits this long for a store, and then shows without it.
KEPT_RUNS = 6


@dataclass(frozen=True)
class OpenRun:
    """A diagnosed run, and where it came from."""

    view: View
    summary: RunSummary
    store: Store
    stamp: str
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Overview:
    """The list of runs, as far as it is known now."""

    runs: list[tuple[Address, Entry]]
    problems: list[str]
    is_complete: bool  # Every store has answered, or failed to.


class RunRepository:
    """The pages' only access to runs.

    `prometheus` makes a store for one owner's runs, or for all. Such a store caches its answers,
    so a new one is made for each reading.
    """

    def __init__(self, home: Path, prometheus: Callable[[str | None], Prometheus] | None) -> None:
        self.home, self._prometheus = home, prometheus
        self._local: list[Store] = [Recordings(home), Archives(home), Imports(home)]
        self._listings = [Listing(self._scan_home, self._read_local, home / CACHE / "runs.json")]
        if prometheus:
            name = hashlib.sha256(prometheus(None).identity.encode()).hexdigest()[:12]
            file = home / CACHE / f"runs-{name}.json"
            self._listings.append(Listing(self._scan_server, self._read_scraped, file))
        self._opened = ResultCache[OpenRun](KEPT_RUNS, FRESH_SECONDS)
        self._zooms = ResultCache[View](KEPT_RUNS, FRESH_SECONDS)
        self._sweeps = ResultCache[tuple[Sweep | None]](KEPT_RUNS, FRESH_SECONDS)
        self._nodes = ResultCache[list[NodeState]](1, FRESH_SECONDS)

    @property
    def has_prometheus(self) -> bool:
        return self._prometheus is not None

    def overview(self, may_wait: bool = True) -> Overview:
        deadline = time.monotonic() + FIRST_SCAN_SECONDS * may_wait
        for listing in self._listings:
            listing.entries()
        is_complete = all(
            each.scanned.wait(max(deadline - time.monotonic(), 0)) for each in self._listings
        )
        copies = defaultdict(list)
        for entry in (entry for listing in self._listings for entry in listing.entries()):
            copies[entry.run_id, entry.owner].append(entry)
        owners = Counter(run_id for run_id, _ in copies)
        runs = []
        for entry in map(_fullest, copies.values()):
            is_shared = owners[entry.run_id] > 1
            runs.append((Address(entry.run_id, entry.owner if is_shared else None), entry))
        runs = group_sweeps(runs)
        problems = [problem for listing in self._listings for problem in listing.problems]
        return Overview(sorted(runs, key=lambda run: -run[1].started), problems, is_complete)

    def open(self, address: Address, renew: bool = True) -> OpenRun:
        """Loads and diagnoses a run. Without `renew`, a cached copy of any age will do."""
        return self._opened.get(address, lambda old: self._open(address, old), renew)

    def sweep(self, address: Address) -> Sweep | None:
        """Returns the sweep at an address, or None if the address is that of a single run."""

        def read(_: object) -> tuple[Sweep | None]:
            stores = self._local
            with suppress(TelemetryError):  # Then the run's page says what is wrong.
                if not any(store.summary(address.run_id) for store in stores):
                    stores = [*stores, *self._servers(address, stores)]
                found = run_or_sweep(stores, address.run_id, partial(find, stores), address.attempt)
                if isinstance(found, Members):
                    return (found.read(),)
            return (None,)

        return self._sweeps.get(address, read)[0]

    def zoom(self, opened: OpenRun, address: Address, seconds: Span) -> View:
        """Reloads a span of the run, given in seconds since its start, and diagnoses only that."""
        whole = opened.view
        start, end = (min(max(edge, 0.0), whole.seconds.end) for edge in seconds)
        if end <= start or (start == 0 and end == whole.seconds.end):
            return whole

        def read(_: View | None) -> View:
            span = Span(whole.origin + start, whole.origin + end)
            run = opened.store.load(whole.run.run_id, whole.run.attempt, span)
            return replace(
                View.of(run), origin=whole.origin, seconds=Span(start, end), is_part=True
            )

        return self._zooms.get((address, whole.origin, start, end), read, renew=False)

    def cluster(self) -> tuple[list[NodeState], list[str]]:
        """Returns each node's state, from its collector or else a live recording, and errors."""
        nodes, problems = {}, []
        if self._prometheus:
            try:
                scraped = self._nodes.get(None, lambda _: self._server(None).cluster())
                nodes = {state.node.name: state for state in scraped}
            except Exception as error:
                problems.append(describe_error(error))
        recorded: dict[str, NodeState] = {}
        self.overview()
        for entry in (each for each in self._listings[0].entries() if each.is_live):
            try:
                run = self.open(Address(entry.run_id)).view.run
            except Exception as error:
                problems.append(describe_error(error))
                continue
            for node in run.nodes:
                others = recorded[node.name].runs if node.name in recorded else ()
                now = replace(node, span=Span(node.span.end - NOW_SECONDS, node.span.end))
                recorded[node.name] = NodeState(
                    now, (*others, (run.run_id, None)), has_collector=False
                )
        return list((recorded | nodes).values()), problems

    def _folder(self, address: Address) -> Path:
        """Returns the run's folder. An experiment has the folder of its sweep."""
        return run_folder(self.home, Recordings(self.home).split_id(address.run_id)[0])

    def _server(self, owner: str | None) -> Prometheus:
        assert self._prometheus
        return self._prometheus(owner)

    def _open(self, address: Address, old: OpenRun | None) -> OpenRun:
        seen = fingerprint_of(self._folder(address))
        stores = self._local if address.owner in (None, seen.owner) else []
        notices: tuple[str, ...] = ()
        try:
            store, summary = find([*stores, *self._servers(address, stores)], address.run_id)
        except TelemetryError as error:
            if not self._prometheus:
                raise
            try:
                store, summary = find(stores, address.run_id)
            except TelemetryError:
                raise error from None
            notices = (f"{error} This is the copy in {store.place}.",)
        is_local = store.kind != "prometheus"
        summary = replace(summary, owner=summary.owner or (seen.owner if is_local else None))
        stamp = f"{summary.run_id} {_stamp(summary)} {seen.stamp * is_local} {len(notices)}"
        if old and old.stamp == stamp:
            return old
        view = View.of(store.load(summary.run_id, address.attempt))
        return OpenRun(view, summary, store, stamp, notices)

    def _servers(self, address: Address, local: list[Store]) -> list[Store]:
        """Returns the Prometheus store to search, if there is one.

        It raises at once for a local run if the server is known to be failing, so that opening
        the run does not wait for a timeout.
        """
        if not self._prometheus:
            return []
        is_here = bool(local) and self._folder(address).exists()
        if is_here and (failure := self._listings[-1].failure):
            self._listings[-1].entries()  # It tries again, in the background.
            raise TelemetryError(failure)
        return [self._server(address.owner)]

    def _scan_home(self, _: list[str]) -> Entries:
        folders = (fingerprint_of(folder) for folder in self.home.glob("runs/*/"))
        return {
            each.folder.name: Entry(
                run_id_in(each.folder), each.owner, each.modified, "", each.stamp
            )
            for each in folders
            if each.user_id is not None
        }

    def _read_local(self, entry: Entry) -> Entry:
        return _diagnosed(entry, *find(self._local, entry.run_id))

    def _scan_server(self, problems: list[str]) -> Entries:
        return {
            f"{run.owner}/{run.run_id}": Entry(
                run.run_id, run.owner, run.started, Prometheus.kind, _stamp(run), run
            )
            for run in self._server(None).summaries(problems)
        }

    def _read_scraped(self, entry: Entry) -> Entry:
        return _diagnosed(entry, *find([self._server(entry.owner)], entry.run_id))


def _stamp(summary: RunSummary) -> str:
    return f"{summary.started} {summary.seconds} {summary.nodes} {summary.steps} {summary.state}"


def _diagnosed(entry: Entry, store: Store, summary: RunSummary) -> Entry:
    owner = summary.owner or entry.owner or current_user()
    entry = replace(entry, owner=owner, started=summary.started, kind=store.kind, summary=summary)
    if split := experiments_in(store, summary):
        members = (_diagnosed(replace(entry, run_id=s.run_id), held, s) for held, s in split.found)
        return sweep_entry(entry, list(members))
    return replace(entry, diagnosis=ShortDiagnosis.of(diagnose(store.load(summary.run_id))))


def _fullest(copies: list[Entry]) -> Entry:
    """Chooses among a run's copies in several stores, as the run's page will."""
    read = [(entry, entry.summary) for entry in copies if entry.summary]
    return best_copy(read)[0] if read else copies[0]
