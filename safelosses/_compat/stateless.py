"""What it takes to run a layer of Keras 3 twice with one result. Keras 2 has no way to."""

import contextlib
from typing import Any, Callable, List, Optional

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.ops import _RENAMED, _free_with_its_graph

KERAS_3: Any = next(filter(is_keras_3, HOSTS.values()), None)
Keras3Layer: Any = object if KERAS_3 is None else KERAS_3.layers.Layer


class _Relay(Keras3Layer):
    def call(self, unused: Any, run: Callable[[], Any], training: Any = None) -> Any:
        return run()


def call_layer(layer: Any, inputs: Any, training: Any) -> Any:
    """`layer(inputs)`, as from inside a layer that was called with `training`.

    Keras 3.3 drops that argument if `layer` does not take it, and so switches its dropout off.
    """
    relay = _Relay(name="chunk", dtype="float32", autocast=False)
    return relay(tf.zeros([]), run=lambda: layer(inputs), training=training)


def seed_states(layer: Any) -> List[Any]:
    """The variable of each `SeedGenerator` in the layer, once."""
    states = (v for v in layer.variables if v.name == "seed_generator_state")
    return list({id(state): state for state in states}.values())


def builds_from_shapes(layer: Any) -> bool:
    """Whether it has a `build` of its own. Keras builds any other layer by calling it."""
    return not getattr(layer.build, "_is_default", False)


def with_mask(tensor: tf.Tensor, mask: Optional[tf.Tensor]) -> tf.Tensor:
    """`tensor`, on which the next layer will find `mask`."""
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def with_custom_gradient(function: Callable[..., Any], sources: List[tf.Tensor]) -> tf.Tensor:
    """As `ops.faster_gradient`, for a function that reads variables and gives one tensor."""
    output = tf.custom_gradient(function)(*sources)
    if not tf.executing_eagerly():
        with contextlib.suppress(*_RENAMED):
            _free_with_its_graph(output.op)
    return output


def never_inlined(function: Callable[..., Any]) -> Any:
    """A `tf.function` that is optimised once, and not again for each place that calls it."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
