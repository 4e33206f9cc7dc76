"""An image-transmission autoencoder on TF 1.14: "Variable ... has `None` for gradient".

Two faults give that message: a rounding step in the channel, and a branch that feeds no loss.
"""

import numpy as np
import tensorflow as tf
from steps import cured, diagnosed, fails
from tensorflow.keras import layers

MESSAGE = "has `None` for gradient"

random = np.random.RandomState(0)
images = random.normal(size=(128, 3)).dot(random.normal(size=(3, 16)))
data = images, images


def autoencoder(channel, with_branch=False):
    source = layers.Input((16,))
    code = layers.Lambda(channel, name="channel")(layers.Dense(4, name="encoder")(source))
    outputs = [layers.Dense(16, name="decoder")(code)]
    if with_branch:
        outputs.append(layers.Dense(1, name="quality")(code))
    model = tf.keras.Model(source, outputs)
    model.compile(tf.keras.optimizers.Adam(0.02), {"decoder": "mse"})
    return model


def train():
    return model.fit(*data, epochs=15, verbose=0)


def straight_through(x):
    return x + tf.stop_gradient(tf.math.round(x) - x)


model = autoencoder(tf.round)
fails(MESSAGE, train)
finding = diagnosed("gradient-cut", model, data)
assert "encoder/kernel, encoder/bias: round in the layer 'channel'" in finding.cause
assert "x + tf.stop_gradient(tf.math.round(x) - x)" in finding.remedy
model = autoencoder(straight_through)
cured(model, data, train)

model = autoencoder(straight_through, with_branch=True)
fails(MESSAGE, train)
finding = diagnosed("unused-branch", model, data)
assert "quality/kernel, quality/bias" in finding.cause
assert "trainable = False" in finding.remedy
model.get_layer("quality").trainable = False
model.compile(tf.keras.optimizers.Adam(0.02), {"decoder": "mse"})
cured(model, data, train)
