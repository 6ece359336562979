"""What a user or a log states about a job. None of it was measured."""

from dataclasses import dataclass, fields, replace


@dataclass(frozen=True)
class Given:
    link_bytes_per_second: float | None = None  # Of each node, each way.
    parameters: int | None = None
    gradient_bits: int | None = None
    nodes: int | None = None
    gpus: int | None = None  # On all nodes together, or the ranks where there are no GPUs.
    # "all-reduce", "sharded", "parameter-server", or "model" where ranks hold different layers.
    strategy: str | None = None
    planned_steps: int | None = None
    samples_per_step: float | None = None  # On all ranks together.
    tokens_per_step: float | None = None
    from_log: frozenset[str] = frozenset()  # What the job itself stated. A user gave the rest.

    @property
    def stated(self) -> dict[str, float | str]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {k: v for k, v in values.items() if v is not None and k != "from_log"}

    def overridden_by(self, other: "Given") -> "Given":
        from_log = self.from_log.difference(other.stated) | other.from_log
        return replace(self, **other.stated, from_log=from_log)  # type: ignore[arg-type]
