"""Describes a Keras model, its data and its process, without reading any tensor."""

from __future__ import annotations

import math
import re
import sys
import weakref
from functools import partial
from typing import Any

from ..datasets import bytes_of
from ..experiments import Weights


def weights_of(model: Any) -> Weights:
    return {id(each): partial(_is_freed, weakref.ref(each)) for each in model.trainable_weights}


def _is_freed(reference: weakref.ref[Any]) -> bool:
    return reference() is None


def gradient_bytes(model: Any) -> int:
    def bits(dtype: Any) -> int:
        width = re.search(r"\d+", str(dtype))
        return int(width[0]) if width else 8

    return sum(math.prod(each.shape) * bits(each.dtype) for each in model.trainable_weights) // 8


def describe_data(keras: Any, model: Any, adapter: Any) -> dict[str, Any]:
    """Returns the training set's size and batch size, if it is made of arrays.

    Asking a dataset for its `batch_size` could fetch a batch.
    """
    held = vars(adapter)
    if "_num_samples" not in held:
        return {}
    arrays = [each for each in keras.tree.flatten(held.get("_inputs")) if each is not None]
    return {
        "samples": int(held["_num_samples"]),
        "bytes": bytes_of(arrays),
        "batch_size": int(adapter.batch_size),
        "batches": 1,
        "replicas": 1 if _workers(model) > 1 else None,  # A strategy splits each batch.
    }


def describe_process(backend: str, model: Any) -> dict[str, Any]:
    """Returns the rank and device. Only a CPU is named, as one process may drive several GPUs."""
    if backend == "jax":
        jax = sys.modules["jax"]
        rank, size = jax.process_index(), jax.process_count()
        is_on_cpu = jax.default_backend() == "cpu"
    else:
        size = _workers(model)
        rank = getattr(model.distribute_strategy.extended, "_id_in_cluster", 0)
        devices = sys.modules["tensorflow"].config.get_visible_devices()
        is_on_cpu = all(device.device_type == "CPU" for device in devices)
    facts = {"device": "cpu" if is_on_cpu else None, "threads": None}
    return {**facts, "rank": rank, "world_size": size, "has_rank": True} if size > 1 else facts


def _workers(model: Any) -> int:
    strategy = getattr(model, "distribute_strategy", None)
    return int(getattr(getattr(strategy, "extended", None), "_num_workers", 1))
