"""Connectionist temporal classification: the likelihood of a label, over all its alignments."""

from typing import Any, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.ops import CTC_OP_HAS_FLOAT64, compiling_with_xla, where
from safelosses._core import arguments, checks, targets
from safelosses._core.arguments import flag, renamed
from safelosses._core.base import Weights
from safelosses._core.masks import Masking, mask_for_frames
from safelosses._core.public import function_of
from safelosses._core.settings import Setting
from safelosses._core.symbolic import entry_point
from safelosses._core.targets import Checked, zero_unless
from safelosses._core.tensors import as_numbers
from safelosses._core.terms import Terms
from safelosses._losses.steps import StepLoss, any_ragged, as_logits, padded
from safelosses._pairs.batch import at_least_one_row

_IMPOSSIBLE = -1e30  # Stands for a logarithm of 0, whose gradient would be NaN.


def _read_blank(name: str, value: Any) -> int:
    return arguments.count(name, value, low=-1)


class CTCLoss(StepLoss):
    """`CTCLoss` is `ctc_loss` as a Keras loss.

    A Keras mask, or weights [B, T] of 0 and 1, say which frames count. Weights [B] scale the
    sequences. A sequence with no frame that counts is left out of the mean.

    Examples:
        >>> logits = [[[0.0, 2.0, 0.0], [2.0, 0.0, 0.0], [0.0, 0.0, 1.0]]]
        >>> float(safelosses.CTCLoss()([[1, -1]], logits, sample_weight=[[1, 0, 0]]))
        0.2395
    """

    blank = Setting(0, _read_blank)
    from_logits = Setting(True, flag)

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        """As any loss. The frames may be ragged too."""
        if any_ragged(y_pred, sample_weight):
            _, y_pred, sample_weight, _ = padded([], y_pred, sample_weight)
        return super().__call__(y_true, y_pred, sample_weight)

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        return mask_for_frames(self, mask, y_pred, weights)

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        return super()._evaluate(_dense_labels(y_true), y_pred, weights, reduction, **settings)

    @staticmethod
    def over_steps(
        y_true: tf.Tensor, scores: tf.Tensor, weights: tf.Tensor, blank: int, from_logits: bool
    ) -> Terms:
        is_frame = tf.not_equal(weights, 0)
        weights, even = _weight_of_each_sequence(weights)
        live = tf.not_equal(weights, 0)
        logits, as_claimed = as_logits(scores, is_frame, from_logits)
        logits = _require_classes(logits, blank)
        blank %= tf.shape(logits)[2]

        labels, is_letter, known = _read_labels(y_true, logits, blank, live)
        labels, letters = _first(labels, is_letter)
        logits, frames = _first(logits, is_frame)
        can_fit = _fits(labels, letters, frames)
        letters *= tf.cast(can_fit, tf.int32)  # Where XLA drops that check, no op must see them.

        losses = _negative_log_likelihood(logits, frames, labels, letters, blank)
        count = tf.reduce_sum(tf.cast(live, weights.dtype))
        valid = even & known & can_fit & as_claimed
        return Terms(tf.math.multiply_no_nan(losses, weights), count, tf.reduce_sum(weights), valid)


@function_of(CTCLoss)
def ctc_loss(
    y_true: Any, y_pred: Any, blank: int = 0, from_logits: bool = True, *, weights: Any = None
) -> tf.Tensor:
    """The CTC loss, for reading a label from a longer sequence of frames, such as text in an image.

        mean over sequences of  -log(Σ over the paths that spell the label of their probability)

    A path has one class for each frame. It spells what is left once repeats are merged and blanks
    dropped. So a label needs a frame for each letter, and one more between equal neighbours. One
    that cannot fit is an error.

    Paper: Graves, Fernández, Gomez and Schmidhuber, *Connectionist Temporal Classification:
    Labelling Unsegmented Sequence Data with Recurrent Neural Networks* (2006).
    <https://www.cs.toronto.edu/~graves/icml_2006.pdf>

    Args:
        y_true: class ids [B, L], padded with the blank or with any negative id. They may be ragged
            or sparse. An empty label is spelt by blanks alone.
        y_pred: logits [B, T, V], of the letters and the blank.
        blank: the blank's class. -1 is the last, as in `ctc_batch_cost` of Keras 2.
        from_logits: False for probabilities. If True, it uses the logits behind a softmax that it
            can see, and raises for any other output of a softmax.
        weights: [B, T] of 0 and 1, to say which frames count; or [B], to scale the sequences.

    Returns:
        A scalar.

    Examples:
        >>> logits = [[[0.0, 2.0, 0.0], [2.0, 0.0, 0.0], [0.0, 0.0, 1.0]]]
        >>> float(safelosses.ctc_loss([[1, -1]], logits))
        1.6641
    """
    with renamed(sample_weight="weights"):
        return CTCLoss(blank, from_logits)._as_function(y_true, y_pred, weights)


