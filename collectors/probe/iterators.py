"""Times the iterators of DALI, Grain, Ray Data and Hugging Face Datasets as data."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from .patches import Patcher
from .phase_timer import PhaseTimer
from .records import DATA
from .timeline import Timeline


def _with_subclasses(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


class IteratorHooks:
    """Times each `next` of these libraries' iterators. Items may be rows, and not batches."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._patcher = Patcher(timeline)
        self._next = self._patcher.bracketed(next, self._before, self._after)

    def hook_dali(self, plugin: Any) -> None:
        self._hook_classes(plugin._DaliBaseIterator)

    def hook_grain(self, _: Any) -> None:
        for module, names in (
            ("grain._src.python.dataset.dataset", ("DatasetIterator",)),
            ("grain._src.python.data_loader", ("DataLoaderIterator", "PyGrainDatasetIterator")),
        ):
            kinds = {getattr(sys.modules.get(module), name, None) for name in names}
            for kind in filter(None, kinds):
                self._hook_classes(kind)

    def hook_ray(self, module: Any) -> None:
        self._patcher.adapt(module._IterableFromIterator, "__iter__", self._timed)

    def hook_datasets(self, package: Any) -> None:
        """Hooks Hugging Face Datasets, unless the package of that name is the job's own."""
        for kind in (
            (package.Dataset, package.IterableDataset) if hasattr(package, "arrow_dataset") else ()
        ):
            for name in ("__iter__", "iter"):
                self._patcher.adapt(kind, name, self._timed)

    def _hook_classes(self, base: type) -> None:
        for kind in set(_with_subclasses(base)):
            if "__next__" in vars(kind):
                self._patcher.bracket(kind, "__next__", self._before, self._after)

    def _timed(self, items: Iterator[Any]) -> Iterator[Any]:
        """Yields the same items, timed. It keeps none, as a batch may fill a GPU's memory."""
        ended = object()
        try:
            while (box := [self._next(items, ended)])[0] is not ended:
                yield box.pop()
        finally:
            getattr(items, "close", bool)()

    def _before(self, *_: Any) -> tuple[bool, float] | None:
        timeline = self._timeline
        is_nested, is_training = timeline.host_phase == DATA, timeline.steps > 0
        if is_nested or not (
            is_training and timeline.is_own_thread() and timeline.has_marks_left()
        ):
            return None
        timeline.host_phase, is_marked = DATA, not timeline.is_unmarked
        if is_marked:
            timeline.mark(PhaseTimer.enter, DATA)
        return is_marked, perf_counter()

    def _after(self, fetch: tuple[bool, float], _: Any) -> None:
        timeline, (is_marked, began) = self._timeline, fetch
        timeline.host_phase = None
        if timeline.is_timed or not is_marked:
            timeline.fetch_seconds += perf_counter() - began
        if is_marked:
            timeline.mark(PhaseTimer.leave)
