"""The metrics. A space ranks all pairs cheaply, and measures the chosen ones with a gradient."""

import copy
import functools
from typing import Any, Callable, Tuple, Union

import numpy as np
import tensorflow as tf

from safelosses._compat.ops import faster_gradient, rows_of, take, where
from safelosses._core.arguments import invalid
from safelosses._pairs.gram import Gram

Metric = Union[str, Callable[[tf.Tensor], tf.Tensor]]

_METRIC_NAMES = {
    "l2": "L2",
    "euclidean": "L2",
    "squared-l2": "squared-L2",
    "angular": "angular",
    "cosine": "angular",
    "dot": "dot",
}
_ROUNDINGS = 4  # Points that differ by so many roundings of their length are one point.


def read_metric(name: str, metric: Any, dot: bool = False) -> Metric:
    """The reader of the setting `distance_metric`. Only a score can rank by the `dot` product."""
    if not (callable(metric) or _is_name(metric, dot)):
        expected = "'L2' ('euclidean'), 'squared-L2', 'angular' ('cosine')" + ", 'dot'" * dot
        raise ValueError(invalid(name, f"{expected} or a function", repr(metric)))
    return metric


def read_metric_name(name: str, metric: Any, dot: bool = False) -> str:
    """The same, for where no matrix [B, B] could serve."""
    if not _is_name(metric, dot):
        expected = "'L2' ('euclidean'), 'squared-L2'" + ", 'dot'" * dot + " or 'angular' ('cosine')"
        raise ValueError(
            invalid(name, expected, "a function" if callable(metric) else repr(metric))
        )
    return metric


def _is_name(metric: Any, dot: bool) -> bool:
    known = isinstance(metric, str) and metric.lower() in _METRIC_NAMES
    return known and (dot or metric_name(metric) != "dot")


def metric_name(metric: str) -> str:
    """One of "L2", "squared-L2", "angular" and "dot"."""
    return _METRIC_NAMES[metric.lower()]


class _Space:
    source: tf.Tensor  # What all gradients flow to.

    def reading(self, source: tf.Tensor) -> Any:
        """This space, with its gradients going to `source`, a copy of its own."""
        space = copy.copy(self)
        space.source = source
        return space


