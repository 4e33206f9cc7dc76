"""Second derivatives as a gradient penalty takes them, and by finite differences."""

import numpy as np
import tensorflow as tf

from tests.support.hosts import TF
from tests.support.running import assert_close, numeric_gradient, run_in


def _gradient(function, point, mode):
    """By a tape even inside a `tf.function`, where `tf.gradients` would see more than it does."""
    if mode == "session" or TF < (2, 0):
        return tf.convert_to_tensor(tf.gradients(function(point), point)[0])
    with tf.GradientTape() as tape:
        tape.watch(point)
        value = function(point)
    return tf.convert_to_tensor(tape.gradient(value, point))


def assert_right_curvature(function, oracle, point, mode):
    """The gradient of the squared length of the gradient, which is twice the Hessian times that."""

    def penalty(point):
        return tf.reduce_sum(tf.square(_gradient(function, point, mode)))

    point = np.float64(point)
    nudge = 1e-4 * numeric_gradient(oracle, point)
    after, before = (numeric_gradient(oracle, point + each, 1e-4) for each in (nudge, -nudge))
    expected = (after - before) / 1e-4
    assert np.abs(expected).max() > 0.01
    assert_close(run_in(mode, lambda x: _gradient(penalty, tf.identity(x), mode), point), expected)
