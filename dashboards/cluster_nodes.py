"""Joins what collectors and live recordings say of each node. Neither waits for the other."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from dashboards.background import BackgroundCall
from dashboards.failures import describe_age, describe_error
from dashboards.heartbeat import BRIEF_SECONDS
from dashboards.server_store import SharedServer
from telemetry.models.run import NodeState
from telemetry.stores.recordings.cluster import read_recorded_nodes

Nodes = BackgroundCall[list[NodeState]]


class ClusterNodes:
    def __init__(self, home: Path, server: SharedServer | None) -> None:
        self._server = server
        self._recorded: Nodes = BackgroundCall(partial(read_recorded_nodes, home))
        self._scraped: Nodes | None = None
        if server:
            self._scraped = BackgroundCall(lambda: server.connect(None).cluster())

    def read(self) -> tuple[list[NodeState], list[str]]:
        """Returns each node's state, and what is to be said of a source that is late or fails."""
        failure = self._server.heartbeat.failure() if self._server else None
        calls = [self._recorded, *([self._scraped] if self._scraped and not failure else [])]
        deadline = time.monotonic() + BRIEF_SECONDS
        for done in [call.renew() for call in calls]:
            done.wait(max(deadline - time.monotonic(), 0))
        problems: list[str] = []
        recorded = _known(self._recorded, "the recordings", None, problems)
        nodes = _known(self._scraped, "Prometheus", failure, problems) if self._scraped else {}
        for name, state in recorded.items():
            nodes[name] = _joined(nodes[name], state) if name in nodes else state
        return list(nodes.values()), problems


def _known(
    call: Nodes, source: str, failure: str | None, problems: list[str]
) -> dict[str, NodeState]:
    """Returns a source's nodes by name. Those that are out of date are given their age."""
    if not failure and (result := call.current):
        return {state.node.name: state for state in result.value}
    error, last = call.error, call.last
    failure = failure or (describe_error(error) if error else f"Waiting for {source}…")
    if last is None or not last.value:
        problems.append(failure)
        return {}
    problems.append(f"{failure} {describe_age(f'The figures from {source}', last.made_at)}")
    age = time.time() - last.made_at
    return {state.node.name: replace(state, stale_seconds=age) for state in last.value}


def _joined(scraped: NodeState, recorded: NodeState) -> NodeState:
    """Takes a node's figures from its collector while that is heard, and its runs from both."""
    if recorded.stale_seconds is not None:
        return scraped
    if scraped.stale_seconds is not None:
        return recorded
    named = {run_id for run_id, _ in scraped.runs}
    runs = (*scraped.runs, *(run for run in recorded.runs if run[0] not in named))
    node = recorded.node if scraped.is_down else scraped.node
    return replace(scraped, node=node, runs=runs, is_recorded=True)
