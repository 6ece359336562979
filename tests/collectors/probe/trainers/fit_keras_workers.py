"""Usage: fit_keras_workers.py RANK. One of two that exchange 1 MB of gradients a step, on JAX."""

import sys

import jax
import numpy as np

if __name__ == "__main__":
    jax.distributed.initialize("host0:12355", 2, int(sys.argv[1]))
    import keras

    keras.utils.set_random_seed(0)
    with keras.distribution.DataParallel(auto_shard_dataset=False).scope():
        model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(512)])
        model.compile("sgd", "mse")
        rows = np.ones((8 * 25, 512), "float32")
        model.fit(rows, rows, batch_size=8, verbose=0)
