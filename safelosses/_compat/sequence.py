"""Batches of data on every host: a Keras sequence, datasets, and results as arrays."""

import contextlib
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_standalone
from safelosses._compat.runtime import TF_RELEASE

SEQUENCES = tuple(keras.utils.Sequence for keras in HOSTS.values())
_EverySequence: Any = type("Sequence", SEQUENCES, {"__module__": __name__})

# `fit` of TF 2.0 and 2.1 never calls `on_epoch_end`.
FIT_ANNOUNCES_EPOCHS = TF_RELEASE not in ((2, 0), (2, 1))

# What holds a batch's several inputs. Standalone Keras reads only a list, Keras 3 only a tuple.
SeveralInputs: Any = list if any(map(is_standalone, HOSTS.values())) else tuple


class HostSequence(_EverySequence):
    def __init__(self) -> None:
        for base in SEQUENCES:
            base.__init__(self)


def with_length(dataset: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Tells `fit` how long an epoch is, which can be done from TF 2.2."""
    if TF_RELEASE < (2, 2):
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def apply_to_arrays(
    function: Callable[..., tf.Tensor], arrays: Sequence[np.ndarray], batch_size: int
) -> np.ndarray:
    """`function(*arrays)`, a batch of their samples at a time."""
    cuts = range(batch_size, len(arrays[0]), batch_size)
    batches = zip(*(np.split(array, cuts) for array in arrays))
    if tf.executing_eagerly():
        return np.concatenate([function(*map(tf.convert_to_tensor, b)).numpy() for b in batches])
    # TF 1.x, or eager off. A graph of our own keeps the caller's from growing with each call.
    with tf.Graph().as_default():
        feeds = [tf.compat.v1.placeholder(x.dtype, [None, *x.shape[1:]]) for x in arrays]
        result = function(*feeds)
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})) as run:
            return np.concatenate([run.run(result, dict(zip(feeds, b))) for b in batches])


def batches_of(dataset: tf.data.Dataset) -> Iterator[Any]:
    """One pass over a dataset."""
    if tf.executing_eagerly():
        yield from dataset
        return
    iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    session, batch = tf.compat.v1.keras.backend.get_session(), iterator.get_next()
    session.run(iterator.initializer)
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            yield session.run(batch)


def steps_of(dataset: Any) -> Iterator[Any]:
    """A dataset, and all that it was made from. No release has a public way to ask."""
    step = getattr(dataset, "_dataset", dataset)  # TF 1 wraps each.
    yield from (dataset, step)
    for source in getattr(step, "_inputs", list)():
        yield from steps_of(source)


def is_shuffled(dataset: Any, even_once: bool = False) -> bool:
    """Whether a `shuffle` gives each pass over it another order, or with `even_once`, any."""
    shuffles = (x for x in steps_of(dataset) if type(x).__name__.lstrip("_") == "ShuffleDataset")
    # In a session, each pass makes the dataset anew, and so draws a new seed if it was given none.
    return any(
        even_once
        or step._reshuffle_each_iteration
        or not (tf.executing_eagerly() or tf.get_static_value(step._seed))
        for step in shuffles
    )
