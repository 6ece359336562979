"""A PyTorch loop whose times are sleeps, so that they hold on a busy machine too."""

import argparse
import time

import torch

parser = argparse.ArgumentParser()
for flag, default in (("batch-size", 8), ("accumulate", 1), ("evaluate-ms", 0)):
    parser.add_argument(f"--{flag}", type=int, default=default)
options, _ = parser.parse_known_args()
STEPS = 24


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * options.batch_size * options.accumulate

    def __getitem__(self, _):
        return torch.ones(4)


class Model(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(len(batch) / 1000 if self.training else options.evaluate_ms / 1000)
        return super().forward(batch)


model = Model(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
optimizer.register_step_pre_hook(lambda *_: time.sleep(0.04))
loader = torch.utils.data.DataLoader(Samples(), options.batch_size)
for number, batch in enumerate(loader, 1):
    model(batch).sum().backward()
    if number % options.accumulate == 0:
        optimizer.step()
        optimizer.zero_grad()
    if options.evaluate_ms and number % 4 == 0:
        model.eval()
        with torch.no_grad():
            model(batch)
        model.train()
