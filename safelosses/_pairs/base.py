"""The base classes of the losses that compare the samples of a batch with each other."""

import functools
from typing import Any, Callable, ClassVar, Dict, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.loss import (
    gathers_by_default,
    replica_count,
    require_all_gather,
    require_gather_outside_xla,
)
from safelosses._compat.ops import where
from safelosses._compat.reading.heads import before_casts
from safelosses._core import arguments, checks, targets
from safelosses._core.base import SafeLoss, Weights, call_maths, is_ours, require_result
from safelosses._core.masks import Masking
from safelosses._core.settings import Setting
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_floats, as_prediction, as_tensor, with_rank_of
from safelosses._core.terms import Terms, broadcast_weights
from safelosses._pairs.batch import Batch, at_least_one_row, read_labelled
from safelosses._pairs.spaces import CosineSpace, Metric, directions, space_of
from safelosses._pairs.temperature import require_one_temperature, require_whole_embeddings

# Each anchor's sum of terms [B], and how many it has, or whether it has one.
PerAnchor = Tuple[tf.Tensor, tf.Tensor]

# Stands for a `y_true` that the loss does not read.
NO_LABELS = np.zeros([], np.int32)


def _read_cross_replica(name: str, value: Any) -> Optional[bool]:
    if value is not None and arguments.flag(name, value):
        require_all_gather(name)
    return None if value is None else arguments.flag(name, value)


class PairLoss(SafeLoss):
    """Can compare the samples of all replicas. A subclass writes `_terms`."""

    cross_replica = Setting(None, _read_cross_replica, keyword_only=True)

    _expects = "embeddings"
    _measures: ClassVar[str] = "L2"  # For the scores, unless it has a `distance_metric`.
    _weighted_axes: ClassVar[int] = 1
    _dots_without_temperature: ClassVar[bool] = False  # Whether None then means dot products.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.cross_replica and self._reduction == "none":
            expected = "a mean or 'sum' when `cross_replica` is set"
            raise ValueError(arguments.invalid("reduction", expected, repr(self._reduction)))

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> SafeLoss:
        loss: Any = super().from_config(config)
        if "name" in config and "cross_replica" not in config:  # Addons mined within each replica.
            loss.cross_replica = False
        return loss

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        return mask, True  # An embedding has no steps, so no mask of steps is missed.

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        require_one_temperature(settings.get("temperature"), y_pred)
        if self._dots_without_temperature and settings["temperature"] is None:
            require_whole_embeddings(y_pred)
        labelled, gathers = y_true is not NO_LABELS, settings.pop("cross_replica")
        y_true = as_tensor(before_casts(y_true), "y_true", are_ids=True)
        if gathers is None:
            gathers = reduction != "none" and gathers_by_default(y_true if labelled else None)
        if not gathers or replica_count() == 1:
            return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

        require_gather_outside_xla("cross_replica")
        if not labelled:
            y_true = tf.zeros(tf.shape(as_prediction(y_pred))[:1], tf.int32)
        y_true, y_pred, weights, _ = global_batch(y_true, y_pred, weights, self._weighted_axes)
        loss = super()._evaluate(y_true, y_pred, weights, reduction, **settings)
        # Every replica has the whole sum, and the host adds them up.
        return loss / replica_count() if reduction == "sum" else loss


def global_batch(
    y_true: Any, y_pred: Any, weights: Optional[tf.Tensor], weighted_axes: int = 1
) -> Tuple[tf.Tensor, tf.Tensor, Optional[tf.Tensor], tf.Tensor]:
    """The labels, embeddings and weights of all N replicas, and the places [B, 1] of this one's.

    Each replica takes 1/N of the loss. It differentiates only its own samples, and so counts their
    gradient N times. That needs no second exchange, and unlike TensorFlow's gradient it is right
    for uneven shards.
    """
    y_true = as_tensor(before_casts(y_true), "y_true", are_ids=True)
    if y_true.dtype == tf.string:  # Replicas exchange only numbers.
        y_true = tf.strings.to_hash_bucket_fast(y_true, tf.int64.max)
    labels, own, _ = read_labelled(y_true, y_pred, None, any_shape=True)
    context = tf.distribute.get_replica_context()

    def gather(tensor: tf.Tensor) -> tf.Tensor:
        gathered = tf.stop_gradient(context.all_gather(tf.stop_gradient(tensor), 0))
        gathered.set_shape([None, *tensor.shape.as_list()[1:]])
        return gathered

    if labels.dtype == tf.string:  # Workers exchange only numbers.
        labels = tf.strings.to_hash_bucket_fast(labels, tf.int64.max)
    replica = tf.cast(context.replica_id_in_sync_group, tf.int64)
    own_places = where(tf.equal(gather(tf.fill(tf.shape(own)[:1], replica)), replica))
    zero_with_gradient = (own - tf.stop_gradient(own)) * replica_count()
    embeddings = tf.tensor_scatter_nd_add(gather(own), own_places, zero_with_gradient)
    # Back in their own type, in which large floats are known to have merged.
    labels = tf.cast(gather(targets.widen(labels)), labels.dtype)
    if weights is not None:
        weights = gather(broadcast_weights(weights, own, weighted_axes))
    return labels, embeddings, weights, own_places


