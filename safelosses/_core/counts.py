"""The check on a setting that counts something."""

import numbers
from typing import Any

from safelosses._core.arguments import invalid


def count(name: str, value: Any, low: int) -> int:
    expected = f"a whole number of at least {low}"
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(invalid(name, expected, repr(value)))
    if int(value) < low:
        raise ValueError(invalid(name, expected, repr(value)))
    return int(value)
