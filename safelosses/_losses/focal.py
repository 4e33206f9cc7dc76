"""The sigmoid focal loss, which discounts the samples that are already easy."""

from typing import Any, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._compat.reading.heads import logits_behind
from safelosses._core import checks
from safelosses._core.arguments import flag, optional_id
from safelosses._core.base import Weights, name_setting, reduction_setting
from safelosses._core.pointwise import (
    PointwiseLoss,
    Samples,
    align_columns,
    live_samples,
    without_junk,
)
from safelosses._core.public import function_of
from safelosses._core.settings import Number, Setting, Shortcut, is_on
from safelosses._core.softmax import not_a_softmax
from safelosses._core.targets import IGNORE_HINT, as_class_vectors, fractions, ignored, zero_unless
from safelosses._core.tensors import as_floats, as_tensor, with_rank_of
from safelosses._core.terms import broadcast_weights

_EPSILON = 1e-7  # As in Keras' cross-entropy of probabilities.
_ALPHA_HINT = "To weigh classes, give `SigmoidFocalCrossEntropy` its `class_weights`."


class SigmoidFocalCrossEntropy(PointwiseLoss):
    """`SigmoidFocalCrossEntropy` is `sigmoid_focal_crossentropy` as a Keras loss.

    It takes `from_logits` first. It gives the mean by default, where Addons' class gives each
    sample's value. Sample weights may be shaped as `y_pred`, to weigh each label; one of weight 0
    may hold anything, and the mean is still over samples.

    Args:
        ignore_class: an id, such as 255 or -1, whose pixel or sample leaves the sum and the mean's
            divisor. In vectors of targets, such an entry masks its label alone, and a sample with
            no label left is masked.
        label_smoothing: the fraction of each target that is moved to 0.5, as in Keras.
        class_weights: [C], a factor for each class's term.

    Examples:
        >>> loss = safelosses.SigmoidFocalCrossEntropy(from_logits=True, ignore_class=255)
        >>> float(loss([[1], [255]], [[0.0], [3.0]]))
        0.0433
    """

    from_logits = Setting(False, flag)
    alpha = Number(0.25, 0, 1, vector=True, optional=True).but(hint=_ALPHA_HINT)
    gamma = Shortcut(2.0, low=0, optional=True)
    reduction = reduction_setting()
    name = name_setting("sigmoid_focal_crossentropy")
    ignore_class = Setting(None, optional_id, keyword_only=True)
    label_smoothing = Shortcut(0.0, 0, 1, keyword_only=True)
    class_weights = Number(None, low=0, vector=True, optional=True, keyword_only=True)

    _expects = "probabilities"

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        # The logits still have a gradient where the sigmoid's output has none.
        logits = logits_behind(y_pred, "Sigmoid")
        if logits is not None:
            y_pred, settings["from_logits"] = logits, True
        return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

    def _counted(self, y_true: Any, y_pred: Any, mask: Optional[tf.Tensor]) -> Optional[tf.Tensor]:
        """With `ignore_class`, on every host: the unmasked samples that have a label."""
        if self.ignore_class is None:
            return super()._counted(y_true, y_pred, mask)
        y_true, y_pred = align_columns(
            as_tensor(y_true, "y_true"), as_tensor(y_pred, "y_pred"), False
        )
        labelled = ~tf.reduce_all(ignored(y_true, self.ignore_class), -1, keepdims=True)
        return labelled if mask is None else labelled & with_rank_of(tf.cast(mask, tf.bool), y_pred)

    @classmethod
    def _read(
        cls,
        y_true: Any,
        y_pred: Any,
        weights: Weights,
        ignore_class: Optional[int],
        vector_is_sample: bool = False,
        any_labels: bool = False,
        **settings: Any,
    ) -> Samples:
        y_true, scores = align_columns(y_true, y_pred, vector_is_sample)
        weights = _label_weights(weights, y_true, scores, ignore_class)
        live = None if weights is None else tf.not_equal(weights, 0)
        y_true, valid = as_class_vectors(
            y_true, scores, live, hint=IGNORE_HINT, any_range=any_labels
        )
        if settings["from_logits"]:
            scores, sound = without_junk(scores, live), not_a_softmax(y_pred)
        else:
            expected = "probabilities (for logits, pass from_logits=True)"
            scores, sound = fractions(scores, live, "y_pred", expected)
        if settings["alpha"] is not None:
            settings["alpha"] = checks.require_broadcast(settings["alpha"], scores, "alpha")
        if settings["class_weights"] is not None:
            settings["class_weights"] = _one_for_each_class(settings["class_weights"], scores)

        samples = Samples(y_true, scores, weights, settings, valid & sound)
        if weights is None or checks.last_size(weights) == 1:
            return samples
        # Each label has a weight of its own, which applies before the sum, as a class's does.
        of_classes = settings["class_weights"]
        settings["class_weights"] = weights if of_classes is None else weights * of_classes
        total_weight = tf.reduce_sum(tf.reduce_mean(weights, -1))
        return samples._replace(weights=None, total_weight=total_weight)

    @staticmethod
    def per_sample(
        y: tf.Tensor,
        scores: tf.Tensor,
        from_logits: bool,
        alpha: Optional[tf.Tensor],
        gamma: Any,
        label_smoothing: Any,
        class_weights: Optional[tf.Tensor],
    ) -> tf.Tensor:
        if is_on(label_smoothing):
            y = y * (1 - label_smoothing) + label_smoothing / 2
        loss, miss = _from_logits(y, scores) if from_logits else _from_probabilities(y, scores)
        if gamma is not None:
            loss *= _power(miss, gamma)
        if alpha is not None:
            off = tf.cast(tf.equal(alpha, 0) & tf.equal(tf.rank(alpha), 0), y.dtype)
            loss *= y * (2 * alpha + off - 1) + (1 - alpha)
        if class_weights is not None:
            loss = tf.math.multiply_no_nan(loss, class_weights)
        return tf.reduce_sum(loss, -1)


