"""A job whose steps are so short that most are not timed."""

import os
import time

import torch
from torch.utils.data import DataLoader

from . import SHORT_RUN, SHORT_RUN_EVENTS
from .parts import SlowToSave, job, loss_of, pause, sgd, small_model


@job()
def short_steps():
    """Answers with the time from the first step's end to the last one's."""
    model, batch, ends = small_model(), torch.ones(2, 8), []
    optimizer = sgd(model)

    def fetch(step):
        if step == SHORT_RUN_EVENTS["data"]:
            pause()
        return step

    for step in DataLoader(range(1, SHORT_RUN + 1), batch_size=None, collate_fn=fetch):
        if step == SHORT_RUN_EVENTS["checkpoint"]:
            torch.save(SlowToSave(), os.devnull)
        elif step == SHORT_RUN_EVENTS["evaluation"]:
            model.eval()
            pause()
            model.train()
        elif step == SHORT_RUN_EVENTS["other"]:
            pause()
        loss_of(model, batch).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return ends[-1] - ends[0]
