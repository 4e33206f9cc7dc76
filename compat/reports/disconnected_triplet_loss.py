"""tensorflow/addons#1938: "An operation has `None` for gradient" with a triplet loss.

The loss was computed once, before `compile`, so nothing ties it to the model. This runs on
TF 2.1 with standalone Keras 2.3.1.
"""

import keras
import numpy as np
from steps import cured, diagnosed, fails

import safelosses

random = np.random.RandomState(0)
labels = np.arange(64) % 4
images = random.normal(size=(4, 8, 8, 1))[labels] + random.normal(size=(64, 8, 8, 1))
batches = safelosses.balanced_batches(images, labels, 4, 4, seed=0)

model = keras.Sequential(
    [
        keras.layers.Conv2D(8, 3, activation="relu", input_shape=(8, 8, 1)),
        keras.layers.Flatten(),
        keras.layers.Dense(8),
    ]
)


def train():
    return model.fit_generator(batches, epochs=10, verbose=0)


value = safelosses.triplet_hard_loss(labels, model.predict(images))

# The code as it was posted.
fails("Could not interpret loss function identifier", lambda: model.compile("adam", value))
diagnosed("loss-is-a-tensor", model, batches, loss=value)

# The form that gets past `compile`, and gives the error in the report's title.
model.compile("adam", lambda y_true, y_pred: value)
fails("An operation has `None` for gradient", train)
diagnosed("loss-ignores-output", model, batches)

model.compile(keras.optimizers.Adam(0.01), safelosses.TripletHardLoss())
cured(model, batches, train)
