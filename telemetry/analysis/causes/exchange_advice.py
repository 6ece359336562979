"""Advises on sending less, as fits what travels, the framework and the backend."""

from collectors.probe.traffic import ACTIVATIONS
from telemetry.analysis import thresholds
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.findings import Advice

HALF_GRADIENTS = Advice("Send the gradients in 16 bits.", "gradients=0.5x", "half-gradients")
ACCUMULATE = Advice(
    "Accumulate 4 batches a step, and exchange gradients only after the last.",
    "accumulate=4",
    "accumulate",
)
SEND_LESS = (HALF_GRADIENTS, ACCUMULATE)
CHECK_BUS = Advice(
    "Check `nvidia-smi topo -m`, and that peer-to-peer is on (NCCL_P2P_DISABLE).", "network=2x"
)

HALF_GRADIENT_LINES = {
    "ddp": "from torch.distributed.algorithms.ddp_comm_hooks import default_hooks\n"
    "model.register_comm_hook(None, default_hooks.bf16_compress_hook)",
    "fsdp1": "FSDP(..., mixed_precision=MixedPrecision(reduce_dtype=torch.bfloat16))",
    "fsdp2": "fully_shard(..., mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16))",
    "megatron": "--grad-reduce-in-bf16",
    **{f"zero{stage}": '"communication_data_type": "bf16"' for stage in range(4)},
}
ACCUMULATE_LINES = {
    "ddp": "with model.no_sync():  # Around the first 3.",
    "fsdp1": "with model.no_sync():  # Around the first 3. It keeps whole gradients in memory.",
    "fsdp2": "model.set_requires_gradient_sync(is_last)  # It keeps whole gradients in memory.",
    **dict.fromkeys(("zero0", "zero1"), '"gradient_accumulation_steps": 4'),
}


def send_less(evidence: Evidence, is_local: bool = False) -> list[Advice]:
    collectives, setup = evidence.collectives, evidence.run.setup
    if evidence.waits_for_objects:
        return []  # That call has advice of its own.
    flow = collectives.largest(is_local)
    return advise_on_traffic(
        flow.carries if flow else "parameters or activations",
        flow is not None and (flow.bits or 32) <= 16,
        gradient_share=collectives.gradient_share,
        has_narrow_gradients=collectives.has_narrow_gradients,
        framework=setup.framework,
        has_nccl=evidence.is_on_gpus and "nccl" in (setup.backend or "nccl"),
    )


def advise_on_traffic(
    carried: str,
    is_narrow: bool,
    *,
    gradient_share: float,
    has_narrow_gradients: bool,
    framework: str | None,
    has_nccl: bool,
) -> list[Advice]:
    """Advises by what the largest collectives carry, and whether that has 16 bits or fewer."""
    if carried == ACTIVATIONS:
        narrow = "" if is_narrow else "send them in 16 bits, or "
        text = (
            "The traffic is activations, so narrower gradients and accumulation gain nothing: "
            f"{narrow}keep tensor and expert parallel groups on the fastest links."
        )
        return [Advice(text, "network=2x")]
    if gradient_share < thresholds.MOSTLY_GRADIENTS:
        narrow = "" if is_narrow else "send those in 16 bits, or "
        text = (
            f"Most of the traffic is {carried}, and not gradients: {narrow}shard within a node and "
            "replicate across nodes."
        )
        return [Advice(text, "network=2x")]
    half, accumulate = (
        lines.get(framework or "") for lines in (HALF_GRADIENT_LINES, ACCUMULATE_LINES)
    )
    if half and not has_nccl:
        half = half.replace("bf16_compress", "fp16_compress")  # That hook raises without NCCL.
    advice = [] if has_narrow_gradients else [HALF_GRADIENTS._replace(line=half)]
    return [*advice, ACCUMULATE._replace(line=accumulate)]
