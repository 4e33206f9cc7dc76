"""Squared Euclidean distances from matrix products, without the usual cancellation."""

from typing import Any

import tensorflow as tf

from safelosses._compat.ops import compiling_with_xla, where
from safelosses._pairs.gathering import rows_of

# |a - b|² = |a|² + |b|² - 2 a·b loses the bits by which it is smaller than |a|².
_TOO_CANCELLED = 2.0**-10  # Below this share of |a|², float32 is redone in float64.
_ONLY_ROUNDING = 2.0**-44  # Below this share, even that result means zero.

# Up to this many columns an anchor, their differences cost less than two matrix products.
_FEW_COLUMNS = 12


class Gram:
    """Distances between B points, of which there is at least one."""

    def __init__(self, points: tf.Tensor) -> None:
        self._points = tf.stop_gradient(points)
        # The point nearest the mean. Unlike the mean itself, no outlier drags it away.
        from_mean = tf.math.squared_difference(self._points, tf.reduce_mean(self._points, 0))
        self._centre = tf.gather(self._points, tf.argmin(tf.reduce_sum(from_mean, 1)))
        self._extended = _extend(self._points - self._centre)

    def squared(self, anchors: tf.Tensor) -> tf.Tensor:
        """[anchors, B], with no gradient. An anchor's own entry is finite, but means nothing."""
        if self._points.dtype == tf.float64:
            return self._precise(anchors)
        rough = _hide_own(_product(self._extended, anchors), anchors)
        norms = tf.gather(self._extended[:, -2], anchors)
        cancelled = tf.reduce_any(tf.reduce_min(rough, 1) < _TOO_CANCELLED * norms)
        return tf.cond(cancelled, lambda: self._precise(anchors), lambda: rough)

    def pull(self, points: tf.Tensor, strengths: tf.Tensor) -> tf.Tensor:
        """The gradient of `sum(strengths * squared)` over all pairs, in one matrix product."""
        points -= self._centre
        return _pull(strengths + tf.transpose(strengths), points, points)

    def pull_chosen(
        self, points: tf.Tensor, strengths: tf.Tensor, anchors: tf.Tensor, columns: tf.Tensor
    ) -> tf.Tensor:
        """The same, for `strengths` [anchors, K] on the pairs that `columns` names."""
        size, count = tf.shape(points)[0], tf.size(anchors)
        add_up = tf.math.unsorted_segment_sum

        def by_differences() -> tf.Tensor:
            differences = rows_of(points, anchors[:, None]) - rows_of(points, columns)
            pulls = (2 * strengths)[:, :, None] * differences
            return add_up(tf.reduce_sum(pulls, 1), anchors, size) - add_up(pulls, columns, size)

        def by_products() -> tf.Tensor:
            places = columns + size * tf.range(count)[:, None]
            matrix = tf.reshape(add_up(strengths, places, count * size), [count, size])
            others = points - self._centre
            own = rows_of(others, anchors[:, None])[:, 0]
            on_anchors = add_up(_pull(matrix, own, others), anchors, size)
            return on_anchors + _pull(matrix, others, own, transposed=True)

        if compiling_with_xla():
            return by_products()
        return tf.cond(tf.shape(columns)[1] <= _FEW_COLUMNS, by_differences, by_products)

    def _precise(self, anchors: tf.Tensor) -> tf.Tensor:
        extended = _extend(tf.cast(self._points, tf.float64) - tf.cast(self._centre, tf.float64))
        dtype = self._points.dtype
        squared = tf.cast(_product(extended, anchors), dtype)
        rounding = tf.cast(_ONLY_ROUNDING * tf.gather(extended[:, -2:-1], anchors), dtype)
        return where(squared <= rounding, tf.zeros([], dtype), squared)


def with_gradient(value: tf.Tensor, points: tf.Tensor, gradient: Any) -> tf.Tensor:
    """`value` as a function of `points`, differentiated by `gradient(points, upstream)`."""

    @tf.custom_gradient
    def attach(value: tf.Tensor, points: tf.Tensor) -> Any:
        return tf.identity(value), lambda up: (None, gradient(points, tf.convert_to_tensor(up)))

    return attach(tf.stop_gradient(value), points)


def _extend(points: tf.Tensor) -> tf.Tensor:
    """Rows (x, |x|², 1), so that one product does the whole sum."""
    norms = tf.reduce_sum(tf.square(points), 1, keepdims=True)
    return tf.concat([points, norms, tf.ones_like(norms)], 1)


def _product(extended: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    own = tf.gather(extended, anchors)
    partner = tf.concat([-2 * own[:, :-2], own[:, -1:], own[:, -2:-1]], 1)
    return tf.matmul(partner, extended, transpose_b=True)


def _hide_own(squared: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """Puts each anchor far from itself."""
    count, top = tf.size(anchors), tf.fill(tf.shape(anchors), squared.dtype.max)
    return tf.cond(
        tf.equal(count, tf.shape(squared)[1]),
        lambda: tf.linalg.set_diag(squared, top),  # In place, where a scatter makes a copy.
        lambda: tf.tensor_scatter_nd_update(squared, tf.stack([tf.range(count), anchors], 1), top),
    )


def _pull(
    strengths: tf.Tensor, own: tf.Tensor, others: tf.Tensor, transposed: bool = False
) -> tf.Tensor:
    """Row i is the sum over j of 2 strengths[i, j] (own[i] - others[j])."""
    total = tf.reduce_sum(strengths, 0 if transposed else 1)[:, None]
    return 2 * (total * own - tf.matmul(strengths, others, transpose_a=transposed))
