"""The losses on tuples that the data has formed already, such as a query and its documents."""

import functools
from typing import Any, Callable, ClassVar, Optional

import tensorflow as tf

from safelosses._compat.ops import rows_of, where
from safelosses._core import checks, targets
from safelosses._core.arguments import flag, invalid
from safelosses._core.base import SafeLoss, Weights
from safelosses._core.masks import Masking
from safelosses._core.pointwise import without_junk
from safelosses._core.public import function_of
from safelosses._core.settings import Number, Setting
from safelosses._core.softmax import log_sum_exp
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import with_rank_of
from safelosses._core.terms import Terms, broadcast_weights, weighted_terms
from safelosses._pairs.base import NO_LABELS, PairLoss
from safelosses._pairs.batch import Batch, at_least_one_row, read_labelled
from safelosses._pairs.blocks import Blocks
from safelosses._pairs.spaces import directions, distances_from_first, read_metric_name


class TupleLoss(SafeLoss):
    """Reads `y_pred` as [B, N, D], with a weight for each of a tuple's N members.

    A subclass writes `per_tuple(y_true, tuples, weights, **settings)`, which gives `Terms`.
    """

    per_tuple: ClassVar[Callable[..., Terms]]

    _expects = "tuples"
    _members: ClassVar[range]  # How many a tuple may have.
    _layout: ClassVar[str]
    _reads_labels: Any = False

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        return mask, True  # The second axis holds members, so no mask of steps is missed.

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        # A list of tensors would be stacked on the wrong axis, and its members read as samples.
        if isinstance(y_pred, (list, tuple)) and any(hasattr(part, "shape") for part in y_pred):
            expected = "one tensor [B, N, D], as `tf.stack(towers, axis=1)` makes"
            raise TypeError(
                invalid("y_pred", expected, f"a {type(y_pred).__name__} of {len(y_pred)}")
            )
        y_true = y_true if self._reads_labels else NO_LABELS
        return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Terms:
        stacked = f"{cls._layout}, as `tf.stack(towers, axis=1)` makes of several outputs"
        tuples = checks.require_rank(y_pred, 3, "y_pred", stacked)
        known, shape = tuples.shape.as_list()[1], tf.shape(tuples)
        if known is not None and known not in cls._members:
            raise checks.shape_error("y_pred", cls._layout, tuples)
        fits = (cls._members.start <= shape[1]) & (shape[1] < cls._members.stop)
        tuples = checks.require(tuples, fits, "y_pred", cls._layout, shape)
        weights = None if weights is None else broadcast_weights(weights, tuples, axes=2)
        return cls.per_tuple(y_true, tuples, weights, **settings)


