"""Where each user's cached results lie. All of them can be made again."""

from pathlib import Path

from collectors.probe.faults import suppress
from telemetry.stores.cache.fingerprint import CACHE


def cache_folder(home: Path, user_id: int) -> Path:
    """Returns `cache` for the home's owner, and a folder of their own for any other user."""
    with suppress(OSError):
        if home.stat().st_uid != user_id:
            return home / f"{CACHE}~u{user_id}"
    return home / CACHE
