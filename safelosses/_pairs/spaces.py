"""The metrics. A space ranks all pairs cheaply, and measures the chosen ones with a gradient."""

from typing import Any, Callable, Union

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core.arguments import invalid
from safelosses._pairs.gathering import rows_of, take
from safelosses._pairs.gram import Gram, with_gradient

Metric = Union[str, Callable[[tf.Tensor], tf.Tensor]]

_METRIC_NAMES = {
    "l2": "L2",
    "euclidean": "L2",
    "squared-l2": "squared-L2",
    "angular": "angular",
    "cosine": "angular",
}


def read_metric(metric: Any) -> Metric:
    """A callable as it is, and a name as "L2", "squared-L2" or "angular"."""
    if callable(metric):
        return metric
    if not isinstance(metric, str) or metric.lower() not in _METRIC_NAMES:
        expected = "'L2' ('euclidean'), 'squared-L2', 'angular' ('cosine') or a function"
        raise ValueError(invalid("distance_metric", expected, repr(metric)))
    return _METRIC_NAMES[metric.lower()]


def safe_sqrt(squared: tf.Tensor) -> tf.Tensor:
    """A square root whose gradient at 0 is 0."""
    at_zero = tf.cast(tf.equal(squared, 0), squared.dtype)
    return tf.sqrt(squared + at_zero) * (1 - at_zero)


class PointSpace:
    """A named metric. Each is a rising function of the squared distance between `source` rows."""

    def __init__(self, embeddings: tf.Tensor, metric: str) -> None:
        self._metric = metric
        if metric == "angular":
            self.source = _on_unit_sphere(embeddings)
        else:
            # 1, unless the squares would overflow.
            peak = tf.stop_gradient(tf.reduce_max(tf.abs(embeddings)))
            self.unit = tf.maximum(peak / float(embeddings.dtype.max) ** 0.4, 1)
            self.source = embeddings / self.unit
        self.gram = Gram(self.source)

    def scores(self, anchors: tf.Tensor) -> tf.Tensor:
        """[anchors, B], ordered as the distances are, with no gradient."""
        return self.gram.squared(anchors)

    def measure(self, columns: tf.Tensor) -> tf.Tensor:
        """[B, K]: the distances from every row to a few others, from their differences."""
        squares = tf.square(self.source[:, None] - rows_of(self.source, columns))
        return self.distances(tf.reduce_sum(squares, 2))

    def look_up(
        self, source: tf.Tensor, anchors: tf.Tensor, columns: tf.Tensor, scores: tf.Tensor
    ) -> tf.Tensor:
        """[anchors, K]: the distances to any number of columns, read from the anchors' scores."""

        def gradient(source: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
            return self.gram.pull_chosen(source, upstream, anchors, columns)

        return self.distances(with_gradient(take(scores, columns), source, gradient))

    def all_scores(self) -> tf.Tensor:
        """[B, B]: the scores of every anchor, with a gradient."""
        scores = self.scores(tf.range(tf.shape(self.source)[0]))
        return with_gradient(scores, self.source, self.gram.pull)

    def matrix(self) -> tf.Tensor:
        """[B, B]: every distance."""
        scores = self.all_scores()
        scores = tf.linalg.set_diag(scores, tf.zeros_like(scores[0]))
        return self.distances(scores / 2 + tf.transpose(scores) / 2)  # Symmetric to the last bit.

    def distances(self, squared: tf.Tensor) -> tf.Tensor:
        """The distances that scores stand for."""
        if self._metric == "angular":
            return squared / 2  # Between unit vectors, that is 1 - cosine.
        if self._metric == "squared-L2":
            return squared * self.unit * self.unit
        return safe_sqrt(squared) * self.unit


class MatrixSpace:
    """The distances [B, B] that a user's function gave, behind the same methods."""

    def __init__(self, distances: tf.Tensor) -> None:
        self.source = distances

    def scores(self, anchors: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.stop_gradient(self.source), anchors)

    def measure(self, columns: tf.Tensor) -> tf.Tensor:
        return take(self.source, columns)

    def look_up(
        self, source: tf.Tensor, anchors: tf.Tensor, columns: tf.Tensor, scores: tf.Tensor
    ) -> tf.Tensor:
        return take(rows_of(source, anchors[:, None])[:, 0], columns)


Space = Union[PointSpace, MatrixSpace]


def _on_unit_sphere(embeddings: tf.Tensor) -> tf.Tensor:
    """Unit vectors. A zero row has no direction, so it gets an extra axis all its own."""
    peak = tf.stop_gradient(tf.reduce_max(tf.abs(embeddings), 1, keepdims=True))
    # A row so short that the gradient of its direction would overflow counts as zero.
    is_zero = peak < float(embeddings.dtype.max) ** -0.8
    one = tf.ones([], embeddings.dtype)
    scaled = where(is_zero, 0 * one, embeddings / where(is_zero, one, peak))
    points = tf.concat([scaled, tf.cast(is_zero, embeddings.dtype)], 1)
    return points * tf.math.rsqrt(tf.reduce_sum(tf.square(points), 1, keepdims=True))
