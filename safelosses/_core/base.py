"""What every loss shares: settings, weights, reductions, replicas and configs.

A subclass for each kind of input adds how that kind is read, masked and averaged.
"""

import inspect
import re
from typing import Any, ClassVar, Dict, Optional, Tuple

import tensorflow as tf

from safelosses._compat.loss import MASK_SHRINKS_DIVISOR, HostLoss, keras_mask
from safelosses._compat.reading.heads import before_casts, logits_behind
from safelosses._compat.reading.weighing import weighing
from safelosses._core import checks
from safelosses._core import config as configs
from safelosses._core.arguments import float_dtype, optional_name
from safelosses._core.callers import for_caller, require_even_weights
from safelosses._core.masks import Masking, marks_padding, mask_for
from safelosses._core.settings import COMMON, HasSettings, Setting
from safelosses._core.symbolic import entry_point, is_entry_point
from safelosses._core.tensors import as_floats, as_prediction, as_tensor, compute_type, in_type_of
from safelosses._core.terms import (
    DEFAULT,
    MEANS,
    Terms,
    masked,
    read_reduction,
    reduce,
    weighted_terms,
)
from safelosses._core.tracing import traced

Weights = Optional[tf.Tensor]


def reduction_setting(default: str = DEFAULT, keyword_only: bool = False) -> Any:
    """For a loss whose `reduction` has another default, or a place in Addons' signature."""
    return Setting(default, read_reduction, keyword_only=keyword_only)


def name_setting(default: Optional[str] = None, keyword_only: bool = False) -> Any:
    """The same for its `name`."""
    return Setting(default, optional_name, keyword_only=keyword_only)


