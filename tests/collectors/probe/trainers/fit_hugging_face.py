"""Usage: fit_hugging_face.py CASE... Each trains a new model."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, Dataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


class Sentences(Dataset):
    def __init__(self, count, pause=0.0):
        self.count, self.pause = count, pause

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.pause)
        return {"input_ids": torch.arange(8) + index % 2, "labels": index % 2}


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 16}
    config = BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    return BertForSequenceClassification(config)


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(1) == prediction.label_ids).mean())}


def fit(rows, resume=None, **options):
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments("out", per_device_train_batch_size=4, **quiet, **options)
    sets = {"train_dataset": rows, "eval_dataset": Sentences(16)}
    trainer = Trainer(bert(), arguments, compute_metrics=accuracy, **sets)
    trainer.train(resume)
    kept = ("step", "loss", "eval_loss", "eval_accuracy", "learning_rate")
    history = [{key: row[key] for key in kept if key in row} for row in trainer.state.log_history]
    return {"steps": trainer.state.global_step, "history": history}


def trainer():
    """The last step of an epoch has one batch, where the others have two."""
    every = {"logging_steps": 2, "eval_strategy": "steps", "eval_steps": 4, "save_steps": 5}
    return fit(Sentences(56), num_train_epochs=3, gradient_accumulation_steps=2, **every)


def resumed():
    options = {"max_steps": 20, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    return fit(Sentences(56), "out/checkpoint-10", **options)


def slow_input():
    return fit(Sentences(80, pause=0.03), num_train_epochs=1, save_strategy="no")


def accelerate():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = bert()
    loaders = (DataLoader(Sentences(count), 4) for count in (48, 16))
    optimizer = torch.optim.AdamW(model.parameters())
    model, optimizer, rows, held_out = accelerator.prepare(model, optimizer, *loaders)
    steps = 0
    for epoch in range(3):
        model.train()
        for batch in rows:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch).loss)
                optimizer.step()
                optimizer.zero_grad()
            steps += accelerator.sync_gradients
        model.eval()
        with torch.no_grad():
            for batch in held_out:
                model(**batch)
        accelerator.save_state(f"state-{epoch}")
    return {"steps": steps}


if __name__ == "__main__":
    answers = {case: globals()[case]() for case in sys.argv[1:]}
    if os.environ.get("RANK", "0") == "0":
        Path("answers.json").write_text(json.dumps(answers))
