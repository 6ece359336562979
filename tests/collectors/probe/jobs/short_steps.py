"""A job whose steps are so short that most are not timed, by a clock that the job itself moves."""

import os
import sys

import torch
from torch.utils.data import DataLoader

from . import PAUSE, SHORT_RUN, SHORT_RUN_EVENTS
from .parts import job, loss_of, sgd, small_model

FORWARD_SECONDS = 200e-6


class ManualClock:
    """Replaces the probe's clock, so that steps are as short on any machine."""

    def __init__(self):
        self.now = 0.0
        for name, module in list(sys.modules.items()):
            if name.startswith("_cluster_telemetry_probe.") and hasattr(module, "perf_counter"):
                module.perf_counter = lambda: self.now

    def advance(self, seconds):
        self.now += seconds

    def __reduce__(self):
        """Makes this an object that is slow to save."""
        self.advance(PAUSE)
        return int, ()


@job()
def short_steps():
    """Answers with the time from the first step's end to the last one's."""
    clock, model, batch, ends = ManualClock(), small_model(), torch.ones(2, 8), []
    model.register_forward_hook(lambda *_: clock.advance(FORWARD_SECONDS))
    optimizer = sgd(model)

    def fetch(step):
        if step == SHORT_RUN_EVENTS["data"]:
            clock.advance(PAUSE)
        return step

    for step in DataLoader(range(1, SHORT_RUN + 1), batch_size=None, collate_fn=fetch):
        if step == SHORT_RUN_EVENTS["checkpoint"]:
            torch.save(clock, os.devnull)
        elif step == SHORT_RUN_EVENTS["evaluation"]:
            model.eval()
            clock.advance(PAUSE)
            model.train()
        elif step == SHORT_RUN_EVENTS["other"]:
            clock.advance(PAUSE)
        loss_of(model, batch).backward()
        optimizer.step()
        ends.append(clock.now)
    return ends[-1] - ends[0]
