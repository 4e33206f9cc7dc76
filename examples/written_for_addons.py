"""A program written for TensorFlow Addons, which knows nothing of what runs it.

    python -m safelosses run examples/written_for_addons.py --epochs 10

It learns an embedding of points on concentric rings, beside a detector of the innermost ring.
"""

import argparse
import os
import tempfile

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa
from tensorflow_addons.losses import metric_learning


def rings(random, count):
    """Points whose ring shows in two features, and is drowned by noise in four more."""
    ring, angle = random.randint(3, size=count), random.uniform(0, 2 * np.pi, count)
    points = (1 + ring[:, None]) * np.stack([np.cos(angle), np.sin(angle)], 1)
    return np.hstack([points, random.normal(0, 2, (count, 4))]).astype("float32"), ring


def neighbour_accuracy(model, x, ring):
    distances = metric_learning.pairwise_distance(model(x)[0]).numpy()
    np.fill_diagonal(distances, np.inf)
    return np.mean(ring[distances.argmin(1)] == ring)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=10)
    epochs = parser.parse_args().epochs

    tf.keras.utils.set_random_seed(0)
    random = np.random.RandomState(0)
    (x, ring), held_out = rings(random, 2048), rings(random, 300)

    points = tf.keras.Input((6,))
    hidden = tf.keras.layers.Dense(64, "relu")(points)
    embedding = tf.keras.layers.Dense(4, name="embedding")(hidden)
    innermost = tf.keras.layers.Dense(1, "sigmoid", name="innermost")(hidden)
    model = tf.keras.Model(points, [embedding, innermost])
    model.compile(
        tf.keras.optimizers.Adam(0.01),
        [tfa.losses.TripletSemiHardLoss(), tfa.losses.sigmoid_focal_crossentropy],
    )

    print(f"Nearest-neighbour accuracy before: {neighbour_accuracy(model, *held_out):.0%}")
    model.fit(x, [ring, (ring == 0).astype("float32")], batch_size=64, epochs=epochs, verbose=2)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "rings.keras")
        model.save(path)
        model = tf.keras.models.load_model(path)
    print(f"Nearest-neighbour accuracy after: {neighbour_accuracy(model, *held_out):.0%}")


if __name__ == "__main__":
    main()
