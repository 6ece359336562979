"""What the probe counted of a job's collectives: what they carry, and what can overlap them."""

from dataclasses import dataclass

import numpy as np

from collectors.probe.traffic import ACTIVATIONS, ALL_TO_ALL, GRADIENTS, SEND
from telemetry.analysis import thresholds
from telemetry.analysis.steps import StepTable
from telemetry.models.exchange import BACKWARD
from telemetry.models.run import CollectiveTraffic, Run
from telemetry.text.units import counted, size


@dataclass(frozen=True)
class Collectives:
    """Shares are of the bytes that leave the node, or of all bytes in a job of one node."""

    sent_bytes: float | None  # In a step, by the rank that sends most. None if they are unknown.
    gradient_share: float
    blocking_share: float | None  # What no compute could overlap, on any link.
    untimed_share: float  # Of the payload of all groups: what no event could time the waits for.
    flows: tuple[CollectiveTraffic, ...]  # By kind and group. Only recordings have them.

    @classmethod
    def of(cls, run: Run, table: StepTable) -> "Collectives":
        sent, payload = table.per_step("sent_bytes"), float(table.per_step("payload_bytes").max())
        untimed = float(np.nan_to_num(table.per_step("untimed_bytes")).max())
        untimed = min(untimed / payload, 1.0) if payload > 0 else 0.0
        if np.isnan(sent).any() or not sent.any():
            size = float(table["gradient_bytes"].max())
            share = min(size / payload, 1.0) if size and payload > 0 else 1.0
            return cls(None if np.isnan(sent).any() else 0.0, share, None, untimed, run.collectives)
        # A pipeline's last stage sends only after its backward passes, as if it sent gradients.
        senders = sent > thresholds.SELDOM * sent.max()
        gradients, blocking = (
            min(float((table.per_step(name)[senders] / sent[senders]).min()), 1.0)
            for name in ("sent_gradient_bytes", "blocking_bytes")
        )
        return cls(float(sent.max()), gradients, blocking, untimed, run.collectives)

    @property
    def cover_share(self) -> float:
        """Of the compute. Gradients travel only under the backward pass, the rest under both."""
        if (
            self.blocking_share is None
            or self.gradient_share + self.blocking_share > thresholds.UNBROKEN
        ):
            return BACKWARD
        return thresholds.UNBROKEN

    @property
    def may_wait_in_turn(self) -> bool:
        """Whether every rank can be waiting for another's work, as stages and experts do."""
        if self.flows:
            return bool(self.bytes_in(SEND) or self.bytes_in(ALL_TO_ALL))
        return not self.sent_bytes or self.gradient_share < thresholds.UNBROKEN

    @property
    def local_gradient_share(self) -> float:
        """Of the bytes in groups that stay within the node. 0 if they are not known."""
        local = [flow for flow in self.flows if flow.leaves_node is False]
        gradients = sum(flow.bytes_per_step for flow in local if flow.carries == GRADIENTS)
        return gradients and gradients / sum(flow.bytes_per_step for flow in local)

    def bytes_in(self, kind: str) -> float:
        return sum(flow.bytes_per_step for flow in self.flows if flow.kind == kind)

    @property
    def is_pipeline_alone(self) -> bool:
        """Whether all traffic to speak of is activations from one stage to the next."""
        least = thresholds.NOTICEABLE * max((flow.bytes_per_step for flow in self.flows), default=0)
        kinds = {(flow.kind, flow.carries) for flow in self.flows if flow.bytes_per_step > least}
        return kinds == {(SEND, ACTIVATIONS)}

    def largest(self, is_local: bool) -> CollectiveTraffic | None:
        """Among the groups that stay within the node, or among those that leave it."""
        flows = (flow for flow in self.flows if flow.leaves_node is not is_local)
        return max(flows, key=lambda flow: flow.bytes_per_step, default=None)

    def sends_activations(self, is_local: bool) -> bool:
        flow = self.largest(is_local)
        return flow.carries == ACTIVATIONS if flow else False

    def describe(self, is_local: bool) -> list[str]:
        if (flow := self.largest(is_local)) is None:
            return []
        calls = counted(flow.calls_per_step, "call")
        among = f"ranks {flow.ranks}" if flow.ranks else counted(flow.size, "rank")
        return [
            f"The most bytes go in {flow.kind} of {flow.carries}, among {among}: "
            f"{size(flow.bytes_per_step)} a step from each, in {calls}."
        ]