class CosinePairLoss(PairLoss):
    """The base class of a loss on the cosines between the embeddings of a batch.

    Declare its settings with `Number`, and write the static method
    `per_anchor(cosines, positive, negative, **settings)`. It gets three matrices [A, B], for some
    of the samples as anchors against all. The booleans `positive` and `negative` mark the other
    unmasked samples that do and do not have the anchor's label. It returns each anchor's value [A],
    and whether it has one [A]. The loss is the mean of those, or 0 if the batch has no negative.

    Examples:
        >>> class Apart(safelosses.custom.CosinePairLoss):
        ...     @staticmethod
        ...     def per_anchor(cosines, positive, negative):
        ...         nearest = tf.reduce_max(tf.where(negative, cosines, -1.0), 1)
        ...         return nearest, tf.reduce_any(negative, 1)
        >>> float(Apart()([0, 1], [[1.0, 0.0], [3.0, 4.0]]))
        0.6
    """

    _measures = "cosine"

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Terms:
        as_they_come = settings.pop("dot_products", False)

        def per_anchor(batch: Batch, embeddings: tf.Tensor) -> PerAnchor:
            space = CosineSpace(embeddings if as_they_come else directions(embeddings))
            block = functools.partial(cls._block, batch)
            terms, counts, has_negative = over_blocks(batch, space, block, 3, **settings)
            counted = (counts > 0) & tf.reduce_any(has_negative > 0)
            counted &= True if batch.live is None else batch.live
            return zero_unless(terms, counted), counted

        return _over_anchors(per_anchor, *read_labelled(y_true, y_pred, weights))

    @classmethod
    def _block(cls, batch: Batch, anchors: tf.Tensor, space: CosineSpace, **settings: Any) -> Any:
        if batch.live is not None and not is_ours(getattr(cls, "per_anchor", cls)):
            anchors, settings = _without_dead_anchors(batch.live, anchors, settings)
        cosines, negative = space.cosines(anchors), batch.negatives(anchors)
        both = call_maths(
            cls, "per_anchor", cosines, batch.positives(anchors), negative, **settings
        )
        expected = "two results [A]: each anchor's value, and whether it has one"
        if not isinstance(both, (tuple, list)) or len(both) != 2:
            raise TypeError(f"{cls.__name__}.per_anchor must return {expected}, but got {both!r}.")
        terms, counted = (require_result(cls, "per_anchor", x, cosines, expected) for x in both)
        return terms, counted, tf.reduce_any(negative, 1)


def _without_dead_anchors(
    live: tf.Tensor, anchors: tf.Tensor, settings: Dict[str, Any]
) -> Tuple[tf.Tensor, Dict[str, Any]]:
    """A live anchor stands in for each dead one, and its result is dropped.

    A dead one has no positive or negative, and there a user's maths may have no finite gradient.
    """
    stand_in = tf.argmax(tf.cast(live, tf.float32), output_type=tf.int32)
    any_live = tf.gather(live, stand_in)
    return where(tf.gather(live, anchors), anchors, stand_in), {
        name: where(any_live, x, tf.stop_gradient(x)) if isinstance(x, tf.Tensor) else x
        for name, x in settings.items()
    }


class DistancePairLoss(PairLoss):
    """A subclass writes `per_anchor(batch, space, **settings)`, which may mine as it likes.

    The setting `distance_metric`, if it has one, makes the space and is not passed on.
    """

    per_anchor: ClassVar[Callable[..., PerAnchor]]

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Terms:
        metric: Metric = settings.pop("distance_metric", "L2")
        labels, source, weights = read_labelled(y_true, y_pred, weights, callable(metric))
        if callable(metric):
            source = _distances_by(metric, source, weights)

        def per_anchor(batch: Batch, source: tf.Tensor) -> PerAnchor:
            return cls.per_anchor(batch, space_of(source, metric), **settings)

        return _over_anchors(per_anchor, labels, source, weights)


def _distances_by(metric: Callable[..., Any], embeddings: tf.Tensor, weights: Weights) -> tf.Tensor:
    """[B, B], from a user's function, which sees nothing of the dead samples."""
    live = None if weights is None else tf.not_equal(at_least_one_row(weights), 0)
    by_sample = None if live is None else with_rank_of(live, embeddings)
    embeddings, one_or_nan = checks.set_nan_aside(
        zero_unless(at_least_one_row(embeddings), by_sample)
    )
    name, expected = "distance_metric", "a function that returns a matrix [B, B]"
    distances = as_floats(metric(embeddings), name, embeddings.dtype)
    distances = checks.require_rank(distances, 2, name, expected)
    distances = checks.require_square(distances, embeddings, name, expected)
    return zero_unless(distances, live) * one_or_nan


def _over_anchors(
    per_anchor: Callable[..., PerAnchor], labels: tf.Tensor, matrix: tf.Tensor, weights: Weights
) -> Terms:
    """The mean of what `per_anchor(batch, matrix)` gives, once the matrix is safe to search."""
    batch = Batch(at_least_one_row(labels), None if weights is None else at_least_one_row(weights))
    live = None if batch.live is None else batch.live[:, None]
    matrix, one_or_nan = checks.set_nan_aside(zero_unless(at_least_one_row(matrix), live))
    sums, counts = per_anchor(batch, matrix)
    terms = batch.terms(sums * one_or_nan, counts)
    return terms._replace(values=terms.values[: tf.shape(labels)[0]])


def over_blocks(
    batch: Batch, space: Any, block: Callable[..., Any], results: int, **settings: Any
) -> List[tf.Tensor]:
    """That many results [B] of `block(anchors, space, **settings)`, as floats."""
    numbers = [name for name, value in settings.items() if isinstance(value, tf.Tensor)]

    def stacked(anchors: tf.Tensor, source: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
        watched = {**settings, **dict(zip(numbers, values))}
        columns = block(anchors, space.reading(source), **watched)
        return tf.stack([tf.cast(column, source.dtype) for column in columns], 1)

    sources = [space.source, *(settings[name] for name in numbers)]
    return tf.unstack(batch.blocks.map_with_gradient(stacked, results, sources), results, 1)
