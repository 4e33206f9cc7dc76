"""The pinball loss, for quantile regression."""

from typing import Any, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.ops import where
from safelosses._compat.symbolic import entry_point
from safelosses._core import arguments, checks
from safelosses._core.pointwise import PointwiseLoss, align_columns, as_batch
from safelosses._core.tensors import as_floats, as_numbers, in_type_of


@register
@entry_point
def pinball_loss(y_true: Any, y_pred: Any, tau: Any = 0.5) -> tf.Tensor:
    """The pinball loss of Koenker and Bassett (1978), averaged over the last axis.

    With `e = y_true - y_pred`, it is `tau e` where e >= 0 and `(tau - 1) e` elsewhere.

    Args:
        y_true: shaped as `y_pred`, or [B] or [B, 1] for one target against every quantile.
        y_pred: [B, ..., Q].
        tau: the quantile, from 0 to 1, or a list of Q of them.
    """
    target, estimate = align_columns(y_true, y_pred)
    tau = as_floats(_read_tau(tau), "tau", estimate.dtype)
    tau = checks.require_broadcast(tau, estimate, "tau")

    error = tf.cast(target, estimate.dtype) - estimate
    losses = error * where(error >= 0, tau[None], tau[None] - 1)
    count = tf.cast(tf.maximum(tf.shape(losses)[-1], 1), losses.dtype)
    return in_type_of(y_pred, tf.reduce_sum(losses, -1) / count)


def _read_tau(tau: Any) -> Any:
    return arguments.number("tau", tau, 0, 1, vector=True)


@register
class PinballLoss(PointwiseLoss):
    """`pinball_loss` as a Keras loss."""

    _function = pinball_loss
    _setting_names = ("tau",)

    def __init__(
        self,
        tau: Any = 0.5,
        reduction: Optional[str] = "auto",
        name: Optional[str] = "pinball_loss",
    ) -> None:
        super().__init__(reduction, name)
        self.tau = _read_tau(tau)

    def _inputs(self, y_true: Any, y_pred: Any) -> Tuple[tf.Tensor, tf.Tensor, Dict[str, Any]]:
        several = as_numbers(self.tau, "tau").shape.num_elements() != 1
        # Beside several quantiles, [Q] can only be one sample.
        return super()._inputs(y_true, y_pred if several else as_batch(y_pred))
