"""The losses on the cosines between the embeddings of a batch."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core.base import Weights
from safelosses._core.public import function_of
from safelosses._core.settings import Number
from safelosses._core.softmax import log_sum_exp
from safelosses._pairs.base import CosinePairLoss, PerAnchor
from safelosses._pairs.mining import beyond_all


class SupConLoss(CosinePairLoss):
    """`SupConLoss` is `supcon_loss` as a Keras loss.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]
        >>> float(safelosses.SupConLoss(temperature=1.0)([0, 0, 1, 1], embeddings))
        0.5514
    """

    temperature = Number(0.1, above=0, optional=True)
    name = "supcon_loss"

    _dots_without_temperature = True

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        dot_products = self.temperature is None
        return super()._evaluate(
            y_true, y_pred, weights, reduction, dot_products=dot_products, **settings
        )

    @staticmethod
    def per_anchor(
        cosines: tf.Tensor, positive: tf.Tensor, negative: tf.Tensor, temperature: Any
    ) -> PerAnchor:
        logits = cosines if temperature is None else cosines / temperature
        is_positive = tf.cast(positive, cosines.dtype)
        count = tf.reduce_sum(is_positive, 1)
        mean_of_positives = tf.reduce_sum(logits * is_positive, 1) / tf.maximum(count, 1)
        return log_sum_exp(logits, positive | negative) - mean_of_positives, count > 0


@function_of(SupConLoss)
def supcon_loss(y_true: Any, y_pred: Any, temperature: Any = 0.1) -> tf.Tensor:
    """The supervised contrastive loss, in which each sample picks its positives from all others.

        mean over anchors with a positive of
        log(Σ over positives and negatives of exp(s / t)) - mean over positives of s / t

    Here s is the cosine of two samples, and t the temperature. With two views of each sample, and
    the sample's number as their label, it is SimCLR's loss.

    Paper: Khosla et al., *Supervised Contrastive Learning* (2020).
    <https://arxiv.org/abs/2004.11362>

    Args:
        y_true: ids [B] or [B, 1], or 0/1 vectors [B, C]. The samples that have a label in common
            with an anchor are its positives, and the rest its negatives.
        y_pred: embeddings [B, D]. Only their directions count; zeros have a cosine of 0 with all.
        temperature: the lower, the more the hardest negatives count. None takes the dot products as
            they come, in place of cosines, as after `LearnedTemperature`.

    Returns:
        A scalar. A batch with no positive pair or no negative gives 0.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
        >>> float(safelosses.supcon_loss([0, 0, 1], embeddings, temperature=1.0))
        0.3133
    """
    return SupConLoss(temperature)._as_function(y_true, y_pred)


class MultiSimilarityLoss(CosinePairLoss):
    """`MultiSimilarityLoss` is `multi_similarity_loss` as a Keras loss.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]
        >>> float(safelosses.MultiSimilarityLoss(epsilon=None)([0, 0, 1, 1], embeddings))
        0.1566
    """

    alpha = Number(2.0, above=0)
    beta = Number(50.0, above=0)
    base = Number(0.5)
    epsilon = Number(0.1, optional=True)

    @staticmethod
    def per_anchor(
        cosines: tf.Tensor,
        positive: tf.Tensor,
        negative: tf.Tensor,
        alpha: tf.Tensor,
        beta: tf.Tensor,
        base: tf.Tensor,
        epsilon: Optional[tf.Tensor],
    ) -> PerAnchor:
        if epsilon is not None:
            beyond = beyond_all(cosines)
            nearest_negative = tf.reduce_max(where(negative, cosines, -beyond), 1, keepdims=True)
            farthest_positive = tf.reduce_min(where(positive, cosines, beyond), 1, keepdims=True)
            positive &= cosines < nearest_negative + epsilon
            negative &= cosines > farthest_positive - epsilon
        above_base = cosines - base
        of_positives = tf.nn.softplus(log_sum_exp(-alpha * above_base, positive)) / alpha
        of_negatives = tf.nn.softplus(log_sum_exp(beta * above_base, negative)) / beta
        return of_positives + of_negatives, tf.ones_like(of_positives)  # Every anchor counts.


@function_of(MultiSimilarityLoss)
def multi_similarity_loss(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 2.0,
    beta: Any = 50.0,
    base: Any = 0.5,
    epsilon: Any = 0.1,
) -> tf.Tensor:
    """The multi-similarity loss, which keeps the informative pairs and weighs them softly.

        mean over all anchors of  log(1 + Σ over kept positives of exp(-alpha (s - base))) / alpha
                                + log(1 + Σ over kept negatives of exp(beta (s - base))) / beta

    Here s is the cosine of two samples.

    Paper: Wang, Han, Huang, Dong and Scott, *Multi-Similarity Loss with General Pair Weighting for
    Deep Metric Learning* (2019).
    <https://arxiv.org/abs/1904.06627>

    Args:
        y_true: ids [B] or [B, 1], or 0/1 vectors [B, C]. The samples that have a label in common
            with an anchor are its positives, and the rest its negatives.
        y_pred: embeddings [B, D]. Only their directions count; zeros have a cosine of 0 with all.
        alpha: how sharply the hardest positives are preferred.
        beta: the same for the negatives.
        base: the cosine that should part positives from negatives.
        epsilon: a positive is kept if `s - epsilon` is below the anchor's highest negative, and a
            negative if `s + epsilon` is above its lowest positive. None keeps all.

    Returns:
        A scalar. A batch with no negative gives 0.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]
        >>> float(safelosses.multi_similarity_loss([0, 0, 1, 1], embeddings))  # No pair is kept.
        0.0
    """
    return MultiSimilarityLoss(alpha, beta, base, epsilon)._as_function(y_true, y_pred)


class CircleLoss(CosinePairLoss):
    """`CircleLoss` is `circle_loss` as a Keras loss.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]]
        >>> float(safelosses.CircleLoss(gamma=1.0)([0, 0, 1, 1], embeddings))
        0.897
    """

    margin = Number(0.4)
    gamma = Number(80.0, above=0)

    @staticmethod
    def per_anchor(
        cosines: tf.Tensor,
        positive: tf.Tensor,
        negative: tf.Tensor,
        margin: tf.Tensor,
        gamma: tf.Tensor,
    ) -> PerAnchor:
        a_p = tf.stop_gradient(tf.nn.relu(1 + margin - cosines))
        a_n = tf.stop_gradient(tf.nn.relu(cosines + margin))
        of_positives = log_sum_exp(gamma * a_p * (1 - margin - cosines), positive)
        of_negatives = log_sum_exp(gamma * a_n * (cosines - margin), negative)
        has_both = tf.reduce_any(positive, 1) & tf.reduce_any(negative, 1)
        return tf.nn.softplus(of_positives + of_negatives), has_both


@function_of(CircleLoss)
def circle_loss(y_true: Any, y_pred: Any, margin: Any = 0.4, gamma: Any = 80.0) -> tf.Tensor:
    """The circle loss, which weighs each pair by how far it is from where it should be.

        mean over anchors with a positive and a negative of  log(1 + P N)
        P = Σ over positives of exp(-gamma a_p (s - 1 + margin)),  a_p = max(1 + margin - s, 0)
        N = Σ over negatives of exp(gamma a_n (s - margin)),  a_n = max(s + margin, 0)

    Here s is the cosine of two samples. The weights a_p and a_n get no gradient, whereas those of
    `keras.losses.Circle` do.

    Paper: Sun et al., *Circle Loss: A Unified Perspective of Pair Similarity Optimization* (2020).
    <https://arxiv.org/abs/2002.10857>

    Args:
        y_true: ids [B] or [B, 1], or 0/1 vectors [B, C]. The samples that have a label in common
            with an anchor are its positives, and the rest its negatives.
        y_pred: embeddings [B, D]. Only their directions count; zeros have a cosine of 0 with all.
        margin: positives should end above a cosine of `1 - margin`, and negatives below `margin`.
        gamma: the scale of the cosines.

    Returns:
        A scalar. A batch with no positive pair or no negative gives 0.

    Examples:
        >>> embeddings = [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
        >>> float(safelosses.circle_loss([0, 0, 1], embeddings, margin=0.0))
        0.6931
    """
    return CircleLoss(margin, gamma)._as_function(y_true, y_pred)
