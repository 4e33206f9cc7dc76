"""Softmax cross-entropy, against ids or against rows."""

from typing import Any

import tensorflow as tf

from safelosses._compat.ops import where


def cross_entropy_with_ids(logits: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """[N] from logits [N, V] and valid int32 ids [N].

    Faster than TensorFlow's fused op on a CPU, and a row that gets no gradient from above
    passes none on, even if it holds NaN: padding needs no pass of its own to clear it.
    """
    places = tf.stack([tf.range(tf.size(ids)), ids], 1)

    @tf.custom_gradient
    def cross_entropy(logits: tf.Tensor) -> Any:
        peak = tf.stop_gradient(tf.reduce_max(logits, 1))
        odds = tf.exp(logits - peak[:, None])
        total = tf.reduce_sum(odds, 1)
        shortfall = peak - tf.gather_nd(logits, places)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            scale = tf.math.multiply_no_nan(1 / total, upstream)
            on_others = tf.math.multiply_no_nan(odds, scale[:, None])
            on_target = tf.math.multiply_no_nan(tf.exp(-shortfall) - total, scale)
            # This works in place, where a scatter would copy [N, V].
            is_target = tf.one_hot(ids, tf.shape(logits)[1], True, False)
            return where(is_target, on_target[:, None], on_others)

        return tf.math.log(total) + shortfall, gradient

    return cross_entropy(logits)


def cross_entropy_with_rows(logits: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """[N] from logits and targets [N, V]. A logit of -inf is free where its target is 0."""
    shifted = logits - tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True))
    log_total = tf.math.log(tf.reduce_sum(tf.exp(shifted), 1))
    on_targets = tf.reduce_sum(tf.math.multiply_no_nan(shifted, rows), 1)
    return log_total * tf.reduce_sum(rows, 1) - on_targets
