"""The steps that the losses over distances share, before and after their own maths."""

from typing import Any, Callable, Optional, Tuple

import tensorflow as tf

from safelosses._core import arguments, checks
from safelosses._core.reduction import Terms
from safelosses._core.tensors import as_floats
from safelosses._core.tracing import as_one_graph
from safelosses._pairs.batch import Batch, read_batch
from safelosses._pairs.spaces import MatrixSpace, Metric, PointSpace, Space, read_metric

# `(batch, space, margin, **settings)` to each anchor's sum of terms [B], and their number [B].
PerAnchor = Callable[..., Tuple[tf.Tensor, tf.Tensor]]


def over_pairs(
    per_anchor: PerAnchor,
    y_true: Any,
    y_pred: Any,
    weights: Optional[tf.Tensor],
    margin: Any,
    distance_metric: Metric = "L2",
    names: Tuple[str, str] = ("y_true", "y_pred"),
    **settings: bool,
) -> Terms:
    """Evaluates `per_anchor` on raw labels and embeddings."""
    labels, embeddings, weights = read_batch(y_true, y_pred, weights, names)
    margin = as_floats(arguments.number("margin", margin), "margin", embeddings.dtype)
    settings = {name: arguments.flag(name, value) for name, value in settings.items()}
    metric = read_metric(distance_metric)
    tensors = labels, embeddings, weights, tf.reshape(margin, [])
    # A user's function may be plain Python, or hold variables, so it runs as it was called.
    evaluate = _evaluate if callable(metric) else as_one_graph(_evaluate)
    return evaluate(*tensors, per_anchor=per_anchor, metric=metric, **settings)


def _evaluate(
    labels: tf.Tensor,
    embeddings: tf.Tensor,
    weights: Optional[tf.Tensor],
    margin: tf.Tensor,
    per_anchor: PerAnchor,
    metric: Metric,
    **settings: bool,
) -> Terms:
    batch = Batch(at_least_one_row(labels), None if weights is None else at_least_one_row(weights))
    space, factor = _space_of(batch, at_least_one_row(embeddings), metric)
    sums, counts = per_anchor(batch, space, margin, **settings)
    terms = batch.terms(sums * factor, counts)
    return terms._replace(values=terms.values[: tf.shape(embeddings)[0]])


def at_least_one_row(tensor: tf.Tensor) -> tf.Tensor:
    """An empty batch gets one row, which pairs with nothing: no axis to search is then empty."""
    shape = tensor.shape.as_list()
    if shape[0]:
        return tensor
    missing = tf.concat([[tf.maximum(1 - tf.shape(tensor)[0], 0)], tf.shape(tensor)[1:]], 0)
    padded = tf.concat([tensor, tf.zeros(missing, tensor.dtype)], 0)
    padded.set_shape([None, *shape[1:]])
    return padded


def _space_of(batch: Batch, embeddings: tf.Tensor, metric: Metric) -> Tuple[Space, tf.Tensor]:
    """The batch's space, and the factor from `Batch.clean`."""
    embeddings, factor = batch.clean(embeddings)
    if not callable(metric):
        return PointSpace(embeddings, metric), factor
    name, expected = "distance_metric", "a function that returns a matrix [B, B]"
    distances = as_floats(metric(embeddings), name, embeddings.dtype)
    distances = checks.require_rank(distances, 2, name, expected)
    distances = checks.require_square(distances, embeddings, name, expected)
    distances, second_factor = batch.clean(distances, square=True)
    return MatrixSpace(distances), factor * second_factor
