"""Turns the flags that choose a run into that run."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from collectors.probe.faults import warn
from collectors.storage.recording import default_home
from telemetry.cli.import_options import stated_facts
from telemetry.errors import TelemetryError
from telemetry.models.run import Run, RunSummary
from telemetry.stores.archives.store import Archives
from telemetry.stores.imports.stated_facts import with_facts
from telemetry.stores.imports.store import Imports
from telemetry.stores.lookup import Store, current_user, find
from telemetry.stores.recordings.store import Recordings
from telemetry.sweeps.members import Members, run_or_sweep
from telemetry.text.hosts import expand_hosts
from telemetry.text.report import printable
from telemetry.text.units import listed

if TYPE_CHECKING:
    from telemetry.stores.prometheus import Prometheus

MOST_NODES = 4096


def local_stores(home: Path | None = None) -> list[Store]:
    return [store(home or default_home()) for store in (Recordings, Archives, Imports)]


def prometheus(options: argparse.Namespace) -> "Prometheus":
    if not options.settings.text("prometheus.url"):
        options.usage_error("give --prometheus URL, or set it once in the settings file")
    from telemetry.stores.prometheus import Prometheus

    return Prometheus(options.settings, options.start, vars(options).get("owner"))


def stores(options: argparse.Namespace) -> list[Store]:
    """Returns the stores to search.

    With `--prometheus` or `--owner`, that is the server alone. A server that is named only in the
    settings is searched in addition to the local stores.
    """
    if options.settings.flags.get("prometheus.url") or vars(options).get("owner"):
        return [prometheus(options)]
    configured = options.settings.text("prometheus.url")
    return [
        *local_stores(options.settings.path("home")),
        *([prometheus(options)] if configured else []),
    ]


def chosen_run(options: argparse.Namespace, among: list[Store]) -> tuple[Run, RunSummary]:
    if _names_pods(options) or _names_nodes(options):
        run = _run_of_pods(options) if _names_pods(options) else _unwrapped_run(options)
        span = run.nodes[0].span
        summary = RunSummary(run.run_id, span.start, span.seconds, len(run.nodes), 0, 1, "finished")
    else:
        store, summary = found_run(among, _run_id(options))
        run = _loaded(options, store, summary)
    if options.name == "archive" and options.link_rate:  # An archive keeps only what was measured.
        run = run.with_link_rate(options.link_rate)
    return as_stated(options, run), summary


def chosen_run_or_sweep(options: argparse.Namespace, among: list[Store]) -> Run | Members:
    if _names_pods(options) or _names_nodes(options):
        return chosen_run(options, among)[0]
    found = run_or_sweep(among, _run_id(options), partial(found_run, among), options.attempt)
    return found if isinstance(found, Members) else as_stated(options, _loaded(options, *found))


def chosen_single_run(options: argparse.Namespace, among: list[Store]) -> Run:
    if _names_pods(options) or _names_nodes(options):
        return chosen_run(options, among)[0]
    found = found_single_run(among, _run_id(options), options.attempt)
    return as_stated(options, _loaded(options, *found))


def found_single_run(
    among: list[Store], run_id: str, attempt: int | None
) -> tuple[Store, RunSummary]:
    """Finds a run, and refuses a sweep."""
    found = run_or_sweep(among, run_id, partial(found_run, among), attempt)
    if isinstance(found, Members):
        names = listed([summary.run_id for _, summary in found.found], 3)
        raise TelemetryError(printable(f"{found.name} is a sweep. Choose one of {names}."))
    return found


def as_stated(options: argparse.Namespace, run: Run) -> Run:
    """Adds the facts that the user gave as flags, such as `--link-rate`, to a run."""
    nodes = None if options.nodes is None or _names_nodes(options) else int(options.nodes)
    return with_facts(run, stated_facts(options, nodes))


def _names_pods(options: argparse.Namespace) -> bool:
    return options.pod is not None or options.namespace is not None


def _names_nodes(options: argparse.Namespace) -> bool:
    """Returns whether `--nodes` lists host names. After a run id, a number is a count of nodes."""
    is_count = options.run_id and not options.start and (options.nodes or "").isdecimal()
    if is_count and not 0 < int(options.nodes[:10]) < 1e9:
        options.usage_error("--nodes takes a number above zero")
    return options.nodes is not None and not is_count


def _run_id(options: argparse.Namespace) -> str:
    if options.run_id is None:
        options.usage_error("give a RUN_ID or `latest`, --nodes with --start, or --pod")
    if options.end:
        options.usage_error("--end goes with --nodes and --start, or with --pod")
    return str(options.run_id)


def _loaded(options: argparse.Namespace, store: Store, summary: RunSummary) -> Run:
    if summary.owner not in (None, options.owner, current_user()):
        warn(printable(f"this is the run of the user {summary.owner}."))
    return store.load(summary.run_id, options.attempt)


def found_run(among: list[Store], run_id: str) -> tuple[Store, RunSummary]:
    """Finds a run. If the server fails, it falls back to a local copy, with a warning."""
    local = [store for store in among if store.kind != "prometheus"]
    try:
        return find(among, run_id)
    except TelemetryError as error:
        if len(local) in (0, len(among)):
            raise
        try:
            found = find(local, run_id)
        except TelemetryError:
            raise error from None
        warn(f"{error} This is the copy in {found[0].place}.")
        return found


def _run_of_pods(options: argparse.Namespace) -> Run:
    from telemetry.stores.prometheus.pod_names import Pods

    if options.pod is None or options.namespace is None or options.nodes is not None:
        options.usage_error("give --namespace with --pod, and no --nodes")
    try:
        pods = Pods.matching(options.namespace, options.pod)
    except ValueError as error:
        options.usage_error(str(error))
    run = prometheus(options).load_pods(pods, options.end)
    return replace(run, run_id=options.run_id or run.run_id)


def _unwrapped_run(options: argparse.Namespace) -> Run:
    try:
        nodes = expand_hosts(options.nodes)
    except TelemetryError as error:
        options.usage_error(str(error))
    if not 0 < len(nodes) <= MOST_NODES:
        options.usage_error(f"--nodes takes 1 to {MOST_NODES:,} names")
    if options.start is None:
        options.usage_error("--nodes needs --start, such as --start -2h")
    if options.start >= (options.end or time.time()):
        options.usage_error("--start must be before --end, and in the past")
    run = prometheus(options).load_nodes(nodes, options.end)
    return replace(run, run_id=options.run_id or run.run_id)
