"""Finds a sweep's experiments, and reads them one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.models.changes import Scenario
from telemetry.models.run import Run, RunSummary
from telemetry.stores.lookup import Store, StoreWithImports, best_copy, with_imports
from telemetry.stores.recordings.store import Recordings
from telemetry.sweeps.experiments import Experiment
from telemetry.sweeps.whole import Sweep

Found = tuple[Store, RunSummary]


def sweep_name(run_id: str) -> str:
    """Returns the part of a run's id before its last slash, or an empty string."""
    name, _, own = run_id.rpartition("/")
    return name if own else ""


def together(name: str, members: Sequence[RunSummary]) -> RunSummary:
    """Sums up runs that were wrapped one by one as one sweep, for a list."""
    started, states = min(each.started for each in members), {each.state for each in members}
    return RunSummary(
        run_id=name,
        started=started,
        seconds=max(each.started + each.seconds for each in members) - started,
        nodes=max(each.nodes for each in members),
        steps=sum(each.steps for each in members),
        attempts=max(each.attempts for each in members),
        state="running" if "running" in states else max(members, key=lambda m: m.started).state,
        owner=members[0].owner,
        experiments=len(members),
    )


@dataclass(frozen=True)
class Members:
    name: str
    found: tuple[Found, ...]
    problems: tuple[str, ...] = ()
    attempt: int | None = None
    whole: RunSummary | None = None  # The run that holds them, if one does.

    def read(
        self, what_if: Sequence[Scenario] = (), prepared: Callable[[Run], Run] = lambda run: run
    ) -> Sweep:
        """Diagnoses each experiment. One that cannot be read is named, and the rest go on."""
        experiments, problems = [], list(self.problems)
        for store, listed in self.found:
            try:
                attempt = listed.attempts if self.whole else self.attempt
                run = prepared(store.load(listed.run_id, attempt))
                experiments.append(Experiment.of(run, listed, what_if))
            except TelemetryError as error:
                problems.append(str(error))
        if not experiments:
            raise TelemetryError(problems[0])
        experiments.sort(key=lambda each: each.span)
        sweep = Sweep(self.name, tuple(experiments), tuple(problems), bool(what_if))
        if not (whole := self.whole):
            return sweep
        attempt = self.attempt or whole.attempts
        seconds = whole.seconds if attempt == whole.attempts else 0.0
        return replace(sweep, wrapped_seconds=seconds, attempts=(attempt, whole.attempts))


def run_or_sweep(
    stores: Sequence[Store], run_id: str, find: Callable[[str], Found], attempt: int | None = None
) -> Found | Members:
    """Finds the run or sweep that an id names. A run with steps wins, unless the id ends in /."""
    try:
        store, listed = find(run_id)
    except TelemetryError:
        name = run_id.removesuffix("/")
        if members := _named(stores, name, attempt):
            return members
        if name in ("", run_id):
            raise
        store, listed = find(name)
    if split := experiments_in(store, listed, attempt):
        return split
    return (
        (store, listed)
        if listed.steps or listed.scheduler
        else _named(stores, listed.run_id, attempt) or (store, listed)
    )


def experiments_in(store: Store, listed: RunSummary, attempt: int | None = None) -> Members | None:
    """Returns the experiments that one wrapper recorded, or None if there are none."""
    recordings = store.store if isinstance(store, StoreWithImports) else store
    if not isinstance(recordings, Recordings) or not (listed.experiments or attempt):
        return None
    if recordings.split_id(listed.run_id)[1]:
        return None
    held = recordings.with_run_open(listed.run_id)
    source = replace(store, store=held) if isinstance(store, StoreWithImports) else held
    found = tuple((source, each) for each in held.experiments(listed.run_id, attempt))
    return Members(listed.run_id, found, attempt=attempt, whole=listed) if found else None


def _named(stores: Sequence[Store], name: str, attempt: int | None) -> Members | None:
    copies: dict[str, list[Found]] = {}
    problems = []
    for store in stores:
        with suppress(TelemetryError):  # A server that is down has been reported already.
            for run_id in (each for each in store.run_ids() if name and sweep_name(each) == name):
                try:
                    if listed := store.summary(run_id):
                        copies.setdefault(run_id, []).append((store, listed))
                except TelemetryError as error:
                    problems.append(str(error))
    found = tuple(with_imports(stores, best_copy(each)) for each in copies.values())
    return Members(name, found, tuple(problems), attempt) if found else None
