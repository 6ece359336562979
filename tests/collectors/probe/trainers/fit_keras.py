"""Usage: fit_keras.py CASE... Each trains a new model, on the backend that KERAS_BACKEND names."""

import json
import sys
import time
from pathlib import Path

import keras
import numpy as np

PAUSE = 0.05
X = np.random.default_rng(0).normal(size=(80, 8)).astype("float32")
Y = (X[:, 0] > 0).astype("float32")


def model_of(*widths, optimizer="sgd", **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(width, "relu") for width in widths]
    model = keras.Sequential([keras.Input((8,)), *layers, keras.layers.Dense(1, "sigmoid")])
    model.compile(optimizer, "binary_crossentropy", metrics=["accuracy"], **options)
    return model


def slow_batches(count, wait=time.sleep):
    for _ in range(count):
        wait(PAUSE)
        yield X[:8], Y[:8]


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Dispatch(keras.callbacks.Callback):
    """Looks at the list of callbacks that `fit` has made, and overrides no hook of a batch."""

    def on_train_begin(self, logs=None):
        frame = sys._getframe(1)
        listed = frame.f_locals["self"]
        self.seen = [listed._async_train, [type(each).__name__ for each in listed.callbacks]]


def plain():
    model = model_of(4)
    saver = keras.callbacks.ModelCheckpoint("epoch-{epoch}.keras")
    rates = keras.callbacks.LearningRateScheduler(lambda epoch: 0.5 ** (epoch + 1))
    model.fit(X, Y, 8, 3, 0, [saver, rates], validation_data=(X, Y))
    return model, {"history": model.history.history}


def several_steps_a_call():
    model, dispatch = model_of(4, steps_per_execution=4), Dispatch()
    model.fit(X, Y, 8, 2, 0, [dispatch])
    return model, {"history": model.history.history, "dispatch": dispatch.seen}


def accumulation():
    model = model_of(4, optimizer=keras.optimizers.SGD(gradient_accumulation_steps=2))
    model.fit(X, Y, 8, 1, 0)
    return model, {}


def fine_tuned():
    model = model_of(4)
    for is_trained in (False, True):
        model.layers[0].trainable = is_trained
        model.compile("sgd", "binary_crossentropy")
        model.fit(X, Y, 8, 1, 0)
    return model, {}


def slow_input():
    model = model_of(4)
    model.fit(slow_batches(30), verbose=0, shuffle=False)
    return model, {}


def busy_input():
    model = model_of(4)
    model.fit(slow_batches(30, spin), verbose=0, shuffle=False)
    return model, {}


def busy_input_several_steps_a_call():
    model = model_of(4, steps_per_execution=2)
    model.fit(slow_batches(30, spin), verbose=0, shuffle=False)
    return model, {}


def heavy():
    model = model_of(1024, 1024, 1024)
    model.fit(np.tile(X, (64, 1)), np.tile(Y, 64), 512, 2, 0)
    return model, {}


if __name__ == "__main__":
    answers = {}
    for case in sys.argv[1:]:
        model, answer = globals()[case]()
        answers[case] = {
            "iterations": int(keras.ops.convert_to_numpy(model.optimizer.iterations)),
            **answer,
        }
    Path("answers.json").write_text(json.dumps(answers))
