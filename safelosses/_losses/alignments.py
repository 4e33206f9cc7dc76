"""The sum over all the paths that spell a label, by the forward-backward algorithm of CTC.

A path moves through the states "blank, letter, blank, ..., blank". Inside, the frames come first
and the batch last, so that each step of the loop works on whole rows.
"""

from typing import Any, Tuple

import tensorflow as tf

from safelosses._compat.ops import (
    faster_gradient,
    hidden_from_tapes,
    shown_to_tapes,
    take,
    where,
)
from safelosses._core.scan import scan
from safelosses._core.targets import zero_rows_unless, zero_unless
from safelosses._crf.chain import LiveFirst

_IMPOSSIBLE = -1e30  # Stands for a logarithm of 0, whose gradient would be NaN.
_LOWEST_SCORE = _IMPOSSIBLE / 1e6  # So that a path of such frames is still possible.
# On long or sharp input, each probability is the small difference of huge sums.
_SUMS_TYPE = tf.float64


def negative_log_likelihood(
    logits: tf.Tensor, is_frame: tf.Tensor, labels: tf.Tensor, letters: tf.Tensor, blank: tf.Tensor
) -> tf.Tensor:
    """[B], from logits [B, T, V], the frames that count [B, T], and labels [B, L] that fit them.

    `letters` [B] is the length of each label.
    """
    size, steps, classes = (tf.shape(logits)[axis] for axis in range(3))
    labels = tf.pad(labels, [[0, 0], [0, 1]])  # So that no state of the loop is empty.
    symbols = tf.concat([tf.zeros_like(labels[:, :1]) + blank, labels], 1)  # [B, 1 + L]
    columns = tf.reshape(tf.tile(symbols, [1, steps]), [size * steps, tf.shape(symbols)[1]])
    order = LiveFirst(is_frame)

    def sums(scores: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        scores = order.apply(tf.reshape(scores, [size, steps, tf.shape(symbols)[1]]))
        scores, counts = tf.transpose(scores, [1, 2, 0]), tf.transpose(order.live)[:, None]
        log_sum, shares = _sum_over_paths(scores, counts, tf.transpose(labels), letters)
        return log_sum, order.undo(tf.transpose(shares, [2, 0, 1]))

    @faster_gradient
    def loss(logits: tf.Tensor) -> Any:
        by_frame = tf.reshape(logits, [size * steps, classes])
        cleared = zero_rows_unless(by_frame, tf.reshape(is_frame, [-1]))
        peak = tf.stop_gradient(tf.reduce_max(cleared, 1, keepdims=True))
        odds = tf.exp(cleared - peak)
        total = tf.reshape(tf.reduce_sum(odds, 1), [size, steps])
        scores = take(by_frame, columns) - peak
        with hidden_from_tapes():
            of_label, shares = sums(scores)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            """Each class's probability, less its share of the paths that spell the label."""
            (used,) = shown_to_tapes([shares], lambda scores: sums(scores)[1:], scores)
            used = _by_class(used * upstream[:, None, None], symbols, classes)
            scale = tf.reshape(zero_unless(upstream[:, None] / total, is_frame), [-1, 1])
            return tf.reshape(odds * scale, tf.shape(logits)) - used

        of_all = tf.reduce_sum(zero_unless(tf.math.log(tf.cast(total, _SUMS_TYPE)), is_frame), 1)
        return tf.cast(of_all - of_label, logits.dtype), gradient

    return loss(logits)


def _by_class(shares: tf.Tensor, symbols: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """[B, T, V], from `shares` [B, T, S] of the `symbols` [B, S].

    It places all the frames of a symbol at once, as a scatter takes its time for each index.
    """
    size, steps = tf.shape(shares)[0], tf.shape(shares)[1]
    rows = tf.range(size)[:, None] * classes + symbols
    placed = tf.math.unsorted_segment_sum(tf.transpose(shares, [0, 2, 1]), rows, size * classes)
    return tf.transpose(tf.reshape(placed, [size, classes, steps]), [0, 2, 1])


def _sum_over_paths(
    scores: tf.Tensor, counts: tf.Tensor, labels: tf.Tensor, letters: tf.Tensor
) -> Tuple[tf.Tensor, tf.Tensor]:
    """The logarithm [B] of the sum of exp(each path's score), and its gradient for `scores`.

    Those are [T, 1 + L, B]: of the blank, and then of each letter of `labels` [L, B]. The frames
    that count come first in `counts` [T, 1, B].
    """
    dtype, length, size = scores.dtype, tf.shape(labels)[0], tf.shape(labels)[1]
    lowest, impossible = tf.constant(_LOWEST_SCORE, dtype), tf.constant(_IMPOSSIBLE, dtype)
    # Padding is a blank for certain. One more frame of it brings every path to the last blank.
    padding = tf.one_hot(tf.zeros_like(letters), length + 1, 0 * impossible, impossible, axis=0)
    scores = where(counts, where(scores < lowest, lowest, scores), padding)
    scores = tf.cast(tf.concat([scores, padding[None]], 0), _SUMS_TYPE)
    of_blank, of_letters = scores[:, :1], scores[:, 1:]

    # The backward pass is the forward pass of the mirrored problem, so one loop runs both.
    def and_mirrored(values: tf.Tensor, axes: Any) -> tf.Tensor:
        return tf.concat([values, tf.reverse(values, axes)], -1)

    both_labels = and_mirrored(labels, [0])
    before, after = (tf.pad(both_labels, [rows, [0, 0]]) for rows in ([1, 0], [0, 1]))
    # Each blank lies between those two letters. A path may skip it, unless they are equal.
    skipping = tf.cast(tf.equal(before, after), _SUMS_TYPE) * _IMPOSSIBLE
    first_blank = tf.concat([tf.zeros_like(letters), length - letters], 0)
    start = tf.one_hot(first_blank, length + 1, 0 * impossible, impossible, axis=0)
    start = tf.cast(start, _SUMS_TYPE)
    nowhere = tf.zeros_like(start) + _IMPOSSIBLE
    no_letter = nowhere[:1]

    def advance(at_blank: Any, at_letter: Any, of_blank: Any, of_letters: Any) -> Any:
        to_blank = _log_add(at_blank, tf.concat([no_letter, at_letter], 0), dtype)
        from_before = tf.maximum(to_blank + skipping, at_blank)  # It is faster than `where`.
        to_letter = _log_add(at_letter, from_before[:-1], dtype)
        return [to_blank + of_blank, to_letter + of_letters], [to_letter]

    emissions = [and_mirrored(of_blank, [0]), and_mirrored(of_letters, [0, 1])]
    (at_blank, _), (arriving,) = scan(advance, [start, nowhere[1:]], emissions, [_SUMS_TYPE])
    log_sum = tf.gather_nd(at_blank, tf.stack([letters, tf.range(size)], 1))

    from_start, from_end = tf.split(arriving.stack(), 2, 2)
    through = from_start + of_letters + tf.reverse(from_end, [0, 1]) - log_sum
    shares = tf.exp(tf.minimum(tf.cast(through[:-1], dtype), 0))
    blanks = tf.cast(counts, dtype) - tf.reduce_sum(shares, 1, keepdims=True)
    return log_sum, tf.concat([blanks, shares], 1)


def _log_add(a: tf.Tensor, b: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`log(exp(a) + exp(b))`. What it adds to the higher is below 1, so `dtype` serves for that."""
    # At a tie, each gives the gradient to its first argument, so their orders must differ.
    higher, lower = tf.maximum(a, b), tf.minimum(b, a)
    return higher + tf.cast(tf.nn.softplus(tf.cast(lower - higher, dtype)), higher.dtype)
