"""Finds the phases of a step in an unchanged PyTorch job."""

from __future__ import annotations

import os
import sys
import weakref
from _thread import get_ident
from time import perf_counter
from typing import Any, Callable

from .datasets import describe_loader
from .device import DeviceClock
from .faults import warn
from .ledger import Ledger
from .optimizers import Optimizers, bytes_in
from .patches import Arguments, Keywords, Patcher, Timing, Trail, argument
from .records import COMMUNICATION, DATA
from .savers import PyTorchSavers
from .steps import StepCounter
from .timeline import Timeline

# Methods of ProcessGroup, whichever this version has. Wrapping `torch.distributed`'s functions
# instead would miss names imported earlier, and hide them from torch.compile.
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "gather", "scatter"),
    *("allgather", "allgather_coalesced", "allgather_into_tensor_coalesced", "_allgather_base"),
    *("all_gather_single", "all_gather_single_coalesced"),
    *("reduce_scatter", "reduce_scatter_tensor_coalesced", "_reduce_scatter_base"),
    *("reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
    *("send", "recv", "recv_anysource", "barrier", "monitored_barrier"),
)
EVAL_MODE = 0  # The key of the pass from `eval()` to `train()`. A loader's is its id.


class PyTorchHooks:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self._torch = torch
        self._timeline = timeline
        self._mark = timeline.mark
        self._patcher = Patcher(timeline, torch)
        self._optimizers = Optimizers(torch, timeline)
        self._compiled_update = Trail()
        self._on_cpu = False
        self._may_be_distributed = bool(torch.distributed.is_available())
        self._queue_final_wait = self._patcher.hook(self._queue_callback)
        self._final_wait = self._patcher.hook(self._began_final_wait)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._steps = StepCounter()
        self._compiled_update.subject = None
        self._clock: DeviceClock | None = None  # The timeline keeps a parent's alive.
        self._last_fetched: Callable[[], Any] = lambda: None
        self._in_backward = self._in_final_wait = self._in_eval_mode = False

    def install(self) -> None:
        """Each part stands alone, so a version that lacks one name loses only that phase."""
        self._timeline.describers.append(self._describe)
        self._timeline.surveyors.append(self._survey)
        savers = PyTorchSavers(self._timeline, self._patcher, self._may_time)
        os.register_at_fork(after_in_child=self._start_afresh)
        for what, part in (
            ("steps", self._hook_optimizers),
            ("backward passes", self._hook_backward),
            ("data loading", self._hook_loaders),
            ("collectives", self._hook_collectives),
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
        self._patcher.wrap(self._torch.autograd, "backward", self._around_backward)
        self._patcher.wrap(self._torch.nn.Module, "train", self._around_mode)
        # TorchScript knows the function by its identity, and cannot compile it from source.
        self._torch.jit._builtins._register_builtin(self._torch.autograd.backward, "aten::backward")

    def _hook_loaders(self) -> None:
        loaders = self._torch.utils.data.dataloader
        self._patcher.wrap(loaders._BaseDataLoaderIter, "__next__", self._around_fetch)
        self._patcher.wrap(loaders.DataLoader, "__iter__", self._around_epoch_start)

    def _hook_collectives(self) -> None:
        distributed = self._torch.distributed
        if self._may_be_distributed:
            ddp = self._torch.nn.parallel.DistributedDataParallel
            self._patcher.wrap(ddp, "__init__", self._around_new_replica)
            self._patcher.wrap_native(distributed.Work, "wait", self._around_wait)
            self._patcher.wrap_native(self._torch._C.Future, "wait", self._around_future)
            for name in vars(distributed.ProcessGroup).keys() & COLLECTIVES:
                self._patcher.wrap_native(distributed.ProcessGroup, name, self._around_collective)

    def _survey(self, is_first_step: bool) -> None:
        self._optimizers.report(is_first_step)
        if is_first_step and (iterator := self._last_fetched()) is not None:
            facts = describe_loader(self._torch, iterator)
            self._timeline.notes.add("data", self._timeline.steps, **facts)

    def _describe(self) -> dict[str, Any]:
        facts = {"pytorch": str(self._torch.__version__), "threads": self._torch.get_num_threads()}
        if self._clock:
            facts.update(device="cuda", gpu=self._clock.uuid())
        elif self._on_cpu:
            facts.update(device="cpu")
        if self._is_distributed():
            distributed = self._torch.distributed
            facts.update(rank=distributed.get_rank(), world_size=distributed.get_world_size())
            facts.update(has_rank=True)
        return facts

    def _is_distributed(self) -> bool:
        return self._may_be_distributed and bool(self._torch.distributed.is_initialized())

    def _is_training_thread(self) -> bool:
        """On a GPU, autograd's own thread works while the training thread waits for it."""
        return get_ident() == self._timeline.thread or (
            self._in_backward and self._torch._C._current_graph_task_id() != -1
        )

    def _may_time(self) -> bool:
        """True on the training thread, once any step that has ended unseen is booked."""
        is_training_thread = self._is_training_thread()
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

    def _began_optimizer(self, _: Any) -> None:
        if self._is_training_thread() or not self._steps.backward_passes:
            self._mark(Ledger.began_optimizer)

    def _ended_optimizer(self, optimizer: Any) -> None:
        if self._is_training_thread() or not self._steps.backward_passes:
            steps = self._steps.steps_ended(optimizer)
            self._optimizers.updated(optimizer, leads=steps > 0)
            if not (steps and self._timeline.found_steps(steps)):
                self._mark(Ledger.ended_optimizer)

    def _notice_compiled_update(self) -> None:
        """A compiled optimizer calls no hook, so its step ends at the next thing that we time."""
        optimizer, self._compiled_update.subject = self._compiled_update.subject, None
        if optimizer is not None:
            self._ended_optimizer(optimizer)

    def _around_scaled_step(self, arguments: Arguments, keywords: Keywords) -> Timing:
        """On overflow the scaler skips the optimizer, yet the step took its time."""
        optimizer = argument(arguments, keywords, 1, "optimizer")
        self._began_optimizer(optimizer)
        if not (yield) and self._steps.backward_passes:
            self._ended_optimizer(optimizer)

    def _around_backward(self, arguments: Arguments, keywords: Keywords) -> Timing:
        if self._in_backward:  # Activation checkpointing runs one pass inside another.
            return
        loss = argument(arguments, keywords, 0, "tensors")
        loss = loss[0] if isinstance(loss, (list, tuple)) and loss else loss
        self._timeline.thread = get_ident()
        self._notice_compiled_update()
        self._in_eval_mode = False  # A frozen layer's `eval()` must not hide the model's.
        self._choose_clock(loss)
        self._look_at_device()
        self._timeline.mark_backward(Ledger.began_backward)
        self._steps.backward_passes += 1
        node = getattr(loss, "grad_fn", None) if self._is_distributed() else None
        hooked = node is not None and not self._autograd_is_compiled()
        handle = node.register_prehook(self._queue_final_wait) if node and hooked else None
        self._in_backward = True
        raised = yield
        self._in_backward = False
        if handle is not None:
            handle.remove()
        if self._in_final_wait:
            self._in_final_wait = False
            self._mark(Ledger.leave)
        else:
            self._look_at_device()
        self._timeline.mark_backward(Ledger.ended_backward)
        if not raised and not self._optimizers.all:  # The job updates its parameters by hand.
            self._timeline.found_steps(1)

    def _autograd_is_compiled(self) -> bool:
        module = sys.modules.get("torch._dynamo.compiled_autograd")
        return bool(getattr(module, "compiled_autograd_enabled", False))

    def _choose_clock(self, loss: Any) -> None:
        cuda = self._torch.cuda
        if not getattr(loss, "is_cuda", False):
            self._on_cpu = getattr(loss, "is_cpu", False)
        elif not cuda.is_current_stream_capturing():
            self._clock = self._clock or DeviceClock(cuda, loss.device, perf_counter())
            self._clock.follow_current_stream()
            self._timeline.device = self._clock

    def _look_at_device(self) -> None:
        if (device := self._clock) and not device.capturing():
            self._mark(Ledger.saw_device, device.has_caught_up())

    def _queue_callback(self, _: Any) -> None:
        """Queued as the pass starts, so it runs when gradients are done and before DDP waits."""
        self._torch.autograd.Variable._execution_engine.queue_callback(self._final_wait)

    def _began_final_wait(self, _: Any) -> None:
        self._look_at_device()
        self._in_final_wait = True
        if reduced := self._optimizers.reduced_bytes():
            self._mark(Ledger.enter_collective, COMMUNICATION, reduced)
        else:
            self._mark(Ledger.enter, COMMUNICATION)

    def _holds_up_compute(self) -> bool:
        device = self._clock
        return self._is_training_thread() and (device is None or device.on_compute_stream())

    def _around_collective(self, arguments: Arguments, _: Keywords) -> Timing:
        if self._holds_up_compute():
            payload_bytes = max(map(bytes_in, arguments[1:3]), default=0)
            self._mark(Ledger.enter_collective, COMMUNICATION, payload_bytes)
            yield
            self._mark(Ledger.leave)

    def _around_wait(self, *_: Any) -> Timing:
        if self._holds_up_compute():
            yield from self._inside(Ledger.enter, COMMUNICATION)

    def _around_future(self, *_: Any) -> Timing:
        if self._is_distributed():
            yield from self._around_wait()

    def _inside(self, *entry: Any) -> Timing:
        self._mark(*entry)
        yield
        self._mark(Ledger.leave)

    def _around_epoch_start(self, arguments: Arguments, _: Keywords) -> Timing:
        if self._may_time():
            self._mark(Ledger.open_pass, id(arguments[0].dataset))
            yield from self._inside(Ledger.enter, DATA)

    def _around_fetch(self, arguments: Arguments, _: Keywords) -> Timing:
        if not self._may_time():
            return
        key = id(getattr(arguments[0], "_dataset", None))
        if not self._torch.is_grad_enabled():  # An evaluation, even if it breaks off early.
            self._mark(Ledger.close_pass, key)
            self._mark(Ledger.open_pass, key)
        self._mark(Ledger.enter, DATA)
        raised = yield
        if raised is None:
            self._last_fetched = weakref.ref(arguments[0])
            self._mark(Ledger.got_batch, getattr(arguments[0], "_num_workers", 0))
        else:
            self._mark(Ledger.leave)
            self._mark(Ledger.close_pass, key)

    def _around_mode(self, arguments: Arguments, keywords: Keywords) -> Timing:
        evaluating = not (arguments[1] if len(arguments) > 1 else keywords.get("mode", True))
        if evaluating != self._in_eval_mode and self._may_time():
            self._in_eval_mode = evaluating
            self._mark(Ledger.open_pass if evaluating else Ledger.close_pass, EVAL_MODE)
        yield from ()