def _require_classes(logits: tf.Tensor, blank: int) -> tf.Tensor:
    expected, highest = f"scores of two classes or more, with the blank {blank}", max(blank, 1)
    if checks.last_size(logits) is None:
        shape = tf.shape(logits)
        return checks.require(logits, shape[2] > highest, "y_pred", expected, "shape", shape)
    if logits.shape.as_list()[2] <= highest:
        raise checks.shape_error("y_pred", expected, logits)
    return logits


def _is_listed(label: Any) -> bool:
    return isinstance(label, (list, tuple)) or (isinstance(label, np.ndarray) and label.ndim == 1)


def _dense_labels(y_true: Any) -> Any:
    if isinstance(y_true, tf.SparseTensor):
        return tf.sparse.to_dense(tf.sparse.reorder(tf.cast(y_true, tf.float64)), -1.0)
    if isinstance(y_true, (list, tuple)) and all(map(_is_listed, y_true)):
        longest = max(map(len, y_true), default=0)
        return [[*label, *[-1] * (longest - len(label))] for label in y_true]
    return tf.cast(y_true, tf.float64).to_tensor(-1.0) if any_ragged(y_true) else y_true


def _weight_of_each_sequence(weights: tf.Tensor) -> Checked:
    """[B], from weights [B, T] that must be the same in all the frames that count."""
    first = tf.cumsum(tf.cast(tf.not_equal(weights, 0), weights.dtype), 1) <= 1
    by_sequence = tf.reduce_sum(zero_unless(weights, first), 1)
    even = tf.equal(weights, 0) | tf.equal(weights, by_sequence[:, None])
    expected = "[B], or a mask [B, T] of 0 and 1, as CTC weighs only whole sequences"
    return by_sequence, checks.all_valid(weights, even, "sample_weight", expected)


def _read_labels(
    y_true: tf.Tensor, logits: tf.Tensor, blank: tf.Tensor, live: tf.Tensor
) -> Tuple[tf.Tensor, ...]:
    """Ids [B, L], which of them are letters, and whether all those name a class."""
    layout = "class ids [B, L]"
    labels = checks.require_leading_axes(as_numbers(y_true, "y_true"), logits, 1, "y_true", layout)
    if any(size not in (1, None) for size in (checks.static_shape(labels) or [])[2:]):
        raise checks.shape_error("y_true", layout, labels)
    # The old training loop's placeholder may claim an axis too many, so the sizes are read late.
    sizes = tf.concat([tf.shape(labels), [1]], 0)
    labels = targets.widen(tf.reshape(labels, tf.maximum([sizes[0], sizes[1]], 0)))
    is_padding = (labels < 0) | ~live[:, None]
    given = where(is_padding, tf.cast(blank, labels.dtype), labels)
    ids, known = targets.class_ids(given, tf.shape(logits)[2], "y_true")
    return ids, tf.not_equal(ids, blank), known


