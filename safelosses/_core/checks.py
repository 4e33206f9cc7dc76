"""Checks on tensors: while tracing where that is possible, otherwise as the step runs."""

from typing import Any, List, Optional

import tensorflow as tf

from safelosses._compat.ops import compiling_with_xla, where
from safelosses._core.arguments import invalid


def static_shape(tensor: tf.Tensor) -> Optional[List[Optional[int]]]:
    """The sizes known while tracing, or None if even the rank is unknown."""
    return None if tensor.shape.ndims is None else tensor.shape.as_list()


def last_size(tensor: tf.Tensor) -> Optional[int]:
    """The size of the last axis, if that is known while tracing."""
    return (static_shape(tensor) or [None])[-1]


def shape_error(name: str, expected: str, tensor: tf.Tensor) -> ValueError:
    return ValueError(invalid(name, expected, f"shape {static_shape(tensor)}"))


def require(
    tensor: tf.Tensor, holds: tf.Tensor, name: str, expected: str, *received: Any
) -> tf.Tensor:
    """`tensor`, which raises `InvalidArgumentError` when used unless `holds`."""
    if compiling_with_xla():
        return tensor  # It would drop the assertion, and log that it did.
    message = f"`{name}` must be {expected}, but got"
    assertion = tf.raw_ops.Assert(condition=holds, data=[message, *received], summarize=16)
    with tf.control_dependencies([] if assertion is None else [assertion]):
        return tf.identity(tensor)


def require_all(tensor: tf.Tensor, valid: tf.Tensor, name: str, expected: str) -> tf.Tensor:
    """`tensor`, which raises when used unless each of its entries is `valid`."""
    if compiling_with_xla():
        return tensor
    # Gathering the offenders is nearly free when there are none.
    places = where(tf.logical_not(tf.reshape(valid, [-1])))[:8, 0]
    offenders = tf.gather(tf.reshape(tf.stop_gradient(tensor), [-1]), places)
    return require(tensor, tf.equal(tf.size(places), 0), name, expected, offenders)


def require_range(
    tensor: tf.Tensor, low: float, high: float, name: str, expected: str
) -> tf.Tensor:
    """`tensor`, which raises when used if an entry lies outside the range. NaN passes."""
    if compiling_with_xla():
        return tensor
    values = tf.stop_gradient(tensor)
    least, most = tf.reduce_min(values), tf.reduce_max(values)
    outside = (least < low) | (most > high)
    return require(tensor, ~outside, name, expected, "values from", least, "to", most)


def require_rank(tensor: tf.Tensor, rank: int, name: str, expected: str) -> tf.Tensor:
    """`tensor`, with its rank known from here on."""
    if tensor.shape.ndims == rank:
        return tensor
    if tensor.shape.ndims is not None:
        raise shape_error(name, expected, tensor)
    tensor = require(tensor, tf.equal(tf.rank(tensor), rank), name, expected, tf.shape(tensor))
    shape = tf.shape(tensor)
    return tf.reshape(tensor, [shape[axis] for axis in range(rank)])


def require_leading_axes(
    tensor: tf.Tensor, like: tf.Tensor, axes: int, name: str, expected: str
) -> tf.Tensor:
    """`tensor`, whose first `axes` sizes must be those of `like`."""
    expected = f"{expected} to match predictions of shape {static_shape(like)}"
    have, want = tensor.shape[:axes], like.shape[:axes]
    if not have.is_compatible_with(want):
        raise shape_error(name, expected, tensor)
    if have.is_fully_defined() and want.is_fully_defined():
        return tensor
    shape, wanted = tf.shape(tensor), tf.shape(like)[:axes]
    if compiling_with_xla():
        # With no assertions to be had, this pair of ops compiles only if the sizes agree.
        return tf.reshape(tf.broadcast_to(tensor, tf.concat([wanted, shape[axes:]], 0)), shape)
    padded = tf.concat([shape, tf.fill([axes], -1)], 0)
    return require(tensor, tf.reduce_all(tf.equal(padded[:axes], wanted)), name, expected, shape)


def require_square(matrix: tf.Tensor, like: tf.Tensor, name: str, expected: str) -> tf.Tensor:
    """`matrix`, which must have one row and one column for each row of `like`."""
    rows = like.shape.as_list()[0]
    if not matrix.shape.is_compatible_with([rows, rows]):
        raise shape_error(name, expected, matrix)
    size = tf.shape(like)[0]
    square = tf.reduce_all(tf.equal(tf.shape(matrix), size))
    return tf.reshape(require(matrix, square, name, expected, tf.shape(matrix)), [size, size])


def require_last_size(tensor: tf.Tensor, size: int, name: str, expected: str) -> tf.Tensor:
    """`tensor`, whose last axis must have this size."""
    if last_size(tensor) == size:
        return tensor
    if last_size(tensor) is not None or tensor.shape.ndims == 0:
        raise shape_error(name, expected, tensor)
    shape = tf.shape(tensor)
    tensor = require(tensor, tf.equal(shape[-1], size), name, expected, shape)
    return tf.reshape(tensor, tf.concat([shape[:-1], [size]], 0))


def require_broadcast(tensor: tf.Tensor, like: tf.Tensor, name: str) -> tf.Tensor:
    """`tensor`, which must broadcast against `like`."""
    expected = f"of a shape that broadcasts against predictions of shape {static_shape(like)}"
    sizes = zip(reversed(static_shape(tensor) or []), reversed(static_shape(like) or []))
    if any(a != b and not {a, b} & {1, None} for a, b in sizes):
        raise ValueError("Incompatible shapes: " + str(shape_error(name, expected, tensor)))
    return tensor  # What is unknown yet, the arithmetic itself refuses.
