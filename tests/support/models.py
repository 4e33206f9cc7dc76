"""A model whose training can be checked by arithmetic.

It is one Dense layer that starts as the identity, so its output is its input, and the change
of its kernel under plain SGD is the gradient that the host really applied.
"""

import numpy as np

from tests.support.cases import ROWS
from tests.support.running import assert_close, numeric_gradient

RATE = 0.01
PADDING = -7.0


def build(host, x, masking=False, regularizer=None, rows=None):
    """The input and the output of the model."""
    layers = host.keras.layers
    source = layers.Input(batch_shape=(rows, *x.shape[1:]))
    start = "zeros" if host.keras_3 else "identity"  # Keras 3.3 cannot load "identity" again.
    dense = layers.Dense(
        x.shape[-1], use_bias=False, kernel_initializer=start, kernel_regularizer=regularizer
    )
    output = dense(layers.Masking(PADDING)(source) if masking else source)
    if host.keras_3:
        dense.set_weights([np.eye(x.shape[-1])])
    return source, output


def compiled(host, loss, x, masking=False, rows=None, **options):
    model = host.keras.Model(*build(host, x, masking, rows=rows))
    model.compile(host.sgd(RATE), loss, **options)
    return model


def assert_trained(model, history, objectives, tolerance=1e-3):
    """`objectives` gives each step's loss as a function of the kernel."""
    (learned,) = model.get_weights()
    start = kernel = np.eye(len(learned))
    for objective in objectives:
        kernel = kernel - RATE * numeric_gradient(objective, kernel)
    assert np.abs(kernel - start).max() > 10 * RATE * tolerance, "the data teaches too little"
    assert_close((start - learned) / RATE, (start - kernel) / RATE, tolerance)
    if len(objectives) == 1:
        assert_close(history.history["loss"][0], objectives[0](start), tolerance / 10)


def objective(oracle, y, x, weights=None):
    return lambda kernel: oracle(y, x.dot(kernel), weights)


def fit(model, x, y, **options):
    return model.fit(x, y, **{"batch_size": ROWS, "shuffle": False, "verbose": 0, **options})
