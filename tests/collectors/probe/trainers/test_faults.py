"""What the trainers' hooks do when a trainer is not as they expect. These use stand-ins."""

import weakref
from types import SimpleNamespace

from collectors.probe.timeline import Timeline
from collectors.probe.trainers.dispatch import DispatchClock
from collectors.probe.trainers.huggingface import HuggingFaceHooks


def test_fault_during_a_fit_does_not_keep_its_model_alive(tmp_path):
    class Handler:
        def call_event(self, *_):
            pass

    class Trainer:
        save_model = _save_checkpoint = Handler.call_event

        def train(self):
            self.callback_handler.call_event("on_train_begin", None, "a state of another kind")

    timeline, trainer = Timeline(str(tmp_path)), Trainer()
    HuggingFaceHooks(timeline).install(SimpleNamespace(Trainer=Trainer, CallbackHandler=Handler))
    trainer.callback_handler = Handler()
    held = weakref.ref(trainer.callback_handler)
    trainer.train()
    del trainer
    assert (timeline.stopped, held()) == (True, None)


def test_step_whose_result_was_never_seen_does_not_hold_up_the_rest():
    clock, logs = DispatchClock(), {}
    for _ in range(2):
        clock.dispatched(logs)
        clock.stamp((None, None, ()))
    clock.finish_all()
    assert len(list(clock.reached())) == 2
