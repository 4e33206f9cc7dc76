"""Lines up sample weights and masks with the terms that they weigh."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._core import checks
from safelosses._core.tensors import as_floats


def with_rank_of(tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Adds or drops trailing axes of size 1, so that broadcasting starts from the batch axis."""
    shape, rank = checks.static_shape(tensor), like.shape.ndims
    if shape is not None and len(shape) == rank:
        return tensor
    rank = tf.rank(like) if rank is None else rank
    result = tf.reshape(tensor, tf.concat([tf.shape(tensor), tf.ones([rank], tf.int32)], 0)[:rank])
    if shape is not None and like.shape.ndims is not None:
        result.set_shape((shape + [1] * rank)[:rank])
    return result


def spread(weights: Any, like: tf.Tensor, axes: int, name: str = "sample_weight") -> tf.Tensor:
    """One weight for each position on the first `axes` axes of `like`, in its type."""
    weights = as_floats(weights, name, like.dtype)
    wanted = like.shape.as_list()[:axes]
    expected = f"a scalar, or shaped as the start of {wanted}"
    shape = checks.static_shape(weights)
    if shape is not None:
        for size, goal in zip(shape, wanted + [1] * len(shape)):
            if size not in (1, None, goal) and goal is not None:
                raise checks.shape_error(name, expected, weights)
        if shape == wanted and None not in shape:
            return weights

    given, goal = tf.shape(weights), tf.shape(like)[:axes]
    sizes = tf.concat([given, tf.ones([axes], tf.int32)], 0)[:axes]
    fits = tf.reduce_all(tf.equal(sizes, 1) | tf.equal(sizes, goal))
    fits &= tf.equal(tf.reduce_prod(sizes), tf.size(weights))
    weights = checks.require(weights, fits, name, expected, given)
    weights = tf.broadcast_to(tf.reshape(weights, sizes), goal)
    weights.set_shape(wanted)
    return weights


def masked(
    weights: Optional[tf.Tensor], mask: Optional[tf.Tensor], y_pred: tf.Tensor
) -> Optional[tf.Tensor]:
    """Folds a Keras mask into the weights. Doing so twice is harmless."""
    if mask is None:
        return weights
    mask = tf.cast(mask, y_pred.dtype)
    if weights is None:
        return mask
    return tf.math.multiply_no_nan(with_rank_of(weights, y_pred), with_rank_of(mask, y_pred))
