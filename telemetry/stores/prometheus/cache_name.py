"""Names the data that some settings lead to, so that no cache serves one server's for another's."""

import hashlib

from telemetry.settings import Settings

# One address can serve each tenant, login and header series of its own.
SELECTING_KEYS = ("url", "match", "tenant", "user", "token", "token_file")
SELECTING_TABLES = ("headers", "names")


def cache_name(settings: Settings) -> str:
    texts = [settings.text(f"prometheus.{key}") for key in SELECTING_KEYS]
    tables = [sorted(settings.table(f"prometheus.{key}").items()) for key in SELECTING_TABLES]
    return hashlib.sha256(ascii([texts, tables]).encode()).hexdigest()[:12]
