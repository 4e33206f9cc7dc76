"""The (generalised) intersection-over-union loss, for bounding boxes."""

import functools
from typing import Any, List, Tuple

import tensorflow as tf

from safelosses._core import arguments, checks
from safelosses._core.base import Weights, name_setting, reduction_setting
from safelosses._core.pointwise import PointwiseLoss, Samples, live_samples, without_junk
from safelosses._core.public import function_of
from safelosses._core.settings import Setting
from safelosses._core.tensors import as_floats


class GIoULoss(PointwiseLoss):
    """`GIoULoss` is `giou_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.GIoULoss("iou")([0, 0, 2, 2], [[0, 0, 1, 1], [5, 5, 6, 6]]))
        0.875
    """

    mode = Setting("giou", functools.partial(arguments.choice, options=["giou", "iou"]))
    reduction = reduction_setting("auto")
    name = name_setting("giou_loss")

    @classmethod
    def _read(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Samples:
        y_pred = checks.require_last_size(y_pred, 4, "y_pred", "boxes [..., 4]")
        y_true = as_floats(y_true, "y_true", y_pred.dtype)
        y_true = checks.require_last_size(y_true, 4, "y_true", "boxes [..., 4]")
        y_true = checks.require_broadcast(y_true, y_pred, "y_true")
        live = live_samples(weights, y_true, y_pred)
        return Samples(without_junk(y_true, live), without_junk(y_pred, live), weights, settings)

    @staticmethod
    def per_sample(y_true: tf.Tensor, y_pred: tf.Tensor, mode: str) -> tf.Tensor:
        true, predicted = _corners(y_true), _corners(y_pred)
        heights, widths = (_lengths(*true[axis::2], *predicted[axis::2]) for axis in (0, 1))
        true_area, predicted_area, intersection, hull = (h * w for h, w in zip(heights, widths))
        union = true_area + predicted_area - intersection
        loss = 1 - tf.math.divide_no_nan(intersection, union)
        return loss + tf.math.divide_no_nan(hull - union, hull) if mode == "giou" else loss


def _corners(boxes: tf.Tensor) -> List[tf.Tensor]:
    if boxes.shape.ndims == 2:  # XLA is much faster on numbers that lie side by side.
        return tf.unstack(tf.transpose(boxes), 4)
    return tf.unstack(boxes, 4, -1)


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


@function_of(GIoULoss)
def giou_loss(y_true: Any, y_pred: Any, mode: str = "giou") -> tf.Tensor:
    """The generalised intersection-over-union loss, for bounding boxes.

        1 - I / U + (C - U) / C

    I, U and C are the areas of the intersection, the union and the smallest box around both. A
    ratio over an area of 0 is 0, so equal boxes of no area give 1.

    Paper: Rezatofighi et al., *Generalized Intersection over Union: A Metric and A Loss for
    Bounding Box Regression* (2019).
    <https://arxiv.org/abs/1902.09630>

    Args:
        y_true: boxes [..., 4], as (y_min, x_min, y_max, x_max). Corners in the wrong order are
            sorted.
        y_pred: boxes [..., 4]. The two broadcast.
        mode: "giou", or "iou" to leave out the last term.

    Returns:
        One value for each pair of boxes, [...].

    Examples:
        >>> safelosses.giou_loss([0, 0, 2, 2], [[0, 0, 1, 1], [5, 5, 6, 6]]).numpy().tolist()
        [0.75, 1.8611]
    """
    return GIoULoss(mode)._as_function(y_true, y_pred)
