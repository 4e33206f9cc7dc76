"""Gives a loss back as its caller expects it: a training loop, a wrapper, or the program."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._compat.loss import replica_count, replica_share
from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.reading.weighing import Weighing
from safelosses._core import checks
from safelosses._core.tensors import as_tensor


def for_caller(
    loss: Any, value: tf.Tensor, wrapper: Optional[Weighing], stands_in: bool = False
) -> tf.Tensor:
    """One replica's `value` of `loss`, scaled and shaped for whoever called it.

    The loss `stands_in` for the wrapper if it has applied that wrapper's weights and mask itself.
    """
    if wrapper is None or value.shape.ndims != 0:
        if not loss._replicas_add_up:
            return value
        is_mean = loss._applied_reduction not in ("sum", "none")
        return replica_share(loss, value, is_mean, wrapped=False)

    if wrapper.kind == "metric":
        return wrapper.spread(value) if stands_in else value
    value = replica_share(loss, value, is_mean=True, wrapped=True)
    if stands_in:
        return wrapper.spread(value)
    # Inside a user's own loss. Keras 3 shares only a vector among replicas, so there it is one.
    if replica_count() == 1:
        return value
    call = keras_call()
    return value[None] if call.compiled_in_keras_3 or not call.is_readable else value


def require_even_weights(
    loss: Any, value: tf.Tensor, y_pred: Any, wrapper: Weighing, knows_mask: bool = False
) -> tf.Tensor:
    """The `value` of `loss` inside a user's own loss, to which Keras gives no weights.

    Keras can only multiply a scalar, so that raises if some samples should count more than others.
    """
    factors = wrapper.factors
    if value.shape.ndims != 0 or factors is None or factors.shape.ndims == 0:
        return value
    even = tf.equal(factors, tf.reduce_max(factors))
    if knows_mask and wrapper.mask is not None:
        even |= tf.equal(wrapper._replace(weights=tf.ones_like(factors)).factors, 0)
    # With other samples than Keras has, the function has picked those that count.
    even |= tf.not_equal(tf.shape(as_tensor(y_pred, "y_pred"))[0], tf.shape(factors)[0])
    expected = (
        "the same for every sample, with none masked, unless `compile` gets the class "
        f"{type(loss).__name__} itself: Keras hides them from a function or a loss of your own"
    )
    return checks.nan_unless(checks.all_valid(factors, even, "sample_weight", expected), value)
