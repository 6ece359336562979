"""The names by which a trace's events are recognized."""

import re
import sys

from collectors.probe import traffic

PROFILER_STEP = re.compile(r"^ProfilerStep#(\d{1,9})$")
UPDATE = re.compile(r"^Optimizer\.step#")
BACKWARD = re.compile(r"^autograd::engine::evaluate_function|^\w+Backward\d?$|::AccumulateGrad$")
FETCH = re.compile(r"^enumerate\(Data(Loader|Pipe)\)|\.train_dataloader_next$")
FETCH_FROM_WORKERS = re.compile(r"^enumerate\(DataLoader\)#\w*MultiProcessing")
# What old traces list as operators, though it is an annotation.
OLD_ANNOTATION = re.compile(r"#|^(nccl|gloo|mpi):|DataParallel\.forward$")
KERNEL_LAUNCH = re.compile(r"Launch")
COPY_TO_DEVICE = re.compile(r"HtoD|H2D|HostToDevice")
SYNCHRONIZATION = re.compile(r"(Stream|Event|Device|Ctx)Synchronize|Memcpy(WithStream)?$")
SYNCHRONIZING_OPERATOR = re.compile(r"^aten::(?!_local_scalar_dense|copy_|_to_copy)")

# NCCL and RCCL, DeepEP, NVSHMEM, MSCCL, Transformer Engine's, vLLM's and symmetric memory's.
COLLECTIVE_KERNEL = re.compile(
    r"(?i)[nr]ccl|msccl|deep_?ep|dpsk::ep|nvshmem|userbuffers|cross_device_reduce"
    r"|(multimem|one_shot|two_shot)_(all_|reduce_)"
)
COLLECTIVE_EVENT = re.compile(rf"{COLLECTIVE_KERNEL.pattern}|^(gloo|mpi|ucc):|^record_param_comms$")
CPU_COLLECTIVE = re.compile(r"^(gloo|mpi|ucc):")
GPU_COLLECTIVE_CALL = re.compile(r"^nccl:")
COLLECTIVE_PARAMETERS = re.compile(r"^record_param_comms$")
# Operators that start a collective or wait for one.
COLLECTIVE_OPERATOR = re.compile(r"^_?c10d|^record_param_comms$")
# The first that is found counts, in a name without its underscores.
COLLECTIVE_KINDS = {
    "allreduce|crossdevicereduce": traffic.ALL_REDUCE,
    "reducescatter": traffic.REDUCE_SCATTER,
    "allgather": traffic.ALL_GATHER,
    "alltoall|deepep|dpsk::ep": traffic.ALL_TO_ALL,
    "broadcast": traffic.BROADCAST,
    "barrier": traffic.BARRIER,
    "send|recv": traffic.SEND,
    "reduce": traffic.REDUCE,
    "gather": traffic.GATHER,
    "scatter": traffic.SCATTER,
}
UNKNOWN_KIND = "collective"
TYPE_BITS = {
    "16|half": 16,
    "64|double|long": 64,
    "8|char|byte|bool": 8,
    "float|int": 32,
}

FRAMEWORKS = {
    "fsdp2": re.compile(r"^FSDP::"),
    "fsdp1": re.compile(r"^FullyShardedDataParallel\."),
    "ddp": re.compile(r"^DistributedDataParallel\.forward"),
}
COMPILED = re.compile(r"^Torch-Compiled Region|^CompiledFunction|^triton_(poi|red|per|tem)_")
PRODUCT_KERNEL = re.compile(r"(?i)gemm|conv|[dw]grad|fprop|cudnn_\d|scudnn|^Cijk_|^nvjet")
NARROW_KERNEL = re.compile(
    r"(?i)f(p|loat)?16|fp8|half|h884|h1688|h16816|hgemm|e[45]m[23]|_[HB]{2}S|^nvjet_t"
)
WIDE_KERNEL = re.compile(r"(?i)[sd]gemm|s1688gemm|scudnn|f32f32|tf32|<(float|double)|_S_")

PYTHON_FUNCTION = re.compile(r"(?P<file>[^<].*\.py)\((?P<line>\d+)\): (?P<function>.+)")
# The profiler cuts the install folder off a library's paths, so only the package tells.
LIBRARIES = frozenset(sys.stdlib_module_names).union(
    ("torch", "torchvision", "torchaudio", "torchdata", "torchmetrics", "torchrec", "triton"),
    ("numpy", "scipy", "pandas", "PIL", "cv2", "tqdm", "einops", "typing_extensions"),
    ("transformers", "accelerate", "datasets", "deepspeed", "megatron", "apex", "timm"),
    ("lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"),
)


def collective_kind(name: str) -> str | None:
    plain = name.lower().replace("_", "")
    return next((kind for part, kind in COLLECTIVE_KINDS.items() if re.search(part, plain)), None)


def type_bits(name: str) -> int | None:
    return next((bits for part, bits in TYPE_BITS.items() if re.search(part, name.lower())), None)


def user_function(name: str) -> str | None:
    """Returns a Python call as `function (file:line)`, or None if it is a library's."""
    if not (found := PYTHON_FUNCTION.fullmatch(name)) or "-packages/" in name:
        return None
    if found["file"].partition("/")[0].removesuffix(".py") in LIBRARIES:
        return None
    file = "/".join(found["file"].split("/")[-2:])
    return (
        file if found["function"] == "<module>" else f"{found['function']} ({file}:{found['line']})"
    )


def short_kernel_name(name: str) -> str:
    """Returns a kernel's name without its namespaces and arguments, but with its functor's."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "")
    head, rest = re.findall(r"^([^<(]*)(.*)", name, re.DOTALL)[0]
    short = head.rpartition("::")[2].strip() or name
    rest = re.sub(r"gpu_kernel_impl\w*|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp", "", rest)
    is_generic = "elementwise" in short or re.fullmatch(r"(reduce_|device_)?[kK]ernel\d?", short)
    inner = re.search(
        r"\w*(Functor|_kernel_cuda|_kernel_impl|Ops?\b|cutlass_\w|Gemm|Flash|Attn)\w*", rest
    )
    return f"{short}<{inner[0]}>" if is_generic and inner else short
