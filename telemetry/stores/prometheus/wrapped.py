"""Builds the `Run` of a job that `telemetry run` wrapped."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from collectors import metrics, run_metrics
from telemetry.errors import TelemetryError
from telemetry.models.counters import Counters, Span
from telemetry.models.run import Node, Run, no_windows
from telemetry.stores.attempts import CLOCK_SKEW_SECONDS, LOST
from telemetry.stores.prometheus import traces
from telemetry.stores.prometheus.catalog import LAUNCH_KEY, Found, key_of
from telemetry.stores.prometheus.client import Client, Grid
from telemetry.stores.prometheus.collected import Traces, job_traces, node_traces, with_job
from telemetry.stores.prometheus.promql import over_time, quoted
from telemetry.stores.prometheus.windows import read_windows
from telemetry.text.units import duration, listed

MARGIN_SECONDS = 90  # Takes in a scrape before the run and one after it.
MOST_POINTS, FEWEST_POINTS = 600, 30
MOST_VALUES = 500_000  # For a whole run, so a larger one is read at fewer points.
SERIES_A_RANK, SERIES_A_NODE = 51, 60
FULL_COVERAGE = 0.95
CLOCK = run_metrics.SAMPLE_TIME.series()


class Sighted(NamedTuple):
    """By the server's clock."""

    span: Span
    last_news: dict[str, float]  # By node.


def points_for(ranks: int, nodes: int) -> int:
    series = SERIES_A_RANK * ranks + SERIES_A_NODE * nodes
    return min(max(MOST_VALUES // series, FEWEST_POINTS), MOST_POINTS)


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
    client: Client, found: list[Found], number: int, now: float, part: Span | None = None
) -> Run:
    """With a `part`, by the nodes' clocks, all of the points go to it and its margins."""
    attempt = found[number - 1]
    run_id, processes = attempt.folders[0].run_id, [each for _, each in attempt.step_files]
    names = attempt.node_names
    matcher = f"run_id={quoted(run_id)}"
    sighted = _sighted(client, matcher, attempt, now)
    if part:
        ahead = sighted.span.start - min(launch.span.start for launch in attempt.folders)
        sighted = Sighted(Span(part.start + ahead, min(part.end + ahead, now)), {})
    grid = Grid.over(
        sighted.span.start - MARGIN_SECONDS,
        min(max([sighted.span.end, *sighted.last_news.values()]) + MARGIN_SECONDS, now),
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
        fitted, is_sparse = _fitted(with_job(of_nodes[name], of_job[name]), part or stepping)
        nodes.append(Node(name, span, Counters(fitted)))
        sparse += [name] * is_sparse

    coverages = {name: traces.coverage(times, sighted.span) for name, times in scraped_at.items()}
    warnings = [*coverage_warnings(coverages, client)]
    if sparse:
        warnings.append(
            f"Scrapes: too few of {listed(sparse)} fell within the steps, so counters include "
            "what came before and after. Run for longer, or scrape more often."
        )
    for launch in attempt.folders:
        silent = now - sighted.last_news.get(launch.node, now)
        patience = (
            traces.GAP * traces.usual_pause(scraped_at[launch.node]) + 5 * traces.SLACK_SECONDS
        )
        if launch.state in ("running", LOST) and silent > patience:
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


def _sighted(client: Client, matcher: str, attempt: Found, now: float) -> Sighted:
    """When the run took place. The nodes' clocks may be minutes off the server's."""
    launches = {launch.key: launch for launch in attempt.folders}
    grid = Grid.over(
        min(launch.span.start for launch in launches.values()) - CLOCK_SKEW_SECONDS,
        min(max(launch.span.end for launch in launches.values()) + CLOCK_SKEW_SECONDS, now),
        MOST_POINTS,
    )
    query = over_time("max", run_metrics.RUN_SAMPLE_TIME.name, grid.step, LAUNCH_KEY, matcher)
    spans, last_news = [], {}
    for answer in client.over({"alive": query}, grid)["alive"]:
        launch = launches.get(key_of(answer, LAUNCH_KEY))
        if launch and np.isfinite(answer.values).any():
            ahead = float(np.nanmin(grid.times - answer.values))
            spans.append(Span(launch.span.start + ahead, min(launch.span.end + ahead, now)))
            last_news[launch.node] = float(grid.times[np.nanargmax(answer.values)])
    if not spans:
        raise TelemetryError(
            f"the clocks of {listed(sorted({each.node for each in launches.values()}))} are over "
            f"{duration(CLOCK_SKEW_SECONDS)} off that of {client.url}. Set them with NTP."
        )
    return Sighted(Span(min(s.start for s in spans), max(s.end for s in spans)), last_news)


def _fitted(found: Traces, span: Span) -> tuple[Traces, bool]:
    """Only what was counted during the steps, and whether scrapes were too sparse to tell."""
    links = [trace for series, trace in found.items() if series.name == metrics.LINK_BYTES.name]
    # One way for all of a node's series, as the analysis takes differences between them.
    is_sparse = bool(links) and not any(traces.within(trace, span) for trace in links)
    ways = (traces.around, traces.within) if is_sparse else (traces.within, traces.around)
    fitted = {}
    for series, trace in found.items():
        is_counter = metrics.METRICS[series.name].is_counter
        if kept := (ways[0](trace, span) or ways[1](trace, span)) if is_counter else trace:
            fitted[series] = kept
    return fitted, is_sparse
