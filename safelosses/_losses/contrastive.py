"""The contrastive loss, on the distances of pairs that the model has formed itself."""

from typing import Any

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core.base import Weights, name_setting, reduction_setting
from safelosses._core.pointwise import PointwiseLoss, Samples, align, live_samples, without_junk
from safelosses._core.public import function_of
from safelosses._core.settings import Number
from safelosses._core.targets import fractions


class ContrastiveLoss(PointwiseLoss):
    """`ContrastiveLoss` is `contrastive_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.ContrastiveLoss()([1, 0], [[0.2], [0.6]]))
        0.1
    """

    margin = Number(1.0, vector=True)
    reduction = reduction_setting()
    name = name_setting("contrastive_loss")

    _expects = "distances"

    @classmethod
    def _read(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Samples:
        """Each entry is a pair, so there is no last axis to reduce."""
        y_true = tf.cast(align(y_true, y_pred), y_pred.dtype)
        live = live_samples(weights, y_true, y_pred, reduces_last_axis=False)
        any_labels = settings.pop("any_labels", False)
        similar, valid = (y_true, True) if any_labels else fractions(y_true, live, "y_true")
        return Samples(similar, without_junk(y_pred, live), weights, settings, valid)

    @staticmethod
    def per_sample(similar: tf.Tensor, distance: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        # Each is cleared before it is squared: infinitely far is fine for a dissimilar pair.
        too_far = without_junk(distance, tf.not_equal(similar, 0))
        too_near = where(distance > margin, tf.zeros([], margin.dtype), margin - distance)
        return similar * tf.square(too_far) + (1 - similar) * tf.square(too_near)


@function_of(ContrastiveLoss)
def contrastive_loss(y_true: Any, y_pred: Any, margin: Any = 1.0) -> tf.Tensor:
    """The contrastive loss, on the distances of pairs that the model has formed itself.

        y d² + (1 - y) max(margin - d, 0)²

    It has no factor of a half. A dissimilar pair at an infinite distance gives 0.

    Paper: Hadsell, Chopra and LeCun, *Dimensionality Reduction by Learning an Invariant Mapping*
    (2006).
    <http://yann.lecun.com/exdb/publis/pdf/hadsell-chopra-lecun-06.pdf>

    Args:
        y_true: y, which is 1 for a similar pair, 0 for a dissimilar one, or anything between.
        y_pred: the pairs' distances d, usually [B] or [B, 1]. Labels match them sample by sample.
        margin: how far apart a dissimilar pair should be.

    Returns:
        One value for each pair, shaped as `y_pred`.

    Examples:
        >>> safelosses.contrastive_loss([1, 0], [0.2, 0.6]).numpy().tolist()
        [0.04, 0.16]
    """
    return ContrastiveLoss(margin)._as_function(y_true, y_pred)
