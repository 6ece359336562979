"""Finds the phases of a step in an unchanged PyTorch job."""

from __future__ import annotations

import os
import sys
import weakref
from _thread import get_ident
from collections.abc import Generator, Iterable
from time import perf_counter
from typing import Any

from .device import DeviceClock
from .faults import warn
from .imports import after_import
from .ledger import Ledger
from .patches import Patcher, Trail
from .records import CHECKPOINT, COMMUNICATION, DATA
from .steps import StepCounter
from .timeline import Timeline

Timing = Generator[None, Any, None]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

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
SAVERS = (
    ("torch.distributed.checkpoint", "save"),
    ("torch.distributed.checkpoint", "async_save"),
    ("safetensors.torch", "save_file"),
)
EVAL_MODE = 0  # The key of the pass from `eval()` to `train()`. A loader's is its id.


def _bytes_in(tensors: Any) -> int:
    if isinstance(tensors, (list, tuple)):
        return sum(map(_bytes_in, tensors))
    return int(tensors.numel() * tensors.element_size()) if hasattr(tensors, "numel") else 0


def _reduces_natively(ddp: Any) -> bool:
    """What a comm hook sends, often fewer bytes, is counted in the collectives that it calls."""
    return bool(ddp.require_backward_grad_sync) and not getattr(ddp, "_comm_hooks", None)


