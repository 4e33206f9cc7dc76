"""A loss declares each setting once, in its class, with its default and the values that it allows.

The declarations become the constructor's signature, the attributes and the config.
"""

import copy
import inspect
import math
from typing import Any, Callable, ClassVar, Dict, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.ops import where
from safelosses._core import checks
from safelosses._core.arguments import invalid
from safelosses._core.tensors import as_floats

REQUIRED = inspect.Parameter.empty
COMMON = ("reduction", "name", "dtype")  # Every Keras loss has these, and they come last.
# Settings travel by name beside these arguments of our own.
_RESERVED = "anchors batch block cls method results self space terms weights y_pred y_true".split()  # noqa: SIM905
_ROUNDING = 1e-5  # A schedule that ends at a bound may miss it by this much.
_Value: Any = object  # To a type checker, a declaration stands for the value that replaces it.


class Setting(_Value):
    """An argument of the constructor. `check(name, value)` raises, or returns the value to keep."""

    def __init__(
        self, default: Any, check: Callable[[str, Any], Any], *, keyword_only: bool = False
    ) -> None:
        self.default, self.check, self.keyword_only = default, check, keyword_only

    def but(self, **changes: Any) -> "Setting":
        changed = copy.copy(self)
        changed.__dict__.update(changes)
        return changed

    def operand(self, name: str, value: Any, dtype: tf.DType) -> Tuple[Any, checks.Valid]:
        """The value as the maths gets it, and whether it passed a check as the step ran."""
        return self.check(name, value), True


class Number(Setting):
    """Declares a setting that is a finite number. The maths gets it as a tensor.

    It may also be given as a tensor or a variable, to follow a schedule or to be learned. The
    bounds then hold in every step. A value that rounding has taken past `low` or `high` counts as
    that bound.

    Args:
        default: its value where the constructor gets none.
        low: the lowest value allowed.
        high: the highest value allowed.
        above: a lower bound that is not allowed itself.
        vector: whether a list of numbers is allowed.
        optional: whether None is allowed, which the maths then gets.
        keyword_only: whether it must be given by its name.

    Examples:
        >>> class Scaled(safelosses.custom.PointwiseLoss):
        ...     scale = safelosses.custom.Number(2.0, above=0)
        ...
        ...     @staticmethod
        ...     def per_sample(y_true, y_pred, scale):
        ...         return scale * tf.reduce_sum(tf.abs(y_true - y_pred), -1)
        >>> Scaled().scale, Scaled(3.0).scale
        (2.0, 3.0)
    """

    hint = ""  # A sentence that follows a complaint about the range.

    def __init__(
        self,
        default: Any,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        above: float = -math.inf,
        vector: bool = False,
        optional: bool = False,
        keyword_only: bool = False,
    ) -> None:
        self.default, self.keyword_only = default, keyword_only
        self.low, self.high, self.above = low, high, above
        self.vector, self.optional = vector, optional

    def operand(self, name: str, value: Any, dtype: tf.DType) -> Tuple[Any, checks.Valid]:
        """A tensor, so that a new value needs no new trace."""
        value = self.check(name, value)
        if value is None:
            return None, True
        if isinstance(value, (int, float)):
            return tf.constant(value, dtype), True
        tensor = as_floats(value, name, dtype)
        tensor = tensor if self.vector else tf.reshape(tensor, [])
        if not _is_symbolic(value):
            return self._clipped(tensor) if _is_tensor(value) else tensor, True
        valid = checks.all_valid(tensor, self._allows(tensor), name, self._expected())
        return where(valid, self._clipped(tensor), tf.ones([], dtype)), valid

    def check(self, name: str, value: Any) -> Any:
        if (
            type(value) is float
            and self.low <= value <= self.high
            and self.above < value < math.inf
        ):
            return value  # The usual case, which is checked in every eager call.
        if (value is None and self.optional) or _is_symbolic(value):
            return value
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        if array.dtype.kind not in "iuf" or (array.size != 1 and not self.vector):
            raise TypeError(invalid(name, self._expected(), repr(value)))
        low, high = self._loose_bounds()
        within = (low <= array) & (array <= high) & (self.above < array)
        if not np.all(within & np.isfinite(array)):
            raise ValueError(f"{invalid(name, self._expected(), repr(value))} {self.hint}".strip())
        if _is_tensor(value) or np.all((self.low <= array) & (array <= self.high)):
            return value
        return np.clip(array, self.low, self.high).tolist()

    def _loose_bounds(self) -> Tuple[float, float]:
        low, high = (_ROUNDING * (abs(bound) or 1) for bound in (self.low, self.high))
        return self.low - low, self.high + high

    def _clipped(self, values: tf.Tensor) -> tf.Tensor:
        """Within the bounds, and still with a gradient, so that a learned value can leave one."""
        if math.isinf(self.low) and math.isinf(self.high):
            return values
        low, high = max(self.low, values.dtype.min), min(self.high, values.dtype.max)
        return values + tf.stop_gradient(tf.clip_by_value(values, low, high) - values)

    def _allows(self, values: tf.Tensor) -> tf.Tensor:
        low, high = self._loose_bounds()
        bounds = [(low, tf.greater_equal), (high, tf.less_equal), (self.above, tf.greater)]
        allowed = tf.math.is_finite(values)
        for bound, compare in bounds:
            if math.isfinite(bound):
                allowed &= compare(values, tf.constant(bound, values.dtype))
        return allowed

    def _expected(self) -> str:
        bounds = {"above": self.above, "of at least": self.low, "of at most": self.high}
        parts = [f" {words} {bound}" for words, bound in bounds.items() if math.isfinite(bound)]
        if math.isfinite(self.low) and math.isfinite(self.high):
            parts[-2:] = [f" from {self.low} to {self.high}"]
        others = ", or a list of them" * self.vector + ", or None" * self.optional
        return "a finite number" + " and".join(parts) + others


