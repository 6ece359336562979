"""The Hugging Face Trainer, which prints its figures between tqdm's frames, or with no bar at all.

{'loss': 0.6879, 'grad_norm': 3.14, 'learning_rate': 9.78e-06, 'epoch': 0.06}
"""

import re

from telemetry.importers.context import Context
from telemetry.importers.reader import NUMBER, TRAINER, Match, count, fact, on
from telemetry.importers.steps.tqdm import Bar, Tqdm

PAIR = re.compile(rf"'([^'\n]{{1,80}})': '?({NUMBER})")
STEP_KEYS = ("global_step/max_steps", "global_step", "step")
MAX_PENDING = 20_000


class HuggingFace(Tqdm):
    name = "Hugging Face Trainer"
    signature = "/"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._training: Bar | None = None
        self._epochs = 0.0
        self._interval = self._lines = 0
        # With no bar and no clock, only the closing summary tells of steps and time.
        self._pending: list[dict[str, float]] = []

    @on(r"\{'(?:loss|eval_\w{1,80}|train_runtime)': [^\n}]{1,4000}\}")
    def _logged(self, found: Match) -> None:
        values = {name: float(value) for name, value in PAIR.findall(found[0])}
        if "loss" in values and self.newest and self.newest.log:
            self._use_as_training_bar(self.newest)
        elif "eval_runtime" in values and not self._training:
            # An evaluation's own bar is the newest, and the one that it interrupted came before.
            bars = sorted((bar for bar in self.bars.values() if bar.log), key=lambda b: b.moved)
            if len(bars) > 1:
                self._use_as_training_bar(bars[-2])
        if not (self._training and (log := self._training.log)):
            self._without_bar(found, values)
        elif "train_runtime" not in values:
            self.timed_evaluation += values.get("eval_runtime", 0.0)
            for name, value in values.items():
                log.value(name, value)

    def _use_as_training_bar(self, bar: Bar) -> None:
        assert bar.log
        self._training, bar.is_whole_run = bar, True
        bar.log.priority, bar.log.format = TRAINER, self.name
        bar.log.notes.clear()

    def _without_bar(self, found: Match, values: dict[str, float]) -> None:
        log = self.log
        if "train_runtime" in values:
            self._steps_from_summary(found, values)
            return
        if not log.window_count and len(self._pending) < MAX_PENDING:
            self._pending.append(values)
        if "loss" in values:
            self._lines += 1
            if (step := self._step_of(values)) is None:
                step, log.unit = self._lines, "logging interval"
            if not self.step(found, step):
                return
        log.pause("evaluation", values.get("eval_runtime", 0.0))
        for name, value in values.items():
            log.value(name, value)

    def _step_of(self, values: dict[str, float]) -> int | None:
        if key := next((key for key in STEP_KEYS if key in values), None):
            return int(values[key])
        if self._interval:
            return self._lines * self._interval
        if self._epochs and "epoch" in values and "planned_steps" in self.facts:
            return round(values["epoch"] / self._epochs * int(self.facts["planned_steps"]))
        return None

    def _steps_from_summary(self, found: Match, summary: dict[str, float]) -> None:
        """Gives every step the run's mean time, where only the closing summary has a time."""
        pending, self._pending = self._pending, []
        seconds = summary["train_runtime"]
        steps = round(seconds * summary.get("train_steps_per_second", 0.0))
        steps = self.facts.get("planned_steps", steps)
        if self.log.window_count or not steps or not summary.get("epoch"):
            return
        self.log = log = self.new_log()
        each = (
            max(seconds - sum(values.get("eval_runtime", 0.0) for values in pending), 0.0) / steps
        )
        log.note("It prints only the whole run's time, so every step is given the mean.")
        self.anchor(found.string, found.start(), log)
        log.begin(0)
        for values in (*pending, {"epoch": summary["epoch"]}):
            step = round(values.get("epoch", 0.0) / summary["epoch"] * steps)
            if step > (log.current_step or 0):
                log.step(step, seconds=each)
            log.pause("evaluation", values.get("eval_runtime", 0.0), is_inside=False)
            for name, value in values.items():
                log.value(name, value)

    @on(r"\*\*\*\*\* Running training \*")
    def _starts(self, found: Match) -> None:
        self.log.start(self.time(found))
        self._lines, self._pending = 0, []

    @fact(r"logging_steps=([1-9]\d*)(?:\.0)?,")
    def _logging_interval(self, found: Match) -> None:
        self._interval = int(found[1])

    @fact(r"Num Epochs = ([\d,.]+)")
    def _epoch_count(self, found: Match) -> None:
        self._epochs = float(found[1].replace(",", ""))

    @fact(r"Total optimization steps = ([\d,]+)")
    def _planned(self, found: Match) -> None:
        self.facts["planned_steps"] = count(found[1])

    @fact(r"Total train batch size \([^)\n]{0,80}\) = ([\d,]+)")
    def _batch(self, found: Match) -> None:
        self.facts["samples_per_step"] = count(found[1])

    @fact(r"Number of trainable parameters = ([\d,]+)")
    @fact(r"trainable params: ([\d,]+) \|\|")
    def _parameters(self, found: Match) -> None:
        self.facts["parameters"] = count(found[1])

    @fact(r"M Params \(([\d.]+)M Trainable")
    def _millions(self, found: Match) -> None:
        self.facts["parameters"] = round(float(found[1]) * 1e6)
