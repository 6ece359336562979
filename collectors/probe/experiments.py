"""Detects when a process starts to train a new model, which begins a sweep's next experiment."""

from __future__ import annotations

import weakref
from bisect import bisect_right
from typing import Any, Callable, NamedTuple

from .records import MAX_EXPERIMENTS

# By address, a test of whether each has been freed. Holding the weights would hold their memory.
Weights = dict[int, Callable[[], bool]]


class _Trained(NamedTuple):
    began: int  # The start of the experiment that last trained this weight.
    made: int  # When its first learner was made, which may be long before that one's first step.
    is_freed: Callable[[], bool]


class Experiments:
    """Splits a process's steps into experiments, by the weights that they train.

    An experiment begins with a step whose leading learner trains weights that no earlier step has.
    A learner is an optimizer, or a Keras model. If an earlier model is trained again, as in a GAN
    or in meta-learning, the steps since its first are rejoined into one experiment.

    All times here are counts of the steps that the process had taken.
    """

    def __init__(self, on_begin: Callable[[], None], on_rejoin: Callable[[int], None]) -> None:
        self.new_learners: dict[weakref.ref[Any], tuple[int, Weights, bool]] = {}
        self._on_begin, self._on_rejoin = on_begin, on_rejoin
        self._starts, self._count = [0], 1
        self._is_inferring = True
        self._made: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._reusers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._members: weakref.WeakSet[Any] = weakref.WeakSet()
        self._trained: dict[int, _Trained] = {}
        self._lead: weakref.ref[Any] | None = None
        self._returned: list[int] = []
        self._has_returned = False
        self._has_trained = False  # Steps without a learner, as in a dry run, are no experiment.

    @property
    def began(self) -> int:
        return self._starts[-1]

    def made(self, learner: Any, now: int, reuses_weights: bool = False) -> None:
        """Registers a new learner. With `reuses_weights` it has the last one's, even if moved."""
        self._made.setdefault(learner, now)
        self._members.discard(learner)
        if reuses_weights:
            self._reusers.add(learner)

    def is_current(self, learner: Any) -> bool:
        return learner in self._members or self._made.get(learner, 0) >= self.began

    def updated(self, learner: Any, weights_of: Callable[[Any], Weights]) -> None:
        """Registers that a learner has updated its weights in the present step."""
        self._lead = key = weakref.ref(learner)
        if learner not in self._members and key not in self.new_learners and self._is_inferring:
            made = self._made.get(learner, self.began)
            self.new_learners[key] = (made, weights_of(learner), learner in self._reusers)

    def begin_by_hand(self, now: int) -> None:
        self._is_inferring = False
        self.new_learners.clear()
        self._begin(now)

    def assign_new_learners(self, now: int) -> None:
        """Decides, as a step ends, whether its new learners begin or rejoin an experiment.

        The last learner to update counts as the step's leader.
        """
        new_learners, self.new_learners = self.new_learners, {}
        self._trained = {key: each for key, each in self._trained.items() if not each.is_freed()}
        for key in sorted(new_learners, key=lambda key: key == self._lead):
            made, weights, reuses_weights = new_learners[key]
            known = [self._trained[each] for each in weights if each in self._trained]
            since = min((each.made for each in known), default=made)
            if known and min(each.began for each in known) >= self.began:
                continue
            if key != self._lead:
                self._rejoin(since)
            elif known:
                self._return_to(since, now)
            elif weights and not reuses_weights and self._has_trained and now > self.began:
                self._begin_inferred(now)
        self._has_trained = True
        for key, (made, weights, _) in new_learners.items():
            if (learner := key()) is not None:
                self._members.add(learner)
            for address, is_freed in weights.items():
                first = self._trained[address].made if address in self._trained else made
                self._trained[address] = _Trained(self.began, first, is_freed)

    def _return_to(self, since: int, now: int) -> None:
        """Handles an earlier model that leads again.

        The first time begins an experiment, as a sweep may go on with its best model. Later times
        rejoin.
        """
        self._returned.append(since)
        if self._has_returned:
            self._rejoin(min(self._returned))
            self._returned.clear()
        else:
            self._has_returned = True
            self._begin_inferred(now)

    def _rejoin(self, since: int) -> None:
        if since < self.began:
            del self._starts[bisect_right(self._starts, since) :]
            self._on_rejoin(since)

    def _begin_inferred(self, now: int) -> None:
        self._count += 1
        self._is_inferring = self._count <= MAX_EXPERIMENTS
        self._begin(now)
        self._on_begin()

    def _begin(self, now: int) -> None:
        self._starts.append(now)
        self._members.clear()
