"""Softmax cross-entropy, other sums of exponentials, and the guard against a second softmax."""

import math
from typing import Any, Optional

import tensorflow as tf

from safelosses._compat.ops import faster_gradient, keeps_custom_gradients, where
from safelosses._compat.reading.heads import is_projection
from safelosses._core import checks
from safelosses._core.targets import zero_rows_unless, zero_unless

_LOOKED_AT = 8  # Rows, in each of two picks.
_CONVINCING = 4  # So many rows do not each sum to 1 by chance.
_HALF_PRECISION, _SINGLE_PRECISION = 5e-3, 2e-6  # How far from 1 a softmax may sum.


def cross_entropy_with_ids(
    logits: tf.Tensor, ids: tf.Tensor, live: tf.Tensor, smoothing: Any = None
) -> tf.Tensor:
    """[N] from logits [N, V] and valid int32 ids [N]. Rows not `live` [N] may hold anything.

    `smoothing` is the share of each target that is spread evenly over all classes.

    Faster than TensorFlow's fused op on a CPU, and a row that gets no gradient from above
    passes none on, even if it holds NaN: padding needs no pass of its own to clear it.
    """
    if not keeps_custom_gradients():
        logits = zero_rows_unless(logits, live | tf.math.is_finite(tf.reduce_sum(logits, 1)))
    places = tf.stack([tf.range(tf.size(ids)), ids], 1)

    @faster_gradient
    def cross_entropy(logits: tf.Tensor, share: tf.Tensor) -> Any:
        peak = tf.stop_gradient(tf.reduce_max(logits, 1))
        odds = tf.exp(logits - peak[:, None])
        total = tf.reduce_sum(odds, 1)
        on_id = tf.gather_nd(logits, places)
        lead = tf.zeros_like(peak) if smoothing is None else on_id - tf.reduce_mean(logits, 1)

        def gradient(upstream: tf.Tensor) -> Any:
            scale = tf.math.multiply_no_nan(1 / total, upstream)
            on_others = tf.math.multiply_no_nan(odds, scale[:, None])
            on_target = tf.math.multiply_no_nan(tf.exp(on_id - peak) - total, scale)
            if smoothing is not None:
                even = share * upstream / tf.cast(tf.shape(logits)[1], logits.dtype)
                on_others, on_target = (
                    on_others - even[:, None],
                    on_target - even + share * upstream,
                )
            # This works in place, where a scatter would copy [N, V].
            is_target = tf.one_hot(ids, tf.shape(logits)[1], True, False)
            for_share = tf.reduce_sum(tf.math.multiply_no_nan(lead, upstream))
            return where(is_target, on_target[:, None], on_others), for_share

        return tf.math.log(total) + (peak - on_id) + share * lead, gradient

    share = tf.convert_to_tensor(0 if smoothing is None else smoothing, logits.dtype)
    return cross_entropy(logits, share)


def cross_entropy_with_vectors(logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """[N] from logits and targets [N, V]. A logit of -inf is free where its target is 0."""
    shifted = logits - tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True))
    log_total = tf.math.log(tf.reduce_sum(tf.exp(shifted), 1))
    on_targets = tf.reduce_sum(tf.math.multiply_no_nan(shifted, targets), 1)
    return log_total * tf.reduce_sum(targets, 1) - on_targets


def log_sum_exp(values: tf.Tensor, among: tf.Tensor, scale: float = 1.0) -> tf.Tensor:
    """`log(sum(exp(scale * values)))` over the marked entries of each row, with no overflow.

    Args:
        values: [N, K].
        among: booleans [N, K], which mark the entries that count.
        scale: a Python number other than 0.

    Returns:
        [N]. A row with no marked entry gives a huge negative number, and a gradient of 0.

    Examples:
        >>> values, among = tf.constant([[0.0, 0.0, 9.0]]), [[True, True, False]]
        >>> safelosses.custom.log_sum_exp(values, among).numpy().tolist()
        [0.6931]
    """
    lowest = math.copysign(values.dtype.max**0.9, -scale)

    @faster_gradient
    def total(values: tf.Tensor) -> Any:
        marked = where(among, values, tf.constant(lowest, values.dtype))
        peak = tf.stop_gradient((tf.reduce_max if scale > 0 else tf.reduce_min)(marked, 1))
        shifted = marked - peak[:, None]
        odds = tf.exp(shifted if scale == 1 else scale * shifted)
        sums = tf.reduce_sum(odds, 1)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return odds * zero_unless(scale * upstream / sums, tf.not_equal(peak, lowest))[:, None]

        return tf.math.log(sums) + scale * peak, gradient

    return total(values)


def log_add_exp(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`log(exp(a) + exp(b))`."""
    peak = tf.stop_gradient(tf.maximum(a, b))
    return peak + tf.math.log(tf.exp(a - peak) + tf.exp(b - peak))


def not_a_softmax(
    scores: tf.Tensor,
    wanted: str = "logits",
    one_row_will_do: bool = False,
    live: Optional[tf.Tensor] = None,
) -> checks.Valid:
    """Whether `scores` [..., C] could be anything but a softmax's output. It raises if not.

    Even rows and one-hot rows prove nothing: people write such logits, and padding is even. Nor
    do rows that are not `live` [...].
    """
    if (scores.shape.ndims or 0) < 2 or checks.last_size(scores) in (0, 1) or is_projection(scores):
        return True
    shape = tf.shape(scores)
    rows = tf.reshape(tf.stop_gradient(scores), [tf.reduce_prod(shape[:-1]), shape[-1]])
    live = tf.ones(tf.shape(rows)[:1], tf.bool) if live is None else tf.reshape(live, [-1])
    picked = _most_telling(rows, live)
    # Clipped, so that no sum overflows. A score outside 0 to 1 stays outside.
    rows = tf.clip_by_value(tf.gather(rows, picked), -1, 2)
    least, most = tf.reduce_min(rows, 2), tf.reduce_max(rows, 2)
    error = tf.abs(tf.reduce_sum(rows, 2) - 1)
    one_hot = tf.equal(most, 1) & tf.equal(error, 0) & tf.equal(least, 0)
    tells = tf.gather(live, picked) & (most > least) & ~one_hot
    witnesses = tf.reduce_sum(tf.cast(tells[0], tf.float32))  # The second pick may repeat them.

    def all_sum_to_one(slack: float, needed: int) -> tf.Tensor:
        fits = (least >= 0) & (error <= slack)
        return tf.reduce_all(fits | ~tells) & (witnesses >= needed)

    is_softmax = all_sum_to_one(_HALF_PRECISION, _CONVINCING)
    if one_row_will_do:
        is_softmax |= all_sum_to_one(_SINGLE_PRECISION, 1)
    expected = f"{wanted} (drop the softmax, or pass `from_logits=False` to a class that takes it)"
    return checks.asserted(~is_softmax, "y_pred", expected, "probabilities that sum to 1")


def _most_telling(rows: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """The places [2, K] of the rows that look the least even, and the least like probabilities.

    It goes by two scores of every row, since a pass over all would take as long as the loss.
    """
    two = tf.clip_by_value(rows[:, :2], -4, 4)
    gap = tf.reduce_max(two, 1) - tf.reduce_min(two, 1)
    misfit = tf.abs(tf.reduce_sum(two, 1) - 1)
    tells = (gap > 0) & ~(tf.equal(gap, 1) & tf.equal(misfit, 0))
    ranks = zero_unless(tf.stack([gap, misfit]), tells[None]) + 1
    return tf.math.top_k(zero_unless(ranks, live[None]), tf.minimum(tf.size(live), _LOOKED_AT))[1]
