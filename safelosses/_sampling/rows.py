"""Reads the inputs and labels to sample from. Arrays are used in place, never copied."""

import os
from typing import Any, Dict

import numpy as np

from safelosses._compat.sequence import SeveralInputs
from safelosses._core.arguments import invalid


def read_inputs(x: Any, rows: int) -> Any:
    """One array, or for several inputs a dict, list or tuple of them."""
    if isinstance(x, dict) and x:
        return {key: _column(value, f"x[{key!r}]", rows) for key, value in x.items()}
    if isinstance(x, (list, tuple)) and x and getattr(x[0], "shape", ()):
        if len(x) == rows:
            expected = "one array for each input of the model (`np.stack` joins rows)"
            raise ValueError(invalid("x", expected, f"{rows} arrays, one for each label"))
        return SeveralInputs(_column(value, f"x[{i}]", rows) for i, value in enumerate(x))
    return _column(x, "x", rows)


def _column(values: Any, name: str, rows: int) -> np.ndarray:
    array = _array(values, name)
    if len(array) != rows:
        raise ValueError(invalid(name, f"{rows} rows long, as `y` is", f"shape {array.shape}"))
    if array.dtype == object and isinstance(array.flat[0], os.PathLike):
        return np.vectorize(os.fspath, otypes=[object])(array)  # TensorFlow reads only strings.
    return array


def read_labels(y: Any) -> np.ndarray:
    labels = _array(y, "y")
    if labels.ndim > 2 or not labels.size:
        expected = "ids [N] or [N, 1], or one-hot rows [N, C]"
        raise ValueError(invalid("y", expected, f"shape {labels.shape}"))
    if np.any(labels != labels):
        raise ValueError(invalid("y", "a label in every row", "NaN"))
    return labels


def number_classes(labels: np.ndarray) -> np.ndarray:
    """Ids [N] that count from 0."""
    if labels.size != len(labels):
        one_hot = ((labels == 1).sum(1) == 1) & ((labels != 0).sum(1) == 1)
        if not one_hot.all():
            row = int(np.argmin(one_hot))
            expected = "ids or one-hot rows, with one class a row"
            raise ValueError(invalid("y", expected, f"{labels[row].tolist()} in row {row}"))
        labels = labels.argmax(1)
    ids: Dict[Any, int] = {}  # Unlike `np.unique`, this takes linear time.
    return np.array([ids.setdefault(label, len(ids)) for label in labels.ravel().tolist()])


def _array(values: Any, name: str) -> np.ndarray:
    # Asking a dataset or a generator for an array could run it to its end.
    listed = isinstance(values, (list, tuple, range)) or hasattr(values, "__array__")
    if not listed or np.ndim(values) == 0:
        raise TypeError(invalid(name, "an array or a list", type(values).__name__))
    return np.asarray(values)
