"""Puts together the hooks that find the phases of a step in an unchanged PyTorch job."""

from __future__ import annotations

import os
from typing import Any, Callable

from .backward import BackwardHooks
from .checkpoint_hooks import CheckpointHooks
from .collectives import CollectiveHooks
from .compilation import hook_dynamo
from .faults import warn
from .forward import ForwardStart
from .functional import FunctionalCollectives
from .graphs import CudaGraphHooks
from .imports import after_import
from .loaders import DataLoaderHooks
from .location import PROFILE_VARIABLE
from .optimizers import OptimizerTracker
from .passes import PassState
from .patches import Arguments, Keywords, Patcher, Timing
from .phase_timer import PhaseTimer
from .replicas import DdpHooks
from .setup import TrainingSetup
from .sharding import ShardedTraining
from .timeline import Timeline
from .updates import UpdateHooks
from .waits import WaitTracker

RANKS_REPORTING_WAITS = 8  # The others call the same collectives from the same lines.


class PyTorchHooks:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self._torch, self._timeline = torch, timeline
        self._may_be_distributed = bool(torch.distributed.is_available())
        self._patcher = patcher = Patcher(timeline, torch)
        self._optimizers = optimizers = OptimizerTracker(torch, timeline)
        self._passes = passes = PassState(torch, timeline)
        self._waits = waits = WaitTracker(timeline, passes)
        self._forward = forward = ForwardStart(torch, timeline, passes)
        self._updates = updates = UpdateHooks(timeline, passes, optimizers, waits, forward)
        self._loaders = DataLoaderHooks(torch, timeline, passes, forward, updates.may_time)
        self._collectives = collectives = CollectiveHooks(torch, timeline, passes, waits)
        self._functional = FunctionalCollectives(torch, passes, collectives, waits)
        self._replicas = replicas = DdpHooks(torch, patcher, passes, optimizers, collectives, waits)
        self._setup = setup = TrainingSetup(torch, timeline, passes, optimizers)
        self._backward = BackwardHooks(
            timeline, passes, optimizers, waits, forward, updates, replicas, setup
        )
        self._graphs = CudaGraphHooks(
            torch, timeline, passes, waits, forward, self._backward, updates
        )
        self._next_summary = 0

    def _start_afresh(self) -> None:
        for part in (self._passes, self._waits, self._loaders, self._updates, self._setup):
            part.reset()
        self._forward.cancel()

    def install(self) -> None:
        """Installs each group of hooks separately, so a missing name costs only that phase."""
        torch, timeline, patcher = self._torch, self._timeline, self._patcher
        timeline.header_sources.append(self._describe)
        timeline.reporters.append(self._report)
        savers = CheckpointHooks(timeline, patcher, self._updates.may_time)
        around_update = self._updates.around_framework_update
        sharded = ShardedTraining(timeline, patcher, self._optimizers, around_update)
        os.register_at_fork(after_in_child=self._start_afresh)
        parts: tuple[tuple[str, Callable[[], None]], ...] = (
            ("steps", lambda: self._updates.install(torch, patcher)),
            ("sharded optimizers", sharded.install),
            ("forward passes", lambda: self._forward.install(patcher)),
            ("backward passes", lambda: self._backward.install(torch, patcher)),
            ("data loading", lambda: self._loaders.install(patcher)),
            ("collectives", self._hook_collectives),
            ("CUDA graphs", lambda: self._graphs.install(patcher)),
            ("compiling", lambda: hook_dynamo(timeline, patcher)),
            ("checkpoints", lambda: savers.install(torch)),
            ("a trace", self._hook_profiler),
        )
        for what, part in parts:
            try:
                part()
            except (AttributeError, KeyError) as error:
                warn(f"{what} cannot be timed in PyTorch {torch.__version__}: {error}")

    def _hook_collectives(self) -> None:
        if self._may_be_distributed:
            ddp = self._torch.nn.parallel.DistributedDataParallel
            self._patcher.wrap(ddp, "__init__", self._around_new_replica)
            self._collectives.install(self._patcher)
            self._waits.install(self._torch, self._patcher)
            functional = "torch.distributed._functional_collectives"
            after_import(functional, lambda _: self._functional.install(self._patcher))

    def _hook_profiler(self) -> None:
        first, _, last = os.environ.get(PROFILE_VARIABLE, "").partition("-")
        if first.isdecimal() and last.isdecimal():
            from .profiling import StepProfiler

            StepProfiler(self._torch, self._timeline, int(first), int(last)).install(self._patcher)

    def _report(self, is_first_step: bool) -> None:
        """Reports the optimizers, the training set and the collectives, after some steps."""
        timeline = self._timeline
        taken = timeline.steps - timeline.experiments.began
        self._optimizers.report(is_first_step)
        self._replicas.read_buckets(taken)
        self._setup.report(taken)
        if is_first_step:
            self._loaders.report_training_set()
        elif taken == 2:  # The first step's are counted by now, and are mostly start-up.
            timeline.traffic.restart(timeline.steps - 1)
            timeline.post(PhaseTimer.forget_waits)
            self._next_summary = 0
        elif taken >= self._next_summary and (
            summary := timeline.traffic.summary(timeline.steps - 1)
        ):
            timeline.notes.add("collectives", timeline.steps, **summary)
            if timeline.notes.rank < RANKS_REPORTING_WAITS:
                timeline.post(PhaseTimer.report_waits)
            self._next_summary = 2 * taken

    def _describe(self) -> dict[str, Any]:
        facts = {"pytorch": str(self._torch.__version__), "threads": self._torch.get_num_threads()}
        if clock := self._passes.clock:
            facts.update(device="cuda", gpu=clock.uuid())
        elif self._passes.on_cpu:
            facts.update(device="cpu")
        if self._may_be_distributed and self._torch.distributed.is_initialized():
            distributed = self._torch.distributed
            facts.update(rank=distributed.get_rank(), world_size=distributed.get_world_size())
            facts.update(has_rank=True)
        return facts

    def _around_new_replica(self, arguments: Arguments, _: Keywords) -> Timing:
        if not (yield):
            self._optimizers.add_replica(arguments[0])
