"""Decides in which stores an address is looked up, so that it never gets another user's run."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from collectors.probe.faults import suppress
from collectors.storage.recording import run_folder
from dashboards.addresses import Address
from dashboards.server_store import SharedServer
from telemetry.errors import TelemetryError
from telemetry.stores.cache.fingerprint import Fingerprint, fingerprint_of
from telemetry.stores.lookup import Store, find
from telemetry.stores.recordings.store import Recordings
from telemetry.sweeps.members import Members, run_or_sweep

Owners = dict[str, str | None]  # By run id.


@dataclass(frozen=True)
class RunSearch:
    home: Path
    local: list[Store]
    server: SharedServer | None

    def stores(self, address: Address) -> tuple[list[Store], Owners]:
        """Returns the stores to search, and the owners of the local runs that the address names.

        The local stores are left out if the address is another user's. Owners are looked up only
        if there is a server or the address has an owner.
        """
        if address.owner is None and self.server is None:
            return self.local, {}
        owners = self._local_owners(address.run_id)
        is_others = address.owner not in (None, *owners.values())
        stores, owners = ([], {}) if is_others else (self.local, owners)
        if self.server:
            return [*stores, self.server.store(address.owner, is_optional=bool(owners))], owners
        if is_others:
            raise TelemetryError(
                f"there is no run {address.run_id!r} by {address.owner} in {self.home}."
            )
        return stores, owners

    def members(self, address: Address) -> Members | None:
        """Returns the experiments of the sweep at an address, or None if it is a single run."""
        stores, owners = self.stores(address)
        if address.run_id in owners:  # A local run of this very name decides it.
            stores = self.local
        sweep = run_or_sweep(stores, address.run_id, partial(find, stores), address.attempt)
        if not isinstance(sweep, Members):
            return None
        # Users who share a home may have recorded runs under the same sweep's name.
        own = (
            (store, run)
            for store, run in sweep.found
            if address.owner in (None, owners.get(run.run_id, address.owner), run.owner)
        )
        return replace(sweep, found=tuple(own))

    def fingerprint(self, run_id: str) -> Fingerprint:
        """Fingerprints a run's folder. An experiment has the folder of its sweep."""
        return fingerprint_of(run_folder(self.home, Recordings(self.home).split_id(run_id)[0]))

    def _local_owners(self, run_id: str) -> Owners:
        """Returns the owner of the local run that an id names, or of each run in its sweep."""
        with suppress(TelemetryError):
            found = run_or_sweep(self.local, run_id, partial(find, self.local))
            if isinstance(found, Members):
                runs = [found.whole] if found.whole else [summary for _, summary in found.found]
            else:
                runs = [found[1]]
            return {run.run_id: run.owner or self.fingerprint(run.run_id).owner for run in runs}
        owner = self.fingerprint(run_id).owner  # It may be here, but damaged.
        return {run_id: owner} if owner else {}
