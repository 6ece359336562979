"""Finds, loads and caches the runs that the pages show, from recordings, Prometheus or both."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dashboards.addresses import Address
from dashboards.cluster_nodes import ClusterNodes
from dashboards.entries import Entry, ShortDiagnosis
from dashboards.failures import UNKNOWN_STATE, describe_age, describe_error
from dashboards.groups import group_sweeps, sweep_entry
from dashboards.heartbeat import Connect
from dashboards.listing import Entries, Listing
from dashboards.result_cache import ResultCache
from dashboards.run_search import RunSearch
from dashboards.server_catalog import MAX_LISTED_JOBS, with_newest_jobs
from dashboards.server_store import SharedServer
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
from telemetry.stores.recordings.store import Recordings
from telemetry.stores.run_ids import run_id_in
from telemetry.sweeps.members import experiments_in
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
    data_stamp: str  # Changes whenever the run's data does.
    read_at: float  # By `time.time`.
    notices: tuple[str, ...] = ()  # While there are any, it may change though it has ended.

    @property
    def stamp(self) -> str:
        """Changes whenever the run's page would."""
        return " ".join((self.data_stamp, *self.notices))

    def out_of_date(self, failure: str) -> "OpenRun":
        """Returns the run as it is shown while it cannot be read again."""
        if self.summary.state not in ("running", UNKNOWN_STATE):
            return replace(self, notices=(f"{failure} This is the last seen.",))
        said = f"{failure} {describe_age('These figures', self.read_at)}"
        return replace(self, summary=replace(self.summary, state=UNKNOWN_STATE), notices=(said,))


@dataclass(frozen=True)
class Overview:
    """The list of runs, as far as it is known now."""

    runs: list[tuple[Address, Entry]]
    problems: list[str]
    is_complete: bool  # Every store has answered, or failed to.
    notes: tuple[str, ...] = ()  # What the list leaves out.


class RunRepository:
    """The pages' only access to runs.

    `prometheus` makes a store for one owner's runs, or for all. Such a store caches its answers,
    so a new one is made for each reading.
    """

    def __init__(self, home: Path, prometheus: Connect | None) -> None:
        self.home, self._server = home, SharedServer(prometheus) if prometheus else None
        self._local: list[Store] = [Recordings(home), Archives(home), Imports(home)]
        file = home / CACHE / "runs.json"
        self._listings = [Listing(str(home), self._scan_home, self._read_local, file)]
        if server := self._server:
            file = home / CACHE / f"runs-{server.connect(None).cache_name}.json"
            scan, read = partial(self._scan_server, server), partial(_read_scraped, server)
            self._listings.append(Listing("Prometheus", scan, read, file, self.server_failure))
        self._search = RunSearch(home, self._local, self._server)
        self._unlisted_jobs = 0
        self._opened = ResultCache[OpenRun](KEPT_RUNS, FRESH_SECONDS)
        self._zooms = ResultCache[View](KEPT_RUNS, FRESH_SECONDS)
        self._sweeps = ResultCache[Sweep](KEPT_RUNS, FRESH_SECONDS)
        self._nodes = ClusterNodes(home, self._server)

    @property
    def has_prometheus(self) -> bool:
        return self._server is not None

    def server_failure(self) -> str | None:
        """Says why Prometheus cannot be used now, if it cannot. It never waits."""
        return self._server.heartbeat.failure() if self._server else None

    def overview(self, may_wait: bool = True) -> Overview:
        deadline = time.monotonic() + FIRST_SCAN_SECONDS * may_wait
        for listing in self._listings:
            listing.renew()
        is_complete = all(listing.wait(deadline) for listing in self._listings)
        copies, owners, problems = defaultdict(list), defaultdict(set), []
        for entries, own_problems in (listing.known() for listing in self._listings):
            problems += own_problems
            for entry in entries:
                copies[entry.run_id, entry.owner].append(entry)
                owners[_first_name(entry)].add(entry.owner)
        runs = []
        for entry in map(_fullest, copies.values()):
            is_shared = len(owners[_first_name(entry)]) > 1
            runs.append((Address(entry.run_id, entry.owner if is_shared else None), entry))
        runs = sorted(group_sweeps(runs), key=lambda run: -run[1].started)
        return Overview(runs, problems, is_complete, _describe_unlisted(self._unlisted_jobs))

    def open(self, address: Address, renew: bool = True) -> OpenRun:
        """Loads and diagnoses a run. Without `renew`, a cached copy of any age will do."""
        return self._opened.get(address, lambda old: self._open(address, old), renew)

    def sweep(self, address: Address) -> Sweep | None:
        """Returns the sweep at an address, or None if the address is that of a single run.

        It raises if the sweep was read before, and cannot be now.
        """
        try:
            members = self._search.members(address)
            return self._sweeps.get(address, lambda _: members.read()) if members else None
        except TelemetryError:
            if address in self._sweeps:
                raise
            return None  # Then the run's page says what is wrong.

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
        """Returns each node's state, from its collector or a live recording, and the problems."""
        return self._nodes.read()

    def _open(self, address: Address, old: OpenRun | None) -> OpenRun:
        """Reads the best copy of a run. Without Prometheus, that is a local or an earlier one."""
        stores, owners = self._search.stores(address)
        try:
            return self._read(address, stores, old)
        except (TelemetryError, OSError) as error:
            if owners and self._server:
                said = f"{error} This is the copy in {self.home}."
                return self._read(address, self._local, old, (said,))
            if old is None:
                raise
            return old.out_of_date(describe_error(error))

    def _read(
        self,
        address: Address,
        stores: list[Store],
        old: OpenRun | None,
        notices: tuple[str, ...] = (),
    ) -> OpenRun:
        seen = self._search.fingerprint(address.run_id)
        store, summary = find(stores, address.run_id)
        is_local = store.kind != Prometheus.kind
        summary = replace(summary, owner=summary.owner or (seen.owner if is_local else None))
        data = f"{summary.run_id} {_stamp(summary)} {seen.stamp * is_local}"
        if old and old.data_stamp == data:
            view = old.view
        else:
            view = View.of(store.load(summary.run_id, address.attempt))
        return OpenRun(view, summary, store, data, time.time(), notices)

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

    def _scan_server(self, server: SharedServer, problems: list[str]) -> Entries:
        runs = server.catalog.update(problems)
        listed = with_newest_jobs(runs)
        self._unlisted_jobs = len(runs) - len(listed)
        return {
            f"{run.owner}/{run.run_id}": Entry(
                run.run_id, run.owner, run.started, Prometheus.kind, _stamp(run), run
            )
            for run in listed
        }


def _read_scraped(server: SharedServer, entry: Entry) -> Entry:
    try:
        return _diagnosed(entry, *find([server.connect(entry.owner)], entry.run_id))
    except TelemetryError:
        server.heartbeat.beat_now()
        raise


def _describe_unlisted(jobs: int) -> tuple[str, ...]:
    said = (
        f"Of {jobs + MAX_LISTED_JOBS:,} Slurm jobs and pods, only {MAX_LISTED_JOBS:,} are listed: "
        "running ones first, then the newest. The Report page covers them all, and `?run=JOB_ID` "
        "in the address opens any."
    )
    return (said,) if jobs else ()


def _first_name(entry: Entry) -> str:
    """Returns the id up to its first slash, which a sweep has in common with its experiments."""
    return entry.run_id.partition("/")[0]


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