class PyTorchHooks:
    def __init__(self, torch: Any, timeline: Timeline) -> None:
        self._torch = torch
        self._timeline = timeline
        self._mark = timeline.mark
        self._patcher = Patcher(torch, timeline)
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._replicas: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._compiled_update = Trail()
        self._on_cpu = False
        self._queue_final_wait = self._patcher.hook(self._queue_callback)
        self._final_wait = self._patcher.hook(self._began_final_wait)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._steps = StepCounter()
        self._compiled_update.subject = None
        self._sized = False
        self._in_backward = self._in_final_wait = self._in_eval_mode = False

    def install(self) -> None:
        """Each part stands alone, so a version that lacks one name loses only that phase."""
        self._timeline.describe = self._describe
        os.register_at_fork(after_in_child=self._start_afresh)
        for what, part in (
            ("steps", self._hook_optimizers),
            ("backward passes", self._hook_backward),
            ("data loading", self._hook_loaders),
            ("collectives", self._hook_collectives),
            ("checkpoints", self._hook_checkpoints),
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
        if distributed.is_available():
            ddp = self._torch.nn.parallel.DistributedDataParallel
            self._patcher.wrap(ddp, "__init__", self._around_new_replica)
            self._patcher.wrap_native(distributed.Work, "wait", self._around_wait)
            self._patcher.wrap_native(self._torch._C.Future, "wait", self._around_future)
            for name in vars(distributed.ProcessGroup).keys() & COLLECTIVES:
                self._patcher.wrap_native(distributed.ProcessGroup, name, self._around_collective)

    def _hook_checkpoints(self) -> None:
        self._patcher.wrap(self._torch.serialization, "save", self._around_save)
        self._torch.save = self._torch.serialization.save  # One object, so that it still pickles.
        for name in ("fsync", "fdatasync"):
            self._patcher.wrap(os, name, self._around_flush)
        for module, name in SAVERS:
            self._hook_saver(module, name)

    def _hook_saver(self, module_name: str, name: str) -> None:
        def hook(module: Any) -> None:
            if hasattr(module, name):
                self._patcher.wrap(module, name, self._around_save)

        after_import(module_name, hook)

    def _describe(self) -> dict[str, Any]:
        facts = {"pytorch": str(self._torch.__version__), "threads": self._torch.get_num_threads()}
        if device := self._timeline.device:
            facts.update(device="cuda", gpu=device.uuid())
        elif self._on_cpu:
            facts.update(device="cpu")
        if self._is_distributed():
            distributed = self._torch.distributed
            facts.update(rank=distributed.get_rank(), world_size=distributed.get_world_size())
        return facts

    def _is_distributed(self) -> bool:
        distributed = self._torch.distributed
        return bool(distributed.is_available() and distributed.is_initialized())

    def _is_training_thread(self) -> bool:
        """On a GPU, autograd's own thread works while the training thread waits for it."""
        return get_ident() == self._timeline.thread or (
            self._in_backward and self._torch._C._current_graph_task_id() != -1
        )

    def _around_new_parameters(self, arguments: Arguments, _: Keywords) -> Timing:
        yield
        self._optimizers.add(arguments[0])
        self._sized = False

    def _around_new_replica(self, arguments: Arguments, _: Keywords) -> Timing:
        if not (yield):
            self._replicas[arguments[0]] = self._gradient_bytes(arguments[0].parameters())
            self._sized = False

    def _gradient_bytes(self, parameters: Iterable[Any]) -> int:
        """A sharded parameter counts at its whole size."""
        return sum({id(p): _bytes_in(p) for p in parameters if p.requires_grad}.values())

    def _began_optimizer(self, _: Any) -> None:
        if self._is_training_thread() or not self._steps.backward_passes:
            self._mark(Ledger.began_optimizer)

    def _ended_optimizer(self, optimizer: Any) -> None:
        if self._is_training_thread() or not self._steps.backward_passes:
            self._mark(Ledger.ended_optimizer)
            self._end_steps(self._steps.steps_ended(optimizer))

    def _notice_compiled_update(self) -> None:
        """A compiled optimizer calls no hook, so its step ends at the next thing that we time."""
        optimizer, self._compiled_update.subject = self._compiled_update.subject, None
        if optimizer is not None:
            self._ended_optimizer(optimizer)

    def _end_steps(self, steps: int) -> None:
        if not self._sized:
            self._sized = True
            groups = [group for each in self._optimizers for group in each.param_groups]
            size = self._gradient_bytes(p for group in groups for p in group["params"])
            self._timeline.ledger.gradient_bytes = size or sum(self._replicas.values())
        if steps:
            self._timeline.found_steps(steps)

    def _around_scaled_step(self, arguments: Arguments, keywords: Keywords) -> Timing:
        """On overflow the scaler skips the optimizer, yet the step took its time."""
        optimizer = arguments[1] if len(arguments) > 1 else keywords.get("optimizer")
        self._began_optimizer(optimizer)
        if not (yield) and self._steps.backward_passes:
            self._ended_optimizer(optimizer)

    def _around_backward(self, arguments: Arguments, keywords: Keywords) -> Timing:
        if self._in_backward:  # Activation checkpointing runs one pass inside another.
            return
        loss = arguments[0] if arguments else keywords.get("tensors")
        loss = loss[0] if isinstance(loss, (list, tuple)) and loss else loss
        self._timeline.thread = get_ident()
        self._notice_compiled_update()
        self._in_eval_mode = False  # A frozen layer's `eval()` must not hide the model's.
        self._choose_clock(loss)
        self._look_at_device()
        self._mark(Ledger.began_backward)
        self._steps.backward_passes += 1
        node = getattr(loss, "grad_fn", None)
        hooked = node is not None and self._is_distributed() and not self._autograd_is_compiled()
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
        self._mark(Ledger.ended_backward)
        if not self._optimizers and not raised:  # The job updates its parameters by hand.
            self._end_steps(1)

    def _autograd_is_compiled(self) -> bool:
        module = sys.modules.get("torch._dynamo.compiled_autograd")
        return bool(getattr(module, "compiled_autograd_enabled", False))

    def _choose_clock(self, loss: Any) -> None:
        timeline, cuda = self._timeline, self._torch.cuda
        if not getattr(loss, "is_cuda", False):
            self._on_cpu = getattr(loss, "is_cpu", False)
        elif not cuda.is_current_stream_capturing():
            timeline.device = timeline.device or DeviceClock(cuda, loss.device, perf_counter())
            timeline.device.follow_current_stream()

    def _look_at_device(self) -> None:
        if (device := self._timeline.device) and not device.capturing():
            self._mark(Ledger.saw_device, device.has_caught_up())

    def _queue_callback(self, _: Any) -> None:
        """Queued as the pass starts, so it runs when gradients are done and before DDP waits."""
        self._torch.autograd.Variable._execution_engine.queue_callback(self._final_wait)

    def _began_final_wait(self, _: Any) -> None:
        self._look_at_device()
        self._in_final_wait = True
        if reduced := sum(size for ddp, size in self._replicas.items() if _reduces_natively(ddp)):
            self._mark(Ledger.enter_collective, COMMUNICATION, reduced)
        else:
            self._mark(Ledger.enter, COMMUNICATION)

    def _holds_up_compute(self) -> bool:
        device = self._timeline.device
        return self._is_training_thread() and (device is None or device.on_compute_stream())

    def _around_collective(self, arguments: Arguments, _: Keywords) -> Timing:
        if self._holds_up_compute():
            payload_bytes = max(map(_bytes_in, arguments[1:3]), default=0)
            self._mark(Ledger.enter_collective, COMMUNICATION, payload_bytes)
            yield
            self._mark(Ledger.leave)

    def _around_wait(self, *_: Any) -> Timing:
        if self._holds_up_compute():
            yield from self._inside(Ledger.enter, COMMUNICATION)

    def _around_future(self, *_: Any) -> Timing:
        if self._is_distributed():
            yield from self._around_wait()

    def _around_save(self, *_: Any) -> Timing:
        if self._is_training_thread():
            self._notice_compiled_update()
            yield from self._inside(Ledger.enter, CHECKPOINT)

    def _around_flush(self, *_: Any) -> Timing:
        if self._is_training_thread():
            yield from self._inside(Ledger.enter_flush)

    def _inside(self, *entry: Any) -> Timing:
        self._mark(*entry)
        yield
        self._mark(Ledger.leave)

    def _around_epoch_start(self, arguments: Arguments, _: Keywords) -> Timing:
        if self._is_training_thread():
            self._notice_compiled_update()
            self._mark(Ledger.open_pass, id(arguments[0].dataset))
            yield from self._inside(Ledger.enter, DATA)

    def _around_fetch(self, arguments: Arguments, _: Keywords) -> Timing:
        if not self._is_training_thread():
            return
        self._notice_compiled_update()
        key = id(getattr(arguments[0], "_dataset", None))
        if not self._torch.is_grad_enabled():  # An evaluation, even if it breaks off early.
            self._mark(Ledger.close_pass, key)
            self._mark(Ledger.open_pass, key)
        self._mark(Ledger.enter, DATA)
        raised = yield
        if raised is None:
            self._mark(Ledger.got_batch, getattr(arguments[0], "_num_workers", 0))
        else:
            self._mark(Ledger.leave)
            self._mark(Ledger.close_pass, key)

    def _around_mode(self, arguments: Arguments, keywords: Keywords) -> Timing:
        evaluating = not (arguments[1] if len(arguments) > 1 else keywords.get("mode", True))
        if evaluating != self._in_eval_mode and self._is_training_thread():
            self._notice_compiled_update()
            self._in_eval_mode = evaluating
            self._mark(Ledger.open_pass if evaluating else Ledger.close_pass, EVAL_MODE)
        yield from ()
