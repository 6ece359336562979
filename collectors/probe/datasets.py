"""Finds the size of a training set without reading any of it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .faults import suppress


def bytes_of(arrays: Iterable[Any]) -> int | None:
    with suppress(AttributeError, TypeError):
        return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays) or None
    return None


def describe_loader(torch: Any, iterator: Any) -> dict[str, Any]:
    """Returns the training set's size and batch size, from attributes and `len()` alone."""
    dataset, sampler = iterator._dataset, iterator._index_sampler
    facts: dict[str, Any] = {}
    with suppress(Exception):
        if not isinstance(dataset, torch.utils.data.IterableDataset):
            facts["samples"] = len(dataset)
            facts["bytes"] = _dataset_bytes(torch.utils.data, dataset)
    own = _attributes(sampler)
    size = own.get("batch_size")
    # Accelerate deals whole or split batches out to its processes.
    replicas = 1 if own.get("split_batches") else own.get("num_processes")
    replicas = replicas or _attributes(own.get("sampler")).get("num_replicas")
    if isinstance(size, int):
        facts.update(batch_size=size, replicas=replicas if isinstance(replicas, int) else None)
    return facts


def _attributes(instance: Any) -> dict[str, Any]:
    return getattr(instance, "__dict__", {})


def _dataset_bytes(data: Any, dataset: Any) -> int | None:
    if isinstance(dataset, data.Subset):
        whole = _dataset_bytes(data, dataset.dataset)
        return whole and whole * len(dataset) // len(dataset.dataset)
    if isinstance(dataset, data.TensorDataset):
        return bytes_of(dataset.tensors)
    held: Any = _attributes(dataset).get("data")  # Where torchvision keeps a small set's images.
    return bytes_of([held]) if getattr(held, "ndim", 0) > 1 and len(held) == len(dataset) else None
