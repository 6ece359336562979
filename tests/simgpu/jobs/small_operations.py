"""The part of the simulated GPU that really computes: small integer results.

Frameworks branch on these, as when they send an object's size or take a vote among ranks. The CUDA
kernel is still launched, and PyTorch's CPU kernel then supplies the value. That makes the host wait
for the stream, as reading the value would in any case.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

OPERATIONS = ("add.Tensor", "mul.Tensor", "cat.default", "sum.dim_IntList")
MAX_BYTES = 1 << 16  # The simulator copies no larger values.

_library = torch.library.Library("aten", "IMPL")  # Its kernels last as long as it does.


def _compute(operation, launch, keys, *arguments, **options):
    if operation.__name__.endswith(".Tensor"):  # A wrapped number arrives here as a Python one.
        arguments = tuple(map(torch.as_tensor, arguments))
    result = launch.call_boxed(keys, *arguments, **options)
    if result.is_floating_point() or torch.cuda.is_current_stream_capturing():
        return result
    tensors = [each for each in tree_leaves((result, arguments)) if torch.is_tensor(each)]
    if all(each.nbytes <= MAX_BYTES for each in tensors):
        on_host = tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments)
        result.copy_(operation(*on_host, **options))
    return result


def install():
    for name in OPERATIONS:
        packet, overload = name.split(".")
        operation = getattr(getattr(torch.ops.aten, packet), overload)
        kernel = partial(_compute, operation, torch.library.get_kernel(operation, "CUDA"))
        _library.impl(operation, kernel, "CUDA", with_keyset=True, allow_override=True)
