"""What each kind of layer does to a mask: makes one, passes it on, drops it, or hides its fate."""

import enum
from typing import Any, List, Optional

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.reading.layer_graphs import Place, inner_layers, is_from_keras, kind_of


def _classes(*names: str) -> Any:
    found = (getattr(keras.layers, name, None) for keras in HOSTS.values() for name in names)
    return tuple(filter(None, found))


_MASKING = _classes("Masking")
_RECURRENT = _classes("RNN", "Bidirectional")
_STEP_BY_STEP = _RECURRENT + _classes("TimeDistributed")
_ATTENTION = _classes("Attention", "AdditiveAttention", "MultiHeadAttention", "GroupQueryAttention")
_SUMMARIES = _classes("RepeatVector", "Flatten", "GlobalAveragePooling1D", "GlobalMaxPooling1D")
_CONCATENATE_3 = tuple(keras.layers.Concatenate for keras in HOSTS.values() if is_keras_3(keras))

# Layers and ops, as `kind_of` names them in any release.
_MERGES = {"add", "addv2", "subtract", "sub", "multiply", "mul", "divide", "truedivide", "truediv"}
_MERGES.update(["realdiv", "average", "maximum", "minimum", "concatenate", "concat", "concatv2"])
_MOVES = {"permute", "transpose", "swapaxes", "moveaxis", "flip", "reverse", "reversev2", "roll"}
_MOVES.update(["cropping1d", "getitem", "stridedslice"])


class Way(enum.IntEnum):
    """How much is known of the steps between a mask and a later tensor. Less is more certain."""

    KEPT = 0  # Some Keras passes the mask along it, or it only merges.
    DROPPED = 1  # A layer with one input, such as `Conv1D`, drops the mask in every Keras.
    GUESSED = 2  # The steps may have moved, or the code cannot be seen.


def followed(place: Place) -> List[Place]:
    """The inputs of its layer whose steps are those of `place`. None are, if that is uncertain."""
    layer, sources = place.layer, place.sources()
    if isinstance(layer, _ATTENTION) and is_from_keras(type(layer).call):
        return place.first_source("query", "inputs") if place.position == 0 else []
    if kind_of(layer) in _MERGES:
        along_steps = getattr(layer, "axis", -1) in (1, 1 - len(place.shape))
        return [] if along_steps else sources
    if summarises(layer) or embeds_ids(place):
        return []
    if isinstance(layer, _RECURRENT):  # Keras 2 appends the state to the inputs.
        return place.first_source("sequences", "inputs")
    return sources if len(sources) == 1 else []


def way_through(place: Place) -> Way:
    """What its layer does to the mask of a `followed` input."""
    layer = place.layer
    if kind_of(layer) in _MOVES or _runs_backwards(layer) or _is_handed_a_mask(place):
        return Way.GUESSED
    passes = isinstance(layer, _STEP_BY_STEP + _ATTENTION) or kind_of(layer) in _MERGES
    # A `Lambda` of Keras 2 says that it supports masks, and drops them.
    says_so = getattr(layer, "supports_masking", False) and kind_of(layer) != "lambda"
    return Way.KEPT if passes or says_so or place.mask is not None else Way.DROPPED


def _is_handed_a_mask(place: Place) -> bool:
    """Whether it is an RNN that was called with `mask=`."""
    return isinstance(place.layer, _RECURRENT) and len(place.sources("mask")) < len(place.sources())


def _runs_backwards(layer: Any) -> bool:
    """Its outputs come in reverse order. `Bidirectional` turns them round again."""
    return getattr(layer, "go_backwards", False) and not hasattr(layer, "backward_layer")


def summarises(layer: Any) -> bool:
    """Whether it or a layer in it sums up the steps, so that any later steps are new ones."""
    if kind_of(layer) == "timedistributed":  # That is within each step.
        return False
    return any(
        isinstance(each, _SUMMARIES) or not getattr(each, "return_sequences", True)
        for each in (layer, *inner_layers(layer))
    )


def has_own_rule(layer: Any) -> bool:
    """Whether a user wrote its `compute_mask`, so that a missing mask is meant."""
    if kind_of(layer) == "lambda":
        return layer.mask is not None
    rule = getattr(type(layer), "compute_mask", None)
    return not (rule is None or is_from_keras(rule) or rule.__module__.startswith("safelosses."))


def embeds_ids(place: Place) -> bool:
    """Whether it is what Keras' `Embedding` made of ids [B, T]."""
    return kind_of(place.layer) == "embedding" and len(place.shape) == 3 and not place.is_input


def makes_masks(layer: Any) -> bool:
    """Whether it is a `Masking`, or an embedding with `mask_zero`."""
    return isinstance(layer, _MASKING) or getattr(layer, "mask_zero", False) is True


def masks_data(layer: Any, rank: Optional[int], output_rank: int) -> bool:
    """Whether it makes a mask of an input of this rank. An embedding that is a head does not."""
    return makes_masks(layer) and rank == output_rank - (not isinstance(layer, _MASKING))


def mask_made_by(layer: Any, data: tf.Tensor) -> tf.Tensor:
    """The mask that such a layer makes."""
    if not isinstance(layer, _MASKING):
        return tf.not_equal(data, tf.zeros([], data.dtype))
    data = data if data.dtype.is_floating else tf.cast(data, tf.float32)
    return tf.reduce_any(tf.not_equal(data, tf.cast(layer.mask_value, data.dtype)), -1)


def may_blank_masks(layer: Any) -> bool:
    """From Keras 3.4, `Concatenate` calls every step real if one of its inputs has no mask."""
    return isinstance(layer, _CONCATENATE_3)
