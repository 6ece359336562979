"""Lightning's `Trainer`, under either of its package names. PyTorch's hooks find the phases."""

from __future__ import annotations

import sys
from typing import Any

from ..checkpoints import saving
from ..patches import Arguments, Keywords, Patcher, Timing, argument
from ..timeline import Timeline
from .loop import evaluating, report_plan, training


class LightningHooks:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._trainer: Any = None  # The one that is running.
        self._global_step = 0
        self._is_evaluating = False

    def install(self, package: Any) -> None:
        if package.__version__.startswith(("0.", "1.")):
            return  # Its steps are still found by its optimizers.

        def module(name: str) -> Any:
            return sys.modules[f"{package.__name__}.{name}"]

        patcher = Patcher(self._timeline)
        patcher.wrap(module("trainer.call"), "_call_callback_hooks", self._around_event)
        patcher.wrap(module("loops")._FitLoop, "run", self._around_fit)
        patcher.wrap(module("loops")._EvaluationLoop, "run", self._around_evaluation)
        patcher.wrap(package.Trainer, "save_checkpoint", self._around_save)
        logging = module("trainer.connectors.logger_connector.logger_connector")
        patcher.adapt(logging, "convert_tensors_to_scalars", self._logged)

    def _around_fit(self, arguments: Arguments, _: Keywords) -> Timing:
        if not self._timeline.has_trainer:
            self._global_step = arguments[0].trainer.global_step
            self._trainer = arguments[0].trainer
            try:
                yield from training(self._timeline)
            finally:  # Even after a fault of ours, or the model would stay in memory.
                self._trainer = None

    def _around_event(self, arguments: Arguments, _: Keywords) -> Timing:
        if len(arguments) > 1 and (trainer := arguments[0]) is self._trainer:
            event = arguments[1]
            if event == "on_train_batch_end":
                self._end_steps(trainer.global_step)
            elif event == "on_train_start":
                self._global_step = step = trainer.global_step  # A tuner may have run since.
                is_automatic = trainer.lightning_module.automatic_optimization
                planned = trainer.estimated_stepping_batches if is_automatic else trainer.max_steps
                report_plan(self._timeline, planned - step, step > 0)
            elif event in ("on_train_epoch_start", "on_train_end") and not trainer.loggers:
                self._timeline.report(trainer._logger_connector._progress_bar_metrics)
        yield from ()

    def _end_steps(self, global_step: int) -> None:
        steps, self._global_step = global_step - self._global_step, global_step
        if steps > 0:
            self._timeline.found_steps(steps, by_trainer=True)

    def _around_evaluation(self, *_: Any) -> Timing:
        self._is_evaluating = True
        yield from evaluating(self._timeline)
        self._is_evaluating = False

    def _around_save(self, arguments: Arguments, keywords: Keywords) -> Timing:
        path = argument(arguments, keywords, 1, "filepath")
        yield from saving(self._timeline, path, self._timeline.is_own_thread())

    def _logged(self, metrics: Any) -> Any:
        """Reports the metrics that Lightning has just read from the device for its own loggers."""
        if isinstance(metrics, dict):
            self._timeline.report(metrics, self._is_evaluating)
        return metrics
