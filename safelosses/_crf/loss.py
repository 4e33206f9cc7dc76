"""The negative log-likelihood of tag sequences, as a Keras loss."""

from typing import Any, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._compat.reading.lost_masks import lost_before_loss
from safelosses._core import checks
from safelosses._core.arguments import optional_id
from safelosses._core.base import SafeLoss, Weights
from safelosses._core.masks import Masking, marks_padding, no_padding_counts, verdict
from safelosses._core.public import public
from safelosses._core.settings import Setting
from safelosses._core.terms import Terms, broadcast_weights, weighted_terms
from safelosses._crf import paths
from safelosses._crf.chain import Chain, LiveFirst, is_barred, only_steps, read_tagged_chain, unpack


def crf_terms(
    y_true: tf.Tensor, y_pred: tf.Tensor, weights: Optional[tf.Tensor], ignore_class: Optional[int]
) -> Terms:
    """Each sequence's weighted negative log-likelihood [B]."""
    chain = unpack(y_pred, "y_pred")
    if weights is not None:
        chain, weights = _apply_weights(chain, weights)
    chain, tags = read_tagged_chain(y_true, chain, ignore_class)
    order = LiveFirst(chain.live)
    path = order.apply(chain.scores), order.apply(tags), order.live, chain.transitions
    losses = -tf.cast(paths.log_likelihood(*path), y_pred.dtype)
    return weighted_terms(losses, weights, chain.valid & _allowed(*path, chain.valid))


def _apply_weights(chain: Chain, weights: tf.Tensor) -> Tuple[Chain, tf.Tensor]:
    """The chain without the steps of weight 0, and each sequence's weight [B]."""
    sizes = checks.static_shape(weights)
    if sizes is not None and sizes[1:] in ([], [1]):
        weights = broadcast_weights(weights, chain.scores, axes=1)
        return chain._replace(live=chain.live & tf.not_equal(weights, 0)[:, None]), weights

    # Only the running step may know whether these are [B, T] or [B, 1].
    by_step = tf.not_equal(tf.concat([tf.shape(weights), [1, 1]], 0)[1], 1)
    grid = broadcast_weights(weights, chain.scores, axes=2)
    fine = tf.equal(grid, 0) | tf.equal(grid, 1) | ~by_step
    expected = "[B], or a mask [B, T] of 0 and 1, as a CRF weighs only whole sequences"
    valid = chain.valid & checks.all_valid(grid, fine, "sample_weight", expected)
    weights = where(by_step, tf.ones([], grid.dtype), tf.reduce_sum(grid[:, :1], 1))
    return only_steps(chain._replace(valid=valid), tf.not_equal(grid, 0)), weights


def _allowed(
    scores: tf.Tensor, tags: tf.Tensor, live: tf.Tensor, transitions: tf.Tensor, read: tf.Tensor
) -> tf.Tensor:
    """Whether the tags take no barred move, start or end.

    `read` is false if the tags have failed an earlier check, whose error should be the one shown.
    """
    count, expected = tf.shape(scores)[2], "tags that the CRF layer's `allowed` permits"
    barred = is_barred(paths.move_scores(transitions, tags, live)) & read
    move = tf.reduce_max(where(barred, tags[:, :-1] * count + tags[:, 1:], -1))
    received = "a move from tag", move // count, "to tag", move % count
    valid = checks.asserted(move < 0, "y_true", expected, *received)

    barred = is_barred(paths.step_scores(scores, tags, live)) & read
    tag = tf.reduce_max(where(barred, tags, -1))
    received_tag = "a sequence that starts or ends with tag", tag
    return valid & checks.asserted(tag < 0, "y_true", expected, *received_tag)


@public
class CRFLoss(SafeLoss):
    """The negative log-likelihood of each sequence's tags, for a model that ends in `CRF`.

    Targets are ids [B, T] or [B, T, 1], or one-hot vectors [B, T, K]; masked steps may hold
    anything. A sequence is one term, so sample weights are [B], and the result is by default the
    mean over sequences. Weights [B, T] of 0 and 1 are a mask.

    Paper: Lafferty, McCallum and Pereira, *Conditional Random Fields: Probabilistic Models for
    Segmenting and Labeling Sequence Data* (2001).
    <https://repository.upenn.edu/cis_papers/159/>

    Args:
        ignore_class: an id, such as -100, whose steps are left out of the chain.

    Examples:
        >>> output = safelosses.CRF(2, "zeros", use_kernel=False)(np.zeros((1, 3, 2)))
        >>> float(safelosses.CRFLoss(ignore_class=-100)([[0, -100, 1]], output))  # log(4)
        1.3863
    """

    ignore_class = Setting(None, optional_id, keyword_only=True)

    _expects = "tags"

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, ignore_class: Any) -> Terms:
        return crf_terms(y_true, y_pred, weights, ignore_class)

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        """The layer restores a lost mask where it can. This checks that none is left."""
        is_marked = mask is not None or marks_padding(self, weights)
        lost = None if is_marked else lost_before_loss(y_pred)
        if lost is None:
            return mask, True
        chain = unpack(tf.cast(y_pred, tf.float32), "y_pred")
        evident = verdict(lost, chain.scores, y_true, restores=None).evident
        evident &= tf.reduce_all(chain.live)  # Else the layer got a mask.
        return None, no_padding_counts(self, lost, evident, weights, ignores=True)
