"""The pair losses as multiples of one bare Gram product, which all of them need. For any TF 2."""

import tensorflow as tf
from batches import embeddings
from timing import milliseconds, print_table, training_step

import safelosses

LOSSES = [safelosses.TripletHardLoss, safelosses.TripletSemiHardLoss, safelosses.LiftedStructLoss]


def row(size):
    batch = embeddings(size)
    points = tf.constant(batch[1])
    gram = tf.function(lambda points: tf.matmul(points, points, transpose_b=True))
    steps = [training_step(loss(), *batch) for loss in LOSSES]
    floor, *times = milliseconds(lambda: gram(points), *steps)
    return (tf.__version__, str(size), floor, *(time / floor for time in times))


if __name__ == "__main__":
    headings = ["TensorFlow", "Batch", "Gram product, ms", "Hard", "Semi-hard", "Lifted"]
    print_table(headings, map(row, [64, 512, 2048]))
