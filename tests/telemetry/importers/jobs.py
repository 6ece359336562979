"""One made-up job, printed in many ways: 600 steps of 0.5 s, of which 0.3 s wait for data."""

import json
import random
from dataclasses import dataclass, replace
from datetime import timedelta

from tests.telemetry.importers.samples import START, STEP, at, lines, loss

LAST_STEP, EPOCH_STEPS, WAIT_SHARE = 600, 200, 0.6


@dataclass(frozen=True)
class Row:
    step: int
    elapsed: float
    seconds: float
    data: float
    mean: float
    loss: float
    percent: int

    @property
    def epoch(self):
        return (self.step - 1) // EPOCH_STEPS

    @property
    def count(self):
        return (self.step - 1) % EPOCH_STEPS + 1

    @property
    def stamp(self):
        return at(self.elapsed, "%Y-%m-%d %H:%M:%S")

    @property
    def clock(self):
        return str(timedelta(seconds=int(self.elapsed)))

    def but(self, **changes):
        return replace(self, **changes)


def rows(interval=10, last_step=LAST_STEP):
    noise, elapsed, found = random.Random(0), 0.0, []
    for step in range(interval, last_step + 1, interval):
        seconds = STEP * noise.uniform(0.97, 1.03)
        elapsed += seconds * interval
        found.append(
            Row(
                step,
                elapsed,
                seconds,
                WAIT_SHARE * seconds,
                STEP,
                loss(step),
                100 * step // last_step,
            )
        )
    return found


def _bar(r):
    minutes, seconds = divmod(int(r.elapsed), 60)
    clock = f"{minutes:02}:{seconds:02}<00:09"
    return f"{r.percent:3}%|█▌ | {r.step}/600 [{clock}, {1 / r.seconds:.2f}it/s]"


FORMATS = {
    "a step's time": lambda r: f"iter {r.step}: loss {r.loss}, time {r.seconds * 1000:.2f}ms",
    "timestamps": lambda r: f"[{r.stamp}] INFO step={r.step:07} loss={r.loss}",
    "timestamps and times": lambda r: (
        f"{r.stamp} | INFO | trainer:246 - epoch: {r.epoch + 1}/3, iter: {r.count}/200, "
        f"iter_time: {r.seconds:.3f}s, data_time: {r.data:.3f}s, total_loss: {r.loss}"
    ),
    "running means": lambda r: (
        f"Train: {r.epoch} [{r.count:4}/200] Loss: {r.loss} (1.0) Time: {r.seconds:.3f}s "
        f"({r.mean:.3f}s) Data: {r.data:.3f} ({WAIT_SHARE * STEP:.3f})"
    ),
    "elapsed": lambda r: f"Step {r.step}/600; xent: {r.loss}; 2967/3088 tok/s; {r.elapsed:.0f} sec",
    "Megatron": lambda r: (
        f" iteration {r.step:8}/ 600 | elapsed time per iteration (ms): {r.seconds * 1000:.1f} | "
        f"lm loss: {r.loss:E} |"
    ),
    "tqdm": _bar,
    "JSON Lines": lambda r: json.dumps({"step": r.step, "time": START + r.elapsed, "loss": r.loss}),
    "CSV": lambda r: f"{r.step},{r.seconds:.4f},{r.data:.4f},{r.loss}",
}


def printed(name, its_rows):
    heading = ["step,step_time,data_time,loss"] * (name == "CSV")
    return lines(heading, map(FORMATS[name], its_rows))
