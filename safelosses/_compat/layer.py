"""A layer class for every host. Unlike a loss, one layer object can belong to only one."""

import functools
import warnings
from typing import Any, ClassVar, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, Saveable, is_keras_3, is_standalone, register_with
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
        unmasked = is_keras_3(self._keras) and not args and kwargs.get("mask") is None
        culprit = _mask_dropper(inputs) if unmasked else None
        if culprit is not None:
            warnings.warn(
                f"The layer {culprit.name!r} drops the mask, so {type(self).__name__} will take "
                "padding for real steps. Set `supports_masking = True` on that layer, and on any "
                "that it wraps, or call this one with `mask=`.",
                stacklevel=3,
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


def _mask_dropper(symbol: Any) -> Optional[Any]:
    """The layer before a Keras 3 sequence that lost its mask. In 3.16, recurrent layers do."""
    layer = None
    while hasattr(symbol, "_keras_history") and len(symbol.shape) == 3:
        if getattr(symbol, "_keras_mask", None) is not None:
            return layer
        layer, node, _ = symbol._keras_history
        symbol = next(iter(layer._inbound_nodes[node].input_tensors), None)
    return None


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
    if TF_RELEASE < (2, 1):  # Its SavedModel tries to store them, and fails.
        cls.call.__annotations__ = {}  # type: ignore[attr-defined]
    for name, keras in HOSTS.items():
        register_with(keras, _for_host(cls, name))
    return cls
