"""Usage: fit_lightning.py PACKAGE CASE... Each trains a new model."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

pl = importlib.import_module(sys.argv[1])


class Regression(pl.LightningModule):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__()
        self.layer, self.critic = torch.nn.Linear(8, 1), torch.nn.Linear(1, 1)

    def loss(self, batch):
        return self.critic(self.layer(batch[0])).square().mean()

    def training_step(self, batch, _):
        self.log("train_loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch, _):
        self.log("held_out_loss", self.loss(batch), prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Adversarial(Regression):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, _):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(each.parameters(), lr=0.01) for each in (self.layer, self.critic)]


def rows(count, pause=0.0):
    def collate(items):
        time.sleep(pause)
        return torch.utils.data.default_collate(items)

    return DataLoader(TensorDataset(torch.randn(count, 8)), 4, collate_fn=collate)


def fit(model, *loaders, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(accelerator="cpu", log_every_n_steps=2, **quiet, **options)
    trainer.fit(model, *loaders)
    loss = trainer.callback_metrics.get("held_out_loss")
    return {"steps": trainer.global_step, "loss": None if loss is None else loss.item()}


def accumulation(**options):
    """The last step of an epoch has one batch, where the others have two."""
    saver = pl.callbacks.ModelCheckpoint("saved", save_top_k=-1)
    options |= {"max_epochs": 3, "accumulate_grad_batches": 2, "callbacks": [saver]}
    return fit(Regression(), rows(52), rows(8), **options)


def adversarial():
    return fit(Adversarial(), rows(20), rows(8), max_steps=20, logger=False)


def slow_input():
    return fit(Regression(), rows(80, pause=0.05), max_epochs=1, enable_checkpointing=False)


def two_ranks():
    return accumulation(devices=2, strategy="ddp")


if __name__ == "__main__":
    answers = {case: globals()[case]() for case in sys.argv[2:]}
    if os.environ.get("LOCAL_RANK", "0") == "0":
        Path("answers.json").write_text(json.dumps(answers))
