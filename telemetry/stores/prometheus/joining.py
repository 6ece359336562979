"""Sends many range queries as a few. For a small job, requests cost more than their answers."""

from collections.abc import Mapping
from dataclasses import fields

from telemetry.errors import TelemetryError
from telemetry.stores.prometheus.client import CONCURRENT_QUERIES, Client, Grid, Key, ResultSeries

MARK = "telemetry_query"  # The label that says which query a series answers.
MAX_JOINED_LENGTH = 8000  # Queries that name many nodes are longer, and have work enough apart.


class JoiningClient(Client):
    @classmethod
    def of(cls, client: Client) -> "JoiningClient":
        return cls(**{each.name: getattr(client, each.name) for each in fields(client)})

    def over(self, queries: Mapping[Key, str], grid: Grid) -> dict[Key, list[ResultSeries]]:
        marked = [
            f'label_replace({query}, "{MARK}", "{number}", "", "")'
            for number, query in enumerate(queries.values())
        ]
        joined = {n: " or ".join(marked[n::CONCURRENT_QUERIES]) for n in range(CONCURRENT_QUERIES)}
        if len(queries) <= len(joined) or max(map(len, joined.values())) > MAX_JOINED_LENGTH:
            return super().over(queries, grid)
        try:
            answers = super().over(joined, grid)
        except TelemetryError:  # Together, they may be over a limit of the server's.
            return super().over(queries, grid)
        keys = list(queries)
        found: dict[Key, list[ResultSeries]] = {key: [] for key in keys}
        for series in (each for answer in answers.values() for each in answer):
            found[keys[int(series.labels.pop(MARK))]].append(series)
        return found
