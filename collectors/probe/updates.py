"""Times a PyTorch job's updates, and ends its steps with them."""

from __future__ import annotations

import sys
from _thread import get_ident
from typing import Any

from .forward import ForwardStart
from .optimizers import OptimizerTracker
from .passes import PassState
from .patches import Arguments, DeferredCall, Keywords, Patcher, Timing, argument
from .phase_timer import PhaseTimer
from .timeline import Timeline
from .waits import WaitTracker


def _changes_nothing(optimizer: Any) -> bool:
    """Detects an update at rate 0, by which PyTorch makes a state to load a checkpoint into."""
    rates = [group.get("lr") for group in optimizer.param_groups]
    return bool(rates) and all(isinstance(rate, (int, float)) and not rate for rate in rates)


class UpdateHooks:
    def __init__(
        self,
        timeline: Timeline,
        passes: PassState,
        optimizers: OptimizerTracker,
        waits: WaitTracker,
        forward: ForwardStart,
    ) -> None:
        self._timeline, self._passes, self._optimizers = timeline, passes, optimizers
        self._waits, self._forward = waits, forward
        self.compiled = DeferredCall()  # Holds an optimizer that has updated inside compiled code.
        self.reset()

    def reset(self) -> None:
        self.compiled.subject = None
        self.captured: list[Any] = []  # The optimizers that update in the graph being captured.
        self._in_framework_update = False

    def install(self, torch: Any, patcher: Patcher) -> None:
        module = sys.modules["torch.optim.optimizer"]
        module.register_optimizer_step_pre_hook(patcher.hook(self._began))
        module.register_optimizer_step_post_hook(patcher.hook(self.ended, self.compiled))
        for name in ("add_param_group", "__setstate__"):
            patcher.wrap(module.Optimizer, name, self._around_new_parameters)
        amp = torch.amp if hasattr(torch.amp, "GradScaler") else torch.cuda.amp
        patcher.wrap(amp.GradScaler, "step", self._around_scaled_step)

    def may_time(self) -> bool:
        """Returns whether this is the training thread, and there ends any step that ended unseen.

        A compiled optimizer calls no hook, so its step ends at the next thing that we time.
        """
        if get_ident() != self._timeline.thread and not self._passes.is_training_thread():
            return False
        if (optimizer := self.compiled.subject) is not None:
            self.compiled.subject = None
            self.ended(optimizer)
        return True

    def ended(self, optimizer: Any) -> None:
        passes = self._passes
        if passes.is_capturing:
            passes.in_update = False
            self.captured.append(optimizer)
        elif self._in_framework_update:
            self._optimizers.updated(optimizer, leads=True)
        elif not passes.steps.backward_passes and _changes_nothing(optimizer):
            self.end_steps(0)
        elif get_ident() == self._timeline.thread or self._may_update():
            steps = passes.steps.steps_ended(optimizer)
            self._optimizers.updated(optimizer, steps > 0)
            self.end_steps(steps)

    def end_steps(self, steps: int) -> None:
        """Ends an update, and with it this many steps."""
        timeline = self._timeline
        self._passes.ended_update()
        if steps and self._waits.has_launches:
            self._waits.ended_step()
        if not (steps and timeline.found_steps(steps)) and timeline.is_timed:
            timeline.mark(PhaseTimer.ended_optimizer)
            self._forward.expect()

    def around_framework_update(self, arguments: Arguments, _: Keywords) -> Timing:
        """Times DeepSpeed's or Megatron's own update as one step.

        It calls inner optimizers once for each part of the shard, or on overflow not at all.
        """
        if self._in_framework_update or self._passes.is_capturing or not self._may_update():
            return
        self._began(arguments[0])
        self._in_framework_update = True
        raised = yield
        self._in_framework_update = False
        self.end_steps(0 if raised else self._passes.steps.steps_ended(arguments[0]))

    def _began(self, _: Any) -> None:
        if self._timeline.is_timed and not self._in_framework_update and self._may_update():
            self._forward.cancel()
            self._passes.in_update = True
            self._timeline.mark(PhaseTimer.began_optimizer)

    def _may_update(self) -> bool:
        return self._passes.is_training_thread() or not self._passes.steps.backward_passes

    def _around_new_parameters(self, arguments: Arguments, _: Keywords) -> Timing:
        if not (yield):
            self.may_time()
            self._optimizers.add(arguments[0])

    def _around_scaled_step(self, arguments: Arguments, keywords: Keywords) -> Timing:
        """Times `GradScaler.step`, which ends a step even if it skips the optimizer on overflow."""
        optimizer = argument(arguments, keywords, 1, "optimizer")
        self._began(optimizer)
        if not (yield) and self._passes.steps.backward_passes:
            self.ended(optimizer)
