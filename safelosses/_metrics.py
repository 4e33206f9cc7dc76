"""Metrics for embeddings. Each is a fraction of the anchors, judged within their own batch."""

import functools
from typing import Any, ClassVar, Dict, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.loss import gathers_by_default, keras_mask
from safelosses._compat.metric import HostMetric
from safelosses._compat.ops import where, without_autograph
from safelosses._compat.reading.keras_call import keras_call
from safelosses._core import arguments
from safelosses._core import config as configs
from safelosses._core.settings import Number, Setting
from safelosses._core.tensors import as_floats, compute_type
from safelosses._core.terms import masked
from safelosses._losses.by_distance import TripletHardLoss
from safelosses._pairs.base import DistancePairLoss, PerAnchor, global_batch
from safelosses._pairs.batch import Batch
from safelosses._pairs.mining import beyond_all
from safelosses._pairs.spaces import Metric, Space, read_metric
from safelosses._retrieval.distance import distance_for_metric

_read_metric = functools.partial(read_metric, dot=True)

# A batch of copies alone may be perfect codes, or the sampler's repeats of noise. Its votes weigh
# so little that they decide only if no other batch has any.
_WEIGHT_OF_COPIES = 2.0**-20


class _Recalled(DistancePairLoss):
    k = Setting(1, functools.partial(arguments.count, low=1))
    distance_metric = Setting("L2", _read_metric)

    @staticmethod
    def per_anchor(batch: Batch, space: Space, k: int) -> PerAnchor:
        neighbours = _count_neighbours(batch, space)
        return _votes(batch, neighbours.ahead < k, neighbours, neighbours.coinciding >= k)


class _Active(DistancePairLoss):
    margin = Number(1.0)
    distance_metric = Setting("L2", _read_metric)

    @staticmethod
    def per_anchor(batch: Batch, space: Space, margin: tf.Tensor) -> PerAnchor:
        # Even with no margin, a tie counts against the model.
        margin = where(tf.equal(margin, 0), tf.constant(1e-30, margin.dtype), margin)
        terms, _ = TripletHardLoss.per_anchor(batch, space, margin, False, skip_singletons=True)
        neighbours = _count_neighbours(batch, space)
        return _votes(batch, terms > 0, neighbours, neighbours.coinciding > 0)


class _Neighbours(NamedTuple):
    """Counts [B] for each anchor. A copy is a positive at the anchor's own point."""

    others: tf.Tensor  # Positives that are no copies.
    positives: tf.Tensor
    negatives: tf.Tensor
    coinciding: tf.Tensor  # Negatives at its own point.
    ahead: tf.Tensor  # Negatives up to the nearest of the others, or with none up to its copies.


def _count_neighbours(batch: Batch, space: Space) -> _Neighbours:
    dtype, width = space.source.dtype, len(_Neighbours._fields)

    def of_block(anchors: tf.Tensor) -> tf.Tensor:
        scores = space.scores(anchors)
        positive, negative = batch.positives(anchors), batch.negatives(anchors)
        coincide = space.coincide(anchors, scores)
        other = positive & ~coincide
        has_no_other = ~tf.reduce_any(other, 1, keepdims=True)
        wanted = other | (positive & has_no_other)
        nearest = tf.reduce_min(where(wanted, scores, beyond_all(scores)), 1, keepdims=True)
        ahead = negative & ((scores <= nearest) | (coincide & has_no_other))
        marks = other, positive, negative, negative & coincide, ahead
        # In floats, as TensorFlow sums int32 on the host even beside a GPU.
        return tf.stack([tf.reduce_sum(tf.cast(each, dtype), 1) for each in marks], 1)

    return _Neighbours(*tf.unstack(batch.blocks.map(of_block, width, dtype), width, 1))


def _votes(batch: Batch, holds: tf.Tensor, found: _Neighbours, collapsed: tf.Tensor) -> PerAnchor:
    """1 for, -1 against and 0 for no vote. Every live sample counts, so no vote is rescaled.

    An anchor with only copies votes if it has `collapsed` with negatives, or if all are like it.
    """
    dtype, has_both = found.others.dtype, (found.positives > 0) & (found.negatives > 0)
    only_copies = ~tf.reduce_any(found.others > 0)
    counted = has_both & ((found.others > 0) | collapsed | only_copies)
    in_doubt = only_copies & ~tf.reduce_any(has_both & collapsed)
    weight = where(in_doubt, tf.constant(_WEIGHT_OF_COPIES, dtype), tf.ones([], dtype))
    votes = tf.cast(counted, dtype) * where(holds, weight, -weight)
    return votes, tf.ones_like(votes) if batch.live is None else batch.live