class PointSpace(_Space):
    """A named metric. Each is a rising function of the squared distance between `source` rows."""

    def __init__(self, embeddings: tf.Tensor, metric: str) -> None:
        self.source, self._from_squared = _as_points(embeddings, metric)
        self._gram = Gram(self.source)

    def scores(self, anchors: tf.Tensor) -> tf.Tensor:
        """[A, B], ordered as the distances are, with no gradient."""
        points = tf.stop_gradient(self.source)
        return tf.stop_gradient(self._gram.ranked(tf.gather(points, anchors), points, anchors))

    def coincide(self, anchors: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """[A, B]: whether two samples lie at one point, given the anchors' `scores`."""
        rounding = float(_ROUNDINGS * np.finfo(scores.dtype.as_numpy_dtype).eps)
        squares = tf.square(rounding * tf.gather(self.source, anchors))
        return scores <= tf.reduce_sum(squares, 1, keepdims=True)

    def measure(self, columns: tf.Tensor) -> tf.Tensor:
        """[B, K]: the distances from every sample to a few others, from their differences."""
        squares = tf.square(self.source[:, None] - rows_of(self.source, columns))
        return self._from_squared(tf.reduce_sum(squares, 2), safe_sqrt)

    def look_up(self, anchors: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        """From any number of columns [A, K] to their distances, by one matrix product."""
        squared = self._gram.squared(rows_of(self.source, anchors), self.source, anchors)
        return lambda columns: self._from_squared(take(squared, columns), safe_sqrt)

    def distances(self, anchors: tf.Tensor) -> tf.Tensor:
        """[A, B]. An anchor's own entry is finite, but means nothing."""
        squared = self._gram.squared(rows_of(self.source, anchors), self.source, anchors)
        return self._from_squared(squared, _sqrt_of_finite)

    def matrix(self) -> tf.Tensor:
        """[B, B]: every distance."""
        rows = tf.range(tf.shape(self.source)[0])
        squared = self._gram.squared(self.source, self.source, rows)
        halves = squared * (tf.cast(tf.not_equal(rows[:, None], rows), squared.dtype) / 2)
        symmetric = halves + tf.transpose(halves)  # To the last bit.
        return self._from_squared(symmetric, safe_sqrt)


class MatrixSpace(_Space):
    """The distances [B, B] that a user's function gave, behind the same methods."""

    def __init__(self, distances: tf.Tensor) -> None:
        self.source = distances

    def scores(self, anchors: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.stop_gradient(self.source), anchors)

    def coincide(self, anchors: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.equal(scores, take(scores, anchors[:, None]))

    def measure(self, columns: tf.Tensor) -> tf.Tensor:
        return take(self.source, columns)

    def look_up(self, anchors: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        return functools.partial(take, self.distances(anchors))

    def distances(self, anchors: tf.Tensor) -> tf.Tensor:
        return rows_of(self.source, anchors)


class DotSpace(_Space):
    """Minus the dot product as a distance. It serves the scores, and so has only their methods."""

    def __init__(self, embeddings: tf.Tensor) -> None:
        self.source, self._points = embeddings, PointSpace(embeddings, "L2")

    def scores(self, anchors: tf.Tensor) -> tf.Tensor:
        # In float64, since a product may round the columns of equal keys apart.
        points = tf.cast(self._points.source, tf.float64)
        products = tf.matmul(tf.gather(points, anchors), points, transpose_b=True)
        return -tf.cast(products, self.source.dtype)

    def coincide(self, anchors: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return self._points.coincide(anchors, self._points.scores(anchors))

    def measure(self, columns: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(self.source[:, None] * rows_of(self.source, columns), 2)


Space = Union[PointSpace, MatrixSpace]


def space_of(source: tf.Tensor, metric: Metric) -> Any:
    """From embeddings or, if the metric is a function, from the distances that it gave."""
    if callable(metric):
        return MatrixSpace(source)
    name = metric_name(metric)
    return DotSpace(source) if name == "dot" else PointSpace(source, name)


class CosineSpace(_Space):
    """For the losses over similarities, which are cosines if the embeddings are `directions`."""

    def __init__(self, embeddings: tf.Tensor) -> None:
        self.source = embeddings

    def cosines(self, anchors: tf.Tensor) -> tf.Tensor:
        """[A, B]."""
        return tf.matmul(rows_of(self.source, anchors), self.source, transpose_b=True)


def distances_between(queries: tf.Tensor, keys: tf.Tensor, metric: str) -> tf.Tensor:
    """[Q, B]: the distance from each of `queries` [Q, D] to each of `keys` [B, D]."""
    points, from_squared = _as_points(tf.concat([queries, keys], 0), metric)
    count = tf.shape(queries)[0]
    queries, keys = points[:count], points[count:]
    return from_squared(Gram(keys).squared(queries, keys, None), safe_sqrt)


def distances_from_first(tuples: tf.Tensor, metric: str) -> tf.Tensor:
    """[B, N - 1]: within each of `tuples` [B, N, D], the distances from its first member."""
    points, from_squared = _as_points(tuples, metric_name(metric), axes=[1, 2])
    squares = tf.square(points[:, :1] - points[:, 1:])
    return from_squared(tf.reduce_sum(squares, 2, keepdims=True), safe_sqrt)[:, :, 0]


def _as_points(
    embeddings: tf.Tensor, metric: str, axes: Any = None
) -> Tuple[tf.Tensor, Callable[..., tf.Tensor]]:
    """Points, and the function from their squared distances, and a root, to the metric."""
    if metric == "angular":
        return _on_unit_sphere(embeddings), lambda squared, root: squared / 2  # 1 - cosine.
    # 1, unless the squares would overflow. All points along `axes` share it.
    peak = tf.stop_gradient(tf.reduce_max(tf.abs(embeddings), axes, keepdims=axes is not None))
    unit = tf.maximum(peak / float(embeddings.dtype.max) ** 0.4, 1)
    if metric == "squared-L2":
        return embeddings / unit, lambda squared, root: squared * unit * unit
    return embeddings / unit, lambda squared, root: root(squared) * unit


def safe_sqrt(squared: tf.Tensor) -> tf.Tensor:
    """A square root whose gradient at 0 is 0."""
    at_zero = tf.cast(tf.equal(squared, 0), squared.dtype)
    return tf.sqrt(squared + at_zero) * (1 - at_zero)


@faster_gradient
def _sqrt_of_finite(squared: tf.Tensor) -> Any:
    """`safe_sqrt` in fewer passes, for large matrices that hold no NaN."""
    root = tf.sqrt(tf.maximum(tf.zeros([], squared.dtype), squared))
    return root, lambda upstream: tf.math.divide_no_nan(upstream, root) / 2


def directions(rows: tf.Tensor) -> tf.Tensor:
    """Unit vectors along the last axis. A zero vector stays zero, with no gradient."""
    return _on_unit_sphere(rows)[..., :-1]


def _on_unit_sphere(embeddings: tf.Tensor) -> tf.Tensor:
    """Unit vectors. A zero vector has no direction, so it gets an extra axis all its own."""
    peak = tf.stop_gradient(tf.reduce_max(tf.abs(embeddings), -1, keepdims=True))
    # A vector so short that the gradient of its direction would overflow counts as zero.
    is_zero = peak < float(embeddings.dtype.max) ** -0.8
    one = tf.ones([], embeddings.dtype)
    scaled = where(is_zero, 0 * one, embeddings / where(is_zero, one, peak))
    points = tf.concat([scaled, tf.cast(is_zero, embeddings.dtype)], -1)
    return points * tf.math.rsqrt(tf.reduce_sum(tf.square(points), -1, keepdims=True))
