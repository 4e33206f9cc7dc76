"""Finds a layer whose output for one sample depends on the others, with two made-up samples."""

from typing import Any, Optional

import numpy as np
import tensorflow as tf

from safelosses._chunked.loop import Tensors
from safelosses._chunked.refusals import differ
from safelosses._chunked.replay import Replay
from safelosses._compat.ops import hidden_from_tapes

_UNKNOWN_SIZE = 32  # Of a text or an image.
_REPEATS = 10  # A difference that comes and goes is due to `tf.random`, and not to the neighbour.


def require_samples_alone(layer: Any, inputs: Any, training: Any) -> None:
    """It runs eagerly even during a trace, so it raises under XLA too, and costs a step nothing."""
    with tf.init_scope(), hidden_from_tapes():
        try:
            mixes = tf.executing_eagerly() and _mixes(layer, inputs, training)
        except Exception:  # The layer need not accept made-up samples, and then nothing is known.
            return
    if mixes:
        raise ValueError(
            f"`Chunked` needs a layer that treats each sample alone, but what {layer.name!r} gives "
            "for a sample depends on the others, of which it would see only a chunk. Move the part "
            "that mixes them, such as a mean over the batch, behind `Chunked`."
        )


def _mixes(layer: Any, inputs: Any, training: Any) -> bool:
    replay, flat = Replay(layer, inputs, training), tf.nest.flatten(inputs)

    def beside(neighbour: int) -> tf.Tensor:
        batch: Tensors = [_made_up(like, neighbour) for like in flat]
        return replay.forward(batch + [None] * len(flat), replay.seeds).per_sample[0][0]

    beside_itself = beside(1)
    if training and replay.draws:  # A layer that trims or sorts its batch would move the dropout.
        return _mixes(layer, inputs, False)
    repeats = range(_REPEATS)
    return all(differ(beside_itself, beside(0)) for _ in repeats) and not any(
        differ(beside_itself, beside(1)) for _ in repeats
    )


def _made_up(like: Optional[tf.Tensor], neighbour: int) -> Optional[tf.Tensor]:
    """The samples number 1 and `neighbour`. Ids and flags are that number, and floats are noise."""
    if like is None:
        return None
    shape = [_UNKNOWN_SIZE if size is None else size for size in like.shape[1:]]
    samples = [
        np.random.RandomState(number).uniform(size=shape)
        if like.dtype.is_floating
        else np.full(shape, number)
        for number in (1, neighbour)
    ]
    return tf.cast(np.stack(samples), like.dtype)