class _AnchorFraction(HostMetric):
    """A subclass names its `_voter`: a loss whose value for each anchor is that anchor's vote."""

    _voter: ClassVar[Any]

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(arguments.optional_name("name", name))
        for key, value in settings.items():
            unset = key == "distance_metric" and value is None
            value = None if unset else self._voter._declared[key].check(key, value)
            # Bypasses Keras, which would take a variable for state, and reset it to 0 each epoch.
            object.__setattr__(self, key, value)

    @without_autograph
    def _values(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tuple[tf.Tensor, tf.Tensor]:
        if sample_weight is not None:
            sample_weight = as_floats(sample_weight, "sample_weight", compute_type(y_pred))
        weights = masked(sample_weight, keras_mask(y_pred), y_pred)
        settings = {**self._settings(), "cross_replica": False}
        if settings["distance_metric"] is None:
            settings["distance_metric"] = distance_for_metric(keras_call().model, self)
        own_places = None
        if gathers_by_default(y_true):
            y_true, y_pred, weights, own_places = global_batch(y_true, y_pred, weights)
        votes = self._voter()._evaluate(y_true, y_pred, weights, "none", **settings)
        votes = tf.cast(
            votes if own_places is None else tf.gather_nd(votes, own_places), tf.float32
        )
        return tf.cast(votes > 0, tf.float32), tf.abs(votes)

    def _settings(self) -> Dict[str, Any]:
        declared = self._voter._declared
        return {key: getattr(self, key) for key in declared if not declared[key].keyword_only}

    def get_config(self) -> Dict[str, Any]:
        settings = {key: configs.encode(value) for key, value in self._settings().items()}
        return {"name": self.name, **settings, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "_AnchorFraction":
        return cls(**configs.read(config))


@register
class RecallAtK(_AnchorFraction):
    """The fraction of samples with one of their own label among the `k` nearest of their batch.

    It reads labels [B], embeddings [B, D], weights and masks as `TripletHardLoss` does. Samples
    with no positive or no negative in the batch do not count. A tie goes to the negative, so a
    sample that has collapsed with another class is a miss. A positive at the very same point may be
    a repeat of the sampler's, so it makes a hit only where there is no other positive at all. A
    batch is an easy search: to judge or stop a run, use `RetrievalCallback`.

    Args:
        k: how many neighbours to look at.
        distance_metric: as in `triplet_hard_loss`, or "dot" for the dot product. None is that of
            the loss on the same output, or "L2".
        name: `recall_at_<k>` by default.

    Examples:
        >>> float(safelosses.RecallAtK(2)([0, 0, 1, 1], [[0.0], [1.0], [0.4], [3.0]]))
        0.75
    """

    _direction = "up"
    _voter = _Recalled

    def __init__(
        self, k: int = 1, distance_metric: Optional[Metric] = None, name: Optional[str] = None
    ) -> None:
        name = f"recall_at_{k}" if name is None else name
        super().__init__(name, k=k, distance_metric=distance_metric)


@register
class ActiveTriplets(_AnchorFraction):
    """The fraction of anchors that violate the margin: `d(a, p) + margin > d(a, n)`.

    Here p is the anchor's farthest positive and n its nearest negative. Anchors that lack either do
    not count. It reads its input, and treats ties and copies, as `RecallAtK` does.

    Args:
        margin: that of your loss.
        distance_metric: as in `RecallAtK`.
        name: "active_triplets" by default.

    Examples:
        >>> float(safelosses.ActiveTriplets(1.0)([0, 0, 1, 1], [[0.0], [1.0], [2.5], [3.5]]))
        0.5
    """

    _direction = "down"
    _voter = _Active

    def __init__(
        self,
        margin: Any = 1.0,
        distance_metric: Optional[Metric] = None,
        name: Optional[str] = None,
    ) -> None:
        name = "active_triplets" if name is None else name
        super().__init__(name, margin=margin, distance_metric=distance_metric)