class SafeLoss(HasSettings, HostLoss):
    """A subclass declares its settings, and writes `_terms`."""

    reduction: Any = reduction_setting(keyword_only=True)
    name: Any = name_setting(keyword_only=True)
    dtype = Setting(None, float_dtype, keyword_only=True)

    # What `y_pred` holds, for `diagnose` and the scores. The loss itself never reads it.
    _expects: ClassVar[str] = "values"
    # The activations, "Softmax" or "Sigmoid", whose input the maths gets in place of their output.
    _looks_behind: ClassVar[Tuple[str, ...]] = ()
    # Its function's reduction. That of a loss with independent samples gives a value for each.
    _function_reduction: ClassVar[str] = DEFAULT
    # Whether even its mean has a value for each sample, which replicas must not divide.
    _keeps_samples: ClassVar[bool] = False
    # Whether its maths works where the size of the last axis is unknown while tracing.
    _any_last_size: ClassVar[bool] = True
    # Set where Addons' class gave the mean but saved the reduction "none": what its config implies.
    _implied_by_addons: ClassVar[Optional[Dict[str, Any]]] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        settings = self._read_arguments(args, kwargs)
        reduction, name, dtype = (settings.pop(key) for key in COMMON)
        self._given_name, self._result_type = name, dtype
        super().__init__(reduction, self._default_name() if name is None else name, dtype)
        for key, value in settings.items():
            setattr(self, key, value)

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        """The reduced loss, in `dtype` or at least float32. On a replica, that replica's part."""
        # What the caller gave. As a metric, and in standalone Keras 2.2.4, a class is called as a
        # plain function, by a wrapper that keeps the weights and the mask.
        wrapper = weighing(self) if sample_weight is None else None
        stands_in = wrapper is not None and wrapper.hides_weights_from(self) and self._gives_scalar
        given = (y_true, y_pred, sample_weight, keras_mask(y_pred))
        if wrapper is not None and stands_in:
            given = wrapper.given

        # The loss.
        loss = self._reduced(*given, self._applied_reduction)

        # What this caller expects back.
        if wrapper is not None and not stands_in:
            knows_mask = keras_mask(y_pred) is not None or marks_padding(self, None)
            loss = require_even_weights(self, loss, y_pred, wrapper, knows_mask)
        return for_caller(self, loss, wrapper, stands_in)

    @entry_point
    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        """What the loss's function returns. A subclass may override it, as in Keras."""
        return self._evaluate(y_true, y_pred, None, self._function_reduction, **self._settings())

    def get_config(self) -> Dict[str, Any]:
        unnamed = self._given_name is None and self.name == self._default_name()
        config = {"name": None if unnamed else self.name, "reduction": self._reduction}
        if self._result_type is not None:
            config["dtype"] = self._result_type.name
        config.update({key: configs.encode(value) for key, value in self._settings().items()})
        return {**config, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "SafeLoss":
        """Rebuilds a loss from its own config, or from one that Addons wrote."""
        # Any other config without a format is handwritten, and means what the constructor does.
        by_addons = configs.FORMAT_KEY not in config and "name" in config
        if by_addons and config.get("reduction") == "none" and cls._implied_by_addons is not None:
            # A user's subclass may well leave out of its config what it never sets.
            config = {**(cls._implied_by_addons if is_ours(cls) else {}), **config}
            del config["reduction"]
        return cls(**configs.read(config))

    # What a kind of input may change: its maths, its reading, its mask and its divisor.

    @classmethod
    def _terms(
        cls, y_true: tf.Tensor, y_pred: tf.Tensor, weights: Weights, **settings: Any
    ) -> Terms:
        """The unreduced loss, from tensors and the settings by name. It must be a pure function."""
        raise NotImplementedError

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        """Turns the caller's arguments into tensors, and reduces their `_terms`."""
        behind = (logits_behind(y_pred, activation) for activation in self._looks_behind)
        dtype = self._compute_type(y_pred)
        y_pred = as_prediction(next((x for x in behind if x is not None), y_pred), "y_pred", dtype)
        y_true = as_tensor(before_casts(y_true), "y_true")
        in_bounds: checks.Valid = True
        for key in [key for key in settings if key in self._declared]:
            settings[key], valid = self._declared[key].operand(key, settings[key], dtype)
            in_bounds &= valid
        # A user's function may be plain Python, or hold variables, so it runs as it was called.
        has_function = any(map(callable, settings.values()))
        run = _reduce_terms if has_function else _TRACED[self._any_last_size]
        loss = run(self._terms, reduction, y_pred, y_true, weights, **settings)
        return checks.nan_unless(in_bounds, loss)

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        """The mask to apply, given the one that came with `y_pred`."""
        return mask_for(self, mask, y_true, y_pred, weights)

    def _counted(self, y_true: Any, y_pred: Any, mask: Optional[tf.Tensor]) -> Optional[tf.Tensor]:
        """Which values a mean divides by, where `Terms.divisor` does not settle that. Or None."""
        averages_all = self._has_own_call or self._function_reduction == "none"
        return mask if averages_all and MASK_SHRINKS_DIVISOR else None

    # The steps of a call.

    def _as_function(self, y_true: Any, y_pred: Any, weights: Any = None, **more: Any) -> tf.Tensor:
        """What the loss's function returns. Given to `compile`, that acts as this class does.

        `more` are settings that the maths gets only where the program itself calls the function.
        """
        wrapper, reduction = weighing(), self._function_reduction
        if wrapper is not None and is_entry_point(wrapper.function):
            # Keras weighs a metric's values rightly by itself, unless they depend on each other.
            needs_weights = reduction != "none" and wrapper.factors is not None
            if needs_weights or wrapper.kind != "metric":
                loss = self._reduced(*wrapper.given, self._applied_reduction)
                return for_caller(self, loss, wrapper, stands_in=True)
        if weights is not None:
            weights = as_floats(weights, "sample_weight", compute_type(y_pred))
        loss = self._evaluate(y_true, y_pred, weights, reduction, **self._settings(), **more)
        if wrapper is not None and loss.shape.ndims == 0:
            if weights is None:
                loss = require_even_weights(self, loss, y_pred, wrapper)
            loss = for_caller(self, loss, wrapper)
        return in_type_of(y_pred, loss)

    @property
    def _gives_scalar(self) -> bool:
        return self._applied_reduction != "none" and not self._keeps_samples

    @property
    def _replicas_add_up(self) -> bool:
        """Whether the replicas' results will be summed. Values for each sample stay as they are."""
        return self._gives_scalar

    def _reduced(
        self, y_true: Any, y_pred: Any, sample_weight: Any, mask: Any, reduction: str
    ) -> tf.Tensor:
        """The weighted, masked and reduced loss, before replicas share it."""
        weights = factor = None
        if sample_weight is not None:
            weights = as_floats(sample_weight, "sample_weight", self._compute_type(y_pred))
            if weights.shape.ndims == 0 and reduction != "mean_with_sample_weight":
                weights, factor = None, weights
        mask, valid = self._mask(mask, y_true, y_pred, weights)
        weights = masked(weights, mask, y_pred)

        if self._has_own_call:
            loss = self._reduce_own_call(y_true, y_pred, weights, reduction)
        else:
            loss = self._evaluate(y_true, y_pred, weights, reduction, **self._settings())
        if factor is not None:
            loss *= factor
        counted = self._counted(y_true, y_pred, mask) if reduction in MEANS else None
        if counted is not None:
            counted = tf.cast(counted, loss.dtype)
            size = tf.cast(tf.size(counted), loss.dtype)
            loss *= tf.math.divide_no_nan(size, tf.reduce_sum(counted))
        return tf.cast(checks.nan_unless(valid, loss), self._result_type or loss.dtype)

    @property
    def _has_own_call(self) -> bool:
        return type(self).call is not SafeLoss.call

    def _reduce_own_call(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str
    ) -> tf.Tensor:
        values = as_prediction(self.call(y_true, y_pred), "call", self._compute_type(y_pred))
        if weights is None or values.shape.ndims != 0:
            return reduce(weighted_terms(values, weights), reduction)
        expected = f"all ones, and nothing masked, as {type(self).__name__}.call gives a scalar"
        valid = checks.all_valid(weights, tf.equal(weights, 1), "sample_weight", expected)
        return checks.nan_unless(valid, values)

    def _settings(self) -> Dict[str, Any]:
        return {key: getattr(self, key) for key in self._declared if key not in COMMON}

    def _default_name(self) -> Optional[str]:
        """`TripletHardLoss` gives "triplet_hard_loss"."""
        return re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()

    def _compute_type(self, y_pred: Any) -> tf.DType:
        if self._result_type is None:
            return compute_type(y_pred)
        return tf.float64 if self._result_type == tf.float64 else tf.float32


def _reduce_terms(
    terms: Any, reduction: str, y_pred: Any, y_true: Any, weights: Weights, **settings: Any
) -> tf.Tensor:
    return reduce(terms(y_true, y_pred, weights, **settings), reduction)


_TRACED = {loosens: traced(_reduce_terms, loosens) for loosens in (False, True)}


def is_ours(code: Any) -> bool:
    return code.__module__.partition(".")[0] == "safelosses"


def call_maths(cls: Any, method: str, *tensors: Any, **settings: Any) -> Any:
    """Calls the method that a subclass wrote, and names any mistake in how it was declared."""
    maths, name = getattr(cls, method, None), f"{cls.__name__}.{method}"
    if not isinstance(inspect.getattr_static(cls, method, None), (staticmethod, classmethod)):
        raise TypeError(f"{name} must be written, as a `@staticmethod`.")
    try:
        inspect.signature(maths).bind(*tensors, **settings)  # type: ignore[arg-type]
    except TypeError as error:
        expected = f"{len(tensors)} tensors, and then the settings {list(settings)} by name"
        raise TypeError(f"{name} must take {expected}: {error}.") from None
    return maths(*tensors, **settings)  # type: ignore[misc]


def require_result(cls: Any, method: str, result: Any, like: tf.Tensor, expected: str) -> tf.Tensor:
    """A `result` of that method, which must be shaped as `like` without its last axis."""
    if is_ours(getattr(cls, method)):
        return result  # Our own maths is tested, and spared the cost of this in every step.
    name, expected = f"{cls.__name__}.{method}", f"a method that returns {expected}"
    result = as_tensor(result, name)
    if not result.shape.is_compatible_with(like.shape[:-1]):
        raise checks.shape_error(name, expected, result)
    shape, wanted = tf.shape(result), tf.shape(like)[:-1]
    same_axes = tf.equal(tf.concat([shape, -tf.ones_like(wanted)], 0)[: tf.size(wanted)], wanted)
    fits = tf.reduce_all(same_axes) & tf.equal(tf.size(shape), tf.size(wanted))
    return checks.require(result, fits, name, expected, "shape", shape)
