"""The one verdict on a mask that a model lost: restore it, raise, or keep out.

`docs/masks.md` states the rules for users.
"""

import functools
from typing import Any, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._compat.reading.lost_masks import LostMask, lost_before_loss, scoring
from safelosses._compat.reading.mask_ways import Way
from safelosses._core import checks
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_floats
from safelosses._core.terms import broadcast_weights

# A Keras mask or None, and whether the check for a lost one has passed.
Masking = Tuple[Optional[tf.Tensor], checks.Valid]


class Verdict(NamedTuple):
    """It has one of the two, shaped [B, T] as the steps."""

    restored: Optional[tf.Tensor]  # The mask. It marks no padding in a batch that leaves a doubt.
    evident: Optional[tf.Tensor]  # The steps that the batch shows to be padding.


def verdict(
    lost: LostMask,
    steps: tf.Tensor,
    targets: Any = None,
    restores: Optional[Way] = Way.KEPT,
    zeros_are_free: bool = False,
) -> Verdict:
    """What follows from `lost` for `steps` [B, T, ...].

    Args:
        lost: what was found.
        steps: only its shape is read.
        targets: [B, T, ...], if each step has one.
        restores: the least certain way along which the caller takes a mask, if it takes any.
        zeros_are_free: whether a target vector of zeros adds nothing to the loss.
    """
    restoring = restores is not None and lost.way <= restores
    in_doubt = lost.several_inputs or lost.way is Way.GUESSED
    # Where masks meet, a step is padding only if all say so.
    groups = [[mask] for mask in lost.masks] if lost.rivals else [lost.masks]
    found = []
    for padding in (_padding_of_all(masks, steps) for masks in groups):
        convinces = _at_one_end(padding) if in_doubt else tf.constant(True)
        if targets is None:  # Then only the mask of a model's one input is evidence.
            convinces &= restoring or not lost.several_inputs
            if lost.several_inputs:  # A sequence with no step at all may only lack a feature.
                convinces &= ~tf.reduce_any(tf.reduce_all(padding, 1))
                for ids in lost.unmasked_ids:
                    convinces &= ~_may_hold_words(ids, padding)
        elif in_doubt or not restoring:
            is_shared, target = _shared_target(targets, padding)
            convinces &= is_shared
            if not restoring:  # A single step shares its target with itself.
                convinces &= tf.reduce_any(_count_by_sequence(padding) > 1)
            if zeros_are_free and not restoring:
                convinces &= (tf.size(target) < 2) | tf.reduce_any(tf.not_equal(target, 0))
        found.append(padding & convinces)
    padding = functools.reduce(tf.logical_or, found)
    return Verdict(~padding, None) if restoring else Verdict(None, padding)


def restored(lost: Optional[LostMask], steps: tf.Tensor, mask: Any, restores: Way) -> Any:
    """`mask`, less the steps that the verdict takes for padding, where there are no targets."""
    if lost is None or lost.way > restores:
        return mask
    return _both(verdict(lost, steps, restores=restores).restored, mask)


def mask_for(
    loss: Any, mask: Any, y_true: Any, y_pred: Any, weights: Optional[tf.Tensor], steps: Any = None
) -> Masking:
    """The mask for a loss with a target at each step, or else a check that no padding counts.

    `steps` has the leading axes of `y_pred`, for a loss that must not have `y_pred` computed.
    """
    lost, steps = lost_before_loss(y_pred, mask is not None), y_pred if steps is None else steps
    if lost is None:
        return mask, True
    if lost.way is Way.KEPT and marks_padding(loss, weights):
        # The user counts steps by the targets, which may go on after the input, as END does.
        padding = verdict(lost, steps, y_true, restores=None).evident
        return _both(tf.logical_not(padding), mask), True
    if lost.way is Way.KEPT:
        return _both(verdict(lost, steps, y_true).restored, mask), True
    # Whoever gets a value for each step or sequence may well leave the padding out afterwards.
    if mask is not None or marks_padding(loss, weights) or not loss._gives_scalar:
        return mask, True
    has_softmax = hasattr(loss, "over_steps") or "Softmax" in loss._looks_behind
    evident = verdict(lost, steps, y_true, zeros_are_free=has_softmax).evident
    if not has_softmax:  # Where the predictions are all 0, the program has cleared them itself.
        evident &= tf.reduce_any(tf.not_equal(y_pred, tf.zeros([], y_pred.dtype)), -1)
    return None, no_padding_counts(loss, lost, evident, weights, hasattr(loss, "ignore_class"))


def mask_for_frames(loss: Any, mask: Any, y_pred: Any, weights: Optional[tf.Tensor]) -> Masking:
    """The same for CTC, whose padded frames must not count even if a layer changes their number."""
    lost = lost_before_loss(y_pred, mask is not None)
    found = restored(lost, y_pred, mask, Way.KEPT)
    if lost is None or mask is not None or _by_step(weights):
        return found, True
    frames = lost.masks[0]
    evident = verdict(lost, frames, restores=None).evident
    if found is not None:
        evident &= tf.not_equal(tf.shape(frames)[1], tf.shape(y_pred)[1])
    return found, no_padding_counts(loss, lost, evident, weights)


