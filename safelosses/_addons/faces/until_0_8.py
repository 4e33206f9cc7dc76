"""Up to Addons 0.8, GIoU squeezes nothing, and pinball averages over all axes but the first."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._addons.faces.base import Face, face
from safelosses._core.pointwise import as_batch
from safelosses._core.reduction import Terms
from safelosses._core.tensors import in_type_of
from safelosses._losses import giou, pinball

__all__ = ["GIoULoss", "PinballLoss", "giou_loss", "pinball_loss"]

giou_loss = face(giou.giou_loss, __name__)


@face
def pinball_loss(y_true: Any, y_pred: Any, tau: Any = 0.5) -> tf.Tensor:
    """`safelosses.pinball_loss`, as one mean for each sample."""
    return in_type_of(y_pred, _by_sample(pinball.pinball_loss(y_true, as_batch(y_pred), tau)))


def _by_sample(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, tf.range(1, tf.rank(values)))


class GIoULoss(Face, giou.GIoULoss):
    """`safelosses.GIoULoss`."""

    _config_names = ("mode",)


class PinballLoss(Face, pinball.PinballLoss):
    """`safelosses.PinballLoss`, with one term for each sample."""

    _config_names = ("tau",)

    def _terms(
        self, y_true: Any, y_pred: Any, weights: Optional[tf.Tensor], mask: Optional[tf.Tensor]
    ) -> Terms:
        values, divisor, weight = super()._terms(y_true, y_pred, weights, mask)
        steps = tf.cast(tf.maximum(tf.reduce_prod(tf.shape(values)[1:]), 1), values.dtype)
        return Terms(_by_sample(values), divisor / steps, weight / steps)
