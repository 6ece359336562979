"""The `Trainer` of Hugging Face Transformers. PyTorch's hooks find the phases of its steps."""

from __future__ import annotations

import os
from typing import Any

from ..checkpoints import saving
from ..patches import Arguments, Keywords, Patcher, Timing, argument
from ..timeline import Timeline
from .loop import evaluating, report_plan, training


class HuggingFaceHooks:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._handler: Any = None  # Of the trainer that is running.

    def install(self, module: Any) -> None:
        wrap, trainer = Patcher(self._timeline).wrap, module.Trainer
        wrap(module.CallbackHandler, "call_event", self._around_event)
        wrap(trainer, "train", self._around_train)
        wrap(trainer, "save_model", self._around_save)
        wrap(trainer, "_save_checkpoint", self._around_checkpoint)
        for name in ("evaluate", "_evaluate"):  # A subclass may replace the first.
            if hasattr(trainer, name):
                wrap(trainer, name, lambda *_: evaluating(self._timeline))

    def _around_train(self, arguments: Arguments, _: Keywords) -> Timing:
        if not self._timeline.has_trainer:
            self._handler = arguments[0].callback_handler
            try:
                yield from training(self._timeline)
            finally:  # Even after a fault of ours, or the model would stay in memory.
                self._handler = None

    def _around_event(self, arguments: Arguments, keywords: Keywords) -> Timing:
        timeline = self._timeline
        if len(arguments) > 3 and self._handler in (None, arguments[0]):
            event, state = arguments[1], arguments[3]
            if event == "on_step_end" and self._handler:
                timeline.found_steps(1, by_trainer=True)
            elif event == "on_train_begin":
                report_plan(timeline, state.max_steps - state.global_step, state.global_step > 0)
            # The last report holds the mean loss of the whole run, which is on no curve.
            elif event == "on_log" and "train_runtime" not in (logs := keywords.get("logs") or {}):
                timeline.report(logs)
        yield from ()

    def _around_save(self, *_: Any) -> Timing:
        """Times a save. Its folder may hold other checkpoints, so inner saves list the files."""
        yield from saving(self._timeline, None, self._timeline.is_own_thread())

    def _around_checkpoint(self, arguments: Arguments, keywords: Keywords) -> Timing:
        trainer = arguments[0]
        output = trainer._get_output_dir(argument(arguments, keywords, 2, "trial"))
        folder = os.path.join(output, f"checkpoint-{trainer.state.global_step}")
        yield from saving(self._timeline, folder, self._timeline.is_own_thread())
