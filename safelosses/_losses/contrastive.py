"""The contrastive loss, on the distances of pairs that the model has formed itself."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.symbolic import entry_point
from safelosses._core import arguments, checks
from safelosses._core.pointwise import PointwiseLoss, align
from safelosses._core.reduction import DEFAULT
from safelosses._core.tensors import as_floats, in_type_of


@register
@entry_point
def contrastive_loss(y_true: Any, y_pred: Any, margin: Any = 1.0) -> tf.Tensor:
    """The contrastive loss of Hadsell et al. (2006), for each pair.

    `y d² + (1 - y) max(margin - d, 0)²`, without the paper's factor of a half.

    Args:
        y_true: 1 for a similar pair, 0 for a dissimilar one, or anything between.
        y_pred: the pairs' distances d, usually [B] or [B, 1].
        margin: how far apart a dissimilar pair should be.
    """
    similar, distance = align(y_true, y_pred)
    similar = checks.require_range(tf.cast(similar, distance.dtype), 0, 1, "y_true", "from 0 to 1")
    margin = as_floats(arguments.number("margin", margin), "margin", distance.dtype)

    # Each is cleared before it is squared: infinitely far is fine for a dissimilar pair.
    too_far = tf.math.multiply_no_nan(distance, tf.sign(similar))
    too_near = tf.math.multiply_no_nan(
        margin - distance, tf.cast(~(distance > margin), margin.dtype)
    )
    return in_type_of(y_pred, similar * tf.square(too_far) + (1 - similar) * tf.square(too_near))


@register
class ContrastiveLoss(PointwiseLoss):
    """`contrastive_loss` as a Keras loss."""

    _function = contrastive_loss
    _setting_names = ("margin",)
    _kept_axes = None

    def __init__(
        self,
        margin: Any = 1.0,
        reduction: Optional[str] = DEFAULT,
        name: Optional[str] = "contrastive_loss",
    ) -> None:
        super().__init__(reduction, name)
        self.margin = arguments.number("margin", margin)
