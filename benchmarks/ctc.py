"""CTC against TensorFlow's sparse op, Keras' loss and PyTorch's."""

import numpy as np
import tensorflow as tf
import torch
from batches import normal
from timing import milliseconds, print_table, training_step

import safelosses

# Batch, frames, classes and letters: a line of text, a large alphabet, and a short word.
SIZES = [(32, 200, 80, 40), (16, 100, 5000, 25), (32, 32, 37, 8)]


def sparse_op(labels, logits):
    """It takes the blank last, and is spared moving it there by labels that are shifted down."""
    frames = tf.fill(tf.shape(logits)[:1], tf.shape(logits)[1])
    sparse = tf.sparse.map_values(tf.subtract, tf.sparse.from_dense(labels), 1)
    return tf.reduce_mean(tf.compat.v1.nn.ctc_loss(sparse, logits, frames, time_major=False))


def pytorch_step(labels, logits):
    lengths = [torch.full([len(each)], each.shape[1]) for each in (logits, labels)]
    labels, logits = torch.tensor(labels), torch.tensor(logits, requires_grad=True)

    def step():
        logs = logits.log_softmax(2).transpose(0, 1)
        value = torch.nn.functional.ctc_loss(logs, labels, *lengths, reduction="none").mean()
        return value.detach(), torch.autograd.grad(value, logits)

    return step


def row(batch, frames, classes, letters):
    labels = np.int32(np.random.RandomState(0).randint(1, classes, size=(batch, letters)))
    logits = normal(batch, frames, classes)
    steps = [
        training_step(loss, labels, logits, xla=xla)
        for loss in (safelosses.CTCLoss(), tf.keras.losses.CTC())
        for xla in (False, True)
    ]
    steps += [training_step(sparse_op, labels, np.roll(logits, -1, 2))]
    steps += [pytorch_step(labels, logits)]
    values = [float(step()[0]) for step in steps]
    np.testing.assert_allclose(values, values[0], rtol=1e-4)
    ours, our_xla, keras, keras_xla, op, pytorch = milliseconds(*steps)
    plain = [ours, ours / op, ours / keras, ours / pytorch]
    compiled = [our_xla, our_xla / keras_xla, our_xla / pytorch]
    return [f"{batch}, {frames}, {classes}, {letters}", *plain, *compiled]


if __name__ == "__main__":
    plain = ["Ours, ms", "Over the op", "Over Keras", "Over PyTorch"]
    compiled = ["Under XLA, ms", "Over Keras under XLA", "Under XLA, over PyTorch"]
    print_table(["Batch, frames, classes, letters", *plain, *compiled], (row(*s) for s in SIZES))