class InfoNCELoss(TupleLoss, PairLoss):
    """`InfoNCELoss` is `infonce_loss` as a Keras loss.

    Weights and masks are [B] or [B, N]. Of the latter, the query's scales the sample, and the
    others count only as 0 or not. A masked hard negative is left out; a masked query or positive
    deletes its sample.

    Examples:
        >>> pairs = [[[1.0, 0.0], [1.0, 0.0]], [[0.0, 1.0], [0.0, 1.0]]]
        >>> float(safelosses.InfoNCELoss(temperature=1.0)(None, pairs))
        0.3133
    """

    temperature = Number(0.05, above=0, optional=True)
    symmetric = Setting(False, flag)
    use_labels = Setting(False, flag, keyword_only=True)
    document_ids = Setting(False, flag, keyword_only=True)
    name = "infonce_loss"

    _measures, _weighted_axes = "cosine", 2
    _dots_without_temperature = True
    _members = range(2, tf.int32.max)
    _layout = "[B, N, D]: a query, its positive and N - 2 hard negatives"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.use_labels and self.document_ids:
            raise ValueError(invalid("use_labels", "False, as `y_true` holds `document_ids`", True))

    @property
    def _reads_labels(self) -> bool:
        return self.use_labels or self.document_ids

    @staticmethod
    def per_tuple(
        y_true: tf.Tensor,
        tuples: tf.Tensor,
        weights: Weights,
        temperature: Optional[tf.Tensor],
        symmetric: bool,
        use_labels: bool,
        document_ids: bool,
    ) -> Terms:
        size = tf.shape(tuples)[0]
        weights = at_least_one_row(broadcast_weights(1, tuples, 2) if weights is None else weights)
        of_pairs = zero_unless(weights[:, 0], tf.not_equal(weights[:, 1], 0))
        live = tf.transpose(tf.not_equal(weights, 0) & tf.not_equal(of_pairs, 0)[:, None])  # [N, B]
        if document_ids:
            ids = tf.transpose(at_least_one_row(_read_document_ids(y_true, tuples)))  # [N - 1, B]
            batch = Batch(ids[0][:, None], of_pairs)
            documents = Batch(
                tf.reshape(ids, [-1, 1]), tf.reshape(tf.cast(live[1:], weights.dtype), [-1])
            )
            batch.valid &= documents.valid
            rivals = documents.negatives
        else:
            labels, _, _ = read_labelled(
                y_true if use_labels else tf.range(size), tuples, None, True
            )
            batch = Batch(at_least_one_row(labels), of_pairs)
            rivals = functools.partial(_with_hard_negatives, batch, live[2:])

        members = tf.transpose(at_least_one_row(tuples), [1, 0, 2])  # [N, B, D]
        members, one_or_nan = checks.set_nan_aside(zero_unless(members, live[:, :, None]))
        members, scale = (
            (members, 1) if temperature is None else (directions(members), 1 / temperature)
        )
        terms = _cross_entropy(members[0] * scale, members[1:], rivals)
        if symmetric:
            terms = (terms + _cross_entropy(members[1] * scale, members[:1], batch.negatives)) / 2
        result = batch.terms(zero_unless(terms, batch.live) * one_or_nan, batch.live)
        return result._replace(values=result.values[:size])


def _read_document_ids(y_true: tf.Tensor, tuples: tf.Tensor) -> tf.Tensor:
    expected = "the ids [B, N - 1] of each positive and its hard negatives"
    ids, members = (
        targets.as_vectors(y_true, tuples[:, :, 0], "y_true", expected),
        tuples.shape.as_list()[1],
    )
    if members is not None:
        return checks.require_last_size(ids, members - 1, "y_true", expected)
    fits = tf.equal(tf.shape(ids)[1], tf.shape(tuples)[1] - 1)
    return checks.require(ids, fits, "y_true", expected, "shape", tf.shape(ids))


