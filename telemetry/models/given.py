"""What a user, a log or a benchmark's output says about a job. The run did not measure it."""

from dataclasses import dataclass, fields, replace

LINK_RATE = "link_bytes_per_second"
SOCKETS = "Socket"  # NCCL's name for its network of TCP sockets.


@dataclass(frozen=True)
class Schedule:
    """A learning-rate schedule, as the job's settings state it. Unstated values are None."""

    name: str  # As the settings spell it.
    decay: str  # One of the names that `summary.learning_rate.decay` takes.
    peak: float | None = None
    floor: float | None = None
    warmup_steps: int | None = None
    warmup_share: float | None = None  # Of the planned steps.
    is_warmup_linear: bool = True  # And from zero.
    end_step: int | None = None  # Of the decay.
    cut_steps: tuple[int, ...] = ()
    cut_every_steps: int | None = None
    cut_factor: float | None = None


@dataclass(frozen=True)
class NcclHost:
    """What NCCL's INFO lines say of the network on one node."""

    name: str
    network: str  # Such as "Socket", "IB" or "AWS Libfabric".
    interfaces: tuple[str, ...] = ()  # Those that its sockets use.
    # Why it uses sockets: "ib-disabled", "sockets-chosen", "plugin-failed", "no-libibverbs",
    # "no-matching-device" or "no-device".
    reason: str | None = None
    lacks_plugin: bool = False
    has_sent: bool = False  # A ring or a channel goes through this network.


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
    is_link_measured: bool = False  # By nccl-tests, and for all of a node's links together.
    schedule: Schedule | None = None
    nccl_hosts: tuple[NcclHost, ...] = ()

    @property
    def stated(self) -> dict[str, float | str]:
        """The facts that are single values, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {k: v for k, v in values.items() if _is_single_value(v)}

    @property
    def socket_hosts(self) -> tuple[NcclHost, ...]:
        """The nodes on which NCCL uses sockets between nodes. Empty for a job on one node."""
        hosts = self.nccl_hosts
        may_span_nodes = self.gpus != 1 and (len(hosts) > 1 or any(h.has_sent for h in hosts))
        if not (self.nodes > 1 if self.nodes else may_span_nodes):
            return ()
        return tuple(host for host in hosts if host.network == SOCKETS)

    def overridden_by(self, other: "Given") -> "Given":
        hosts = {host.name: host for host in (*self.nccl_hosts, *other.nccl_hosts)}
        return replace(
            self,
            **other.stated,  # type: ignore[arg-type]
            from_log=self.from_log.difference(other.stated) | other.from_log,
            is_link_measured=(other if LINK_RATE in other.stated else self).is_link_measured,
            schedule=other.schedule or self.schedule,
            nccl_hosts=tuple(hosts.values()),
        )


def _is_single_value(value: object) -> bool:
    return isinstance(value, (int, float, str)) and not isinstance(value, bool)
