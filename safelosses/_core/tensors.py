"""Turns what callers pass into tensors, and picks the type to compute in."""

from typing import Any

import numpy as np
import tensorflow as tf

from safelosses._compat.hosts import reject_other_backends
from safelosses._core.arguments import invalid


def as_tensor(value: Any, name: str) -> tf.Tensor:
    """A dense tensor. Python numbers stay 64 bits wide, so that no two ids merge."""
    if isinstance(value, tf.Tensor):
        return value
    reject_other_backends(value)
    if value is None or isinstance(value, (tf.RaggedTensor, dict)):
        raise TypeError(invalid(name, "a dense tensor, an array or a list", type(value).__name__))
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.to_dense(tf.sparse.reorder(value))
    if isinstance(value, (list, tuple, int, float)):
        holds_tensors = any(tf.is_tensor(item) for item in tf.nest.flatten(value))
        value = value if holds_tensors else np.asarray(value)
    return tf.convert_to_tensor(value)


def float_type(value: Any, name: str = "y_pred") -> tf.DType:
    """The type of a prediction. Integers and Python numbers count as float32."""
    if isinstance(value, (list, tuple, int, float)):
        first = next(iter(tf.nest.flatten(value)), 0)
        return float_type(first, name) if hasattr(first, "dtype") else tf.float32
    dtype = as_tensor(value, name).dtype.base_dtype
    return dtype if dtype.is_floating else tf.float32


def as_floats(value: Any, name: str, dtype: tf.DType) -> tf.Tensor:
    tensor = as_tensor(value, name)
    if tensor.dtype == tf.string or tensor.dtype.is_complex:
        raise TypeError(invalid(name, "real numbers", f"type {tensor.dtype.name}"))
    return tf.cast(tensor, dtype)


def as_prediction(value: Any, name: str = "y_pred") -> tf.Tensor:
    """A prediction in the type that losses compute in: float64 if it has that, else float32."""
    wide = float_type(value, name) == tf.float64
    return as_floats(value, name, tf.float64 if wide else tf.float32)


def in_type_of(prediction: Any, result: tf.Tensor) -> tf.Tensor:
    """Functions answer in the type of their prediction."""
    return tf.cast(result, float_type(prediction))
