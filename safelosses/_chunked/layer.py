"""The layer that users see: its arguments, its masks, and how it is built and saved."""

from typing import Any, Dict, List, Set

import tensorflow as tf

from safelosses._chunked import refusals
from safelosses._chunked.loop import Tensors
from safelosses._chunked.mixing import require_samples_alone
from safelosses._chunked.replay import Replay
from safelosses._compat.hosts import register
from safelosses._compat.loss import keras_mask
from safelosses._compat.ops import without_autograph
from safelosses._compat.reading.keras_call import LAYERS
from safelosses._compat.reading.layer_graphs import inner_layers
from safelosses._compat.stateless import KERAS_3, Keras3Layer, builds_from_shapes, call_layer
from safelosses._core import config as configs
from safelosses._core.arguments import count, invalid


@register
class Chunked(Keras3Layer):
    """Runs an encoder that treats each sample alone on a few samples at a time, to save memory.

    The loss still sees the whole batch, and so all its negatives. Each chunk is run again for the
    gradient, which is exactly that of the same chunks under one tape, dropout included. So only
    one chunk's activations exist at a time, for the price of a second forward pass. It needs
    Keras 3.

    What chunks would change, or a second run could not repeat, is an error: a `BatchNormalization`
    that trains or any other update of a variable, `add_loss` and activity regularizers,
    `tf.random`, and `keras.random` without a seed. So is a layer that is seen to mix two made-up
    samples, as one does that subtracts the batch's mean.

    Paper: Gao, Zhang, Han and Callan, *Scaling Deep Contrastive Learning Batch Size under Memory
    Limited Setup* (2021).
    <https://arxiv.org/abs/2101.06983>

    Args:
        layer: a layer or a model that gives one tensor. It takes a tensor, or a list or dict of
            them, each with the samples on its first axis. Masks pass in and out.
        chunk_size: how many samples to run at a time.
        **kwargs: those of any layer.

    Examples:
        >>> encoder = safelosses.Chunked(tf.keras.layers.Dense(8), chunk_size=16)
        >>> encoder(tf.ones([100, 4])).shape.as_list()
        [100, 8]
    """

    def __init__(self, layer: Any, chunk_size: int = 32, **kwargs: Any) -> None:
        if not isinstance(layer, LAYERS):
            raise TypeError(invalid("layer", "a Keras layer or model", repr(layer)))
        if KERAS_3 is None or not isinstance(layer, Keras3Layer):
            reason = "Keras 2 cannot repeat its dropout for the gradient."
            raise TypeError(f"{invalid('layer', 'a layer of Keras 3', 'one of Keras 2')} {reason}")
        # It casts neither inputs nor weights: that is left to the layer's own policy.
        super().__init__(**{**kwargs, "autocast": False, "dtype": layer.variable_dtype})
        self.layer, self.chunk_size = layer, count("chunk_size", chunk_size, 1)
        self.supports_masking = layer.supports_masking
        self._probed: Set[bool] = set()  # The values of `training` that have had their first call.

    def build(self, input_shape: Any) -> None:
        if not self.layer.built and builds_from_shapes(self.layer):
            self.layer.build(input_shape)

    @without_autograph
    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> tf.Tensor:
        batch = _flat_batch(inputs, mask)
        if bool(training) not in self._probed:
            if not all(layer.built for layer in (self.layer, *inner_layers(self.layer))):
                # A layer may make seed generators as it is built, and a replay must know them all.
                first = tf.nest.map_structure(lambda x: None if x is None else x[:1], inputs)
                call_layer(self.layer, first, False if training else training)
            require_samples_alone(self.layer, inputs, training)
            self._probed.add(bool(training))
        return Replay(self.layer, inputs, training).in_chunks(batch, self.chunk_size)

    def compute_output_spec(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        # A call would add a node to the layer, and a loaded model finds its nodes by number.
        output = (self.layer.compute_output_spec if self.layer.built else self.layer)(inputs)
        refusals.require_tensor(output)
        return KERAS_3.KerasTensor(output.shape, output.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.layer.compute_mask(inputs, mask)

    @property
    def _in_chunks(self) -> Any:
        """For the search for a lost mask, which goes on inside it."""
        return self.layer

    @property
    def metrics(self) -> List[Any]:
        """None. A compiled model's idle tracker would be logged as the loss of the outer one."""
        return []

    def get_config(self) -> Dict[str, Any]:
        # Keras marks a shared object when it meets it again, after it has copied this config.
        layer = {
            **KERAS_3.saving.serialize_keras_object(self.layer),
            "shared_object_id": id(self.layer),
        }
        settings = {"layer": layer, "chunk_size": self.chunk_size}
        return {**super().get_config(), **settings, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "Chunked":
        if KERAS_3 is None:
            raise TypeError("`Chunked` needs Keras 3, as Keras 2 cannot repeat its dropout.")
        arguments = configs.read(config)
        return cls(KERAS_3.saving.deserialize_keras_object(arguments.pop("layer")), **arguments)


def _flat_batch(inputs: Any, mask: Any) -> Tensors:
    """Each input, and then each one's mask or None."""
    tensors = tf.nest.flatten(inputs)
    masks = [None] * len(tensors) if mask is None else tf.nest.flatten(mask)
    if len(masks) != len(tensors):
        expected = f"a mask or None for each of the {len(tensors)} inputs"
        raise ValueError(invalid("mask", expected, len(masks)))
    masks = [keras_mask(x) if given is None else given for x, given in zip(tensors, masks)]
    first = next((x for x in tensors if x is not None), None)

    def checked(name: str, tensor: Any) -> Any:
        expected = "dense tensors with the same number of samples on their first axes"
        if not isinstance(tensor, tf.Tensor):
            raise TypeError(invalid(name, expected, f"a {type(tensor).__name__}"))
        return (
            tensor
            if tensor is first and first.shape.rank
            else refusals.as_long_as(tensor, first, name, expected)
        )

    named = [*(("inputs", x) for x in tensors), *(("mask", x) for x in masks)]
    return [None if x is None else checked(name, x) for name, x in named]
