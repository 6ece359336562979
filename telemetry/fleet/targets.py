"""Updates Prometheus's `file_sd` list, keeping other hosts' entries and other tools'."""

import fcntl
import json
import os
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectors.probe.faults import suppress
from telemetry.errors import TelemetryError
from telemetry.fleet.node.layout import write_atomically

# Marks an entry as ours. Prometheus drops labels that start with `__`, so no series carries it.
HOST_LABEL = "__meta_telemetry_host"


@dataclass(frozen=True)
class Target:
    host: str  # As it was typed.
    address: str
    port: int
    tls: bool

    @property
    def endpoint(self) -> str:
        address = f"[{self.address}]" if ":" in self.address else self.address
        return f"{address}:{self.port}"

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"


class TargetsFile:
    def __init__(self, path: Path) -> None:
        """Checks that the file can be updated, so that this fails before any node is changed."""
        self._path = path.resolve()
        if not os.access(self._path.parent, os.W_OK):
            raise TelemetryError(f"cannot write {path}: its folder is missing or read-only.")
        self._groups()

    def update(self, added: Sequence[Target] = (), dropped: Collection[str] = ()) -> None:
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            with suppress(OSError):  # NFS cannot lock a folder.
                fcntl.flock(folder, fcntl.LOCK_EX)
            groups = self._groups()
            others = [group for group in groups if _host(group) is None]
            ours = {host: group for group in groups if (host := _host(group)) is not None}
            for host in dropped:
                ours.pop(host, None)
            for target in added:
                ours[target.host] = _group(target, ours.get(target.host, {}).get("labels", {}))
            # A node that goes by two names is still scraped once.
            once = {str(group["targets"]): group for _, group in sorted(ours.items())}
            mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o644
            write_atomically(
                self._path, json.dumps([*others, *once.values()], indent=2) + "\n", mode
            )
        finally:
            os.close(folder)

    def _groups(self) -> list[dict[str, Any]]:
        try:
            groups = json.loads(self._path.read_text(encoding="utf-8-sig").strip() or "[]")
        except FileNotFoundError:
            return []
        except ValueError:
            groups = None
        if not isinstance(groups, list) or not all(map(_is_group, groups)):
            raise TelemetryError(
                f"{self._path} is not a file_sd list in JSON, so it is left alone. "
                "Give --targets a file of its own."
            )
        return groups


def _is_group(group: Any) -> bool:
    return (
        isinstance(group, dict)
        and isinstance(group.get("targets"), list)
        and isinstance(group.get("labels") or {}, dict)
    )


def _host(group: dict[str, Any]) -> str | None:
    host: str | None = (group.get("labels") or {}).get(HOST_LABEL)
    return host


def _group(target: Target, labels: dict[str, str]) -> dict[str, Any]:
    """Builds a host's entry, keeping any labels that someone added, such as a rack."""
    labels = {**labels, HOST_LABEL: target.host, "__scheme__": target.scheme}
    return {"targets": [target.endpoint], "labels": labels}
