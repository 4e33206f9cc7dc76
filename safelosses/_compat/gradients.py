"""Differentiates code with loops in it, from inside another gradient function."""

from typing import Any, Callable, Sequence

import tensorflow as tf


def pull_back(
    function: Callable[..., Sequence[tf.Tensor]],
    sources: Sequence[tf.Tensor],
    upstream: Sequence[tf.Tensor],
) -> Any:
    """The gradients for `sources`, given those for the results of `function(*sources)`."""
    if tf.executing_eagerly():
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = function(*sources)
        return tape.gradient(list(results), list(sources), list(upstream))
    # TF 1.x loops: a tape cannot follow them, and their arrays get a zero gradient if they were
    # built under the name scope of another `tf.gradients`.
    with tf.compat.v1.get_default_graph().name_scope(None):
        return tf.gradients(list(function(*sources)), list(sources), list(upstream))
