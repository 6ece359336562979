"""The records that a node sends to the user's machine."""

from dataclasses import dataclass

REPLY_PREFIX = "@telemetry-fleet "  # Starts each answer.


@dataclass(frozen=True)
class Platform:
    machine: str
    musl: bool
    abi: str  # As in a wheel's tag.
    python_version: str
    psutil_major: int  # 0 if its Python has none.


@dataclass(frozen=True)
class CollectorStatus:
    """The state of a collector that is serving."""

    version: str
    port: int
    tls: bool
    has_auth: bool  # It requires a password or token.
    systemd: bool
    sources_down: list[str]


@dataclass(frozen=True)
class DeployResult:
    change: str
    command: str  # The path of the node's `telemetry`.
    serving: CollectorStatus
