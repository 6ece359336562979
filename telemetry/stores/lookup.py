"""Finds a run among several stores."""

import difflib
import getpass
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar, runtime_checkable

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.models.counters import Span
from telemetry.models.run import Run, RunSummary
from telemetry.text.units import listed

LATEST = "latest"


class HasKind(Protocol):
    @property
    def kind(self) -> str: ...


C = TypeVar("C", bound=HasKind)


class Store(HasKind, Protocol):
    """A place that holds runs: recordings, imports, archives or Prometheus."""

    @property
    def place(self) -> str:
        """Where the store looks for runs, as text for a message."""

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        """Lists the runs, newest first. Errors for unreadable runs are added to `problems`."""

    def run_ids(self) -> list[str]:
        """Lists the run ids, starting with the one that `latest` stands for."""

    def summary(self, run_id: str) -> RunSummary | None: ...

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        """Reads an attempt of a run, by default the newest.

        With `part`, only that time span is returned, and a large run may come in more detail.
        """


@runtime_checkable
class HoldsImports(Protocol):
    def joined_to(self, store: Store, run_id: str) -> Store: ...


@runtime_checkable
class KnowsExportedJobs(Protocol):
    """A store that can also read Slurm jobs that no collector has seen, as a last resort."""

    def exported_job(self, run_id: str) -> RunSummary | None: ...

    def exported_jobs(self) -> list[RunSummary]: ...


@dataclass(frozen=True)
class StoreWithImports:
    """Another store, with the files that were imported under one run's id added to that run."""

    store: Store
    add_to: Callable[[Run], Run]

    @property
    def kind(self) -> str:
        return self.store.kind

    @property
    def place(self) -> str:
        return self.store.place

    def summaries(self, problems: list[str]) -> list[RunSummary]:
        return self.store.summaries(problems)

    def run_ids(self) -> list[str]:
        return self.store.run_ids()

    def summary(self, run_id: str) -> RunSummary | None:
        summary = self.store.summary(run_id)
        if summary is None or summary.steps:
            return summary
        return replace(summary, steps=int(max(self.load(run_id).windows["step"], default=0)))

    def load(self, run_id: str, attempt: int | None = None, part: Span | None = None) -> Run:
        whole = self.add_to(self.store.load(run_id, attempt))
        if part is None:
            return whole
        cut, detailed = whole.during(part), self.store.load(run_id, attempt, part)
        if detailed.windows.empty:
            return cut
        return replace(self.add_to(detailed), curves=cut.curves, given=cut.given)


def with_imports(
    stores: Sequence[Store], found: tuple[Store, RunSummary]
) -> tuple[Store, RunSummary]:
    """Returns a run's store and summary, with any files that were imported into the run."""
    store, summary = found
    for imports in stores:
        if isinstance(imports, HoldsImports) and summary.owner in (None, current_user()):
            store = imports.joined_to(store, summary.run_id)
    return found if store is found[0] else (store, store.summary(summary.run_id) or summary)


def current_user() -> str:
    """Returns the current user's name, or "" if there is none."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""


def best_copy(copies: Sequence[tuple[C, RunSummary]]) -> tuple[C, RunSummary]:
    """Picks the best of a run's copies: that of the newest attempt with the most nodes.

    The first store wins a tie.
    """
    # Another user's run is the same one only if it ran at the same time, under another login.
    own = [run for _, run in copies if run.owner in (None, current_user())]
    copies = [
        (store, run)
        for store, run in copies
        if not own or any(abs(run.started - each.started) <= each.seconds for each in own)
    ]
    newest = max(summary.started for _, summary in copies)
    current = [(store, run) for store, run in copies if run.started + run.seconds >= newest]
    # An archive of a run under way lacks its later steps.
    current.sort(key=lambda pair: (pair[0].kind, pair[1].state) == ("archive", "running"))
    return max(current, key=lambda pair: pair[1].nodes)


def find(stores: Sequence[Store], run_id: str) -> tuple[Store, RunSummary]:
    """Returns the store with the best copy of a run, and its summary.

    It accepts `latest`, and a Slurm job's id for the longest run that is named after that job.
    """

    def copies(its_id: str) -> list[tuple[Store, RunSummary]]:
        return [(store, summary) for store in stores if (summary := store.summary(its_id))]

    if found := copies(run_id):
        return with_imports(stores, best_copy(found))
    known = [store.run_ids() for store in stores]
    if run_id == LATEST:
        newest = [best_copy(found) for ids in known if ids and (found := copies(ids[0]))]
        if newest:
            return with_imports(stores, max(newest, key=lambda pair: pair[1].started))
    of_job = [
        found for ids in known for each in _runs_of_job(run_id, ids) if (found := copies(each))
    ]
    if of_job:
        return with_imports(stores, max(map(best_copy, of_job), key=lambda pair: pair[1].seconds))
    for store in stores:
        if isinstance(store, KnowsExportedJobs) and (summary := store.exported_job(run_id)):
            return store, summary
    place = " or ".join(dict.fromkeys(store.place for store in stores))
    hint = _hint(run_id, list(dict.fromkeys(each for ids in known for each in ids)))
    raise TelemetryError(f"there is no run {run_id!r} in {place}. {hint}")


def _runs_of_job(job: str, known: list[str]) -> list[str]:
    """Returns the runs that `telemetry run` named after a Slurm job, such as `lab-48213.0`."""
    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", job):
        return []
    return [each for each in known if re.fullmatch(rf"[a-zA-Z][\w-]*?-{job}([.-].+)?", each)]


def _hint(run_id: str, known: list[str]) -> str:
    by_folded = {other.casefold(): other for other in known}
    folded = run_id.casefold()
    near = [other for other in by_folded if folded in other]
    near += [other for other in difflib.get_close_matches(folded, by_folded) if other not in near]
    if near:
        return f"Did you mean {listed([by_folded[other] for other in near], 5)}?"
    if known:
        return f"The newest are {', '.join(known[:5])}; `telemetry runs` lists them all."
    return "Record one with `telemetry run -- COMMAND`."
