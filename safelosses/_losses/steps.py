"""The base class of the losses over the steps of sequences, which may be padded or ragged."""

import warnings
from typing import Any, Callable, ClassVar, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._compat.reading.heads import logits_behind
from safelosses._core import checks
from safelosses._core.base import SafeLoss, Weights
from safelosses._core.softmax import not_a_softmax
from safelosses._core.targets import fractions
from safelosses._core.tensors import as_floats, as_tensor, compute_type
from safelosses._core.terms import Terms, broadcast_weights

_SMALLEST_PROBABILITY = 1e-7  # As in Keras.


class StepLoss(SafeLoss):
    """Reads `y_pred` as logits [B, T, V], with a weight for each step.

    A subclass declares `from_logits`, and writes `over_steps(y_true, scores, weights, **settings)`,
    which gives `Terms`. Its weights are [B, T], and `as_logits` reads its scores.
    """

    over_steps: ClassVar[Callable[..., Terms]]

    _expects = "logits"
    _warned = False

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        y_pred, settings["from_logits"] = self._without_activation(y_pred)
        return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

    def _without_activation(self, y_pred: Any) -> Tuple[Any, bool]:
        """`y_pred` or the logits behind it, and whether those are logits."""
        wants_logits = self.from_logits
        logits = logits_behind(y_pred, "Softmax")
        if wants_logits and logits is not None and not self._warned:
            self._warned = True
            warnings.warn(
                f"{type(self).__name__} wants logits, but the model ends in a softmax, so it uses "
                "the logits behind that. Pass `from_logits=False`, or drop the softmax.",
                stacklevel=2,
            )
        if wants_logits and logits is None:
            logits = logits_behind(y_pred, "Sigmoid")
        return (y_pred, wants_logits) if logits is None else (logits, True)

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Terms:
        scores = checks.require_rank(y_pred, 3, "y_pred", "[B, T, V]")
        weights = broadcast_weights(1 if weights is None else weights, scores, axes=2)
        return cls.over_steps(y_true, scores, weights, **settings)


def as_logits(
    scores: tf.Tensor, live: tf.Tensor, from_logits: bool
) -> Tuple[tf.Tensor, checks.Valid]:
    """Logits [B, T, V], and whether the `live` steps [B, T] held what `from_logits` says."""
    if from_logits:  # Sequences are seldom written by hand, so here one step is proof enough.
        return scores, not_a_softmax(scores, one_row_will_do=True, live=live)
    expected = "probabilities, as `from_logits` is False"
    probabilities, in_range = fractions(scores, live[:, :, None], "y_pred", expected)
    floor = tf.constant(_SMALLEST_PROBABILITY, scores.dtype)
    return tf.math.log(where(probabilities < floor, floor, probabilities)), in_range


def any_ragged(*values: Any) -> bool:
    return any(isinstance(value, tf.RaggedTensor) for value in values)


def padded(
    y_true: Any, y_pred: Any, sample_weight: Any
) -> Tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Dense targets, predictions [B, T, V] and weights [B, T], and the lengths [B].

    Any of the three may be ragged. Those that are must agree in their lengths.
    """
    given = {"y_pred": y_pred, "y_true": y_true, "sample_weight": sample_weight}
    (leader, lengths), *others = [
        (name, value.row_lengths()) for name, value in given.items() if any_ragged(value)
    ]
    for name, theirs in others:
        theirs = checks.require_leading_axes(theirs, lengths, 1, name, "ragged [B, (T)]")
        same = tf.reduce_all(tf.equal(tf.cast(theirs, lengths.dtype), lengths))
        expected = f"ragged with the lengths of `{leader}`"
        same = checks.asserted(same, name, expected, "lengths", theirs, "for", lengths)
        lengths *= tf.cast(same, lengths.dtype)

    y_pred = checks.require_rank(_dense(y_pred, "y_pred"), 3, "y_pred", "[B, T, V]")
    steps = tf.shape(y_pred)[1]
    weights = 1 if sample_weight is None else _dense(sample_weight, "sample_weight", steps)
    like = as_floats(y_pred[:, :, :0], "y_pred", compute_type(y_pred))
    live = tf.sequence_mask(lengths, steps, like.dtype)
    weights = tf.math.multiply_no_nan(broadcast_weights(weights, like, axes=2), live)
    return _dense(y_true, "y_true", steps), y_pred, weights, lengths


def _dense(value: Any, name: str, steps: Optional[tf.Tensor] = None) -> tf.Tensor:
    """A ragged `value` is padded to at least `steps`."""
    if not any_ragged(value):
        return as_tensor(value, name)
    dense = value.to_tensor()
    if value.ragged_rank > 1:  # Only the steps may differ in number, or zeros would become classes.
        widths = value.values.row_lengths()
        even = tf.reduce_all(tf.equal(widths, tf.reduce_max(widths)))
        expected = "ragged in its steps alone, with a last axis of one size"
        dense = checks.require(dense, even, name, expected, "sizes", widths)
    if steps is None:
        return dense
    missing = tf.maximum(steps - tf.shape(dense)[1], 0)
    result = tf.pad(dense, [[0, 0], [0, missing], *[[0, 0]] * (dense.shape.ndims - 2)])
    result.set_shape([None, None, *dense.shape.as_list()[2:]])
    return result
