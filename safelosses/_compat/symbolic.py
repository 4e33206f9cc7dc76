"""The tensors of a functional model that is being built, on which only some ops work."""

import functools
import importlib
from typing import Any, Callable, Dict, List, Optional

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.ops import Function, without_autograph
from safelosses._compat.runtime import TF_RELEASE


def _keras_tensor(keras: Any) -> Optional[type]:
    if is_keras_3(keras):
        return keras.KerasTensor
    engine = keras.Model.__module__.rpartition(".")[0]
    try:
        return importlib.import_module(f"{engine}.keras_tensor").KerasTensor
    except ImportError:  # Before TF 2.3, and in standalone Keras.
        return None


# Each host's type for the output of `Input`, which from TF 2.4 is no `tf.Tensor`.
KERAS_TENSORS = {
    kind: keras for keras in HOSTS.values() for kind in filter(None, [_keras_tensor(keras)])
}

# Mixed precision would cast the layer's inputs, and so merge float labels. Standalone Keras,
# which ends with TF 2.3, lacks this option.
_KEEP_TYPES = {"autocast": False} if TF_RELEASE >= (2, 4) else {}


def entry_point(function: Function) -> Function:
    """`without_autograph`, for a public function. Called on such tensors, it becomes a layer."""
    unconverted = without_autograph(function)

    def enter(*args: Any, **kwargs: Any) -> Any:
        given: Dict[Any, Any] = dict(enumerate(args), **kwargs)
        hosts: Dict[Any, Any] = {key: _builder(value) for key, value in given.items()}
        keys = [key for key in given if hosts[key] is not None]
        if not keys:
            return unconverted(*args, **kwargs)
        tensors = [given.pop(key) for key in keys]
        body = _Body(function, len(args), given, keys)
        return hosts[keys[0]].layers.Lambda(body, **_KEEP_TYPES)(tensors)

    # Not `__dict__`: through it, Keras would find an inner function and save that one's name.
    functools.update_wrapper(enter, function, updated=())
    return without_autograph(enter)  # type: ignore[return-value]


def _builder(value: Any) -> Optional[Any]:
    """The host whose model `value` is a part of."""
    for kind, keras in KERAS_TENSORS.items():
        if isinstance(value, kind):
            return keras
    # TF 2.0 to 2.3 build with graph tensors, while eager execution stays on.
    if isinstance(value, tf.Tensor) and not hasattr(value, "numpy") and tf.executing_eagerly():
        layer = getattr(value, "_keras_history", [None])[0]
        owners = (keras for keras in HOSTS.values() if isinstance(layer, keras.layers.Layer))
        return next(owners, tf.keras)
    return None


class _Body:
    """Not a closure, whose contents Keras would try to write when it saves the model."""

    def __init__(
        self, function: Callable[..., Any], positional: int, fixed: Dict[Any, Any], keys: List[Any]
    ) -> None:
        self.__name__ = "safelosses_on_symbolic_tensors"
        self._function, self._positional = function, positional
        self._fixed, self._keys = fixed, keys

    @without_autograph
    def __call__(self, tensors: Any) -> Any:
        given = {**self._fixed, **dict(zip(self._keys, tf.nest.flatten(tensors)))}
        args = [given.pop(index) for index in range(self._positional)]
        return self._function(*args, **given)
