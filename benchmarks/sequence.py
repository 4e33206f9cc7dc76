"""The losses on sequences against Keras' own, and the fused loss against its three products."""

import numpy as np
import tensorflow as tf
from batches import normal
from memory import added, in_a_fresh_process
from timing import milliseconds, print_table, training_step

import safelosses

SHAPE, IGNORED = (32, 64, 8000), -100
WIDTH, CLASSES = 256, 50_000


def cross_entropy():
    """None of Keras' losses has both smoothing and an ignored class, so ours meets each."""
    random, keras = np.random.RandomState(0), tf.keras.losses
    logits = np.float32(random.normal(size=SHAPE))
    ids = np.int32(random.randint(SHAPE[2], size=SHAPE[:2]))
    padded = np.where(random.rand(*ids.shape) < 0.25, IGNORED, ids)
    ours = safelosses.SequenceLoss(ignore_class=IGNORED, label_smoothing=0.1)
    peers = {
        "Sparse, with `ignore_class`": (
            keras.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED),
            padded,
        ),
        "One-hot, with `label_smoothing`": (
            keras.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1),
            tf.one_hot(ids, SHAPE[2]),
        ),
    }
    steps = [training_step(*peer, logits) for peer in [(ours, padded), *peers.values()]]
    ours_ms, *others = milliseconds(*steps, rounds=8)
    for title, theirs_ms in zip(peers, others):
        yield title, ours_ms, theirs_ms, theirs_ms / ours_ms


def projection_step(fused, padding=0.0, steps=4096):
    """`train_on_batch` of one `Dense` over the whole vocabulary, above a small one."""
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((128, 8)), layers.Dense(WIDTH), layers.Dense(CLASSES)]
    )
    theirs = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)
    ours = safelosses.SequenceLoss(ignore_class=IGNORED, fuse_projection=True)
    model.compile("sgd", ours if fused else theirs, jit_compile=False)
    ids = np.random.RandomState(0).randint(CLASSES, size=(steps // 128, 128))
    ids[:, : int(128 * padding)] = IGNORED
    features = normal(len(ids), 128, 8)
    return lambda: model.train_on_batch(features, ids)


def memory_of(fused, steps):
    return added(projection_step(fused, steps=steps))


@tf.function
def three_products(hidden, kernel):
    logits = tf.matmul(hidden, kernel)
    return tf.matmul(logits, kernel, transpose_b=True), tf.matmul(hidden, logits, transpose_a=True)


def fused_projection():
    ours, theirs, longer = (
        in_a_fresh_process(memory_of, *c) for c in [(1, 4096), (0, 4096), (1, 16384)]
    )
    yield "MiB added, over that of Keras' loss", ours, theirs, ours / theirs
    yield "MiB added at 16,384 steps, over ours at 4,096", longer, ours, longer / ours
    matrices = tf.constant(normal(4096, WIDTH)), tf.constant(normal(WIDTH, CLASSES))
    ours, floor = milliseconds(projection_step(True), lambda: three_products(*matrices), rounds=4)
    yield "ms, over its three matrix products", ours, floor, ours / floor
    for title, padding in [("no", 0.0), ("half", 0.5)]:
        steps = (projection_step(fused, padding) for fused in (True, False))
        ours, theirs = milliseconds(*steps, rounds=4)
        yield f"ms with {title} padding, over Keras' loss", ours, theirs, ours / theirs


if __name__ == "__main__":
    headings = [f"Keras' loss on TF {tf.__version__}", "Ours, ms", "Keras, ms", "Speed-up"]
    print_table(headings, cross_entropy())
    print_table(["The fused loss", "Ours", "The other", "Ratio"], fused_projection())
