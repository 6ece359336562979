"""What a node and the operator's machine tell each other."""

from dataclasses import dataclass

MARK = "@telemetry-fleet "  # Starts each answer.


@dataclass(frozen=True)
class Platform:
    machine: str
    musl: bool
    abi: str  # As in a wheel's tag.
    python_version: str
    psutil_major: int  # 0 if its Python has none.


@dataclass(frozen=True)
class Serving:
    """A collector that answers."""

    version: str
    port: int
    tls: bool
    guarded: bool  # By a password or token.
    systemd: bool
    sources_down: list[str]


@dataclass(frozen=True)
class Deployed:
    change: str
    command: str  # The path of the node's `telemetry`.
    serving: Serving
