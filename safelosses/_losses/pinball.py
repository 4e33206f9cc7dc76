"""The pinball loss, for quantile regression."""

from typing import Any

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core import checks
from safelosses._core.base import Weights, name_setting, reduction_setting
from safelosses._core.pointwise import PointwiseLoss, Samples
from safelosses._core.public import function_of
from safelosses._core.settings import Number


class PinballLoss(PointwiseLoss):
    """`PinballLoss` is `pinball_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.PinballLoss(tau=[0.1, 0.9])([1.0], [[0.0, 3.0]]))
        0.15
    """

    tau = Number(0.5, 0, 1, vector=True)
    reduction = reduction_setting("auto")
    name = name_setting("pinball_loss")

    @classmethod
    def _read(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Samples:
        if settings["tau"].shape.num_elements() != 1:  # Then [Q] can only be one sample.
            settings["vector_is_sample"] = True
        return super()._read(y_true, y_pred, weights, **settings)

    @staticmethod
    def per_sample(y_true: tf.Tensor, y_pred: tf.Tensor, tau: tf.Tensor) -> tf.Tensor:
        error, tau = y_true - y_pred, checks.require_broadcast(tau, y_pred, "tau")[None]
        losses = error * where(error >= 0, tau, tau - 1)
        quantiles = tf.cast(tf.maximum(tf.shape(losses)[-1], 1), losses.dtype)
        return tf.reduce_sum(losses, -1) / quantiles


@function_of(PinballLoss)
def pinball_loss(y_true: Any, y_pred: Any, tau: Any = 0.5) -> tf.Tensor:
    """The pinball loss, for quantile regression.

        mean over the last axis of  max(tau e, (tau - 1) e),  where e = y_true - y_pred

    At e = 0, its slope for `y_pred` is -tau.

    Args:
        y_true: shaped as `y_pred`, or [B] or [B, 1] for one target against every quantile.
        y_pred: [B, ..., Q].
        tau: the quantile, from 0 to 1, or a list of Q of them.

    Returns:
        One value for each sample, [B, ...].

    Examples:
        >>> safelosses.pinball_loss([2, 0], [[0], [2]], tau=0.9).numpy().tolist()
        [1.8, 0.2]
    """
    return PinballLoss(tau)._as_function(y_true, y_pred, vector_is_sample=True)
