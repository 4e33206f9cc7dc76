"""Squared Euclidean distances from matrix products, without the usual cancellation."""

import functools
from typing import Any, Callable, List, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import faster_gradient, hidden_from_tapes, where

# |a - b|² = |a|² + |b|² - 2 a·b loses the bits by which it is smaller than |a|².
_TOO_CANCELLED = 2.0**-10  # Below this share of |a|², float32 is redone in float64.
_ONLY_ROUNDING = 2.0**-44  # Below this share, even that result means zero.


class Gram:
    """Distances to B keys, of which there is at least one."""

    def __init__(self, keys: tf.Tensor) -> None:
        # The origin or a key, whichever is nearest the mean: an outlier would drag the mean itself.
        points = tf.stop_gradient(keys)
        candidates = tf.pad(points, [[1, 0], [0, 0]])
        from_mean = tf.math.squared_difference(candidates, tf.reduce_mean(points, 0))
        self._centre = tf.gather(candidates, tf.argmin(tf.reduce_sum(from_mean, 1)))
        self._keys, self._right_factor = keys, _right_factor(keys - self._centre)

    def squared(
        self, anchors: tf.Tensor, keys: tf.Tensor, own_columns: Optional[tf.Tensor]
    ) -> tf.Tensor:
        """[A, B], from the points `anchors` [A, D].

        `keys` are those of the constructor, as the tensor that gets their gradient. If the anchors
        are keys too, their entries in `own_columns` [A] are finite but mean nothing.
        """

        @faster_gradient
        def squared(anchors: tf.Tensor, keys: tf.Tensor) -> Any:
            # Not in the gradient: from inside a branch, that cannot reach the graph around it.
            centred = anchors - self._centre, keys - self._centre
            with hidden_from_tapes():
                # In graph mode, a custom gradient may reach variables only through its arguments.
                factor = self._right_factor if keys is self._keys else _right_factor(centred[1])
                result, cancelled = self._product(anchors, keys, factor, own_columns)

            def gradients(upstream: tf.Tensor) -> Any:
                summed = functools.partial(_gradients, upstream, *centred)
                if cancelled is None:
                    return summed()
                return tf.cond(cancelled, lambda: summed(in_two_parts=True), summed)

            return result, gradients

        return squared(anchors, keys)

    def ranked(
        self, anchors: tf.Tensor, keys: tf.Tensor, own_columns: Optional[tf.Tensor]
    ) -> tf.Tensor:
        """`squared`, for where no gradient is wanted."""
        return self._product(anchors, keys, self._right_factor, own_columns)[0]

    def _product(
        self,
        anchors: tf.Tensor,
        keys: tf.Tensor,
        factor: tf.Tensor,
        own_columns: Optional[tf.Tensor],
    ) -> Tuple[tf.Tensor, Optional[tf.Tensor]]:
        """[A, B], and for float32 whether it has cancelled."""
        if anchors.dtype == tf.float64:
            return self._in_float64(anchors, keys), None
        centred = anchors - self._centre
        rough = tf.matmul(_left_factor(centred), factor)
        norms = tf.stop_gradient(_norms(centred)[:, 0])
        if own_columns is not None:  # Or each anchor's own 0 would look like cancellation.
            places = tf.stack([tf.range(tf.size(own_columns)), own_columns], 1)
            rough = tf.tensor_scatter_nd_update(rough, places, norms + 1)
        cancelled = tf.reduce_any(tf.reduce_min(rough, 1) <= _TOO_CANCELLED * norms)
        return tf.cond(cancelled, lambda: self._in_float64(anchors, keys), lambda: rough), cancelled

    def _in_float64(self, anchors: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        dtype, centre = anchors.dtype, tf.cast(self._centre, tf.float64)
        anchors, keys = (tf.cast(points, tf.float64) - centre for points in (anchors, keys))
        squared = tf.matmul(_left_factor(anchors), _right_factor(keys))
        squared, rounding = (tf.cast(x, dtype) for x in (squared, _ONLY_ROUNDING * _norms(anchors)))
        return where(squared <= rounding, tf.zeros([], dtype), squared)


def _norms(points: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.square(points), 1, keepdims=True)


def _two_parts(values: tf.Tensor) -> List[tf.Tensor]:
    """They add up to `values`. A recent GPU keeps only 10 bits of each float32 in a product."""
    bits = tf.bitcast(tf.stop_gradient(values), tf.int32)
    leading = tf.stop_gradient(tf.bitcast(tf.bitwise.bitwise_and(bits, -(2**13)), tf.float32))
    return [leading, values - leading]


def _norms_in_two_parts(points: tf.Tensor) -> tf.Tensor:
    """[N, 2], which add up to |x|². float64 is not rounded, so one part will do for that."""
    norms = _norms(points)
    return norms if norms.dtype == tf.float64 else tf.concat(_two_parts(norms), 1)


def _left_factor(points: tf.Tensor) -> tf.Tensor:
    """Rows (-2a, |a|², 1). One product with columns (b, 1, |b|²) does the whole sum."""
    norms = _norms_in_two_parts(points)
    return tf.concat([-2 * points, norms, tf.ones_like(norms)], 1)


def _right_factor(points: tf.Tensor) -> tf.Tensor:
    norms = _norms_in_two_parts(points)
    return tf.transpose(tf.concat([points, tf.ones_like(norms), norms], 1))


def _gradients(
    upstream: tf.Tensor, anchors: tf.Tensor, keys: tf.Tensor, in_two_parts: bool = False
) -> Tuple[tf.Tensor, tf.Tensor]:
    """For each point, the sum over its pairs of 2 upstream (itself - the other).

    Near-duplicates need `in_two_parts`: a product's rounding of the other exceeds that difference.
    """

    def summed(points: tf.Tensor, others: tf.Tensor, product: Callable[..., Any]) -> tf.Tensor:
        parts = _two_parts(others) if in_two_parts else [others]
        # With a column of ones, the product sums `upstream` too.
        sums = product(tf.pad(tf.concat(parts, 1), [[0, 0], [0, 1]], constant_values=1))
        of_parts = tf.split(sums[:, :-1], len(parts), 1)
        return 2 * functools.reduce(tf.subtract, of_parts, sums[:, -1:] * points)

    return (
        summed(anchors, keys, lambda x: tf.matmul(upstream, x)),
        # XLA is several times slower at transposing the large matrix.
        summed(keys, anchors, lambda x: tf.transpose(tf.matmul(x, upstream, transpose_a=True))),
    )
