"""What `LearnedTemperature` leaves for a loss to find, and the loss's checks on it."""

import weakref
from typing import Any, Iterator, MutableMapping, Optional

import tensorflow as tf

from safelosses._compat.reading.heads import rearranged_from
from safelosses._compat.reading.keras_call import METRICS, keras_call
from safelosses._core.arguments import invalid
from safelosses._core.checks import last_size

_MARK = "_learns_temperature"  # On the layer's output, as Keras leaves a mask there.
# The ops that take a part of a tensor, and which of their inputs that tensor is.
_CUTS = {"Slice": 0, "Split": 1, "SplitV": 0, "GatherV2": 0, "Unpack": 0}
# An eager slice does not know what it was cut from, so each layer's last eager output is kept.
_LAST_OUTPUTS: MutableMapping[Any, tf.Tensor] = weakref.WeakKeyDictionary()


def mark_as_tempered(output: tf.Tensor, layer: Any, learns: bool) -> None:
    setattr(output, _MARK, learns)
    if tf.executing_eagerly():
        _LAST_OUTPUTS[layer] = output


def learns_temperature(output: tf.Tensor) -> Optional[bool]:
    """What its mark says, or None if it is not tempered."""
    return next((getattr(x, _MARK) for x in rearranged_from(output) if hasattr(x, _MARK)), None)


def require_one_temperature(fixed: Any, y_pred: Any) -> None:
    """Raises if a loss would undo a learned temperature, by taking cosines again."""
    if fixed is None or not any(getattr(x, _MARK, False) for x in _sources(y_pred)):
        return
    if not any(keras_call().running(METRICS, "update_state")):
        expected = "None after `LearnedTemperature`, which would otherwise learn nothing"
        raise ValueError(invalid("temperature", expected, repr(fixed)))


def require_whole_embeddings(y_pred: Any) -> None:
    """Raises for a part of each tempered embedding, whose dot products are no longer cosines."""
    width = last_size(y_pred) if isinstance(y_pred, tf.Tensor) else None
    whole = width and _width_before_cuts(y_pred, width)
    if whole:
        expected = (
            "whole embeddings after `LearnedTemperature`, as the dot products of their parts are "
            "no cosines (slice first, and call the layer on each slice)"
        )
        raise ValueError(invalid("y_pred", expected, f"{width} of their {whole} numbers"))


def _width_before_cuts(y_pred: tf.Tensor, width: int) -> Optional[int]:
    if tf.executing_eagerly():
        wider = (x for x in list(_LAST_OUTPUTS.values()) if (last_size(x) or 0) > width)
        return next((last_size(x) for x in wider if _starts_with(x, y_pred, width)), None)
    widths = (last_size(x) or 0 for x in _sources(y_pred) if hasattr(x, _MARK))
    return next((each for each in widths if each > width), None)


def _starts_with(whole: tf.Tensor, y_pred: tf.Tensor, width: int) -> bool:
    """Whether `y_pred`, or a member of its tuples, is the start of `whole`, and the rest counts."""
    start = tf.cast(whole[..., :width], y_pred.dtype)
    stacked = y_pred.shape.ndims == whole.shape.ndims + 1 == 3
    parts = tf.unstack(y_pred, axis=1) if stacked else [y_pred]
    found = any(x.shape == start.shape and tf.reduce_all(tf.equal(x, start)) for x in parts)
    return found and bool(tf.math.count_nonzero(whole[..., width:]))


def _sources(value: Any) -> Iterator[Any]:
    """`value`, and the tensors of its graph that were only rearranged or cut to make it."""
    for source in rearranged_from(value):
        yield source
        op = None if tf.executing_eagerly() else getattr(source, "op", None)
        if op is not None and op.type in _CUTS:
            yield from _sources(op.inputs[_CUTS[op.type]])
