"""What follows from facts that a user or a log stated, by arithmetic alone."""

from dataclasses import dataclass

from telemetry.analysis import thresholds
from telemetry.models.exchange import BACKWARD, GOODPUT, Plan
from telemetry.models.given import Given
from telemetry.text.units import bit_rate, counted, duration, listed, size

USUAL_GRADIENT_BITS = 32  # Mixed precision often keeps them, so a precision flag says nothing.


@dataclass(frozen=True)
class StatedExchange:
    """A step's traffic on one node's link, each way, by arithmetic from the stated facts."""

    given: Given
    gradient_bytes: float
    moved_bytes: float

    @classmethod
    def of(cls, given: Given) -> "StatedExchange | None":
        """Returns the exchange, or None if the facts do not give one between nodes."""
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
    def is_assumed(self) -> bool:
        return None in (self.given.gradient_bits, self.given.nodes, self.given.gpus)

    def explains(self, moved_bytes: float) -> bool:
        carried = moved_bytes * GOODPUT / self.moved_bytes
        return 1 / thresholds.SAME_TRAFFIC < carried < thresholds.SAME_TRAFFIC

    def compared_with(self, moved_bytes: float) -> str:
        """Says how a step's measured traffic compares with this."""
        if self.explains(moved_bytes):
            bits = self.given.gradient_bits or USUAL_GRADIENT_BITS
            return f"That traffic fits {bits}-bit gradients. {self.facts}"
        return (
            f"The traffic is {moved_bytes * GOODPUT / self.moved_bytes:.2g} times the "
            f"{size(self.moved_bytes)} a step that the gradients would need. {self.facts}"
        )

    @property
    def facts(self) -> str:
        """A sentence that lists what was stated, by whom, and what was assumed."""
        given = self.given
        facts = {
            "parameters": f"{given.parameters:,} parameters",
            "gradient_bits": f"{given.gradient_bits}-bit gradients",
            "nodes": counted(given.nodes or 0, "node"),
            "gpus": counted(given.gpus or 0, "rank"),
            "strategy": f"{given.strategy} training",
            "link_bytes_per_second": f"a link of {bit_rate(given.link_bytes_per_second or 0)}",
        }
        if given.is_link_measured:
            del facts["link_bytes_per_second"]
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

    def contradiction(self, step_seconds: float) -> str | None:
        """Says so if the stated link could not carry this traffic within the step."""
        rate = self.given.link_bytes_per_second
        wire = rate and self.moved_bytes / (rate * GOODPUT)
        if not wire or not rate or wire <= thresholds.RATE_TOLERANCE * step_seconds:
            return None
        if self.given.is_link_measured:
            return (
                f"At the {bit_rate(rate)} that nccl-tests measured, {size(self.moved_bytes)} would "
                f"take {duration(wire)}, yet a step takes {duration(step_seconds)}. Either "
                "the test used another network or fewer cards, or the job sends less."
            )
        return (
            f"The given facts cannot all hold: {size(self.moved_bytes)} a step cannot cross a link "
            f"of {bit_rate(rate)} in {duration(step_seconds)}, as it would take {duration(wire)}. "
            f"Either the link gives at least {bit_rate(rate * wire / step_seconds)}, or the job "
            "sends less, as with narrower gradients or frozen layers."
        )


def least_exposed(wire_share: float, given: Given) -> float:
    """Returns the share of a step spent waiting, even if all that compute can hide is hidden.

    Gradients travel only under the backward pass. Parameters and activations use both passes.
    """
    hidden = thresholds.MAX_OVERLAP if given.strategy in ("sharded", "model") else BACKWARD
    return max((wire_share - hidden) / (1 - hidden), 0.0)
