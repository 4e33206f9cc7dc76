"""Sparsemax, a softmax that gives exact zeros, and its loss."""

from typing import Any, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.ops import where
from safelosses._core import arguments, checks
from safelosses._core.arguments import flag, renamed
from safelosses._core.base import Weights, name_setting, reduction_setting
from safelosses._core.pointwise import PointwiseLoss, Samples, align, live_samples, without_junk
from safelosses._core.public import function_of
from safelosses._core.settings import Setting
from safelosses._core.softmax import not_a_softmax
from safelosses._core.symbolic import entry_point
from safelosses._core.targets import as_distributions, zero_unless
from safelosses._core.tensors import as_floats, as_prediction, in_type_of


@register
@entry_point
def sparsemax(logits: Any, axis: int = -1) -> tf.Tensor:
    """An activation like softmax that gives exact zeros: the probabilities nearest to the logits.

    Paper: Martins and Astudillo, *From Softmax to Sparsemax: A Sparse Model of Attention and
    Multi-Label Classification* (2016).
    <https://arxiv.org/abs/1602.02068>

    Args:
        logits: of any shape. A logit of -inf masks its class.
        axis: that of the classes.

    Returns:
        Probabilities shaped as `logits`. A sample with NaN or +inf, or with nothing but -inf, is
        NaN.

    Examples:
        >>> safelosses.sparsemax([[0.2, 0.5, -3.0]]).numpy().tolist()
        [[0.35, 0.65, 0.0]]
    """
    z = as_prediction(logits, "logits")
    if z.shape.ndims is not None:
        arguments.choice("axis", axis, range(-z.shape.ndims, z.shape.ndims))
    if axis == -1:
        return in_type_of(logits, _project(_shifted(z)))
    axes, last = tf.range(tf.rank(z)), tf.rank(z) - 1
    swap = where(tf.equal(axes, axis % tf.rank(z)), last, axes)
    swap = tf.concat([swap[:-1], [axis % tf.rank(z)]], 0)
    result = tf.transpose(_project(_shifted(tf.transpose(z, swap))), swap)
    result.set_shape(z.shape)
    return in_type_of(logits, result)


def _must_be_true(name: str, value: Any) -> bool:
    if not flag(name, value):
        expected = "True, since sparsemax discards logits that this loss needs"
        raise ValueError(arguments.invalid(name, expected, value))
    return True


class SparsemaxLoss(PointwiseLoss):
    """`SparsemaxLoss` is `sparsemax_loss_from_logits` as a Keras loss.

    Args:
        from_logits: must be True, since sparsemax discards logits that this loss needs.

    Examples:
        >>> float(safelosses.SparsemaxLoss()([0], [[0.2, 0.5, -3.0]]))
        0.4225
    """

    from_logits = Setting(True, _must_be_true)
    reduction = reduction_setting()
    name = name_setting("sparsemax_loss")

    _expects, _looks_behind = "logits", ("Softmax", "Sigmoid")

    @classmethod
    def _read(cls, y_true: Any, logits: Any, weights: Weights, **_: Any) -> Samples:
        y_true = align(y_true, logits)
        live = live_samples(weights, y_true, logits)
        q, z, valid = _read_labels(y_true, without_junk(logits, live), live, "y_true")
        return Samples(q, z, weights, {}, valid & not_a_softmax(logits))

    @staticmethod
    def per_sample(q: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        return _loss(z, _project(z), q)


@function_of(SparsemaxLoss)
def sparsemax_loss_from_logits(y_true: Any, logits_pred: Any) -> tf.Tensor:
    """The sparsemax loss, which is to `sparsemax` what cross-entropy is to softmax.

        (p - q)·z + (|q|² - |p|²) / 2,  where p = sparsemax(z)

    Its gradient for the logits z is `p - q`.

    Paper: Martins and Astudillo, *From Softmax to Sparsemax: A Sparse Model of Attention and
    Multi-Label Classification* (2016).
    <https://arxiv.org/abs/1602.02068>

    Args:
        y_true: q, as class ids [B, ...] or vectors that sum to 1. A vector of zeros is padding, and
            gives 0.
        logits_pred: z, [B, ..., C]. A logit of -inf masks its class.

    Returns:
        One value for each sample, [B, ...]. A sample with NaN or +inf, or with nothing but -inf,
        gives NaN.

    Examples:
        >>> safelosses.sparsemax_loss_from_logits([0, 1], [[0.2, 0.5], [0.0, 1.0]]).numpy().tolist()
        [0.4225, 0.0]
    """
    with renamed(y_pred="logits_pred"):
        return SparsemaxLoss()._as_function(y_true, logits_pred)


@entry_point
def sparsemax_loss(
    logits: Any, sparsemax: Any, labels: Any, name: Optional[str] = None
) -> tf.Tensor:
    """`sparsemax_loss_from_logits`, for a caller that has `sparsemax(logits)` already.

    Args:
        logits: [B, ..., C].
        sparsemax: what that function gave for them.
        labels: class ids [B, ...], or vectors that sum to 1.
        name: the scope of the ops.

    Returns:
        One value for each sample, [B, ...].

    Examples:
        >>> logits = [[0.2, 0.5]]
        >>> safelosses.sparsemax_loss(logits, safelosses.sparsemax(logits), [0]).numpy().tolist()
        [0.4225]
    """
    with tf.name_scope(name or "sparsemax_loss"):
        z = as_prediction(logits, "logits")
        q, z, valid = _read_labels(labels, z, None, "labels")
        p = checks.require_broadcast(as_floats(sparsemax, "sparsemax", z.dtype), z, "sparsemax")
        return in_type_of(logits, checks.nan_unless(valid, _loss(z, p, q)))


def _shifted(z: tf.Tensor) -> tf.Tensor:
    """With a maximum of 0. Nothing here depends on the shift, but for its rounding."""
    return z - tf.stop_gradient(tf.reduce_max(z, -1, keepdims=True))


def _project(z: tf.Tensor) -> tf.Tensor:
    """`max(z - tau, 0)`, with the tau for which each shifted row then sums to 1."""
    # Nothing below -1 is in the support, and NaN must not reach the sort.
    candidates = tf.stop_gradient(where(z > -2, z, tf.constant(-2, z.dtype)))
    descending = tf.math.top_k(candidates, tf.shape(z)[-1]).values
    counts = tf.cast(tf.range(1, tf.shape(z)[-1] + 1), z.dtype)
    threshold = tf.reduce_max((tf.cumsum(descending, -1) - 1) / counts, -1, keepdims=True)

    support = (z > threshold) | tf.math.is_nan(z)  # NaN so spreads to the whole row.
    kept, ones = zero_unless(z, support), tf.cast(support, z.dtype)
    tau = (tf.reduce_sum(kept, -1, keepdims=True) - 1) / tf.reduce_sum(ones, -1, keepdims=True)
    return (kept - tau) * ones


def _read_labels(
    labels: Any, logits: tf.Tensor, live: Optional[tf.Tensor], name: str
) -> Tuple[tf.Tensor, ...]:
    """Labels, shifted logits with padding cleared, and their check."""
    q, labelled, valid = as_distributions(labels, logits, live, True, name)
    return q, _shifted(zero_unless(logits, labelled[..., None])), valid


def _loss(z: tf.Tensor, p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    p = zero_unless(p, tf.not_equal(tf.reduce_sum(q, -1, keepdims=True), 0))  # Else it is padding.
    z = zero_unless(z, p + q > 0)  # A class that neither has may be masked with -inf.
    return tf.reduce_sum((p - q) * (z - (p + q) / 2), -1)
