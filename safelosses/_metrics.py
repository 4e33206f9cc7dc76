"""Metrics for embeddings. Each is a fraction of the anchors, judged within their own batch."""

import functools
from typing import Any, ClassVar, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.loss import gathers_by_default, keras_mask
from safelosses._compat.metric import HostMetric
from safelosses._compat.ops import where, without_autograph
from safelosses._compat.reading.keras_call import keras_call
from safelosses._core import arguments
from safelosses._core import config as configs
from safelosses._core.compiled import metric_of_losses
from safelosses._core.settings import Number, Setting
from safelosses._core.tensors import as_floats, compute_type
from safelosses._core.terms import masked
from safelosses._losses.by_distance import TripletHardLoss
from safelosses._pairs.base import DistancePairLoss, PerAnchor, global_batch
from safelosses._pairs.batch import Batch
from safelosses._pairs.mining import beyond_all
from safelosses._pairs.spaces import Metric, Space, read_metric


class _Recalled(DistancePairLoss):
    k = Setting(1, functools.partial(arguments.count, low=1))
    distance_metric = Setting("L2", read_metric)

    @staticmethod
    def per_anchor(batch: Batch, space: Space, k: int) -> PerAnchor:
        dtype, to_itself = space.source.dtype, space.measure(batch.samples[:, None])

        def rank_and_partners(anchors: tf.Tensor) -> tf.Tensor:
            scores = space.scores(anchors)
            positive, negative = batch.positives(anchors), batch.negatives(anchors)
            positive &= tf.not_equal(
                scores, tf.gather(to_itself, anchors)
            )  # A copy is no neighbour.
            to_positives = where(positive, scores, beyond_all(scores))
            ahead = negative & (scores <= tf.reduce_min(to_positives, 1, keepdims=True))
            # In floats, as TensorFlow sums int32 on the host even beside a GPU.
            counts = [tf.reduce_sum(tf.cast(x, dtype), 1) for x in (ahead, positive, negative)]
            return tf.stack(counts, 1)

        rank, positives, negatives = tf.unstack(batch.blocks.map(rank_and_partners, 3, dtype), 3, 1)
        return _votes(batch, rank < k, (positives > 0) & (negatives > 0), dtype)


class _Active(DistancePairLoss):
    margin = Number(1.0)
    distance_metric = Setting("L2", read_metric)

    @staticmethod
    def per_anchor(batch: Batch, space: Space, margin: tf.Tensor) -> PerAnchor:
        terms, counted = TripletHardLoss.per_anchor(
            batch, space, margin, False, skip_singletons=True
        )
        return _votes(batch, terms > 0, counted, terms.dtype)


def _votes(batch: Batch, holds: tf.Tensor, counted: tf.Tensor, dtype: tf.DType) -> PerAnchor:
    """1 for, -1 against and 0 for no vote. Every live sample counts, so no vote is rescaled."""
    votes = tf.cast(counted, dtype) * (2 * tf.cast(holds, dtype) - 1)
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
            settings["distance_metric"] = metric_of_losses(keras_call().model)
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
    with no positive or no negative in the batch do not count. A positive at the very same point is
    a copy, such as the sampler makes, and is left out. A tie goes to the negative, so that
    collapsed embeddings score 0. A batch is an easy search: to judge or stop a run, use
    `RetrievalCallback`.

    Args:
        k: how many neighbours to look at.
        distance_metric: as in `triplet_hard_loss`. None is that of the model's loss, or "L2".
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
    not count. It reads labels [B], embeddings [B, D], weights and masks as `TripletHardLoss` does.

    Args:
        margin: that of your loss.
        distance_metric: as in `triplet_hard_loss`. None is that of the model's loss, or "L2".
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
