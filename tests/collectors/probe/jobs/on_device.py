"""Jobs that compute on the CPU, while the probe sees a stand-in for a GPU."""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from . import STEPS
from .parts import batches, job, loss_of, sgd, slow_loader, small_model
from .stand_in import Device, Stream


class LossOnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True


class Trainer:
    """Forward takes the device 1 s, backward 2 s and the optimizer 0.5 s."""

    def __init__(self, keeps_up=False):
        self.device = Device().replace(torch.cuda)
        self.keeps_up = keeps_up
        self.model = small_model()
        self.model.register_forward_hook(lambda *_: self.launch(1))
        self.model.weight.register_hook(lambda _: self.launch(2))
        self.optimizer = sgd(self.model)
        self.optimizer.register_step_pre_hook(lambda *_: self.launch(0.5))

    def launch(self, seconds):
        self.device.launch(seconds)
        if self.keeps_up:
            self.device.catch_up()

    def train(self, data):
        for batch in data:
            loss_of(self.model, batch).as_subclass(LossOnDevice).backward()
            self.optimizer.step()


@job()
def far_ahead():
    """The device finishes everything only after the host's last step."""
    trainer = Trainer()
    trainer.train(slow_loader())
    trainer.device.catch_up()


@job()
def starved():
    trainer = Trainer(keeps_up=True)

    def idle_for_a_quarter_second(rows):
        trainer.launch(0.25)
        return rows[0]

    trainer.train(DataLoader(batches(50), collate_fn=idle_for_a_quarter_second))
    return trainer.device.events_made


@job()
def never_finished():
    trainer = Trainer(keeps_up=True)
    trainer.train(batches())
    trainer.keeps_up = False
    trainer.train(batches())


@job()
def captured():
    trainer = Trainer()
    trainer.train(batches(2))
    trainer.device.capturing = True
    trainer.train(DataLoader(batches(1)))
    trainer.device.capturing = False
    trainer.device.catch_up()
    trainer.train(batches(STEPS - 2))
    trainer.device.catch_up()


@job()
def forked_workers():
    trainer = Trainer(keeps_up=True)
    for _ in range(2):
        trainer.train(DataLoader(batches(STEPS // 2), num_workers=1))


@job(ranks=2)
def side_stream():
    """Each step reduces 4 bytes on the compute stream, and 400 on another."""
    trainer = Trainer(keeps_up=True)
    device, compute_stream = trainer.device, trainer.device.stream
    for batch in batches():
        dist.all_reduce(torch.zeros(1))
        device.stream = Stream(device)
        dist.all_reduce(torch.zeros(100))
        device.stream = compute_stream
        trainer.train([batch])
