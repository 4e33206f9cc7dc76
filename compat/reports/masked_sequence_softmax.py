"""tensorflow/addons#375: `SequenceLoss()` did not compile on a masked model with a softmax.

Here the reported model compiles, and learns a tagging rule from integer targets.
"""

import numpy as np
import tensorflow as tf

from safelosses import SequenceLoss

random = np.random.RandomState(0)
words = random.randint(1, 20, size=(256, 8))
words[np.arange(8) >= random.randint(2, 9, size=(256, 1))] = 0
tags = words % 5

model = tf.keras.Sequential(
    [
        tf.keras.layers.Embedding(20, 16, mask_zero=True),
        tf.keras.layers.Dense(5, activation="softmax"),
    ]
)
model.compile(tf.keras.optimizers.Adam(0.05), SequenceLoss())
losses = model.fit(words, tags, epochs=5, verbose=0).history["loss"]

accuracy = (model.predict(words, verbose=0).argmax(-1) == tags)[words > 0].mean()
print(f"TF {tf.__version__}: loss {losses[0]:.3f} to {losses[-1]:.3f}, accuracy {accuracy:.0%}")
assert losses[-1] < 0.05 and accuracy == 1
