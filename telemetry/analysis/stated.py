"""What follows from facts that a user or a log stated, and whether they can be true."""

from dataclasses import dataclass, replace

from telemetry.analysis import thresholds
from telemetry.analysis.load import Load
from telemetry.models.exchange import BACKWARD, GOODPUT, Plan
from telemetry.models.given import Given
from telemetry.models.run import Run
from telemetry.text.units import bit_rate, counted, duration, listed, size

USUAL_GRADIENT_BITS = 32  # Mixed precision often keeps them, so a precision flag says nothing.


def believed(run: Run) -> tuple[Run, list[str]]:
    """The run without the stated facts that its own measurements rule out, and why they go."""
    given, doubts = run.given, []
    measured = [node for node in run.nodes if node.counters.traces]
    if given.nodes and given.nodes < len(measured):
        doubts.append(
            f"The job cannot be on {counted(given.nodes, 'node')}, as given: there are counters "
            f"from {len(measured):,}."
        )
        given = replace(given, nodes=None)
    if given.gpus and given.gpus < (given.nodes or 1):
        doubts.append(f"{counted(given.gpus, 'GPU')}, as given, cannot span {given.nodes:,} nodes.")
        given = replace(given, gpus=None)
    links = [link for node in measured if node.span.seconds > 0 for link in Load.of(node).links]
    link = max(links, key=lambda each: each.most_bytes, default=None)
    rate = given.link_bytes_per_second
    if rate and link and link.most_bytes > thresholds.RATE_TOLERANCE * rate:
        doubts.append(
            f"The link cannot be {bit_rate(rate)}, as given: {link.name} on {link.node.name} "
            f"carried {bit_rate(link.most_bytes)} ({size(link.most_bytes)}/s) on average."
        )
        given = replace(given, link_bytes_per_second=None)
    elif rate:
        run = run.with_link_rate(rate)
    return replace(run, given=given), doubts


@dataclass(frozen=True)
class Exchange:
    """A step's traffic on one node's link, each way, by arithmetic from the stated facts."""

    given: Given
    gradient_bytes: float
    moved_bytes: float

    @classmethod
    def of(cls, given: Given) -> "Exchange | None":
        """A ring moves as much over every hop, so only the number of ranks matters."""
        ranks = given.gpus or given.nodes
        if not given.parameters or not ranks or given.strategy == "model":
            return None
        if given.nodes == 1 or ranks == 1:
            return None
        nodes = given.nodes or ranks
        bits = given.gradient_bits or USUAL_GRADIENT_BITS
        plan = Plan(given.parameters, nodes, max(ranks // nodes, 1), 1.0, bits)
        estimate = plan.estimate(given.strategy or "all-reduce")
        return cls(given, estimate.gradient_bytes, estimate.bytes_per_step)

    @property
    def wire_seconds(self) -> float | None:
        rate = self.given.link_bytes_per_second
        return rate and self.moved_bytes / (rate * GOODPUT)

    @property
    def is_assumed(self) -> bool:
        return None in (self.given.gradient_bits, self.given.nodes, self.given.gpus)

    def explains(self, moved_bytes: float) -> bool:
        carried = moved_bytes * GOODPUT / self.moved_bytes
        return 1 / thresholds.PROTOCOL_OVERHEAD < carried < thresholds.PROTOCOL_OVERHEAD

    def basis(self) -> str:
        given = self.given
        facts = {
            "parameters": f"{given.parameters:,} parameters",
            "gradient_bits": f"{given.gradient_bits}-bit gradients",
            "nodes": counted(given.nodes or 0, "node"),
            "gpus": counted(given.gpus or 0, "rank"),
            "strategy": f"{given.strategy} training",
            "link_bytes_per_second": f"a link of {bit_rate(given.link_bytes_per_second or 0)}",
        }
        logged = [text for name, text in facts.items() if name in given.from_log]
        told = [text for name, text in facts.items() if name in given.stated and text not in logged]
        stated = [listed(told), f"by the log, {listed(logged)}" * bool(logged)]
        defaults = {
            "gradient_bits": f"{USUAL_GRADIENT_BITS}-bit gradients",
            "nodes": "several nodes",
            "gpus": "one rank a node",
        }
        assumed = [text for name, text in defaults.items() if name not in given.stated]
        sentence = f"Given, not measured: {'; '.join(filter(None, stated))}."
        return f"{sentence} Assumed: {listed(assumed)}." if assumed else sentence

    def cannot_fit(self, step_seconds: float) -> str | None:
        wire, rate = self.wire_seconds, self.given.link_bytes_per_second
        if not wire or not rate or wire <= thresholds.RATE_TOLERANCE * step_seconds:
            return None
        return (
            f"The given facts cannot all hold: {size(self.moved_bytes)} a step cannot cross a link "
            f"of {bit_rate(rate)} in {duration(step_seconds)}, as it would take {duration(wire)}. "
            f"Either the link gives at least {bit_rate(rate * wire / step_seconds)}, or the job "
            "sends less, as with narrower gradients or frozen layers."
        )


def least_exposed(wire_share: float, given: Given) -> float:
    """The share of a step spent waiting, even if all that compute can hide is hidden.

    Gradients travel only under the backward pass. Parameters and activations use both passes.
    """
    hidden = thresholds.UNBROKEN if given.strategy in ("sharded", "model") else BACKWARD
    return max((wire_share - hidden) / (1 - hidden), 0.0)
