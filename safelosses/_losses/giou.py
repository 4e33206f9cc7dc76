"""The (generalised) intersection-over-union loss, for bounding boxes."""

from typing import Any, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.symbolic import entry_point
from safelosses._core import arguments, checks
from safelosses._core.pointwise import PointwiseLoss
from safelosses._core.tensors import as_floats, as_prediction, in_type_of

_MODES = ("giou", "iou")


@register
@entry_point
def giou_loss(y_true: Any, y_pred: Any, mode: str = "giou") -> tf.Tensor:
    """The GIoU loss of Rezatofighi et al. (2019), for each pair of boxes.

    `1 - I / U + (C - U) / C`, for the areas of the intersection, the union and the smallest
    box around both. A ratio over an area of 0 is 0. Corners in the wrong order are sorted.

    Args:
        y_true: boxes [..., 4], as (y_min, x_min, y_max, x_max).
        y_pred: boxes [..., 4]. The two broadcast.
        mode: "giou", or "iou" to leave out the last term.
    """
    mode = arguments.choice("mode", mode, _MODES)
    true, predicted = (tf.unstack(boxes, 4, -1) for boxes in _boxes(y_true, y_pred))
    heights, widths = (_lengths(*true[axis::2], *predicted[axis::2]) for axis in (0, 1))
    true_area, predicted_area, intersection, hull = (h * w for h, w in zip(heights, widths))

    union = true_area + predicted_area - intersection
    loss = 1 - tf.math.divide_no_nan(intersection, union)
    if mode == "giou":
        loss += tf.math.divide_no_nan(hull - union, hull)
    return in_type_of(y_pred, loss)


def _lengths(a: tf.Tensor, b: tf.Tensor, p: tf.Tensor, q: tf.Tensor) -> Tuple[tf.Tensor, ...]:
    """Along one axis: the intervals a-b and p-q, their overlap and their span."""
    # At a tie the first operand gets the gradient. So an empty prediction can grow, and a
    # perfect one stays.
    a, b, p, q = tf.minimum(a, b), tf.maximum(b, a), tf.minimum(p, q), tf.maximum(q, p)
    overlap = tf.nn.relu(tf.minimum(q, b) - tf.maximum(p, a))
    span = tf.maximum(q, b) - tf.minimum(p, a)
    # The ratios ignore each axis' unit. With the span as the unit, no area overflows.
    scale = tf.math.divide_no_nan(tf.ones([], span.dtype), tf.stop_gradient(span))
    return tuple(length * scale for length in (b - a, q - p, overlap, span))


def _boxes(y_true: Any, y_pred: Any) -> Tuple[tf.Tensor, tf.Tensor]:
    predicted = checks.require_last_size(as_prediction(y_pred), 4, "y_pred", "boxes [..., 4]")
    true = as_floats(y_true, "y_true", predicted.dtype)
    true = checks.require_last_size(true, 4, "y_true", "boxes [..., 4]")
    return checks.require_broadcast(true, predicted, "y_true"), predicted


@register
class GIoULoss(PointwiseLoss):
    """`giou_loss` as a Keras loss."""

    _function = giou_loss
    _setting_names = ("mode",)

    def __init__(
        self,
        mode: str = "giou",
        reduction: Optional[str] = "auto",
        name: Optional[str] = "giou_loss",
    ) -> None:
        super().__init__(reduction, name)
        self.mode = arguments.choice("mode", mode, _MODES)

    def _inputs(self, y_true: Any, y_pred: Any) -> Tuple[tf.Tensor, tf.Tensor, Dict[str, Any]]:
        return (*_boxes(y_true, y_pred), self._settings())
