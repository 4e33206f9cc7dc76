"""Second derivatives and forward mode, against finite differences."""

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


def assert_right_forward_mode(function, oracle, point):
    """Inside a `tf.function`, where TensorFlow by itself ignores a custom gradient."""
    point = np.float64(point)
    direction = np.random.RandomState(0).normal(size=point.shape)

    def slope(point):
        with tf.autodiff.ForwardAccumulator(point, tf.constant(direction)) as accumulator:
            value = tf.reduce_sum(function(point))
        return accumulator.jvp(value)

    found = tf.function(slope, autograph=False)(tf.constant(point))
    assert_close(found, np.sum(numeric_gradient(oracle, point) * direction))
