"""Builds the `Run` of a job that `telemetry run` wrapped."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from collectors import metrics, run_metrics
from telemetry.errors import TelemetryError
from telemetry.models.counters import Counters, Span
from telemetry.models.run import Node, Run, no_windows
from telemetry.stores.attempts import CLOCK_SKEW_SECONDS, LOST
from telemetry.stores.prometheus import traces
from telemetry.stores.prometheus.catalog import LAUNCH_KEY, ScrapedAttempt, key_of
from telemetry.stores.prometheus.client import Client, Grid
from telemetry.stores.prometheus.collected import Traces, job_traces, node_traces, with_job
from telemetry.stores.prometheus.promql import over_time, quoted
from telemetry.stores.prometheus.windows import read_windows
from telemetry.text.units import duration, listed

MARGIN_SECONDS = 90  # Takes in a scrape before the run and one after it.
MAX_POINTS, MIN_POINTS = 600, 30
MAX_VALUES = 500_000  # For a whole run, so a larger one is read at fewer points.
SERIES_PER_RANK, SERIES_PER_NODE = 51, 60
FULL_COVERAGE = 0.95
CLOCK = run_metrics.SAMPLE_TIME.series()


class ServerTimes(NamedTuple):
    """When a run took place and when each node last reported, by the server's clock."""

    span: Span
    last_heard: dict[str, float]  # By node.


def points_for(ranks: int, nodes: int) -> int:
    """Returns how many points to request for each series: fewer for a larger run."""
    series = SERIES_PER_RANK * ranks + SERIES_PER_NODE * nodes
    return min(max(MAX_VALUES // series, MIN_POINTS), MAX_POINTS)


def coverage_warnings(coverages: Mapping[str, float], client: Client) -> Iterator[str]:
    short = sorted((share, node) for node, share in coverages.items() if share < FULL_COVERAGE)
    if short:
        shares = listed([f"{share:.0%} of the time on {node}" for share, node in short])
        yield (
            f"Scrapes: they cover only {shares}. "
            "The exporter, the node or Prometheus was down, or retention has removed them."
        )
    for warning in sorted(client.warnings):
        yield f"Part of the data, perhaps: the server warned that {warning}"


def read_run(
    client: Client,
    found: list[ScrapedAttempt],
    number: int,
    now: float,
    part: Span | None = None,
    combine: Callable[[str, Traces, Traces], Traces] = lambda _, *both: with_job(*both),
) -> Run:
    """Reads one attempt. With `part`, a span by the nodes' clocks, only that is queried.

    `combine` makes one set of series from a node's name, its own series and the job's.
    """
    attempt = found[number - 1]
    run_id, processes = attempt.folders[0].run_id, [each for _, each in attempt.step_files]
    names = attempt.node_names
    matcher = f"run_id={quoted(run_id)}"
    server_times = _server_times(client, matcher, attempt, now)
    if part:
        ahead = server_times.span.start - min(launch.span.start for launch in attempt.folders)
        server_times = ServerTimes(Span(part.start + ahead, min(part.end + ahead, now)), {})
    grid = Grid.over(
        server_times.span.start - MARGIN_SECONDS,
        min(max([server_times.span.end, *server_times.last_heard.values()]) + MARGIN_SECONDS, now),
        points_for(len(processes), len(names)),
    )
    windows, percentiles = no_windows(), None
    if processes:
        windows, percentiles = read_windows(client, matcher, processes, grid)
    of_nodes = node_traces(client, names, grid)
    of_job = job_traces(client, matcher, attempt.folders, grid)

    nodes, sparse, scraped_at = [], [], {}
    for name in names:
        clock = of_nodes[name].pop(CLOCK, None)
        scraped_at[name] = clock.times if clock else np.zeros(0)
        span, ends = attempt.span_on(name, windows), attempt.step_ends(name, windows)
        stepping = Span(ends.min(), ends.max()) if ends.nunique() > 1 else span
        fitted, is_sparse = _restrict_to_span(
            combine(name, of_nodes[name], of_job[name]), part or stepping
        )
        nodes.append(Node(name, span, Counters(fitted)))
        sparse += [name] * is_sparse

    coverages = {
        name: traces.coverage(times, server_times.span) for name, times in scraped_at.items()
    }
    warnings = [*coverage_warnings(coverages, client)]
    if sparse:
        warnings.append(
            f"Scrapes: too few of {listed(sparse)} fell within the steps, so counters include "
            "what came before and after. Run for longer, or scrape more often."
        )
    for launch in attempt.folders:
        silent = now - server_times.last_heard.get(launch.node, now)
        max_silence = traces.longest_silence(scraped_at[launch.node])
        if launch.state in ("running", LOST) and silent > max_silence:
            warnings.append(
                f"The end of the run: {launch.node} was last heard from {duration(silent)} ago, "
                "while it was still running."
            )
            break
    return Run(
        run_id=run_id,
        nodes=tuple(nodes),
        ranks=attempt.ranks(),
        world_size=attempt.world_size,
        windows=windows,
        is_finished=attempt.is_finished,
        attempt=number,
        attempts=len(found),
        warnings=tuple(warnings),
        step_percentiles=percentiles,
        coverage=sum(coverages.values()) / len(coverages),
    )


def _server_times(client: Client, matcher: str, attempt: ScrapedAttempt, now: float) -> ServerTimes:
    """Finds a run on the server's clock, from which the nodes' clocks may be minutes off."""
    launches = {launch.key: launch for launch in attempt.folders}
    grid = Grid.over(
        min(launch.span.start for launch in launches.values()) - CLOCK_SKEW_SECONDS,
        min(max(launch.span.end for launch in launches.values()) + CLOCK_SKEW_SECONDS, now),
        MAX_POINTS,
    )
    query = over_time("max", run_metrics.RUN_SAMPLE_TIME.name, grid.step, LAUNCH_KEY, matcher)
    spans, last_heard = [], {}
    for answer in client.over({"alive": query}, grid)["alive"]:
        launch = launches.get(key_of(answer, LAUNCH_KEY))
        if launch and np.isfinite(answer.values).any():
            clock = traces.sound_clock(grid.times, answer.values)
            ahead = float(np.nanmin(grid.times - clock))
            spans.append(Span(launch.span.start + ahead, min(launch.span.end + ahead, now)))
            last_heard[launch.node] = float(grid.times[np.nanargmax(clock)])
    if not spans:
        raise TelemetryError(
            f"the clocks of {listed(sorted({each.node for each in launches.values()}))} are over "
            f"{duration(CLOCK_SKEW_SECONDS)} off that of {client.url}. Set them with NTP."
        )
    return ServerTimes(Span(min(s.start for s in spans), max(s.end for s in spans)), last_heard)


def _restrict_to_span(found: Traces, span: Span) -> tuple[Traces, bool]:
    """Cuts counters down to a span. Also returns whether scrapes were too sparse to do so."""
    links = [trace for series, trace in found.items() if series.name == metrics.LINK_BYTES.name]
    # One way for all of a node's series, as the analysis takes differences between them.
    is_sparse = bool(links) and not any(traces.within(trace, span) for trace in links)
    ways = (traces.around, traces.within) if is_sparse else (traces.within, traces.around)
    fitted = {}
    for series, trace in found.items():
        is_counter = metrics.METRICS[series.name].is_counter and series.name not in metrics.HEALTH
        if kept := (ways[0](trace, span) or ways[1](trace, span)) if is_counter else trace:
            fitted[series] = kept
    return fitted, is_sparse
