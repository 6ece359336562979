"""Advises on sending less, as fits what travels, the framework and the backend."""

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
    is_narrow = flow is not None and (flow.bits or 32) <= 16
    if collectives.sends_activations(is_local):
        narrow = "" if is_narrow else "send them in 16 bits, or "
        text = (
            "The traffic is activations, so narrower gradients and accumulation gain nothing: "
            f"{narrow}keep tensor and expert parallel groups on the fastest links."
        )
        return [Advice(text, "network=2x")]
    if collectives.gradient_share < thresholds.MOSTLY_GRADIENTS:
        narrow = "" if is_narrow else "send those in 16 bits, or "
        what = flow.carries if flow else "parameters or activations"
        text = (
            f"Most of the traffic is {what}, and not gradients: {narrow}shard within a node and "
            "replicate across nodes."
        )
        return [Advice(text, "network=2x")]
    half, accumulate = (
        lines.get(setup.framework or "") for lines in (HALF_GRADIENT_LINES, ACCUMULATE_LINES)
    )
    has_nccl = evidence.is_on_gpus and "nccl" in (setup.backend or "nccl")
    if half and not has_nccl:
        half = half.replace("bf16_compress", "fp16_compress")  # That hook raises without NCCL.
    advice = [] if collectives.has_narrow_gradients else [HALF_GRADIENTS._replace(line=half)]
    return [*advice, ACCUMULATE._replace(line=accumulate)]
