"""tensorflow/addons#1938: the hard triplet loss did not train under standalone Keras.

Here a small convolutional model trains through `fit_generator`, on TF 2.1 with Keras 2.3.1.
Pass --graph to turn eager execution off first.
"""

import sys

import keras
import numpy as np
import tensorflow as tf

from safelosses import TripletHardLoss

if "--graph" in sys.argv:
    tf.compat.v1.disable_eager_execution()

random = np.random.RandomState(0)
patterns = random.normal(size=(4, 8, 8, 1))


def batches():
    labels = np.arange(16) % 4
    while True:
        yield patterns[labels] + 0.5 * random.normal(size=(16, 8, 8, 1)), labels


model = keras.Sequential(
    [
        keras.layers.Conv2D(8, 3, activation="relu", input_shape=(8, 8, 1)),
        keras.layers.Flatten(),
        keras.layers.Dense(8),
        keras.layers.Lambda(lambda rows: tf.math.l2_normalize(rows, 1)),
    ]
)
model.compile(keras.optimizers.Adam(0.01), TripletHardLoss(margin=0.8))
losses = model.fit_generator(batches(), steps_per_epoch=20, epochs=4, verbose=0).history["loss"]

print(f"Keras {keras.__version__}, eager {tf.executing_eagerly()}")
print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 4
