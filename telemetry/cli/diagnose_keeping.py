"""Keeps what `telemetry diagnose` found, for the dashboard's list. `telemetry run` ends with it."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass

from collectors.probe.faults import suppress
from collectors.storage.recording import run_folder
from dashboards.kept_verdicts import keep_verdict
from telemetry.cli.import_options import stated_facts
from telemetry.errors import TelemetryError
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import RunSummary
from telemetry.stores.cache.fingerprint import Fingerprint, fingerprint_of
from telemetry.stores.lookup import Store, find
from telemetry.stores.recordings.store import Recordings
from telemetry.sweeps.members import experiments_in


@dataclass(frozen=True)
class EndedRecording:
    """A recording as it stood before it was diagnosed."""

    seen: Fingerprint
    store: Store
    summary: RunSummary

    @classmethod
    def named_in(cls, options: argparse.Namespace, among: list[Store]) -> "EndedRecording | None":
        """Returns None unless the flags ask for just what the list shows: a whole recording."""
        chosen = (options.attempt, options.nodes, options.pod, options.namespace)
        if not options.run_id or any(chosen) or stated_facts(options, None):
            return None
        if not isinstance(among[0], Recordings) or among[-1].kind == "prometheus":
            return None
        seen = fingerprint_of(run_folder(among[0].home, options.run_id))
        with suppress(TelemetryError):  # Reading the run reports it.
            if seen.size_bytes:
                store, summary = find(among, options.run_id)
                # A running job can be killed without any file changing.
                if store.kind == Recordings.kind and summary.state != "running":
                    return cls(seen, store, summary)
        return None

    def keep(self, diagnoses: Sequence[Diagnosis]) -> None:
        """Keeps its diagnosis, or those of its experiments, unless a node has written since."""
        if fingerprint_of(self.seen.folder) != self.seen:
            return
        with suppress(TelemetryError, OSError):
            sweep = experiments_in(self.store, self.summary)
            listed = [each for _, each in sweep.found] if sweep else [self.summary]
            by_id = {each.run_id: each for each in diagnoses}
            if by_id.keys() == {each.run_id for each in listed}:
                keep_verdict(self.seen, self.summary, {each: by_id[each.run_id] for each in listed})
