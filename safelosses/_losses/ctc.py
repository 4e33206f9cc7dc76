"""Connectionist temporal classification: the likelihood of a label, over all its alignments."""

from typing import Any, Optional, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core import arguments, checks, targets
from safelosses._core.arguments import flag, optional_id, renamed
from safelosses._core.base import Weights
from safelosses._core.masks import Masking, mask_for_frames
from safelosses._core.public import function_of
from safelosses._core.settings import Setting
from safelosses._core.symbolic import entry_point
from safelosses._core.targets import IGNORE_HINT, Checked, zero_unless
from safelosses._core.tensors import as_numbers
from safelosses._core.terms import Terms
from safelosses._crf.chain import LiveFirst
from safelosses._losses.alignments import negative_log_likelihood
from safelosses._losses.steps import StepLoss, any_ragged, as_logits, padded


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
    ignore_class = Setting(None, optional_id, keyword_only=True)
    skip_unfit = Setting(False, flag, keyword_only=True)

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
        y_true: tf.Tensor,
        scores: tf.Tensor,
        weights: tf.Tensor,
        blank: int,
        from_logits: bool,
        ignore_class: Optional[int],
        skip_unfit: bool,
    ) -> Terms:
        is_frame = tf.not_equal(weights, 0)
        weights, even = _weight_of_each_sequence(weights)
        scores = _require_classes(scores, blank)
        blank %= tf.shape(scores)[2]
        labels, letters, known = _read_labels(y_true, scores, blank, ignore_class, weights)

        needed, frames = _frames_needed(labels, letters), _count(is_frame)
        can_fit = True if skip_unfit else _all_fit(needed, frames)
        weights = zero_unless(weights, needed <= frames)
        live = tf.not_equal(weights, 0)
        is_frame &= live[:, None]

        logits, as_claimed = as_logits(scores, is_frame, from_logits)
        letters = zero_unless(letters, live)
        losses = negative_log_likelihood(logits, is_frame, labels, letters, blank)
        count = tf.reduce_sum(tf.cast(live, weights.dtype))
        valid = even & known & can_fit & as_claimed
        return Terms(tf.math.multiply_no_nan(losses, weights), count, tf.reduce_sum(weights), valid)


@function_of(CTCLoss)
def ctc_loss(
    y_true: Any,
    y_pred: Any,
    blank: int = 0,
    from_logits: bool = True,
    *,
    weights: Any = None,
    ignore_class: Optional[int] = None,
    skip_unfit: bool = False,
) -> tf.Tensor:
    """The CTC loss, for reading a label from a longer sequence of frames, such as text in an image.

        mean over sequences of  -log(Σ over the paths that spell the label of their probability)

    A path has one class for each frame. It spells what is left once repeats are merged and blanks
    dropped. So a label needs a frame for each letter, and one more between equal neighbours.

    Paper: Graves, Fernández, Gomez and Schmidhuber, *Connectionist Temporal Classification:
    Labelling Unsegmented Sequence Data with Recurrent Neural Networks* (2006).
    <https://www.cs.toronto.edu/~graves/icml_2006.pdf>

    Args:
        y_true: class ids [B, L], padded with any negative id, or at either end with the blank. A
            blank between two letters is an error. They may be ragged or sparse. An empty label is
            spelt by blanks alone.
        y_pred: logits [B, T, V], of the letters and the blank.
        blank: the blank's class. -1 is the last, as in `ctc_batch_cost` of Keras 2.
        from_logits: False for probabilities. If True, it uses the logits behind a softmax that it
            can see, and raises for any other output of a softmax.
        weights: [B, T] of 0 and 1, to say which frames count; or [B], to scale the sequences.
        ignore_class: one more id that pads the labels, such as 99. It says nothing of the frames.
        skip_unfit: whether a sequence whose label cannot fit its frames is left out, as if its
            weight were 0. Otherwise it is an error.

    Returns:
        A scalar.

    Examples:
        >>> logits = [[[0.0, 2.0, 0.0], [2.0, 0.0, 0.0], [0.0, 0.0, 1.0]]]
        >>> float(safelosses.ctc_loss([[1, -1]], logits))
        1.6641
    """
    loss = CTCLoss(blank, from_logits, ignore_class=ignore_class, skip_unfit=skip_unfit)
    with renamed(sample_weight="weights"):
        return loss._as_function(y_true, y_pred, weights)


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
    is_column = getattr(y_true, "ndim", None) == 1 and not tf.is_tensor(y_true)  # Of pandas.
    if (is_column or isinstance(y_true, (list, tuple))) and all(map(_is_listed, y_true)):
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
    y_true: tf.Tensor,
    logits: tf.Tensor,
    blank: tf.Tensor,
    ignore_class: Optional[int],
    weights: tf.Tensor,
) -> Tuple[tf.Tensor, ...]:
    """Ids [B, L] with the letters first, their number [B], and whether they passed their checks."""
    layout = "class ids [B, L]"
    labels = checks.require_leading_axes(as_numbers(y_true, "y_true"), logits, 1, "y_true", layout)
    if any(size not in (1, None) for size in (checks.static_shape(labels) or [])[2:]):
        raise checks.shape_error("y_true", layout, labels)
    # The old training loop's placeholder may claim an axis too many, so the sizes are read late.
    sizes = tf.concat([tf.shape(labels), [1]], 0)
    labels = targets.widen(tf.reshape(labels, tf.maximum([sizes[0], sizes[1]], 0)))
    is_padding = (labels < 0) | tf.equal(weights, 0)[:, None]
    if ignore_class is not None:
        is_padding |= targets.ignored(labels[:, :, None], ignore_class)[:, :, 0]
    given = where(is_padding, tf.cast(blank, labels.dtype), labels)
    ids, known = targets.class_ids(given, tf.shape(logits)[2], "y_true", hint=IGNORE_HINT)
    is_letter = tf.not_equal(ids, blank)

    letters, so_far = _count(is_letter), tf.cumsum(tf.cast(is_letter, tf.int32), 1)
    is_lost = ~(is_letter | is_padding) & (so_far > 0) & (so_far < letters[:, None])
    expected = (
        "labels with no blank between two letters (if the letters are numbered from 0, give the "
        "model one class more, and pass `blank=-1`)"
    )
    received = "one that holds the blank,", blank
    whole = checks.asserted(~(tf.reduce_any(is_lost) & known), "y_true", expected, *received)
    return LiveFirst(is_letter).apply(ids), letters, known & whole


def _count(marks: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(marks, tf.int32), 1)


def _frames_needed(labels: tf.Tensor, letters: tf.Tensor) -> tf.Tensor:
    is_letter = tf.sequence_mask(letters, tf.shape(labels)[1])
    return letters + _count(tf.equal(labels[:, 1:], labels[:, :-1]) & is_letter[:, 1:])


def _all_fit(needed: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """Whether every label has the frames that it needs. It raises if not."""
    worst = tf.equal(needed - frames, tf.reduce_max(needed - frames))
    need, have = (tf.reduce_max(zero_unless(each, worst)) for each in (needed, frames))
    expected = (
        "labels that fit their frames, with a blank between equal letters (to leave out those "
        "that do not, pass `skip_unfit=True`)"
    )
    received = "a label that needs", need, "frames in a sequence of", have
    return checks.asserted(tf.reduce_all(needed <= frames), "y_true", expected, *received)
