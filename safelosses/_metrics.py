"""Metrics for embeddings. Each is a share of the anchors, judged within their own batch."""

from typing import Any, Callable, ClassVar, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.loss import keras_mask
from safelosses._compat.metric import HostMetric
from safelosses._compat.ops import where, without_autograph
from safelosses._core import arguments
from safelosses._core import config as configs
from safelosses._core.tensors import as_floats, as_prediction
from safelosses._core.weights import masked
from safelosses._losses.triplet import hard_triplets
from safelosses._pairs.batch import Batch
from safelosses._pairs.blocks import map_anchors
from safelosses._pairs.evaluation import over_pairs
from safelosses._pairs.spaces import Metric, Space, read_metric

# For `over_pairs`: each anchor's vote (1 for, -1 against, 0 if it has none), and its count.
Votes = Tuple[tf.Tensor, tf.Tensor]


def recalled(batch: Batch, space: Space, k: tf.Tensor) -> Votes:
    def rank_and_positives(anchors: tf.Tensor) -> tf.Tensor:
        scores = space.scores(anchors)
        positive, negative = batch.positives(anchors), batch.negatives(anchors)
        beyond_all = tf.constant(scores.dtype.max, scores.dtype)
        nearest_positive = tf.reduce_min(where(positive, scores, beyond_all), 1, keepdims=True)
        ahead = negative & (scores <= nearest_positive)
        return tf.stack([tf.reduce_sum(tf.cast(m, tf.int32), 1) for m in (ahead, positive)], 1)

    counts = map_anchors(rank_and_positives, batch.rows)  # [B, 2]
    return _votes(batch, tf.cast(counts[:, 0], k.dtype) < k, counts[:, 1] > 0, k.dtype)


def active(batch: Batch, space: Space, margin: tf.Tensor) -> Votes:
    terms, counted = hard_triplets(batch, space, margin, soft=False, skip_singletons=True)
    return _votes(batch, terms > 0, counted, margin.dtype)


def _votes(batch: Batch, holds: tf.Tensor, counted: tf.Tensor, dtype: tf.DType) -> Votes:
    votes = (2 * tf.cast(holds, dtype) - 1) * tf.cast(counted, dtype)
    # With every live row counted once, each term is just its vote times its weight.
    return votes, tf.ones_like(votes) if batch.live is None else batch.live


class _AnchorShare(HostMetric):
    """A subclass names its judge, and the attribute that holds the judge's threshold."""

    _judge: ClassVar[Callable[..., Votes]]
    _threshold_name: ClassVar[str]

    def __init__(self, distance_metric: Metric, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(arguments.invalid("name", "a string or None", repr(name)))
        read_metric(distance_metric)
        super().__init__(name)
        self.distance_metric = distance_metric

    @without_autograph
    def _rows(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tuple[tf.Tensor, tf.Tensor]:
        like = as_prediction(y_pred)
        if sample_weight is not None:
            sample_weight = as_floats(sample_weight, "sample_weight", like.dtype)
        weights = masked(sample_weight, keras_mask(y_pred), like)
        settings = getattr(self, self._threshold_name), self.distance_metric
        terms = over_pairs(type(self)._judge, y_true, like, weights, *settings)
        votes = tf.cast(terms.values, tf.float32)
        return tf.cast(votes > 0, tf.float32), tf.abs(votes)

    def get_config(self) -> Dict[str, Any]:
        keys = self._threshold_name, "distance_metric"
        settings = {key: configs.encode(getattr(self, key)) for key in keys}
        return {"name": self.name, **settings, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "_AnchorShare":
        return cls(**configs.read(config))


@register
class RecallAtK(_AnchorShare):
    """The share of anchors with a positive among the `k` nearest other rows of their batch.

    Anchors with no positive in the batch do not count. A tie goes to the negative, so that
    collapsed embeddings score 0. Labels, weights and masks are read as by the triplet losses.

    Args:
        k: how many neighbours to look at.
        distance_metric: as in `triplet_hard_loss`. Use that of your loss.
        name: "recall_at_<k>" by default.
    """

    _judge = recalled
    _threshold_name = "k"

    def __init__(
        self, k: int = 1, distance_metric: Metric = "L2", name: Optional[str] = None
    ) -> None:
        k = arguments.count("k", k, low=1)
        super().__init__(distance_metric, f"recall_at_{k}" if name is None else name)
        self.k = k


@register
class ActiveTriplets(_AnchorShare):
    """The share of anchors that violate the margin: `d(a, p) + margin > d(a, n)`.

    Here p is the anchor's farthest positive and n its nearest negative. Anchors that lack
    either do not count. Labels, weights and masks are read as by the triplet losses.

    Args:
        margin, distance_metric: as in `triplet_hard_loss`. Use those of your loss.
        name: "active_triplets" by default.
    """

    _judge = active
    _threshold_name = "margin"

    def __init__(
        self, margin: Any = 1.0, distance_metric: Metric = "L2", name: Optional[str] = None
    ) -> None:
        super().__init__(distance_metric, "active_triplets" if name is None else name)
        # Bypasses Keras, which would take a variable for state, and reset it to 0 each epoch.
        object.__setattr__(self, "margin", arguments.number("margin", margin))