def _first(values: tf.Tensor, kept: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """`values` [B, T, ...] with the `kept` steps first and then zeros, and their number [B]."""
    size, steps, is_kept = tf.shape(kept)[0], tf.shape(kept)[1], tf.cast(kept, tf.int32)
    places = tf.range(size)[:, None] * steps + tf.cumsum(is_kept, 1) - 1
    moved = tf.math.unsorted_segment_sum(values, where(kept, places, -1), size * steps)
    return tf.reshape(moved, tf.shape(values)), tf.reduce_sum(is_kept, 1)


def _fits(labels: tf.Tensor, letters: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """Whether every label has the frames that it needs. It raises if not."""
    is_letter = tf.sequence_mask(letters, tf.shape(labels)[1])
    repeats = tf.equal(labels[:, 1:], labels[:, :-1]) & is_letter[:, 1:]
    needed = letters + tf.reduce_sum(tf.cast(repeats, tf.int32), 1)
    worst = tf.equal(needed - frames, tf.reduce_max(needed - frames))
    need, have = (tf.reduce_max(zero_unless(each, worst)) for each in (needed, frames))
    expected = "labels that fit their frames, with a blank between equal letters"
    received = "a label that needs", need, "frames in a sequence of", have
    return checks.asserted(tf.reduce_all(needed <= frames), "y_true", expected, *received)


def _negative_log_likelihood(
    logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, letters: tf.Tensor, blank: tf.Tensor
) -> tf.Tensor:
    """[B], from sequences whose frames and letters come first."""
    size, lowest = tf.shape(logits)[0], tf.constant(_IMPOSSIBLE / 1e6, logits.dtype)
    logits = tf.nn.log_softmax(where(logits < lowest, lowest, logits))
    logits, one_or_nan = checks.set_nan_aside(at_least_one_row(logits))  # The op may hide NaN.
    labels = tf.pad(labels, [[0, 0], [0, 1]])
    frames, labels, letters = map(at_least_one_row, (frames, labels, letters))
    run = _by_op if CTC_OP_HAS_FLOAT64 and not compiling_with_xla() else _by_recursion
    return run(logits, frames, labels, letters, blank)[:size] * one_or_nan


def _by_op(logs: tf.Tensor, frames: Any, labels: Any, letters: Any, blank: Any) -> tf.Tensor:
    """TensorFlow's op for sparse labels, which XLA cannot compile. It takes the blank last."""
    is_frame = tf.sequence_mask(frames, tf.shape(logs)[1])
    of_blanks = -tf.reduce_sum(zero_unless(logs[:, :, blank], is_frame), 1)
    parts = logs[:, :, :blank], logs[:, :, blank + 1 :], logs[:, :, blank : blank + 1]
    wide = tf.cast(tf.concat(parts, 2), tf.float64)
    # It takes probabilities, and gives no finite loss if one is 0. The gradient passes this floor.
    wide = tf.maximum(tf.stop_gradient(wide), -700) + (wide - tf.stop_gradient(wide))
    # It refuses an empty label or sequence, so those get one letter or frame, whose loss is unused.
    places = where(tf.sequence_mask(tf.maximum(letters, 1), tf.shape(labels)[1]))
    ids = tf.gather_nd(labels - tf.cast(labels > blank, tf.int32), places)
    sparse = tf.SparseTensor(places, ids, tf.shape(labels, out_type=tf.int64))
    losses = tf.compat.v1.nn.ctc_loss(sparse, wide, tf.maximum(frames, 1), time_major=False)
    return where(letters > 0, tf.cast(losses, logs.dtype), of_blanks)


def _by_recursion(logs: tf.Tensor, frames: Any, labels: Any, letters: Any, blank: Any) -> tf.Tensor:
    """The paper's forward pass, over the states "blank, letter, blank, ..., blank".

    TensorFlow's op for dense labels would compile, but it caps the loss of a long label near 706.
    """
    size, impossible = tf.shape(labels)[0], tf.constant(_IMPOSSIBLE, logs.dtype)
    states = tf.reshape(tf.stack([tf.zeros_like(labels) + blank, labels], 2), [size, -1])  # [B, S]
    may_skip_blank = tf.not_equal(states, tf.pad(states, [[0, 0], [2, 0]])[:, :-2])
    places = tf.stack([tf.zeros_like(states) + tf.range(size)[:, None], states], 2)
    emissions = tf.transpose(tf.gather_nd(tf.transpose(logs, [0, 2, 1]), places), [2, 0, 1])

    def advance(before: tf.Tensor, frame: Any) -> tf.Tensor:
        emission, counts = frame
        moved = tf.pad(before, [[0, 0], [2, 0]], constant_values=impossible)
        ways = tf.stack([before, moved[:, 1:-1], where(may_skip_blank, moved[:, :-2], impossible)])
        after = where(counts[:, None], tf.reduce_logsumexp(ways, 0) + emission, before)
        after.set_shape(before.shape)
        return after

    start = tf.one_hot(tf.zeros_like(frames), tf.shape(states)[1], 0 * impossible, impossible)
    is_frame = tf.transpose(tf.sequence_mask(frames, tf.shape(logs)[1]))
    last = tf.foldl(advance, (emissions, is_frame), start)
    to_go = 2 * letters[:, None] - tf.range(tf.shape(states)[1])
    return -tf.reduce_logsumexp(where((to_go >= 0) & (to_go <= 1), last, impossible), 1)
