"""What a job was run with. Recordings of `telemetry run` have it, and other stores do not."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Environment:
    command: tuple[str, ...] = ()  # With secrets masked. Only its owner can read it.
    commit: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # Empty if the probe noted nothing.
    variables: dict[str, str] = field(default_factory=dict)