def _with_hard_negatives(batch: Batch, live: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """[A, (N - 1) B]: the positives of other labels, and then each `live` hard negative."""
    hard = tf.tile(tf.reshape(live, [1, -1]), [tf.size(anchors), 1])
    return tf.concat([batch.negatives(anchors), hard], 1)


def _cross_entropy(
    queries: tf.Tensor, keys: tf.Tensor, rivals: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """[B]: how badly each of `queries` [B, D] picks its own key of `keys[0]`, of all [M, B, D].

    `rivals(anchors)` [A, M B] marks the keys that count against each query.
    """
    size, width = queries.shape.as_list()[0] or tf.shape(queries)[0], tf.shape(keys)[2]

    def of_block(anchors: tf.Tensor, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        logits = tf.matmul(rows_of(queries, anchors), tf.reshape(keys, [-1, width]), False, True)
        return log_sum_exp(logits, rivals(anchors))[:, None]

    blocks = Blocks(size, size * (keys.shape.as_list()[0] or tf.shape(keys)[0]))
    of_rivals = blocks.map_with_gradient(of_block, 1, [queries, keys])[:, 0]
    return tf.nn.softplus(of_rivals - tf.reduce_sum(queries * keys[0], 1))


@function_of(InfoNCELoss)
def infonce_loss(
    y_true: Any,
    y_pred: Any,
    temperature: Any = 0.05,
    symmetric: bool = False,
    *,
    use_labels: bool = False,
    document_ids: bool = False,
) -> tf.Tensor:
    """The InfoNCE loss for two towers, with the other samples of the batch as negatives.

    Each query is scored against every sample's positive and hard negatives, by their cosine over
    the temperature. The loss is the mean softmax cross-entropy of picking its own positive.

    Paper: van den Oord, Li and Vinyals, *Representation Learning with Contrastive Predictive
    Coding* (2018).
    <https://arxiv.org/abs/1807.03748>

    Args:
        y_true: ignored unless `use_labels` or `document_ids`. It may be None, but `fit` of Keras 2
            wants zeros.
        y_pred: embeddings [B, N, D]: a query, its positive, and N - 2 hard negatives.
        temperature: the lower, the more the hardest negatives count. None takes the dot products as
            they come, in place of cosines, as after `LearnedTemperature`.
        symmetric: average in the loss of each positive picking its query from all queries.
        use_labels: read `y_true` as ids [B]. The positive of a sample with a query's own id, such
            as a duplicate, is then no negative for that query. Hard negatives count against all.
        document_ids: read `y_true` as the ids [B, N - 1] of each positive and its hard negatives.
            No document with the id of a query's positive then counts against that query.

    Returns:
        A scalar.

    Examples:
        >>> duplicates = [[[1.0, 0.0], [1.0, 0.0]], [[1.0, 0.0], [1.0, 0.0]]]
        >>> float(safelosses.infonce_loss(None, duplicates))
        0.6931
        >>> float(safelosses.infonce_loss([7, 7], duplicates, use_labels=True))
        0.0
    """
    loss = InfoNCELoss(temperature, symmetric, use_labels=use_labels, document_ids=document_ids)
    return loss._as_function(y_true, y_pred)


class TripletMarginLoss(TupleLoss):
    """`TripletMarginLoss` is `triplet_margin_loss` as a Keras loss.

    Weights and masks are [B] or [B, 3]. Of the latter, the anchor's scales the sample, and a 0 for
    any member drops it.

    Examples:
        >>> float(safelosses.TripletMarginLoss(margin=0.25)(None, [[[0.0], [1.0], [0.5]]]))
        0.75
    """

    margin = Number(1.0)
    distance_metric = Setting("L2", read_metric_name)

    _function_reduction = "none"
    _members = range(3, 4)
    _layout = "[B, 3, D]: an anchor, a positive and a negative"

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        """A triplet with a masked member is masked."""
        if mask is None:
            return None, True
        return tf.reduce_all(with_rank_of(tf.cast(mask, tf.bool), y_pred, "mask"), [1, 2]), True

    @staticmethod
    def per_tuple(
        y_true: None, triplets: tf.Tensor, weights: Weights, margin: tf.Tensor, distance_metric: str
    ) -> Terms:
        if weights is not None:
            # A triplet needs all three members. An anchor's weight of 0 stays, so it can be
            # learned.
            whole, of_anchor = tf.reduce_all(tf.not_equal(weights, 0), 1), weights[:, 0]
            weights = zero_unless(of_anchor, whole | tf.equal(of_anchor, 0))
            triplets = without_junk(triplets, tf.not_equal(weights, 0)[:, None, None])

        distances = distances_from_first(triplets, distance_metric)
        violation = distances[:, 0] - distances[:, 1] + margin
        return weighted_terms(where(violation < 0, tf.zeros_like(violation), violation), weights)


@function_of(TripletMarginLoss)
def triplet_margin_loss(
    y_true: Any, y_pred: Any, margin: Any = 1.0, distance_metric: str = "L2"
) -> tf.Tensor:
    """The triplet loss, for triplets that the data has formed already.

        max(d(a, p) - d(a, n) + margin, 0)

    Paper: Schroff, Kalenichenko and Philbin, *FaceNet: A Unified Embedding for Face Recognition and
    Clustering* (2015).
    <https://arxiv.org/abs/1503.03832>

    Args:
        y_true: ignored. It may be None, but `fit` of Keras 2 wants zeros.
        y_pred: embeddings [B, 3, D]: an anchor a, a positive p and a negative n.
        margin: how much farther than the positive the negative should be.
        distance_metric: "L2", "squared-L2" or "angular". It takes no function.

    Returns:
        One value for each triplet, [B].

    Examples:
        >>> safelosses.triplet_margin_loss(None, [[[0.0], [1.0], [0.5]]]).numpy().tolist()
        [1.5]
    """
    return TripletMarginLoss(margin, distance_metric)._as_function(y_true, y_pred)
