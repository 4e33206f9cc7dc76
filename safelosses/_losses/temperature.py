"""The layer that owns a learned temperature, so that the losses hold no state."""

import math
from typing import Any, Dict

import tensorflow as tf

from safelosses._compat.layer import HostLayer, register_layer
from safelosses._compat.ops import where, without_autograph
from safelosses._core import config as configs
from safelosses._core.settings import Number
from safelosses._core.tensors import as_prediction
from safelosses._pairs.spaces import directions
from safelosses._pairs.temperature import mark_as_tempered


@register_layer
class LearnedTemperature(HostLayer):
    """The last layer for `InfoNCELoss` or `SupConLoss` with `temperature=None`, as in CLIP.

    It scales each embedding to the length at which a dot product is the cosine over the
    temperature. Directions do not change, so search by cosine with or without it. It has one
    weight, the temperature's logarithm, and its attribute `temperature` gives the current value.
    To train on slices of the embeddings, as in Matryoshka, call it on each slice.

    Args:
        initial: the temperature at the start.
        minimum: the lowest temperature. A weight that falls below it counts as equally far above.
        keras: the Keras package that builds the model, if that is not `tf.keras`.
        **kwargs: those of any layer. `dtype` defaults to Keras's `floatx`, whatever the policy.

    Examples:
        >>> safelosses.LearnedTemperature(0.25)(tf.constant([[3.0, 4.0]])).numpy().tolist()
        [[1.2, 1.6]]
    """

    def __init__(
        self, initial: float = 0.05, minimum: float = 0.01, *, keras: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)  # `keras` has done its work: it chose this object's class.
        self.minimum = float(Number(None, above=0).check("minimum", minimum))
        self.initial = float(Number(None, low=self.minimum).check("initial", initial))
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        start = self._keras.initializers.Constant(math.log(self.initial))
        self.log_temperature = self.add_weight(
            name="log_temperature", shape=(1,), initializer=start
        )
        self.built = True

    @property
    def temperature(self) -> tf.Tensor:
        weight, floor = as_prediction(self.log_temperature)[0], math.log(self.minimum)
        # Clipped at the floor, it would have no gradient, and could never rise again.
        return tf.exp(where(weight >= floor, weight, 2 * floor - weight))

    def call(self, inputs: Any) -> tf.Tensor:
        return _scaled(inputs, self)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> Dict[str, Any]:
        settings = {"initial": self.initial, "minimum": self.minimum}
        return {**super().get_config(), **settings, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "LearnedTemperature":
        return cls(**configs.read(config))


@without_autograph
def _scaled(inputs: Any, layer: LearnedTemperature) -> tf.Tensor:
    units = directions(as_prediction(inputs, "inputs"))
    scaled = units * tf.cast(tf.math.rsqrt(layer.temperature), units.dtype)
    mark_as_tempered(scaled, layer, layer.trainable)
    return scaled
