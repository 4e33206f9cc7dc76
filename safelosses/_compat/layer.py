"""Layers for every host, and the symbolic tensors that they are called on.

Unlike a loss, one layer object can belong to only one host.
"""

import functools
import importlib
from typing import Any, Callable, ClassVar, List, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import (
    HOSTS,
    PACKAGE,
    Saveable,
    is_keras_3,
    is_standalone,
    register_with,
)
from safelosses._compat.ops import without_autograph
from safelosses._compat.runtime import TF_RELEASE

_Base: Any = object  # The host's `Layer` comes next in each object's method order.


class HostLayer(_Base):
    """Constructing a subclass gives a `Layer` of `tf.keras`, or of the package given as `keras`."""

    _host_name: ClassVar[str] = ""

    def __new__(cls: Any, *args: Any, keras: Any = None, **kwargs: Any) -> Any:
        if not cls._host_name:
            cls = _for_host(cls, _name_of(tf.keras if keras is None else keras))
        elif keras is not None and _name_of(keras) != cls._host_name:
            raise ValueError(f"`keras` must be {cls._host_name} here, but got {_name_of(keras)}.")
        create = super().__new__
        # Up to TF 2.1, and in standalone Keras, that is `object`'s, which takes no arguments.
        return create(cls) if create is object.__new__ else create(cls, *args, **kwargs)

    def __init__(self, **kwargs: Any) -> None:
        if kwargs.get("dtype") is None:  # Not the global policy's, which may be half precision.
            kwargs["dtype"] = self._keras.backend.floatx()
        if is_keras_3(self._keras):  # In 3.5, casting an input to that type loses its mask.
            kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)

    @property
    def _keras(self) -> Any:
        return HOSTS[self._host_name]

    @without_autograph
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        producer = getattr(inputs, "_keras_history", [None])[0]
        for name, keras in HOSTS.items():
            if name != self._host_name and isinstance(producer, keras.layers.Layer):
                raise TypeError(
                    f"This {type(self).__name__} is a layer of {self._host_name}, but its input "
                    f"comes from {name}. Construct it with `keras={name}`."
                )
        return super().__call__(inputs, *args, **kwargs)

    def __repr__(self) -> str:
        # Another host's `Sequential` refuses the layer, and quotes this.
        return f"<{type(self).__name__} layer made with keras={self._host_name}>"

    def _host_initializer(self, identifier: Any) -> Any:
        initializers = self._keras.initializers
        saved_as = identifier.get("class_name") if isinstance(identifier, dict) else None
        # Keras 3.3 saves and loads only the second name, and Keras 2 and 3.16 only the first.
        if saved_as in ("Orthogonal", "OrthogonalInitializer") and is_keras_3(self._keras):
            return initializers.Orthogonal.from_config(identifier.get("config", {}))
        return initializers.get(identifier)

    def _as_host_shape(self, shape: Tuple[Any, ...]) -> Any:
        wants_tuple = is_keras_3(self._keras) or is_standalone(self._keras)
        return shape if wants_tuple else tf.TensorShape(shape)


def checkpoint_as(layer: Any, name: str, part: Any) -> None:
    """Makes a TensorFlow checkpoint of `layer` hold `part` under this name."""
    if hasattr(layer, "_track_trackable"):  # Standalone Keras has no checkpoints.
        layer._track_trackable(part, name, overwrite=True)


def with_mask(tensor: tf.Tensor, mask: Any) -> tf.Tensor:
    """A copy that carries this Keras mask."""
    tensor = tf.identity(tensor)
    tensor._keras_mask = mask
    return tensor


def _name_of(keras: Any) -> str:
    for name, host in HOSTS.items():
        if getattr(keras, "Model", None) is host.Model:
            return name
    raise ValueError(f"`keras` must be the package {' or '.join(HOSTS)}, but got {keras!r}.")


@functools.lru_cache(maxsize=None)
def _for_host(cls: Any, name: str) -> Any:
    members = {"_host_name": name, "__module__": cls.__module__, "__doc__": cls.__doc__}
    return type(cls.__name__, (cls, HOSTS[name].layers.Layer), members)


def register_layer(cls: Saveable) -> Saveable:
    """As `hosts.register`, but each host loads the class as a layer of its own."""
    cls.__module__ = PACKAGE
    if TF_RELEASE < (2, 1):  # Its SavedModel tries to store them, and fails.
        cls.call.__annotations__ = {}  # type: ignore[attr-defined]
    for name, keras in HOSTS.items():
        register_with(keras, _for_host(cls, name))
    return cls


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


def builder_of(value: Any) -> Optional[Any]:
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


class FunctionLayer(HostLayer):
    """As `Lambda`, for a function of a list of tensors, which reach it in their own types."""

    def __init__(
        self, function: Callable[[List[Any]], Any], *, keras: Any = None, **kwargs: Any
    ) -> None:
        # Mixed precision would cast the inputs, and so merge float labels.
        if TF_RELEASE >= (2, 1) and not is_standalone(self._keras):
            kwargs["autocast"] = False
        super().__init__(**kwargs)
        self._function = function
        self.supports_masking = True

    def call(self, inputs: Any) -> Any:
        outputs = self._function(tf.nest.flatten(inputs))
        if is_standalone(self._keras):  # It asks next, and cannot tell by itself.
            shapes = [tuple(output.shape.as_list()) for output in tf.nest.flatten(outputs)]
            self.compute_output_shape = lambda _: shapes if len(shapes) > 1 else shapes[0]
            return list(outputs) if len(shapes) > 1 else outputs
        return outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None