def marks_padding(loss: Any, weights: Optional[tf.Tensor]) -> bool:
    """Whether the user has said which steps count, by `ignore_class` or by weights [B, T]."""
    return _by_step(weights) or getattr(loss, "ignore_class", None) is not None


def no_padding_counts(
    loss: Any, lost: LostMask, evident: Any, weights: Optional[tf.Tensor], ignores: bool = False
) -> checks.Valid:
    """Whether all `evident` padding has a weight of 0. It raises if not, unless in a metric.

    `ignores` says whether `ignore_class` would mark those steps.
    """
    if scoring():
        return True
    if weights is not None:
        evident &= tf.not_equal(broadcast_weights(weights, tf.cast(evident, weights.dtype)), 0)
    count = tf.reduce_sum(tf.cast(evident, tf.float32))
    advice = "Pass the id of the padding as `ignore_class`, or give" if ignores else "Give"
    expected = (
        f"masked, but {lost.culprit} drops the mask, so {type(loss).__name__} would train on "
        f"padding. {advice} its steps a `sample_weight` of 0. No padding may count"
    )
    return checks.asserted(tf.equal(count, 0), "y_pred", expected, count, "steps of it")


def _by_step(weights: Optional[tf.Tensor]) -> bool:
    sizes = [] if weights is None else checks.static_shape(weights)
    return sizes is None or sizes[1:2] not in ([], [1])


def _both(found: Any, mask: Any) -> Any:
    """`mask` is the one that Keras handed over, if any."""
    if mask is None:
        return found
    same_axes = isinstance(mask, tf.Tensor) and mask.shape.ndims == found.shape.ndims
    return found & tf.cast(mask, tf.bool) if same_axes else mask


def _padding_of_all(masks: Any, steps: tf.Tensor) -> tf.Tensor:
    """[B, T]: what all these masks call padding. One with other sizes has no say."""
    axes = masks[0].shape.ndims
    want = tf.shape(steps)[:axes]
    live, some_fit = tf.zeros(want, tf.bool), tf.constant(False)
    for mask in masks:
        resized, fits = _resized(tf.cast(mask, tf.int32), want)
        live, some_fit = live | (fits & (resized > 0)), some_fit | fits
    padding = some_fit & ~live
    padding.set_shape(steps.shape[:axes])
    return padding


def _resized(values: tf.Tensor, shape: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """`values` cut or padded to `shape`, and whether they had it already."""
    have = tf.shape(values)
    missing = tf.stack([tf.zeros_like(shape), tf.maximum(shape - have, 0)], 1)
    resized = tf.slice(tf.pad(values, missing), [0] * values.shape.ndims, shape)
    return resized, tf.reduce_all(tf.equal(have, shape))


def _may_hold_words(ids: tf.Tensor, padding: tf.Tensor) -> tf.Tensor:
    """Whether `ids` [B, T] may be those of real words at the steps of `padding`."""
    ids, fits = _resized(tf.cast(ids, tf.float32), tf.shape(padding))
    is_shared, filler = _shared_target(ids, padding)
    is_repeated = tf.reduce_sum(_count_by_sequence(padding)) > 1
    is_filler = is_shared & (is_repeated | tf.reduce_all(tf.equal(filler, 0)))
    # Positions, or an id for each whole sequence, say nothing of its end.
    rise = ids[:, 1:] - ids[:, :-1]
    is_regular = tf.reduce_all(tf.equal(rise, 1)) | tf.reduce_all(tf.equal(rise, 0))
    return fits & ~is_filler & ~is_regular


def _at_one_end(padding: tf.Tensor) -> tf.Tensor:
    changes = tf.not_equal(padding[:, 1:], padding[:, :-1])
    return tf.reduce_all(tf.reduce_sum(tf.cast(changes, tf.int32), 1) <= 1)


def _count_by_sequence(padding: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(padding, tf.int32), list(range(1, padding.shape.ndims)))


def _shared_target(targets: Any, padding: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """Whether all steps of `padding` have one target, and the first of those targets, flat."""
    targets = tf.stop_gradient(as_floats(targets, "y_true", tf.float32))
    count, axes = tf.size(padding), padding.shape.ndims
    sizes = tf.concat([tf.shape(targets), [-1] * axes], 0)[:axes]
    one_for_each_step = tf.reduce_all(tf.equal(sizes, tf.shape(padding)))

    width = tf.size(targets) // tf.maximum(count, 1)
    rows = tf.reshape(tf.reshape(targets, [-1])[: count * width], [count, width])
    rows = where(tf.math.is_finite(rows), rows, tf.float32.max)  # NaN may be what pads them.
    padded = tf.reshape(padding, [count, 1])
    first = padded & tf.equal(tf.cumsum(tf.cast(padded, tf.int32)), 1)
    target = tf.reduce_sum(zero_unless(rows, first), 0)
    return one_for_each_step & tf.reduce_all(tf.equal(rows, target) | ~padded), target
