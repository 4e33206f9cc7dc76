"""The weights and the mask that Keras keeps to itself when it calls a plain function.

It multiplies the result by them afterwards. That is too late for a loss that compares samples, so
we take them from the wrapper that `compile` made, and return what that wrapper turns into our
value.
"""

import functools
from typing import Any, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.loss import MASK_SHRINKS_DIVISOR, HostLoss, keras_mask
from safelosses._compat.reading.heads import before_casts
from safelosses._compat.reading.keras_call import LOSSES, METRICS, Frame, KerasCall, keras_call

_LOSS_MODULES = {base.__module__ for base in LOSSES}


class Weighing(NamedTuple):
    """What a host's wrapper was called with."""

    kind: str  # "loss", "metric", or "weighted" for either in standalone Keras 2.2.4.
    function: Any  # What it wraps, or None for a user's subclass of `Loss`.
    y_true: Any
    y_pred: Any
    weights: Any
    mask: Any

    @property
    def given(self) -> Tuple[Any, Any, Any, Any]:
        """What it would pass on, if it called a class of ours."""
        return self.y_true, self.y_pred, self.weights, self.mask

    @property
    def factors(self) -> Optional[tf.Tensor]:
        """The weights times the mask, or None if there is neither."""
        parts = [
            tf.cast(part, tf.float32) for part in (self.weights, self.mask) if part is not None
        ]
        if len(parts) < 2:
            return parts[0] if parts else None
        low, high = sorted(parts, key=lambda part: part.shape.ndims or 0)
        for _ in range((high.shape.ndims or 0) - (low.shape.ndims or 0)):
            low = low[..., None]
        return low * high

    def hides_weights_from(self, function: Any) -> bool:
        """Whether it wraps this very function, and has weights or a mask."""
        return self.function is function and (self.weights is not None or self.mask is not None)

    def spread(self, value: tf.Tensor) -> tf.Tensor:
        """Equal values that the wrapper will weigh and average into the scalar `value`."""
        factors = self.factors
        if factors is None:  # Keras 3 shares a vector of values among replicas, but no scalar.
            return value * tf.ones([2], value.dtype)
        if self.kind != "metric":  # A metric divides by the sum of its weights.
            value = tf.math.divide_no_nan(value, tf.cast(self._gain(factors), value.dtype))
        return value * tf.ones_like(factors, value.dtype)

    def _gain(self, factors: tf.Tensor) -> tf.Tensor:
        """What the wrapper makes of values that are all 1."""
        gain, divisors = tf.reduce_mean(factors), []
        if self.mask is not None and (MASK_SHRINKS_DIVISOR or self.kind == "weighted"):
            divisors.append(self.mask)
        if self.weights is not None and self.kind == "weighted":
            divisors.append(tf.not_equal(self.weights, 0))
        for counted in divisors:
            gain = tf.math.divide_no_nan(gain, tf.reduce_mean(tf.cast(counted, tf.float32)))
        return gain


def weighing(caller: Any = None) -> Optional[Weighing]:
    """The innermost wrapper of `compile` around this call, unless a loss of ours lies between.

    `caller` is the loss or the metric that asks, if it is no function.
    """
    call = keras_call()
    for frame in call.frames:
        if isinstance(frame.owner, HostLoss) and frame.owner is not caller:
            return None
        found = _read(frame, call) if frame.is_keras_own else None
        if found is not None:
            # On a Keras that we misread, no function may stand in for its wrapper.
            function = found.function if call.is_readable else None
            while isinstance(function, functools.partial):
                function = function.func
            return found._replace(function=function)
    return None


def _read(frame: Frame, call: KerasCall) -> Optional[Weighing]:
    """Only the loops of frozen releases are read by the names of their variables."""
    seen, owner = frame.variables, frame.owner
    if frame.name == "weighted":
        return Weighing("weighted", seen["fn"], *frame.arguments)
    y_true, y_pred, weights = map(frame.argument, range(3))
    if frame.name == "update_state" and isinstance(owner, METRICS) and hasattr(owner, "_fn"):
        return Weighing("metric", owner._fn, y_true, y_pred, weights, keras_mask(y_pred))

    may_be_compiled = call.compiled or not call.is_readable
    if frame.name == "__call__" and frame.module in _LOSS_MODULES and may_be_compiled:
        # Keras 3 has cast `y_pred` by now, which may have cost it its mask.
        tensors = y_true, y_pred, weights, seen.get("in_mask", keras_mask(before_casts(y_pred)))
    elif frame.name == "_prepare_total_loss":
        owner = seen["loss_fn"]
        tensors = seen["y_true"], seen["y_pred"], seen["sample_weight"], seen["mask"]
    elif frame.name == "_model_loss":
        owner, output = seen.get("loss_fn"), seen.get("i")
        if owner is None:  # The model is still running.
            return None
        tensors = seen["targets"][output], seen["outs"][output], seen["weights"], seen["mask"]
    else:
        return None
    if not isinstance(owner, LOSSES) or isinstance(owner, HostLoss):
        return None  # The old loop hands those their weights.
    averages = getattr(owner, "reduction", None) in ("auto", "sum_over_batch_size")
    return Weighing("loss", getattr(owner, "fn", None) if averages else None, *tensors)
