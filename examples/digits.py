"""Learns an embedding of handwritten digits with `model.fit`, and draws it before and after.

The data is scikit-learn's bundled copy of the UCI optical digits (Alpaydin and Kaynak, 1998).
"""

import os
import pathlib

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from tensorflow import keras

from safelosses import ActiveTriplets, RecallAtK, TripletHardLoss, balanced_batches

PICTURE = pathlib.Path("build/digits.png")
MARGIN, EPOCHS = 0.5, 25

keras.utils.set_random_seed(0)
images, digits = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(images / 16, digits, stratify=digits, random_state=0)
batches = balanced_batches(x, y, classes_per_batch=10, samples_per_class=4, seed=0)

model = keras.Sequential(
    [
        keras.Input([64]),
        keras.layers.GaussianNoise(0.15),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dense(8),
        keras.layers.UnitNormalization(),
    ]
)
model.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.005, EPOCHS * len(batches))),
    TripletHardLoss(MARGIN),
    metrics=[RecallAtK(1), ActiveTriplets(MARGIN)],
)


def judge(moment, panel):
    """Names each held-out digit after its nearest training digit, and draws them."""
    known, held_out = (model.predict(rows, verbose=0) for rows in (x, x_test))
    accuracy = KNeighborsClassifier(1).fit(known, y).score(held_out, y_test)
    print(f"Held-out nearest-neighbour accuracy {moment}: {accuracy:.1%}")
    dots = panel.scatter(*PCA(2).fit_transform(held_out).T, c=y_test, cmap="tab10", s=10)
    panel.set(title=f"{moment.capitalize()}: {accuracy:.1%}", xticks=[], yticks=[])
    return accuracy, dots


figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
judge("before training", left)
model.fit(batches, epochs=EPOCHS, verbose=2)
accuracy, dots = judge("after training", right)

figure.legend(*dots.legend_elements(), loc="outside right", frameon=False)
PICTURE.parent.mkdir(exist_ok=True)
figure.savefig(PICTURE)
print(f"Saved {PICTURE}")
assert accuracy >= 0.97, "the embedding should reach 97%"
