"""Checks once, on a Keras 3 newer than any that we tested, that we still read it rightly.

People pin safelosses and upgrade Keras. Two tiny eager steps show whether what we find on the stack
is what those steps were given. If not, `keras_call` keeps to Keras' public protocol.
"""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, List

import numpy as np
import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.reading.lost_masks import lost_before_layer, lost_before_loss
from safelosses._compat.reading.weighing import weighing
from safelosses._compat.runtime import release

NEWEST_TESTED = (3, 16)

_IDS = np.array([[1, 2, 0], [2, 0, 0]], np.int32)
_WEIGHTS = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
_THREAD = "safelosses-probe"


def is_readable() -> bool:
    """Whether the Keras 3 of this process, if it has one, is tested or passes the check."""
    return threading.current_thread().name.startswith(_THREAD) or _checked()


@functools.lru_cache(maxsize=None)
def _checked() -> bool:
    keras = next(filter(is_keras_3, HOSTS.values()), None)
    if keras is None or release(keras.__version__) <= NEWEST_TESTED:
        return True
    # A new thread is outside the caller's graph, tape, strategy and stack.
    with ThreadPoolExecutor(1, _THREAD) as pool:
        steps = [pool.submit(step, keras) for step in (_finds_hidden_weights, _finds_a_lost_mask)]
        return all(step.exception() is None and step.result() for step in steps)


def _embedded(keras: Any, dtype: str) -> Any:
    """An input and its masked embedding. It draws no random number, which would shift a seed."""
    ids = keras.Input([3], dtype="int32")
    return ids, keras.layers.Embedding(3, 2, "ones", mask_zero=True, dtype=dtype)(ids)


def _finds_hidden_weights(keras: Any) -> bool:
    """As a loss and as a metric, a function that sums its weights must have that sum logged."""

    def sum_of_weights(y_true: Any, y_pred: Any) -> tf.Tensor:
        wrapper: Any = weighing()
        is_right = wrapper.function is sum_of_weights and np.array_equal(wrapper.y_true, y_true)
        return wrapper.spread(tf.reduce_sum(wrapper.factors) * is_right)

    model = keras.Model(*_embedded(keras, "float16"))  # Keras casts that, and so hides its mask.
    model.compile("sgd", sum_of_weights, run_eagerly=True, jit_compile=False)
    loss = model.test_on_batch(_IDS, _IDS, _WEIGHTS)
    model = keras.Model(*_embedded(keras, "float32"))
    model.compile(
        "sgd",
        sum_of_weights,
        weighted_metrics=[sum_of_weights],
        run_eagerly=True,
        jit_compile=False,
    )
    return np.allclose([loss, *model.test_on_batch(_IDS, _IDS, _WEIGHTS)], _WEIGHTS[_IDS > 0].sum())


def _finds_a_lost_mask(keras: Any) -> bool:
    """A layer and a loss behind an op must each find the mask, and the loss its model."""
    masks: List[Any] = []

    class Layer(keras.layers.Layer):
        def compute_output_shape(self, shape: Any) -> Any:
            return shape

        def call(self, inputs: Any) -> Any:
            masks.append(lost_before_layer(self, inputs, None))
            return inputs

    class Loss(keras.losses.Loss):
        def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
            call = keras_call()
            knows_its_place = call.compiled_with(self) and call.model is model and call.step
            masks.append(knows_its_place and lost_before_loss(y_pred))
            return tf.reduce_sum(y_pred)

    ids, embedded = _embedded(keras, "float32")
    model = keras.Model(ids, Layer()(keras.ops.negative(embedded)))
    model.compile("sgd", Loss(), run_eagerly=True, jit_compile=False)
    model.train_on_batch(_IDS, _IDS)
    return all(lost and np.array_equal(lost.masks, [_IDS > 0]) for lost in masks[-2:])
