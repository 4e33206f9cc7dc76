"""How each host's models and `fit` treat a batch."""

import contextlib
from typing import Any, Iterator, Optional

import tensorflow as tf
from tensorflow.python.framework import ops

from safelosses._compat.hosts import is_keras_3, is_standalone
from safelosses._compat.runtime import TF_RELEASE

# Whether calling a functional model gives each array the type and rank of its `Input`.
MODELS_CONFORM_INPUTS = TF_RELEASE >= (2, 3)

# Whether `evaluate` returns all that a model's own `test_step` logs.
REPORTS_OWN_STEPS = TF_RELEASE >= (2, 4)


def runs_in_a_graph(keras: Any) -> bool:
    """Whether models are symbolic: in TF 1, with eager off, and always in standalone Keras."""
    return is_standalone(keras) or not tf.executing_eagerly()


def builds_static_graphs(keras: Any) -> bool:
    """The same, for code that may itself be running inside a `tf.function`."""
    return is_standalone(keras) or not ops.executing_eagerly_outside_functions()


def misreads_empty_weights(keras: Any) -> bool:
    """Whether `(x, y, [])` fails, as it does from TF 2.2."""
    return TF_RELEASE >= (2, 2) and not runs_in_a_graph(keras)


def misreads_lists(keras: Any) -> bool:
    """Whether `[x, y]` from a generator fails."""
    if runs_in_a_graph(keras):
        return TF_RELEASE < (1, 15) and not is_standalone(keras)
    if is_keras_3(keras) or TF_RELEASE < (2, 3):
        return True
    return keras.utils.unpack_x_y_sample_weight([0, 0])[1] is None


def casts_integer_targets(keras: Any) -> bool:
    """Whether a loss gets integer targets as floats."""
    return is_keras_3(keras) or runs_in_a_graph(keras) or TF_RELEASE == (2, 2)


def expands_flat_targets(keras: Any) -> bool:
    """Whether a loss gets targets [B] as [B, 1], as it does before Keras 3."""
    return not is_keras_3(keras)


def calls_without_targets(keras: Any, loss: Any) -> bool:
    """Whether `fit` calls `loss` on a batch of inputs alone. Keras 3 does, if it is an object."""
    return is_keras_3(keras) and isinstance(loss, keras.losses.Loss)


def tracks_tf_variables(keras: Any) -> bool:
    """Whether a `tf.Variable` on a layer is one of its weights, as it is before Keras 3."""
    return not is_keras_3(keras)


def folds_masks_into_weights(keras: Any) -> bool:
    """Whether a loss sees the mask only in its weights, as in standalone Keras."""
    return is_standalone(keras)


def mask_of(keras: Any, tensor: Any) -> Optional[tf.Tensor]:
    """The mask of a layer's output. Standalone Keras keeps it on the layer, not on the tensor."""
    if not is_standalone(keras) or not hasattr(tensor, "_keras_history"):
        return getattr(tensor, "_keras_mask", None)
    layer, node, place = tensor._keras_history
    return layer._inbound_nodes[node].output_masks[place]


@contextlib.contextmanager
def with_eager_functions() -> Iterator[None]:
    """Inside, a `tf.function` runs its Python body, and neither uses nor keeps a trace."""
    prefix = "experimental_" if TF_RELEASE < (2, 3) else ""
    switch = getattr(tf.config, f"{prefix}run_functions_eagerly")
    before = getattr(tf.config, f"{prefix}functions_run_eagerly")()
    switch(True)
    try:
        yield
    finally:
        switch(before)
