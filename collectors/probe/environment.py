"""Notes what a job runs with, for `compare`: libraries, the commit, and settings of speed."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from .faults import suppress

LIBRARIES = (
    *("torch", "torchvision", "triton", "jax", "jaxlib", "flax", "keras", "tensorflow", "numpy"),
    *("transformers", "accelerate", "datasets", "tokenizers", "peft", "trl", "timm", "lightning"),
    *("pytorch_lightning", "deepspeed", "megatron.core", "transformer_engine", "flash_attn"),
    *("xformers", "bitsandbytes", "ray", "PIL", "cv2"),
)
VARIABLES = re.compile(
    r"(NCCL|TORCH_NCCL|RCCL|GLOO|UCX|FI|OMP|KMP|MKL|OPENBLAS|NVTE|CUDNN|CUBLAS|TORCHDYNAMO)_\w+"
    r"|CUDA_(DEVICE_MAX_CONNECTIONS|LAUNCH_BLOCKING|MODULE_LOADING)|NVIDIA_TF32_OVERRIDE"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|TORCH_(DISTRIBUTED_DEBUG|COMPILE_DISABLE)|XLA_FLAGS"
    r"|TOKENIZERS_PARALLELISM"
)
# Those that may be secret, and those that differ in every run.
LEFT_OUT = re.compile(r"KEY|TOKEN(?!IZER)|SECRET|PASS|AUTH|CRED|COMM_ID|DEBUG_FILE|DUMP_FILE")
MAX_VARIABLES, LONGEST_VALUE = 100, 300
LONGEST_PACKED_REFS = 1 << 20  # A training thread reads no more than this.
COMMIT = re.compile(r"[0-9a-f]{40,64}")


def describe_environment() -> dict[str, Any]:
    names = [name for name in os.environ if VARIABLES.fullmatch(name) and not LEFT_OUT.search(name)]
    return {
        "versions": _versions(),
        "variables": {n: os.environ[n][:LONGEST_VALUE] for n in sorted(names)[:MAX_VARIABLES]},
        "commit": commit_of(sys.path[0] if sys.path else "") or commit_of(""),
    }


def _versions() -> dict[str, str]:
    """Returns the versions of the libraries that are loaded. It imports nothing."""

    def stated(module: str, name: str = "__version__") -> object:
        # A lazy module would import its parts for a missing attribute.
        return getattr(sys.modules.get(module), "__dict__", {}).get(name)

    versions = {name: stated(name) for name in LIBRARIES}
    versions["python"] = sys.version.split()[0]
    versions["CUDA"] = stated("torch.version", "cuda")
    return {name: str(each)[:LONGEST_VALUE] for name, each in versions.items() if each}


def commit_of(folder: str) -> str | None:
    """Returns the commit that is checked out at or above a folder, without running git."""
    with suppress(OSError, ValueError):
        folder = os.path.abspath(folder)
        while not os.path.exists(git := os.path.join(folder, ".git")):
            if folder == (folder := os.path.dirname(folder)):
                return None
        if os.path.isfile(git):  # A worktree or a submodule.
            git = os.path.join(folder, _text(git).partition("gitdir: ")[2])
        head = _text(os.path.join(git, "HEAD"))
        if head.startswith("ref: "):
            head = _resolve(os.path.join(git, _text(os.path.join(git, "commondir"))), head[5:])
        return head if COMMIT.fullmatch(head) else None
    return None


def _resolve(git: str, reference: str) -> str:
    if commit := _text(os.path.join(git, reference)):
        return commit
    lines = _text(os.path.join(git, "packed-refs")).splitlines()
    return next((line.split()[0] for line in lines if line.endswith(f" {reference}")), "")


def _text(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8") as file:
        return file.read(LONGEST_PACKED_REFS).strip()
