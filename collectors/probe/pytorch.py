"""Finds the backward passes, updates and steps of an unchanged PyTorch job."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from typing import Any

from .collectives import Collectives
from .faults import warn
from .forward import ForwardStart
from .functional import FunctionalCollectives
from .graphs import Graphs
from .imports import after_import
from .ledger import Ledger
from .loaders import DataLoaders
from .optimizers import Optimizers
from .passes import Passes
from .patches import FAILED, Arguments, Keywords, Patcher, Timing, Trail, argument
from .replicas import Replicas
from .savers import PyTorchSavers
from .sharding import ShardedTraining
from .timeline import Timeline
from .waits import Waits

EVAL_MODE = 0  # The key of the pass from `eval()` to `train()`. A loader's is its id.


class PyTorchHooks:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self._torch, self._timeline = torch, timeline
        self._patcher = patcher = Patcher(timeline, torch)
        self._optimizers = Optimizers(torch, timeline)
        self._compiled_update = Trail()
        self._may_be_distributed = bool(torch.distributed.is_available())
        self._passes = passes = Passes(torch, timeline)
        self._waits = waits = Waits(timeline, passes)
        self._forward = forward = ForwardStart(torch, timeline, passes)
        self._loaders = DataLoaders(torch, timeline, passes, forward, self._may_time)
        self._collectives = Collectives(torch, timeline, passes, waits)
        self._functional = FunctionalCollectives(torch, passes, self._collectives, waits)
        self._replicas = Replicas(
            torch, patcher, passes, self._optimizers, self._collectives, waits
        )
        self._graphs = Graphs(torch, timeline, passes, waits, forward, self._replayed)
        self._start_afresh()

    def _start_afresh(self) -> None:
        for part in (self._passes, self._waits, self._loaders):
            part.reset()
        self._forward.cancel()
        self._compiled_update.subject = None
        self._in_eval_mode = self._in_update = self._in_framework_update = False
        self._next_summary = 0

    def install(self) -> None:
        """Each part stands alone, so a version that lacks one name loses only that phase."""
        timeline, patcher = self._timeline, self._patcher
        timeline.describers.append(self._describe)
        timeline.surveyors.append(self._survey)
        timeline.after_step_end.append(self._expect_forward)
        savers = PyTorchSavers(timeline, patcher, self._may_time)
        sharded = ShardedTraining(
            timeline, patcher, self._optimizers, self._around_framework_update
        )
        os.register_at_fork(after_in_child=self._start_afresh)
        for what, part in (
            ("steps", self._hook_optimizers),
            ("sharded optimizers", sharded.install),
            ("forward passes", lambda: self._forward.install(patcher)),
            ("backward passes", self._hook_backward),
            ("data loading", lambda: self._loaders.install(patcher)),
            ("collectives", self._hook_collectives),
            ("CUDA graphs", lambda: self._graphs.install(patcher)),
            ("checkpoints", lambda: savers.install(self._torch)),
        ):
            try:
                part()
            except (AttributeError, KeyError) as error:
                warn(f"{what} cannot be timed in PyTorch {self._torch.__version__}: {error}")

    def _hook_optimizers(self) -> None:
        wrap, optimizers = self._patcher.wrap, sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_pre_hook(self._patcher.hook(self._began_optimizer))
        ended = self._patcher.hook(self._ended_optimizer, self._compiled_update)
        optimizers.register_optimizer_step_post_hook(ended)
        for name in ("add_param_group", "__setstate__"):
            wrap(optimizers.Optimizer, name, self._around_new_parameters)
        amp = self._torch.amp if hasattr(self._torch.amp, "GradScaler") else self._torch.cuda.amp
        wrap(amp.GradScaler, "step", self._around_scaled_step)

    def _hook_backward(self) -> None:
        """At the engine, as Megatron and `autograd.grad` go round `torch.autograd.backward`."""
        variable = self._torch.autograd.Variable
        native = type(variable._execution_engine)
        engine = type(native.__name__, (native,), {"__module__": native.__module__})
        self._patcher.bracket(engine, "run_backward", self._before_backward, self._after_backward)
        variable._execution_engine = engine()
        self._patcher.wrap_outermost(self._torch.nn.Module, "train", self._around_mode)

    def _hook_collectives(self) -> None:
        if self._may_be_distributed:
            ddp = self._torch.nn.parallel.DistributedDataParallel
            self._patcher.wrap(ddp, "__init__", self._around_new_replica)
            self._collectives.install(self._patcher)
            self._waits.install(self._torch, self._patcher)
            functional = "torch.distributed._functional_collectives"
            after_import(functional, lambda _: self._functional.install(self._patcher))

    def _survey(self, is_first_step: bool) -> None:
        timeline = self._timeline
        taken = timeline.steps - timeline.experiments.began
        self._optimizers.report(is_first_step)
        self._replicas.read_buckets(taken)
        if is_first_step:
            self._loaders.note_training_set()
        elif taken == 2:  # The first step's are counted by now, and are mostly start-up.
            timeline.traffic.restart(timeline.steps - 1)
            self._next_summary = 0
        elif taken >= self._next_summary and (
            summary := timeline.traffic.summary(timeline.steps - 1)
        ):
            timeline.notes.add("collectives", timeline.steps, **summary)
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

    def _may_time(self) -> bool:
        """True on the training thread, once any step that has ended unseen is booked."""
        is_training_thread = self._passes.is_training_thread()
        if is_training_thread and self._compiled_update.subject is not None:
            self._notice_compiled_update()
        return is_training_thread

    def _around_new_parameters(self, arguments: Arguments, _: Keywords) -> Timing:
        if not (yield):
            self._may_time()
            self._optimizers.add(arguments[0])

    def _around_new_replica(self, arguments: Arguments, _: Keywords) -> Timing:
        if not (yield):
            self._optimizers.add_replica(arguments[0])

    def _around_mode(self, arguments: Arguments, keywords: Keywords) -> Timing:
        evaluating = not (arguments[1] if len(arguments) > 1 else keywords.get("mode", True))
        if evaluating != self._in_eval_mode and self._may_time():
            self._in_eval_mode = evaluating
            self._timeline.mark(Ledger.open_pass if evaluating else Ledger.close_pass, EVAL_MODE)
            if not evaluating:
                self._passes.is_computing = False
        yield from ()

    def _expect_forward(self) -> None:
        """Without a loader, only the forward pass itself shows when the batch was there."""
        timeline = self._timeline
        if timeline.is_timed and self._loaders.fetched_at < timeline.steps - 1:
            self._forward.expect()

    # Backward passes

    def _before_backward(self, _engine: Any, outputs: Any = (), *_: Any, **keywords: Any) -> Any:
        passes, timeline = self._passes, self._timeline
        if passes.in_backward:  # Recomputation runs one pass inside another.
            return None
        timeline.thread = get_ident()
        if self._compiled_update.subject is not None:
            self._notice_compiled_update()
        loss = keywords.get("tensors", outputs)
        loss = loss[0] if isinstance(loss, (list, tuple)) and loss else loss
        if not timeline.is_unmarked:
            self._mark_backward_start(loss)
        passes.steps.backward_passes += 1
        passes.in_backward = True
        accumulates = keywords.get("accumulate_grad", True)  # Or it is `autograd.grad`.
        has_replicas = accumulates and self._optimizers.has_replicas
        if has_replicas:
            self._replicas.began_backward(loss, not self._autograd_is_compiled())
        return accumulates, has_replicas

    def _mark_backward_start(self, loss: Any) -> None:
        passes, timeline = self._passes, self._timeline
        self._in_eval_mode = False  # A frozen layer's `eval()` must not hide the model's.
        self._forward.cancel()
        if getattr(loss, "is_cuda", False):
            passes.use_gpu(loss.device)
        else:
            passes.on_cpu = getattr(loss, "is_cpu", False)
        timeline.may_sample = True
        passes.look_at_device()
        is_same_phase = passes.is_computing and not self._in_update
        (timeline.post if is_same_phase else timeline.mark)(Ledger.began_backward)
        if not timeline.is_timed:
            timeline.post(Ledger.ended_backward)
            timeline.post(Ledger.ended_optimizer)
            timeline.is_unmarked = True

    def _after_backward(self, backward: tuple[bool, bool], result: Any) -> None:
        accumulates, has_replicas = backward
        if has_replicas:
            self._replicas.ended_backward()
        self._ended_backward(may_be_step=accumulates and result is not FAILED)

    def _ended_backward(self, may_be_step: bool) -> None:
        passes, timeline = self._passes, self._timeline
        passes.ended_backward()
        self._waits.ended_backward()
        if timeline.is_timed:
            if not self._optimizers.has_replicas:
                passes.look_at_device()
            if not self._in_update:
                self._expect_forward()
            needs_time = self._forward.is_awaited or self._in_update
            (timeline.mark if needs_time else timeline.post)(Ledger.ended_backward)
        # The job updates its parameters by hand.
        if may_be_step and not self._optimizers.all and not passes.is_capturing:
            self._ended_update(1)

    def _autograd_is_compiled(self) -> bool:
        module = sys.modules.get("torch._dynamo.compiled_autograd")
        return bool(getattr(module, "compiled_autograd_enabled", False))

    def _replayed(self, has_backward: bool, optimizers: list[Any]) -> None:
        if has_backward:
            self._timeline.may_sample = self._passes.is_computing = True
            self._ended_backward(may_be_step=True)
        for optimizer in optimizers:
            self._ended_optimizer(optimizer)

    # Updates

    def _began_optimizer(self, _: Any) -> None:
        if self._timeline.is_timed and not self._in_framework_update and self._may_update():
            self._forward.cancel()
            self._in_update = True
            self._timeline.mark(Ledger.began_optimizer)

    def _may_update(self) -> bool:
        return self._passes.is_training_thread() or not self._passes.steps.backward_passes

    def _ended_optimizer(self, optimizer: Any) -> None:
        if self._passes.is_capturing:
            self._in_update = False
            self._graphs.captured_update(optimizer)
        elif self._in_framework_update:
            self._optimizers.updated(optimizer, leads=True)
        elif self._may_update():
            steps = self._passes.steps.steps_ended(optimizer)
            self._optimizers.updated(optimizer, leads=steps > 0)
            self._ended_update(steps)

    def _ended_update(self, steps: int) -> None:
        timeline = self._timeline
        self._in_update = False
        self._passes.ended_update()
        if steps:
            self._waits.ended_step()
        if not (steps and timeline.found_steps(steps)) and timeline.is_timed:
            timeline.mark(Ledger.ended_optimizer)
            self._expect_forward()

    def _notice_compiled_update(self) -> None:
        """A compiled optimizer calls no hook, so its step ends at the next thing that we time."""
        optimizer, self._compiled_update.subject = self._compiled_update.subject, None
        self._ended_optimizer(optimizer)

    def _around_scaled_step(self, arguments: Arguments, keywords: Keywords) -> Timing:
        """On overflow the scaler skips the optimizer, yet the step took its time."""
        optimizer = argument(arguments, keywords, 1, "optimizer")
        self._began_optimizer(optimizer)
        if not (yield) and self._passes.steps.backward_passes:
            self._ended_optimizer(optimizer)

    def _around_framework_update(self, arguments: Arguments, _: Keywords) -> Timing:
        """It calls inner optimizers once for each part of the shard, or on overflow not at all."""
        if self._in_framework_update or self._passes.is_capturing or not self._may_update():
            return
        self._began_optimizer(arguments[0])
        self._in_framework_update = True
        raised = yield
        self._in_framework_update = False
        self._ended_update(0 if raised else self._passes.steps.steps_ended(arguments[0]))
