"""Tells when a process turns to a new model."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from typing import Any, Callable, NamedTuple

from .records import MOST_EXPERIMENTS

# By address, a test of whether each has been freed. Holding the weights would hold their memory.
Weights = dict[int, Callable[[], bool]]


class _Trained(NamedTuple):
    began: int  # Its experiment.
    made: int  # Its first learner, which may have waited for others to take their turn.
    is_freed: Callable[[], bool]


class Experiments:
    """An experiment begins with a step that is led by weights which no earlier step has trained.

    A model that comes back shows that the steps since its first belong together after all, as in
    a GAN or in meta-learning. A learner is an optimizer, or a model that has its own. Moments are
    given as the number of steps that the process had taken.
    """

    def __init__(self, on_begin: Callable[[], None], on_rejoin: Callable[[int], None]) -> None:
        self.newcomers: dict[int, tuple[int, Weights, bool]] = {}
        self._on_begin, self._on_rejoin = on_begin, on_rejoin
        self._starts, self._count = [0], 1
        self._is_guessing = True
        self._made: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._heirs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._members: set[int] = set()
        self._trained: dict[int, _Trained] = {}
        self._lead = 0
        self._returned: list[int] = []
        self._has_returned = False
        self._has_trained = False  # Steps without a learner, as in a dry run, are no experiment.

    @property
    def began(self) -> int:
        return self._starts[-1]

    def made(self, learner: Any, now: int, is_heir: bool = False) -> None:
        """An heir is known to have the last learner's weights, even if they have been moved."""
        self._made.setdefault(learner, now)
        self._members.discard(id(learner))
        if is_heir:
            self._heirs.add(learner)

    def is_current(self, learner: Any) -> bool:
        return id(learner) in self._members or self._made.get(learner, 0) >= self.began

    def updated(self, learner: Any, weights_of: Callable[[Any], Weights]) -> None:
        self._lead = key = id(learner)
        if key not in self._members and key not in self.newcomers and self._is_guessing:
            made = self._made.get(learner, self.began)
            self.newcomers[key] = (made, weights_of(learner), learner in self._heirs)

    def begin_by_hand(self, now: int) -> None:
        self._is_guessing = False
        self.newcomers.clear()
        self._begin(now)

    def place_newcomers(self, now: int) -> None:
        """As a step ends. The last learner to update has led it."""
        newcomers, self.newcomers = self.newcomers, {}
        self._trained = {key: each for key, each in self._trained.items() if not each.is_freed()}
        for key in sorted(newcomers, key=lambda key: key == self._lead):
            made, weights, is_heir = newcomers[key]
            known = [self._trained[each] for each in weights if each in self._trained]
            since = min((each.made for each in known), default=made)
            if known and min(each.began for each in known) >= self.began:
                continue
            if key != self._lead:
                self._rejoin(since)
            elif known:
                self._return_to(since, now)
            elif weights and not is_heir and self._has_trained and now > self.began:
                self._begin_by_guess(now)
        self._has_trained = True
        for key, (made, weights, _) in newcomers.items():
            self._members.add(key)
            for address, is_freed in weights.items():
                first = self._trained[address].made if address in self._trained else made
                self._trained[address] = _Trained(self.began, first, is_freed)

    def _return_to(self, since: int, now: int) -> None:
        """Once may be a sweep that goes on with its best model."""
        self._returned.append(since)
        if self._has_returned:
            self._rejoin(min(self._returned))
            self._returned.clear()
        else:
            self._has_returned = True
            self._begin_by_guess(now)

    def _rejoin(self, since: int) -> None:
        if since < self.began:
            del self._starts[bisect_right(self._starts, since) :]
            self._on_rejoin(since)

    def _begin_by_guess(self, now: int) -> None:
        self._count += 1
        self._is_guessing = self._count <= MOST_EXPERIMENTS
        self._begin(now)
        self._on_begin()

    def _begin(self, now: int) -> None:
        self._starts.append(now)
        self._members.clear()