@function_of(SigmoidFocalCrossEntropy)
def sigmoid_focal_crossentropy(
    y_true: Any, y_pred: Any, alpha: Any = 0.25, gamma: Any = 2.0, from_logits: bool = False
) -> tf.Tensor:
    """The sigmoid focal loss, which discounts the samples that are already easy.

        Σ over classes of  alpha_t (1 - p_t)^gamma * binary cross-entropy

    For a target of 1, p_t is p and alpha_t is alpha; for 0, they are 1 - p and 1 - alpha. It sums
    over classes, where Keras' focal loss averages. A certain and right prediction gives 0 with a
    gradient of 0, for any `gamma`.

    Paper: Lin, Goyal, Girshick, He and Dollár, *Focal Loss for Dense Object Detection* (2017).
    <https://arxiv.org/abs/1708.02002>

    Args:
        y_true: targets from 0 to 1 shaped as `y_pred`, or class ids against several classes.
        y_pred: probabilities [B, ..., C], or logits. Prefer logits: the gradient for a float16
            probability below 1e-5 can overflow that type.
        alpha: the weight of targets of 1, or a list of C. None or 0 weighs both kinds by 1.
        gamma: how strongly easy samples are discounted. None is 0.
        from_logits: whether `y_pred` holds logits.

    Returns:
        One value for each sample or pixel, [B, ...].

    Examples:
        >>> safelosses.sigmoid_focal_crossentropy([2], [[0.5, 0.5, 0.5]]).numpy().tolist()
        [0.3033]
    """
    loss = SigmoidFocalCrossEntropy(from_logits, alpha, gamma)
    return loss._as_function(y_true, y_pred, vector_is_sample=True)


def _label_weights(
    weights: Optional[tf.Tensor], y_true: tf.Tensor, scores: tf.Tensor, ignore_class: Optional[int]
) -> Optional[tf.Tensor]:
    """[..., C], or [..., 1] where a sample's labels are sure to share a weight. 0 where ignored."""
    if weights is None and ignore_class is None:
        return None
    weights = tf.ones([], scores.dtype) if weights is None else weights
    ranks = weights.shape.ndims, scores.shape.ndims
    by_sample = None not in ranks and (ranks[0] < ranks[1] or checks.last_size(weights) == 1)
    places = live_samples(weights, y_true, scores, reduces_last_axis=by_sample)
    weights = broadcast_weights(weights, tf.cast(places, scores.dtype))
    return weights if ignore_class is None else zero_unless(weights, ~ignored(y_true, ignore_class))


def _one_for_each_class(class_weights: Any, scores: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(as_floats(class_weights, "class_weights", scores.dtype), [-1])
    classes = tf.zeros([checks.last_size(scores) or tf.shape(scores)[-1]])
    return checks.require_leading_axes(flat, classes, 1, "class_weights", "one number a class,")


def _from_logits(y: tf.Tensor, logits: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """The cross-entropy and 1 - p_t, neither of which cancels or saturates."""
    says_no = tf.cast(logits < 0, logits.dtype)
    unlikely = logits * (2 * says_no - 1)  # The logit of the less likely answer.
    wrong = y * says_no + (1 - y) * (1 - says_no)  # The target's share in that answer.
    odds = tf.exp(unlikely)  # At most 1. It serves both the softplus and the sigmoid.
    entropy = tf.math.log1p(odds) - tf.math.multiply_no_nan(unlikely, wrong)
    return entropy, wrong + odds / (1 + odds) * (1 - 2 * wrong)


def _from_probabilities(y: tf.Tensor, p: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    safe, not_y = tf.clip_by_value(p, _EPSILON, 1 - _EPSILON), 1 - y
    entropy = -(y * tf.math.log(safe + _EPSILON) + not_y * tf.math.log(1 - safe + _EPSILON))
    return entropy, y * (1 - p) + not_y * p


def _power(base: tf.Tensor, gamma: Any) -> tf.Tensor:
    if isinstance(gamma, (int, float)) and gamma == 2:
        return tf.square(base)
    # At a base of 0 the gradient must stay finite, which for a gamma below 1 it would not.
    solved, one = base <= 0, tf.ones([], base.dtype)
    return where(solved, 0 * one, tf.pow(where(solved, one, base), gamma))
