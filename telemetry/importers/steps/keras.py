"""Keras 1 to 3, with or without its bar.

Epoch 2/10
1875/1875 [==============================] - 5s 3ms/step - loss: 0.0964 - val_loss: 0.0871
"""

import re
from math import ceil, gcd

from telemetry.importers.context import Context
from telemetry.importers.reader import NUMBER, Match, StepReader, on

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
EACH = re.compile(r"(\d+)([mµu]?s)/(step|sample)")
METRIC = re.compile(rf" - ([\w/@]{{1,80}}): ({NUMBER})")
BAR = r"(?<![\d/])(\d+)/(\d+)"
RULE = r"[^\x00-\x7f]+"  # Keras 3's ━, or what a Windows code page has made of it.
ETA = r"(?:\d+:)?\d+:\d\d|\d+s"


class Keras(StepReader):
    name = "Keras"
    signature = "loss: "

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The frames within an epoch are coarse, unless they are stamped as they arrive.
        self._frames = self.new_log()
        self._frames.weight = 1e-6
        self._epoch, self._epochs = 0, 0
        self._is_open = False  # The epoch has begun, and its last line has not come.
        self._total = self._samples = self._batch = self._done = self._moves = 0
        self._frame_seconds = 0.0
        self._pending: Match | None = None

    def read(self, block: str) -> None:
        # The patterns start with digits, which makes them slow to look for.
        if any(
            signature in block for signature in ("s/step", "s - ", "- ETA: ", "Epoch ", "Train on ")
        ):
            super().read(block)

    @on(r"Epoch (\d+)/(\d+) *\n")
    def _begins(self, found: Match) -> None:
        self.finish()
        epoch = int(found[1])
        if epoch < self._epoch or (epoch == self._epoch == 1 and not self._is_open):
            for log in self.logs:
                log.start(self.time(found))
        if epoch != self._epoch or epoch == 1:
            self._epoch, self._epochs, self._is_open = epoch, int(found[2]), True
            self._frame_seconds, self._done = 0.0, 0

    @on(r"Train on (\d+) samples")
    def _counts_samples(self, found: Match) -> None:
        self._samples = int(found[1])

    @on(rf"{BAR} \[[=>.]+\] - ETA: ({ETA})([^\n]{{0,2000}})", "- ETA: ")
    @on(rf"{BAR} {RULE} ({ETA})( \d[^\n]{{0,2000}})", "s/step")
    def _frame(self, found: Match) -> None:
        done, total, rest = int(found[1]), int(found[2]), found[4]
        if done == total and "ETA" not in found[0]:
            if found[3] == "0s":  # Keras 3 draws this before validation, and again after it.
                self._pending = found if self._is_open and "loss" in rest else self._pending
            else:
                self._ends(found)
        if done >= total or not self._is_open or "loss" not in rest:
            return
        # Keras 3 always counts steps.
        batch = self._batch = gcd(self._batch, done) if "ETA" in found[0] else 1
        self._moves, self._done = self._moves + (0 < self._done < done), done
        step = (self._epoch - 1) * ceil(total / batch) + done // batch
        if self.context.arrival:
            self._frames.weight = 1e6
            is_new = self.step(found, step, self._frames)
        else:
            parts = reversed(found[3].rstrip("s").split(":"))
            share = done / (total - done)
            seconds = share * sum(int(part) * 60**power for power, part in enumerate(parts))
            since_last, self._frame_seconds = seconds - self._frame_seconds, seconds
            is_new = self.step(
                found, step, self._frames, since_last=since_last, tick=share, steps=1
            )
        if is_new:
            for name, value in METRIC.findall(rest):
                self._frames.value(name, float(value))

    @on(rf"{BAR} (?:\[=+\] )?- (\d+)s([^\n]{{0,2000}})", " - ")
    @on(r"\n()()(?: - )?(\d+)s( - loss: [^\n]{0,2000})", "s - loss: ")
    def _ends(self, found: Match) -> None:
        total, rest = int(found[2] or 0), found[4]
        if found[1] != found[2] or "loss" not in rest:
            return
        if not self._epochs and total == (self._total or total):  # The heading was cut off.
            self._epoch += 1
        elif not self._is_open:
            return  # `evaluate`, or another rank.
        self._is_open, self._pending, self._total = False, None, total
        each, since_last = EACH.search(rest), float(found[3].rstrip("s"))
        seconds = int(each[1]) * SECONDS_IN[each[2]] if each else None
        if each and seconds and total * SECONDS_IN[each[2]] < 1:
            since_last = seconds * total
        steps = self._steps_in(total, bool(each and each[3] == "sample"))
        seconds = seconds if seconds and steps == total else None
        step = self._epoch * steps
        # Epochs that are missing are taken to be like this one.
        if self.log.current_step is not None:
            since_last *= max(step - self.log.current_step, 1) / steps
        if self._epochs and self.log.unit == "step":
            self.facts["planned_steps"] = self._epochs * steps
        if self.step(found, step, seconds=seconds, since_last=since_last, steps=steps):
            for name, value in METRIC.findall(rest):
                self.log.value(name, float(value))
                if name.startswith("val_"):
                    self._frames.value(name, float(value), step)

    def _steps_in(self, total: int, is_by_sample: bool) -> int:
        has_batches = self._batch > 1 and self._moves > 1
        if total and not (has_batches or is_by_sample or total == self._samples):
            return total
        if not 1 < self._batch <= total / 2:  # One late frame tells nothing of the batch.
            self.log.unit = "epoch"
            return 1
        steps = self.log.epoch_steps = ceil(total / self._batch)
        self.facts["samples_per_step"] = self._batch
        self.log.notes.clear()
        self.log.note(
            f"Its bar counts samples and moves by {self._batch:,}, so an epoch is taken to be "
            f"{steps:,} steps."
        )
        return steps

    def finish(self) -> None:
        if self._pending:
            self._ends(self._pending)
            self._pending = None
