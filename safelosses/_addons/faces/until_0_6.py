"""In Addons 0.6, the focal loss averages over the classes, and keeps their axis."""

from typing import Any

import tensorflow as tf

from safelosses._addons.faces import latest
from safelosses._addons.faces.base import face
from safelosses._core.tensors import as_tensor

__all__ = ["SigmoidFocalCrossEntropy", "sigmoid_focal_crossentropy"]


@face
def sigmoid_focal_crossentropy(
    y_true: Any, y_pred: Any, alpha: Any = 0.25, gamma: Any = 2.0, from_logits: bool = False
) -> tf.Tensor:
    """`safelosses.sigmoid_focal_crossentropy`, as a mean [B, ..., 1] over the classes."""
    sums = latest.sigmoid_focal_crossentropy(y_true, y_pred, alpha, gamma, from_logits)
    classes = tf.size(as_tensor(y_pred, "y_pred")) // tf.maximum(tf.size(sums), 1)
    return sums[..., None] / tf.cast(classes, sums.dtype)


class SigmoidFocalCrossEntropy(latest.SigmoidFocalCrossEntropy):
    """`safelosses.SigmoidFocalCrossEntropy`, as an unreduced mean over the classes."""

    _function = _unweighted = sigmoid_focal_crossentropy
