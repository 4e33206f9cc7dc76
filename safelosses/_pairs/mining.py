"""Chooses positives and negatives. Nothing here has a gradient: it only returns columns."""

import numpy as np
import tensorflow as tf

from safelosses._compat.ops import compiling_with_xla, search_sorted, where
from safelosses._pairs.blocks import fold
from safelosses._pairs.gathering import take

NOBODY = -1

# Up to this many positives an anchor, one pass for each costs less than sorting the row.
_FEW_POSITIVES = 16

# 2 MiB of float32, which stays in the cache.
SCAN_ENTRIES = 2**19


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
    to_negatives = where(negative, scores, -far(scores))  # The rest are beyond nothing.

    # A positive with no negative beyond it moves to just inside the farthest.
    limits = np.finfo(scores.dtype.as_numpy_dtype)
    outermost = tf.reduce_max(to_negatives, 1, keepdims=True)
    just_inside = outermost - (tf.abs(outermost) * limits.eps + limits.tiny)
    to_positives = take(scores, positives) + limits.tiny  # Or 0 would lie beyond -0.
    to_positives = tf.minimum(to_positives, just_inside)

    if compiling_with_xla():
        return _next_by_sorting(to_positives, to_negatives)
    return tf.cond(
        tf.shape(positives)[1] <= _FEW_POSITIVES,
        lambda: _next_by_scanning(to_positives, to_negatives),
        lambda: _next_by_sorting(to_positives, to_negatives),
    )


def _next_by_sorting(bounds: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """For each of `bounds` [N, K], the column of its row's lowest score above it."""
    descending, columns = tf.math.top_k(scores, tf.shape(scores)[1])
    count_above = search_sorted(-descending, -bounds)
    return take(columns, tf.maximum(count_above - 1, 0))


def _next_by_scanning(bounds: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """The same, from a few rows at a time."""
    rows = tf.range(tf.shape(scores)[0])
    at_once = tf.maximum(SCAN_ENTRIES // tf.shape(bounds)[1] // tf.shape(scores)[1], 1)

    def scan(index: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        part = slice(index * at_once, (index + 1) * at_once)
        # The smallest step upwards has the most negative reciprocal; a tie gives +inf.
        # With 16 in place of 1, not even that of the largest float underflows.
        steps = bounds[part, :, None] - scores[part][:, None]
        found = tf.argmin(16 / steps, 2, output_type=tf.int32)
        return tf.tensor_scatter_nd_update(columns, rows[part, None], found)

    return fold(scan, (tf.size(rows) + at_once - 1) // at_once, tf.zeros_like(bounds, tf.int32))
