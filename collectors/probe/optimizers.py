"""What a PyTorch job trains: with which optimizers, how many bytes of it, and at what rate."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Callable

from .experiments import Weights
from .faults import suppress
from .timeline import Timeline

if TYPE_CHECKING:
    # By model: the bytes of its gradients, and the steps that had ended when it was made.
    Sizes = weakref.WeakKeyDictionary[Any, tuple[int, int]]


def bytes_in(tensors: Any) -> int:
    if isinstance(tensors, (list, tuple)):
        return sum(map(bytes_in, tensors))
    return int(tensors.numel() * tensors.element_size()) if hasattr(tensors, "numel") else 0


def _gradient_bytes(parameters: Iterable[Any]) -> int:
    """A sharded parameter counts at its whole size."""
    return sum({id(p): bytes_in(p) for p in parameters if p.requires_grad}.values())


def _trained_by(optimizers: Iterable[Any]) -> Iterator[Any]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return (p for group in groups for p in group["params"] if p.requires_grad)


class Optimizers:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self.all: weakref.WeakSet[Any] = weakref.WeakSet()
        self._torch = torch
        self._timeline = timeline
        self.has_replicas = False
        self._replicas: Sizes = weakref.WeakKeyDictionary()
        self._sharded: Sizes = weakref.WeakKeyDictionary()
        self._lead: Callable[[], Any] = lambda: None
        self._rate: Any = None
        self._is_sized = False

    def add(self, optimizer: Any) -> None:
        """Also when one gains parameters, or has its state loaded."""
        timeline, lead = self._timeline, self._lead()
        self.all.add(optimizer)
        is_heir = lead is optimizer
        if lead is not None and not is_heir and optimizer.param_groups:
            added = optimizer.param_groups[-1]["params"]
            is_heir = not set(map(id, _trained_by([lead]))).isdisjoint(map(id, added))
        timeline.experiments.made(optimizer, timeline.steps, is_heir)
        if timeline.steps:
            timeline.may_begin()
        elif getattr(optimizer, "state", None):
            timeline.notes.add("resumed", 0)
        self._resize()

    def add_replica(self, ddp: Any) -> None:
        self._replicas[ddp] = (_gradient_bytes(ddp.parameters()), self._timeline.steps)
        self.has_replicas = True
        self._resize()

    def add_sharded(self, model: Any, whole_bytes: int) -> None:
        """Takes note of a model, or a part of one, of which the optimizers see only a shard."""
        self._sharded[model] = (whole_bytes, self._timeline.steps)
        self._resize()

    def updated(self, optimizer: Any, leads: bool) -> None:
        self._timeline.experiments.updated(optimizer, self._weights)
        if leads and optimizer.param_groups:
            self._lead, self._rate = weakref.ref(optimizer), optimizer.param_groups[0].get("lr")

    def replica_sizes(self) -> list[tuple[Any, int]]:
        """Each DDP model, with the bytes of its gradients."""
        return [(ddp, size) for ddp, (size, _) in self._replicas.items()]

    def report(self, is_first_step: bool) -> None:
        timeline = self._timeline
        if is_first_step or not self._is_sized:
            self._is_sized = True
            self._replicas, self._sharded = map(self._current, (self._replicas, self._sharded))
            current = [each for each in self.all if timeline.experiments.is_current(each)]
            whole = sum(size for size, _ in self._sharded.values())
            size = whole or _gradient_bytes(_trained_by(current or self.all))
            if size := size or sum(size for size, _ in self._replicas.values()):
                timeline.set_gradient_bytes(size)
        timeline.report({"learning_rate": self._rate})
        self._rate = None

    def _resize(self) -> None:
        self._is_sized = False
        self._timeline.survey_soon()

    def _current(self, sizes: Sizes) -> Sizes:
        """An earlier experiment's model may live on until the garbage collector's next round."""
        began = self._timeline.experiments.began
        current = {model: each for model, each in sizes.items() if each[1] >= began}
        return weakref.WeakKeyDictionary(current) if current else sizes

    def _weights(self, optimizer: Any) -> Weights:
        """By their storage, as PyTorch refuses to swap a tensor that has a weak reference."""
        weights: Weights = {}
        for parameter in _trained_by([optimizer]):
            with suppress(RuntimeError, AttributeError):  # A sparse one has no storage.
                storage = parameter.untyped_storage()
                reference = self._torch.multiprocessing.reductions.StorageWeakRef(storage)
                weights[reference.cdata] = reference.expired
        return weights
