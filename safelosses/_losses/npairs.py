"""The n-pairs losses, on the similarities between a batch's anchors and its positives."""

from typing import Any, ClassVar, Dict

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._compat.reading.heads import before_casts
from safelosses._core import checks
from safelosses._core.base import SafeLoss, Weights, name_setting
from safelosses._core.public import function_of
from safelosses._core.softmax import cross_entropy_with_vectors, not_a_softmax
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_tensor
from safelosses._core.terms import Terms
from safelosses._pairs.batch import Batch, read_labelled


class _NpairsLoss(SafeLoss):
    _expects, _looks_behind = "similarities", ("Softmax",)
    _implied_by_addons: ClassVar[Dict[str, Any]] = {}
    _counts_labels: ClassVar[bool]  # Whether a match counts once for each label that it shares.

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        y_true = as_tensor(before_casts(y_true), "y_true", are_ids=True)
        return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights) -> Terms:
        """Each anchor's cross-entropy against its matches."""
        labels, logits, weights = read_labelled(y_true, y_pred, weights)
        logits = checks.require_square(logits, logits, "y_pred", "a matrix of similarities [B, B]")
        batch = Batch(labels, weights, soft=cls._counts_labels)
        batch.valid &= not_a_softmax(y_pred, "similarities")

        match = batch.shared_labels if cls._counts_labels else batch.matches
        matches = tf.cast(match(batch.samples), logits.dtype)
        if batch.live is not None:
            live = batch.live[:, None] & batch.live
            logits = where(live, logits, tf.constant(logits.dtype.min, logits.dtype))
            matches = zero_unless(matches, live)

        totals = tf.reduce_sum(matches, 1)
        divisors = where(totals > 0, totals, tf.ones_like(totals))
        return batch.terms(cross_entropy_with_vectors(logits, matches) / divisors, totals > 0)


class NpairsLoss(_NpairsLoss):
    """`NpairsLoss` is `npairs_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.NpairsLoss()([0, 1], 2 * np.eye(2)))
        0.1269
    """

    name = name_setting("npairs_loss")

    _counts_labels = False


@function_of(NpairsLoss)
def npairs_loss(y_true: Any, y_pred: Any) -> tf.Tensor:
    """The n-pairs loss, in which each anchor picks its own from the positives of all B pairs.

        mean over samples i of  -Σ_j q(i, j) log softmax(y_pred[i])[j]

    The target q is spread evenly over the columns that have sample i's label. No L2 regulariser is
    added.

    Paper: Sohn, *Improved Deep Metric Learning with Multi-class N-pair Loss Objective* (2016).
    <https://papers.nips.cc/paper/2016/hash/6b180037abbebea991d8b1232f8a8ca9-Abstract.html>

    Args:
        y_true: the pairs' ids [B] or [B, 1], or 0/1 vectors [B, C], which match if they have a
            label in common. They may be sparse.
        y_pred: similarities [B, B], usually `anchors @ positives.T`. Use -inf to mask a negative.

    Returns:
        A scalar.

    Examples:
        >>> float(safelosses.npairs_loss([0, 0], 2 * np.eye(2)))
        1.1269
    """
    return NpairsLoss()._as_function(y_true, y_pred)


class NpairsMultilabelLoss(_NpairsLoss):
    """`NpairsMultilabelLoss` is `npairs_multilabel_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.NpairsMultilabelLoss()([[1, 1], [0, 1]], 2 * np.eye(2)))
        0.9603
    """

    name = name_setting("npairs_multilabel_loss")

    _counts_labels = True


@function_of(NpairsMultilabelLoss)
def npairs_multilabel_loss(y_true: Any, y_pred: Any) -> tf.Tensor:
    """The n-pairs loss, for pairs that have several labels.

    It is `npairs_loss`, with each sample's target spread over the columns in proportion to the
    number of labels that they have in common.

    Paper: Sohn, *Improved Deep Metric Learning with Multi-class N-pair Loss Objective* (2016).
    <https://papers.nips.cc/paper/2016/hash/6b180037abbebea991d8b1232f8a8ca9-Abstract.html>

    Args:
        y_true: 0/1 vectors [B, C], which may be sparse, or hold fractions as mixup makes them; or
            ids [B]. A sample with no label has no term, but stays a negative of the rest.
        y_pred: similarities [B, B], usually `anchors @ positives.T`. Use -inf to mask a negative.

    Returns:
        A scalar.

    Examples:
        >>> float(safelosses.npairs_multilabel_loss([[1, 0], [0, 0]], 2 * np.eye(2)))
        0.1269
    """
    return NpairsMultilabelLoss()._as_function(y_true, y_pred)
