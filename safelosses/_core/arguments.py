"""Checks on a loss's settings. Each returns the value that it accepted."""

import math
import numbers
from typing import Any, Callable, Optional, Sequence

import numpy as np
import tensorflow as tf


def invalid(name: str, expected: str, received: Any) -> str:
    """The wording of every complaint about an argument."""
    return f"`{name}` must be {expected}, but got {received}."


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (numbers.Integral, np.bool_)) or value not in (0, 1):
        raise TypeError(invalid(name, "True or False", repr(value)))
    return bool(value)


def number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, vector: bool = False
) -> Any:
    """A finite number from `low` to `high`, or with `vector` an array of them.

    Tensors and variables pass too, so that a setting can follow a schedule.
    """
    expected = "a finite number"
    if math.isfinite(low):
        expected += f" from {low} to {high}" if math.isfinite(high) else f" of at least {low}"
    if vector:
        expected += ", or a list of them"

    if tf.is_tensor(value) and not (tf.executing_eagerly() and hasattr(value, "numpy")):
        return value  # Its value is not known yet.
    if hasattr(value, "assign") and not tf.executing_eagerly():
        return value  # Nor is that of a Keras 3 variable.
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind not in "iuf" or (array.size != 1 and not vector):
        raise TypeError(invalid(name, expected, repr(value)))
    if not np.all(np.isfinite(array) & (low <= array) & (array <= high)):
        raise ValueError(invalid(name, expected, repr(value)))
    return value


def count(name: str, value: Any, low: int) -> int:
    expected = f"a whole number of at least {low}"
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(invalid(name, expected, repr(value)))
    if int(value) < low:
        raise ValueError(invalid(name, expected, repr(value)))
    return int(value)


def choice(name: str, value: Any, options: Sequence[Any]) -> Any:
    if value not in options:
        raise ValueError(invalid(name, f"one of {', '.join(map(repr, options))}", repr(value)))
    return value


def optional_callable(name: str, value: Any) -> Optional[Callable[..., Any]]:
    if value is not None and not callable(value):
        raise TypeError(invalid(name, "a function or None", repr(value)))
    return value
