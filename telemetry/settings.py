"""Reads settings from flags, environment variables and one TOML file, in that order of priority."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from telemetry.errors import TelemetryError

# Each is also a variable: `prometheus.ca_file` is TELEMETRY_PROMETHEUS_CA_FILE.
KEYS = (
    "home",
    "spool",
    *(
        f"prometheus.{key}"
        for key in [
            "url",
            "match",
            "user",
            "password",
            "password_file",
            "token",
            "token_file",
            "ca_file",
            "tenant",
            "timeout",
        ]
    ),
    *(
        f"collect.{key}"
        for key in [
            "listen",
            "node",
            "containers",
            "no_jobs",
            "host_root",
            "tls_cert",
            "tls_key",
            "user",
            "password_file",
            "token_file",
        ]
    ),
    "fleet.ssh",
    "dashboard.listen",
    "dashboard.login_file",
)
TABLES = ("prometheus.headers", "prometheus.names")  # Their keys are the user's own.


def variable(key: str) -> str:
    return f"TELEMETRY_{key.replace('.', '_').upper()}"


def settings_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    path = os.environ.get("TELEMETRY_CONFIG") or os.path.join(folder, "telemetry", "config.toml")
    return Path(os.path.expanduser(path))


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and prefix + key not in TABLES:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        values = dict(_flat(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise TelemetryError(f"cannot read the settings in {path}: {reason}.") from None
    if "prometheus" in values:  # As the flag is spelled.
        values["prometheus.url"] = values.pop("prometheus")
    for key, value in values.items():
        if key not in KEYS + TABLES:
            import difflib

            near = difflib.get_close_matches(key.lower(), KEYS + TABLES, n=1, cutoff=0)
            raise TelemetryError(f"{path}: there is no setting {key}. Did you mean {near[0]}?")
        if isinstance(value, list) or isinstance(value, dict) != (key in TABLES):
            kind = "a table" if key in TABLES else "a single value"
            raise TelemetryError(f"{path}: {key} must be {kind}.")
    return values


@dataclass(frozen=True, repr=False)  # It holds secrets.
class Settings:
    flags: Mapping[str, Any]
    file: Mapping[str, Any]

    @classmethod
    def load(cls, flags: Mapping[str, Any]) -> "Settings":
        path = settings_file()
        wanted = os.environ.get("TELEMETRY_CONFIG") or os.path.exists(path)
        return cls(flags, _read(path) if wanted else {})

    def text(self, key: str) -> str:
        """Returns a setting, or "" if unset. An empty flag or variable overrules the file too."""
        values = (self.flags.get(key), os.environ.get(variable(key)), self.file.get(key))
        return str(next((value for value in values if value is not None), ""))

    def path(self, key: str) -> Path | None:
        return Path(os.path.expanduser(text)) if (text := self.text(key)) else None

    def is_on(self, key: str) -> bool:
        return self.text(key).lower() not in ("", "0", "false", "no", "off")

    def table(self, key: str) -> dict[str, str]:
        return {name: str(value) for name, value in self.file.get(key, {}).items()}

    def secret(self, key: str) -> str:
        """Returns a secret from the file that `<key>_file` names, or else from the setting."""
        path = self.path(f"{key}_file")
        if path is None:
            return self.text(key)
        try:
            secret = path.read_text(encoding="utf-8-sig").strip()
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not text"
            raise TelemetryError(f"cannot read {path}: {reason}.") from None
        if not secret:
            raise TelemetryError(f"{path} is empty. It should hold the {key.split('.')[-1]}.")
        return secret

    def narrowed(self, keys: Collection[str], trust_file: bool = True) -> "Settings":
        """Returns these settings without the file's values for `keys`, if those are overruled.

        The keys belong together, as credentials do, so a flag or variable for any one of them
        overrules the file for all. Without `trust_file`, the file's values are always dropped.
        """
        in_flags = any(self.flags.get(key) is not None for key in keys)
        is_overruled = in_flags or any(variable(key) in os.environ for key in keys)
        drop = keys if is_overruled or not trust_file else ()
        return Settings(self.flags, {k: v for k, v in self.file.items() if k not in drop})

    def export_folders(self) -> None:
        """Puts `home` and `spool` in the environment, where node-side code and children look."""
        for key in ("home", "spool"):
            if path := self.path(key):
                os.environ.setdefault(variable(key), str(path))
