"""The base class and the adapters of the losses whose samples do not depend on each other."""

from typing import Any, ClassVar, Dict, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core import checks
from safelosses._core.base import SafeLoss, Weights, call_maths, is_ours, require_result
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_floats, as_numbers, with_rank_of
from safelosses._core.terms import Terms, broadcast_weights, weighted_terms

_LARGEST_SANE = 1e9  # Even the fourth power of this fits in float32.


class Samples(NamedTuple):
    """A batch as `per_sample` gets it, with what reading it has shown."""

    y_true: tf.Tensor
    y_pred: tf.Tensor
    weights: Weights
    settings: Dict[str, Any]
    valid: checks.Valid = True
    total_weight: Optional[tf.Tensor] = None  # Where the weights went into the settings.


class PointwiseLoss(SafeLoss):
    """The base class of a loss in which each sample has a value of its own.

    Declare its settings with `Number`, and write the static method
    `per_sample(y_true, y_pred, **settings)`. It gets float tensors [B, ..., C] of one rank that
    broadcast against each other, and returns [B, ...]. An output [B] comes as [B, 1].

    Examples:
        >>> class AbsoluteError(safelosses.custom.PointwiseLoss):
        ...     @staticmethod
        ...     def per_sample(y_true, y_pred):
        ...         return tf.reduce_mean(tf.abs(y_true - y_pred), -1)
        >>> float(AbsoluteError()([1, 2], [[2.0], [5.0]]))
        2.0
    """

    per_sample: ClassVar[Any]

    _function_reduction = "none"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._any_last_size = is_ours(getattr(cls, "per_sample", PointwiseLoss))

    @classmethod
    def _read(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Samples:
        """Floats of one rank. A loss that takes class ids or boxes reads those in its own."""
        y_true, y_pred = align_columns(y_true, y_pred, settings.pop("vector_is_sample", False))
        y_true = as_floats(y_true, "y_true", y_pred.dtype)
        live = live_samples(weights, y_true, y_pred)
        if live is not None:  # The maths may have no finite gradient at a dead sample's values.
            y_true = without_junk(y_true, live)
            y_pred = where(live, y_pred, tf.stop_gradient(without_junk(y_pred, live)))
        return Samples(y_true, y_pred, weights, settings)

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Terms:
        samples = cls._read(y_true, y_pred, weights, **settings)
        values = cls._values(samples)
        may_learn = any(isinstance(value, tf.Tensor) for value in samples.settings.values())
        if may_learn and samples.weights is not None and not is_ours(cls.per_sample):
            # Where a user's maths is NaN on a dead sample, so would be the gradient of a setting.
            live = tf.not_equal(broadcast_weights(samples.weights, values), 0)
            values = where(live, cls._values(_all_live(samples, live)), tf.stop_gradient(values))
        terms = weighted_terms(values, samples.weights, samples.valid)
        if samples.total_weight is not None:
            return terms._replace(weight=samples.total_weight)
        return terms

    @classmethod
    def _values(cls, samples: Samples) -> tf.Tensor:
        y_true, y_pred = samples.y_true, samples.y_pred
        values = call_maths(cls, "per_sample", y_true, y_pred, **samples.settings)
        if is_ours(cls.per_sample):
            return values
        expected = "one value for each sample, shaped as `y_pred` without its last axis"
        values = require_result(cls, "per_sample", values, _broadcast(y_pred, y_true), expected)
        return tf.cast(values, y_pred.dtype)


def _all_live(samples: Samples, live: tf.Tensor) -> Samples:
    """With a copy of the first live sample in the place of each dead one."""
    count = tf.reshape(tf.cumsum(tf.cast(tf.reshape(live, [-1]), tf.int32)), tf.shape(live))
    is_first = (live & tf.equal(count, 1))[..., None]
    leading = tf.range(tf.rank(live)) if live.shape.ndims is None else [*range(live.shape.ndims)]

    def filled(values: tf.Tensor) -> tf.Tensor:
        first = tf.reduce_sum(zero_unless(values, is_first), leading)
        return where(live[..., None], values, tf.stop_gradient(first))

    def learned_if_any_is_live(value: Any) -> Any:
        if not isinstance(value, tf.Tensor):
            return value
        return where(tf.reduce_any(live), value, tf.stop_gradient(value))

    settings = {key: learned_if_any_is_live(value) for key, value in samples.settings.items()}
    return samples._replace(
        y_true=filled(samples.y_true), y_pred=filled(samples.y_pred), settings=settings
    )


def align(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """`y_true` at the rank of `y_pred`, so that [B] against [B, 1] never becomes [B, B]."""
    y_true = with_rank_of(as_numbers(y_true, "y_true"), y_pred)
    return checks.require_broadcast(y_true, y_pred, "y_true")


def align_columns(
    y_true: tf.Tensor, y_pred: tf.Tensor, vector_is_sample: bool
) -> Tuple[tf.Tensor, tf.Tensor]:
    """Both, for a loss that reduces the last axis.

    Predictions [N] are N samples of one output, unless `vector_is_sample`. Targets with a further
    axis of size 1 add that axis to the predictions.
    """
    ranks = y_true.shape.ndims, y_pred.shape.ndims
    if None in ranks:
        y_pred = _at_least_rank(y_pred, tf.maximum(tf.rank(y_true), 0 if vector_is_sample else 2))
    elif ranks[0] > ranks[1] and checks.last_size(y_true) in (1, None):
        y_pred = with_rank_of(y_pred, y_true)
    elif ranks[1] == 1 and not vector_is_sample:
        y_pred = y_pred[:, None]
    return align(y_true, y_pred), y_pred


def _at_least_rank(tensor: tf.Tensor, rank: Any) -> tf.Tensor:
    ones = tf.ones([tf.maximum(rank - tf.rank(tensor), 0)], tf.int32)
    return tf.reshape(tensor, tf.concat([tf.shape(tensor), ones], 0))


def _broadcast(y_pred: tf.Tensor, y_true: tf.Tensor) -> tf.Tensor:
    both = tf.broadcast_to(y_pred, tf.broadcast_dynamic_shape(tf.shape(y_true), tf.shape(y_pred)))
    both.set_shape(tf.broadcast_static_shape(y_true.shape, y_pred.shape))
    return both


def live_samples(
    weights: Weights, y_true: tf.Tensor, y_pred: tf.Tensor, reduces_last_axis: bool = True
) -> Optional[tf.Tensor]:
    """Where the weights are not 0, in a shape that broadcasts against `y_pred`."""
    if weights is None:
        return None
    axes = -1 if reduces_last_axis else None
    live = tf.not_equal(broadcast_weights(weights, _broadcast(y_pred, y_true), axes), 0)
    return live[..., None] if reduces_last_axis else live


def without_junk(values: tf.Tensor, live: Optional[tf.Tensor]) -> tf.Tensor:
    """Zeros for NaN and huge numbers in dead samples. Others stay, so a weight can be learned."""
    return values if live is None else zero_unless(values, live | (tf.abs(values) < _LARGEST_SANE))
