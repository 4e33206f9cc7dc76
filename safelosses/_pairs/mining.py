"""Chooses positives and negatives. Nothing here has a gradient: it only returns columns."""

import tensorflow as tf

from safelosses._compat.ops import compiling_with_xla, search_sorted, where
from safelosses._pairs.spaces import take

NOBODY = -1

# Up to this many positives an anchor, one pass for each costs less than sorting the row.
_FEW_POSITIVES = 8


def far(scores: tf.Tensor) -> tf.Tensor:
    """Stands in for infinity, and leaves differences finite."""
    return tf.constant(scores.dtype.max / 4, scores.dtype)


def farthest(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """[anchors]: the allowed column with the highest score, or NOBODY."""
    column = tf.argmax(where(allowed, scores, -far(scores)), 1, output_type=tf.int32)
    return where(tf.reduce_any(allowed, 1), column, NOBODY)


def nearest(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """[anchors]: the allowed column with the lowest score, or NOBODY."""
    column = tf.argmin(where(allowed, scores, far(scores)), 1, output_type=tf.int32)
    return where(tf.reduce_any(allowed, 1), column, NOBODY)


def semihard_negatives(scores: tf.Tensor, negative: tf.Tensor, positives: tf.Tensor) -> tf.Tensor:
    """[anchors, K]: for each of `positives`, the nearest negative beyond it, or the farthest."""
    to_positives = take(scores, positives)
    to_negatives = where(negative, scores, -far(scores))  # The rest are beyond nothing.

    def by_scanning() -> tf.Tensor:
        # The smallest step outwards has the most negative reciprocal; a tie gives +inf.
        steps = to_positives[:, :, None] - to_negatives[:, None]  # [anchors, K, B]
        beyond = tf.argmin(tf.math.reciprocal(steps), 2, output_type=tf.int32)
        last = tf.argmax(to_negatives, 1, output_type=tf.int32)
        return where(take(to_negatives, beyond) > to_positives, beyond, last[:, None])

    def by_sorting() -> tf.Tensor:
        descending, columns = tf.math.top_k(to_negatives, tf.shape(scores)[1])
        count_beyond = search_sorted(-descending, -to_positives)
        return take(columns, tf.maximum(count_beyond - 1, 0))

    if compiling_with_xla():
        return by_sorting()
    return tf.cond(tf.shape(positives)[1] <= _FEW_POSITIVES, by_scanning, by_sorting)
