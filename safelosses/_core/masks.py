"""Keeps a loss from training on samples or steps whose mask or weights it never got."""

from typing import Any, Optional, Tuple

import tensorflow as tf

from safelosses._compat.reading.lost_masks import LostMask, lost_before_loss, with_its_padding
from safelosses._core import checks
from safelosses._core.terms import broadcast_weights

# A Keras mask or None, and whether the check for a lost one has passed.
Masking = Tuple[Optional[tf.Tensor], checks.Valid]


def mask_for(
    loss: Any, mask: Any, y_true: Any, y_pred: Any, weights: Optional[tf.Tensor], steps: Any = None
) -> Masking:
    """The mask that Keras once passed on to `y_pred`, or else a check that none is missed.

    `steps` has the leading axes of `y_pred`, for a loss that must not have `y_pred` computed.
    """
    if mask is not None:
        return with_its_padding(mask, y_pred), True
    lost, steps = lost_before_loss(y_pred), y_pred if steps is None else steps
    if lost is None:
        return None, True
    if lost.certain and lost.dropper is None:
        return lost.on_steps_of(steps), True
    if marks_padding(loss, weights):
        return None, True
    return None, no_padding_counts(loss, lost, steps, weights)


def mask_for_frames(loss: Any, mask: Any, y_pred: Any, weights: Optional[tf.Tensor]) -> Masking:
    """Padded frames must not count even behind a layer that changes their number."""
    mask = with_its_padding(mask, y_pred)
    lost = lost_before_loss(y_pred) if mask is None else None
    if lost is None:
        return mask, True
    recovered = lost.on_steps_of(y_pred) if lost.certain and lost.dropper is None else None
    if marks_padding(loss, weights):
        return recovered, True
    same_frames = tf.equal(tf.shape(lost.mask)[1], tf.shape(y_pred)[1])
    unmasked = tf.cast(~same_frames if recovered is not None else True, tf.float32)
    counts = unmasked if weights is None else unmasked * tf.cast(weights, tf.float32)
    return recovered, no_padding_counts(loss, lost, lost.mask, counts)


def marks_padding(loss: Any, weights: Optional[tf.Tensor]) -> bool:
    """Whether the user has said which steps count, by `ignore_class` or by weights [B, T]."""
    sizes = [] if weights is None else checks.static_shape(weights)
    by_step = sizes is None or sizes[1:2] not in ([], [1])
    return by_step or getattr(loss, "ignore_class", None) is not None


def no_padding_counts(
    loss: Any, lost: LostMask, steps: tf.Tensor, weights: Optional[tf.Tensor]
) -> checks.Valid:
    """Whether every step that the lost mask calls padding has a weight of 0. It raises if not.

    `steps` is shaped as the output, [B, T, ...].
    """
    padding = ~lost.on_steps_of(steps)
    if weights is not None:
        weights = broadcast_weights(weights, tf.cast(padding, weights.dtype))
        padding &= tf.not_equal(weights, 0)
    count = tf.reduce_sum(tf.cast(padding, tf.float32))
    place = f"the layer {lost.dropper!r}" if lost.dropper else "a layer or an op of the model"
    ignore = "Pass the id of the padding as `ignore_class`, or give"
    expected = (
        f"masked, but {place} drops the mask, so {type(loss).__name__} would train on padding. "
        f"{ignore if hasattr(loss, 'ignore_class') else 'Give'} its steps a `sample_weight` of 0. "
        "No padding may count"
    )
    return checks.asserted(tf.equal(count, 0), "y_pred", expected, count, "steps of it")
