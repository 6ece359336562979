"""What `telemetry.load` returns, and how it shows in a notebook."""

from argparse import Namespace
from dataclasses import dataclass, fields
from functools import cached_property
from html import escape
from typing import Any, NoReturn

import pandas as pd

from telemetry import tables
from telemetry.analysis import diagnose
from telemetry.cli.selection import found_single_run, stores
from telemetry.errors import TelemetryError
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run
from telemetry.settings import Settings
from telemetry.text import report


@dataclass(frozen=True, kw_only=True, repr=False)
class ShownDiagnosis(Diagnosis):
    """A diagnosis that prints as `telemetry diagnose` does."""

    def __str__(self) -> str:
        return report.render(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        title, _, rest = str(self).partition("\n\n")
        headline, _, rest = rest.partition("\n")
        # Notebooks would otherwise typeset what lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(title)}</p>'
            f"<h3>{escape(headline)}</h3>"
            f'<pre style="white-space: pre-wrap">{escape(rest)}</pre></div>'
        )


class LoadedRun:
    """One attempt of a run. Each part is worked out when it is first asked for."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.run_id = run.run_id

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each rank and step, or stretch of steps. docs/python.md has the columns."""
        return tables.steps_table(self._run)

    @cached_property
    def counters(self) -> pd.DataFrame:
        """A row for each sample of each node's series. docs/python.md has the columns."""
        return tables.counters_table(self._run)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        found = diagnose(self._run)
        return ShownDiagnosis(**{each.name: getattr(found, each.name) for each in fields(found)})

    def __repr__(self) -> str:
        return f"<run {self.run_id!r}, with .steps, .counters and .diagnosis>"


def load_run(run_id: str, attempt: int | None, url: str | None, owner: str | None) -> LoadedRun:
    def no_server(_: str) -> NoReturn:
        raise TelemetryError("`owner` needs `prometheus`, or a server in the settings file.")

    try:
        settings = Settings.load({"prometheus.url": url})
        options = Namespace(settings=settings, start=None, owner=owner, usage_error=no_server)
        store, summary = found_single_run(stores(options), run_id, attempt)
        return LoadedRun(store.load(summary.run_id, attempt))
    except TelemetryError as error:
        raise LookupError(str(error)) from None
