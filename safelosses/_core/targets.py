"""Reads targets in every layout and type that users and hosts bring."""

from typing import Any, Callable, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core import checks
from safelosses._core.tensors import as_numbers, as_tensor, with_rank_of

# The id from which on a float type no longer holds every whole number.
_EXACT_UP_TO = {tf.bfloat16: 2**8, tf.float16: 2**11, tf.float32: 2**24}

# How far past 0 or 1 a target or a probability may stray, as it does when a mask is resized.
ROUNDING = 1e-5
_SUM_ROUNDING = 0.01  # How far from 1 a vector of half-precision labels may sum.

IGNORE_HINT = " (to skip an id, such as that of padding, pass `ignore_class` to the class)"

# Values that are safe to compute with, and whether they passed their check.
Checked = Tuple[tf.Tensor, tf.Tensor]


def as_vectors(y_true: Any, y_pred: tf.Tensor, name: str, expected: str) -> tf.Tensor:
    """The targets with one last axis after the leading axes of `y_pred`: [..., 1] for ids.

    The old training loop feeds [B, T] ids to a placeholder that claims rank 3, so the width
    comes from the run-time size and never from a shape that is not fully known.
    """
    targets = as_tensor(y_true, name)
    axes = y_pred.shape.ndims - 1
    shape = checks.static_shape(targets)
    width = None
    if shape is not None:
        if len(shape) < axes or any(size not in (1, None) for size in shape[axes + 1 :]):
            raise checks.shape_error(name, expected, targets)
        width = shape[axes] if len(shape) > axes else 1
    targets = checks.require_leading_axes(targets, y_pred, axes, name, expected)

    leading = tf.shape(y_pred)[:axes]
    last = width
    if last is None:
        count, claimed = tf.reduce_prod(leading), tf.concat([tf.shape(targets), [1]], 0)[axes]
        last = where(count > 0, tf.size(targets) // tf.maximum(count, 1), tf.maximum(claimed, 1))
    vectors = tf.reshape(targets, tf.concat([leading, [last]], 0))
    vectors.set_shape([*y_pred.shape.as_list()[:axes], width])
    return vectors


def by_layout(vectors: tf.Tensor, if_ids: Callable[[], Any], if_vectors: Callable[[], Any]) -> Any:
    """Runs the branch that suits the result of `as_vectors`.

    If the width is unknown both are traced, and XLA compiles both: each must accept any width.
    """
    width = checks.last_size(vectors)
    if width is None:
        return tf.cond(tf.equal(tf.shape(vectors)[-1], 1), if_ids, if_vectors)
    return if_ids() if width == 1 else if_vectors()


def require_ids_or_classes(
    vectors: tf.Tensor, y_pred: tf.Tensor, name: str, expected: str
) -> tf.Tensor:
    """The result of `as_vectors`, which must hold one id a sample or one entry a class."""
    expected = f"{expected} to match predictions of shape {checks.static_shape(y_pred)}"
    width, classes = checks.last_size(vectors), checks.last_size(y_pred)
    if width == 1 or (width == classes and width is not None):
        return vectors
    if width is not None and classes is not None:
        raise checks.shape_error(name, expected, vectors)
    width = tf.shape(vectors)[-1]
    fits = tf.equal(width, 1) | tf.equal(width, tf.shape(y_pred)[-1])
    return checks.require(vectors, fits, name, expected, tf.shape(vectors))


def as_class_vectors(
    y_true: Any,
    y_pred: tf.Tensor,
    live: Optional[tf.Tensor],
    name: str = "y_true",
    hint: str = "",
    any_range: bool = False,
) -> Checked:
    """Targets from 0 to 1 for each class of `y_pred` [..., C]. Class ids become one-hot.

    `live` is None, or [..., 1] and false in the samples that may hold anything. With `any_range`,
    targets that are no ids may be any number.
    """
    layouts = "class ids, or vectors with an entry for each class,"
    vectors = checks.require_broadcast(with_rank_of(as_numbers(y_true, name), y_pred), y_pred, name)
    if checks.last_size(y_pred) != 1:
        vectors = require_ids_or_classes(vectors, y_pred, name, layouts)
    elif checks.last_size(vectors) not in (1, None):
        raise checks.shape_error(name, "one target a sample, as `y_pred` has one output", vectors)
    classes = tf.shape(y_pred)[-1]

    def as_given() -> Checked:
        targets = tf.cast(vectors, y_pred.dtype)
        if any_range:
            return targets, tf.constant(True)
        return fractions(targets, live, name, "from 0 to 1" + hint)

    def one_hot() -> Checked:
        ids, valid = class_ids(vectors[..., :1], classes, name, live, hint)
        return tf.one_hot(ids[..., 0], classes, dtype=y_pred.dtype), valid

    def as_given_at_full_width() -> Checked:  # XLA wants both branches to agree in shape.
        targets, valid = as_given()
        return targets + tf.zeros([classes], y_pred.dtype), valid

    sizes = checks.last_size(vectors), checks.last_size(y_pred)
    if y_pred.shape.ndims == 0 or sizes[1] == 1 or sizes[0] not in (1, None):
        return as_given()
    if None not in sizes:
        return one_hot()
    holds_ids = tf.equal(tf.shape(vectors)[-1], 1) & (classes > 1)
    return tf.cond(holds_ids, one_hot, as_given_at_full_width)


def as_distributions(
    y_true: Any,
    y_pred: tf.Tensor,
    live: Optional[tf.Tensor],
    allows_zeros: bool,
    name: str = "y_true",
) -> Tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Targets for each class that sum to 1, which samples [...] have any, and their check."""
    shares, valid = as_class_vectors(y_true, y_pred, live, name)
    total = tf.reduce_sum(shares, -1)
    labelled = tf.not_equal(total, 0)
    sound = (tf.abs(total - 1) <= _SUM_ROUNDING) | tf.math.is_nan(total)  # NaN shows in the result.
    sound |= ~labelled if allows_zeros else False
    sound |= False if live is None else ~live[..., 0]
    return shares, labelled, valid & checks.all_valid(total, sound, name, "vectors that sum to 1")


def as_class_ids(y_true: Any, y_pred: tf.Tensor, live: Optional[tf.Tensor]) -> Checked:
    """One int32 class [...] for each sample of `y_pred` [..., C], from ids or one-hot vectors."""
    name, layouts = "y_true", "class ids, or one-hot vectors,"
    vectors = as_vectors(as_numbers(y_true, name), y_pred, name, layouts)
    vectors = require_ids_or_classes(vectors, y_pred, name, layouts)
    live = tf.constant(True) if live is None else live[..., 0]

    def from_one_hot() -> Checked:
        hot = tf.cast(vectors, tf.float32)
        ids = tf.argmax(hot, -1, output_type=tf.int32)
        error = tf.reduce_max(tf.abs(hot - tf.one_hot(ids, tf.shape(vectors)[-1])), -1)
        expected = "one-hot vectors (this shows how far off one is)"
        return ids, checks.all_valid(error, (error <= ROUNDING) | ~live, name, expected)

    return by_layout(
        vectors, lambda: class_ids(vectors[..., 0], tf.shape(y_pred)[-1], name, live), from_one_hot
    )


def fractions(
    values: tf.Tensor, live: Optional[tf.Tensor], name: str, expected: str = "from 0 to 1"
) -> Checked:
    """Floats from 0 to 1, give or take rounding. Where not `live`, any other becomes 0."""
    return checks.in_range(values, -ROUNDING, 1 + ROUNDING, name, expected, live)


def class_ids(
    ids: tf.Tensor, classes: tf.Tensor, name: str, live: Optional[tf.Tensor] = None, hint: str = ""
) -> Checked:
    """Numeric `ids` as int32, each naming one of `classes` classes. Any other becomes 0."""
    exact, ids = unmerged(ids, name, live), widen(ids)
    whole = tf.round(ids) if ids.dtype.is_floating else ids
    known = (whole >= 0) & (whole < tf.cast(classes, ids.dtype))
    if ids.dtype.is_floating:
        known &= tf.abs(ids - whole) <= 10 * ROUNDING  # Enough for ids in the hundreds.
    expected = "whole class ids from 0 to one less than the number of classes" + hint
    valid = checks.all_valid(ids, known if live is None else known | ~live, name, expected)
    return tf.cast(zero_unless(whole, known), tf.int32), valid & exact


def unmerged(ids: tf.Tensor, name: str, live: Optional[tf.Tensor]) -> checks.Valid:
    """Whether the live `ids` are small enough for their type to tell apart. It raises if not."""
    limit = _EXACT_UP_TO.get(ids.dtype.base_dtype)
    if limit is None:
        return True
    expected = (
        f"integers, or ids below {limit}, as {ids.dtype.name} merges larger ones (if Keras cast "
        "them, number the classes from 0 and give the model a float32 output)"
    )
    ids = tf.cast(ids, tf.float32)
    merged = tf.abs(ids) >= limit
    return checks.all_valid(ids, ~(merged if live is None else merged & live), name, expected)


def ignored(vectors: tf.Tensor, ignore_class: int) -> tf.Tensor:
    """Which entries of ids [..., 1] or vectors [..., C] stand for `ignore_class`.

    In vectors, those are entries that equal it, unless it is 0 or 1, and all of its one-hot vector.
    """
    vectors = vectors if vectors.dtype in (tf.float32, tf.float64) else widen(vectors)
    slack = 10 * ROUNDING if vectors.dtype.is_floating else 0
    marked = tf.abs(vectors - ignore_class) <= slack
    if ignore_class < 0 or checks.last_size(vectors) == 1 or vectors.shape.ndims == 0:
        return marked
    holds_ids = tf.equal(tf.shape(vectors)[-1], 1)
    hot = tf.reduce_any(
        tf.equal(vectors[..., ignore_class : ignore_class + 1], 1), -1, keepdims=True
    )
    return (marked & (holds_ids | (ignore_class > 1))) | (hot & ~holds_ids)


def widen(targets: tf.Tensor) -> tf.Tensor:
    """Numeric ids as int64 or float64, which every op accepts and in which none merge."""
    return tf.cast(targets, tf.float64 if targets.dtype.is_floating else tf.int64)


def zero_unless(tensor: tf.Tensor, live: Optional[tf.Tensor]) -> tf.Tensor:
    """Zeros where not `live`, so that padding reaches no check, value or gradient."""
    return tensor if live is None else where(live, tensor, tf.zeros([], tensor.dtype))


def zero_rows_unless(matrix: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """`zero_unless`, for whole rows: several times faster than broadcasting `live`."""
    return tf.compat.v1.where(live, matrix, tf.zeros_like(matrix))