class Shortcut(Number):
    """A number whose default the maths gets as it is, and not as a tensor, to pick faster ops."""

    def operand(self, name: str, value: Any, dtype: tf.DType) -> Tuple[Any, checks.Valid]:
        if isinstance(value, (int, float)) and value == self.default:
            return self.check(name, value), True
        return super().operand(name, value, dtype)


def is_on(setting: Any) -> bool:
    """False only for a plain 0, whose work can be skipped."""
    return not (isinstance(setting, (int, float)) and setting == 0)


def _is_tensor(setting: Any) -> bool:
    return tf.is_tensor(setting) or hasattr(setting, "assign")  # Or a variable of Keras 3.


def _is_symbolic(setting: Any) -> bool:
    """Whether it is a tensor or a variable whose value only the running step will know."""
    known = tf.executing_eagerly() and hasattr(setting, "numpy")
    return not known and _is_tensor(setting)


def _is_plain(member: Any) -> bool:
    """Whether a member of a class is a value, and no method or property."""
    return not hasattr(member, "__get__")


def _identities(declared: Dict[str, Setting]) -> Dict[str, Any]:
    """What equal declarations share. A default may be an array, which `==` cannot compare."""
    return {name: (type(each), *map(id, vars(each).values())) for name, each in declared.items()}


def _read_body(body: Dict[str, Any], declared: Dict[str, Setting]) -> None:
    """Adds a class's settings, and its new defaults, to those `declared` by its bases."""
    for name, member in body.items():
        if not isinstance(member, Setting):
            if name not in declared or not _is_plain(member):
                continue
            member = declared[name].but(default=member)
        if name in declared and declared[name].keyword_only:
            del declared[name]  # It takes its place among this class's settings.
        declared[name] = member


class HasSettings:
    """Takes its class's settings in the order of their declaration, and keeps each by its name."""

    _declared: ClassVar[Dict[str, Setting]] = {}
    _signature: ClassVar[inspect.Signature]
    _removed: ClassVar[Dict[str, Any]]  # The declarations that were taken out of a class's body.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declared: Dict[str, Setting] = {}
        for base in reversed(cls.__mro__):
            _read_body({**vars(base), **vars(base).get("_removed", {})}, declared)
        for name in set(declared) & set(_RESERVED):
            raise TypeError(f"{cls.__name__} needs another name for its setting `{name}`.")
        cls._removed = {
            name: member
            for name, member in vars(cls).items()
            if isinstance(member, Setting) or (name in COMMON and _is_plain(member))
        }
        for name in cls._removed:
            delattr(cls, name)
        for name in COMMON:  # A mixin's default stays in the mixin, where it may hide a property.
            found = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            hidden = [member for member in found if not _is_plain(member)]
            if hidden and _is_plain(found[0]):
                setattr(cls, name, hidden[0])
        if _identities(declared) != _identities(cls._declared):
            cls._declare(declared)

    @classmethod
    def _declare(cls, declared: Dict[str, Setting]) -> None:
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY

        def place(name: str) -> int:
            return declared[name].keyword_only * (COMMON.index(name) + 2 if name in COMMON else 1)

        parameters = [inspect.Parameter("self", kinds[0])]
        for name in sorted(declared, key=place):
            setting = declared[name]
            parameters.append(
                inspect.Parameter(name, kinds[setting.keyword_only], default=setting.default)
            )
        cls._declared, cls._signature = declared, inspect.Signature(parameters)
        own = vars(cls).get("__init__")
        if own is not None and list(inspect.signature(own).parameters)[1:] != ["args", "kwargs"]:
            return  # It has a signature of its own.

        def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
            super(cls, self).__init__(*args, **kwargs)

        constructor: Any = own or __init__
        constructor.__signature__ = cls._signature
        cls.__init__ = constructor  # type: ignore[method-assign]

    def _read_arguments(self, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Dict[str, Any]:
        try:
            given = self._signature.bind(self, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        return {
            name: setting.check(name, given.get(name, setting.default))
            for name, setting in self._declared.items()
        }
