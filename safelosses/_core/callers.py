"""What the caller of a loss gave it, and what that caller expects back."""

from typing import Any

import tensorflow as tf

from safelosses._compat.loss import as_wrapper_shares_it
from safelosses._compat.reading.weighing import Weighing
from safelosses._core import checks
from safelosses._core.tensors import as_tensor


def inside_own_loss(
    wrapper: Weighing, y_pred: Any, loss: tf.Tensor, name: str, knows_mask: bool = False
) -> tf.Tensor:
    """The scalar `loss` of `y_pred`, for a user's function to which Keras gives no weights.

    Keras can only multiply that scalar, so it raises if some samples should count more than others.
    """
    factors = wrapper.factors
    if factors is not None and factors.shape.ndims != 0:
        even = tf.equal(factors, tf.reduce_max(factors))
        if knows_mask and wrapper.mask is not None:
            even |= tf.equal(wrapper._replace(weights=tf.ones_like(factors)).factors, 0)
        # With other samples than Keras has, the function has picked those that count.
        even |= tf.not_equal(tf.shape(as_tensor(y_pred, "y_pred"))[0], tf.shape(factors)[0])
        expected = (
            f"the same for every sample, with none masked, unless `compile` gets the class {name} "
            "itself: Keras hides them from a function or a loss of your own"
        )
        loss = checks.nan_unless(checks.all_valid(factors, even, "sample_weight", expected), loss)
    return loss if wrapper.kind == "metric" else as_wrapper_shares_it(loss)
