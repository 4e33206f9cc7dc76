"""The sigmoid focal loss, which discounts the examples that are already easy."""

from typing import Any, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.heads import logits_behind
from safelosses._compat.hosts import register
from safelosses._compat.ops import where
from safelosses._compat.symbolic import entry_point
from safelosses._core import arguments, checks
from safelosses._core.pointwise import PointwiseLoss, align, align_columns, as_batch
from safelosses._core.reduction import DEFAULT
from safelosses._core.targets import as_class_rows
from safelosses._core.tensors import as_floats, in_type_of

_EPSILON = 1e-7  # As in Keras' cross-entropy of probabilities.
_ROUNDING = 1e-5  # How far past 0 or 1 a probability may stray.


@register
@entry_point
def sigmoid_focal_crossentropy(
    y_true: Any, y_pred: Any, alpha: Any = 0.25, gamma: Any = 2.0, from_logits: bool = False
) -> tf.Tensor:
    """The focal loss of Lin et al. (2017), summed over the last axis.

    Each class adds `alpha_t (1 - p_t)^gamma` times its binary cross-entropy. For a target of
    1, p_t is p and alpha_t is alpha; for 0, they are 1 - p and 1 - alpha.

    Args:
        y_true: targets from 0 to 1 shaped as `y_pred`, or class ids against several classes.
        y_pred: probabilities [B, ..., C], or logits.
        alpha: the weight of targets of 1, or a list of C. None or 0 weighs both kinds by 1.
        gamma: how strongly easy examples are discounted. None is 0.
        from_logits: whether `y_pred` holds logits.
    """
    alpha, gamma = _read_settings(alpha, gamma)
    scores, from_logits = _scores(y_pred, arguments.flag("from_logits", from_logits))
    y_true, scores = align_columns(y_true, scores)
    y = as_class_rows(y_true, scores)

    loss, miss = _from_logits(y, scores) if from_logits else _from_probabilities(y, scores)
    if gamma is not None:
        loss *= _power(miss, gamma)
    if alpha is not None:
        alpha = checks.require_broadcast(as_floats(alpha, "alpha", y.dtype), scores, "alpha")
        off = tf.cast(tf.equal(alpha, 0) & tf.equal(tf.rank(alpha), 0), y.dtype)
        loss *= y * (alpha + off) + (1 - y) * (1 - alpha)
    return in_type_of(y_pred, tf.reduce_sum(loss, -1))


def _from_logits(y: tf.Tensor, logits: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """The cross-entropy and 1 - p_t, neither of which cancels or saturates."""
    says_no = tf.cast(logits < 0, logits.dtype)
    unlikely = logits * (2 * says_no - 1)  # The logit of the less likely answer.
    wrong = y * says_no + (1 - y) * (1 - says_no)  # The target's share in that answer.
    entropy = tf.nn.softplus(unlikely) - tf.math.multiply_no_nan(unlikely, wrong)
    return entropy, wrong + tf.sigmoid(unlikely) * (1 - 2 * wrong)


def _from_probabilities(y: tf.Tensor, p: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    expected = "probabilities (for logits, pass from_logits=True)"
    p = checks.require_range(p, -_ROUNDING, 1 + _ROUNDING, "y_pred", expected)
    safe, not_y = tf.clip_by_value(p, _EPSILON, 1 - _EPSILON), 1 - y
    entropy = -(y * tf.math.log(safe + _EPSILON) + not_y * tf.math.log(1 - safe + _EPSILON))
    return entropy, y * (1 - p) + not_y * p


def _power(base: tf.Tensor, gamma: Any) -> tf.Tensor:
    if isinstance(gamma, (int, float)) and gamma == 2:
        return tf.square(base)
    # A gamma below 1 has an infinite slope at 0.
    solved, one = base <= 0, tf.ones([], base.dtype)
    power = tf.pow(where(solved, one, base), as_floats(gamma, "gamma", base.dtype))
    return where(solved, 0 * one, power)


def _scores(y_pred: Any, from_logits: bool) -> Tuple[Any, bool]:
    """Behind a sigmoid, the logits still have a gradient where the probability has none."""
    logits = logits_behind(y_pred, "Sigmoid")
    return (y_pred, from_logits) if logits is None else (logits, True)


def _read_settings(alpha: Any, gamma: Any) -> Tuple[Any, Any]:
    return (
        None if alpha is None else arguments.number("alpha", alpha, 0, 1, vector=True),
        None if gamma is None else arguments.number("gamma", gamma, 0),
    )


@register
class SigmoidFocalCrossEntropy(PointwiseLoss):
    """`sigmoid_focal_crossentropy` as a Keras loss. Unlike Addons', it defaults to the mean."""

    _function = sigmoid_focal_crossentropy
    _setting_names = ("from_logits", "alpha", "gamma")

    def __init__(
        self,
        from_logits: bool = False,
        alpha: Any = 0.25,
        gamma: Any = 2.0,
        reduction: Optional[str] = DEFAULT,
        name: Optional[str] = "sigmoid_focal_crossentropy",
    ) -> None:
        super().__init__(reduction, name)
        self.from_logits = arguments.flag("from_logits", from_logits)
        self.alpha, self.gamma = _read_settings(alpha, gamma)

    def _inputs(self, y_true: Any, y_pred: Any) -> Tuple[tf.Tensor, tf.Tensor, Dict[str, Any]]:
        scores, from_logits = _scores(y_pred, self.from_logits)
        return (*align(y_true, as_batch(scores)), {**self._settings(), "from_logits": from_logits})
