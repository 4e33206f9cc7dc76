"""Lets a public function be part of a functional model, as a layer that saves and loads."""

import functools
import weakref
from typing import Any, Callable, Dict, Iterator, List, MutableSet

import numpy as np
import tensorflow as tf

from safelosses._compat.layer import FunctionLayer, builder_of, register_layer
from safelosses._compat.loss import HostLoss
from safelosses._compat.ops import Function, without_autograph
from safelosses._core import config as configs
from safelosses._core.arguments import invalid

_ENTRY_POINTS: MutableSet[Callable[..., Any]] = weakref.WeakSet()


def entry_point(function: Function) -> Function:
    """`without_autograph`, for a public function. On the tensors of `Input`, it becomes a layer."""
    unconverted = without_autograph(function)

    def enter(*args: Any, **kwargs: Any) -> Any:
        given: Dict[Any, Any] = dict(enumerate(args), **kwargs)
        hosts: Dict[Any, Any] = {key: builder_of(value) for key, value in given.items()}
        keys = [key for key in given if hosts[key] is not None]
        if not keys:
            return unconverted(*args, **kwargs)
        tensors = [given.pop(key) for key in keys]
        layer = SafelossesCall(_Call(public, given, keys), keras=hosts[keys[0]])
        return layer(tensors if len(tensors) > 1 else tensors[0])  # TF 2.1 loads no list of one.

    # Not `__dict__`: through it, Keras would find an inner function and save that one's name.
    functools.update_wrapper(enter, function, updated=())
    public = without_autograph(enter)
    _ENTRY_POINTS.add(public)
    return public  # type: ignore[return-value]


def is_entry_point(function: Any) -> bool:
    """Whether it is one of our functions itself, and not a user's wrapper around one."""
    return isinstance(function, type(entry_point)) and function in _ENTRY_POINTS


class _Call:
    """A function and its arguments, each by its position or its keyword.

    No list or dictionary of the layer holds them, as Keras would search it for state to save.
    """

    def __init__(self, function: Any, fixed: Dict[Any, Any], tensors: List[Any]) -> None:
        self.function, self.fixed, self.tensors = function, fixed, tensors

    def __call__(self, tensors: List[Any]) -> Any:
        given = {**self.fixed, **dict(zip(self.tensors, tensors))}
        args = [given.pop(key) for key in sorted(key for key in given if isinstance(key, int))]
        return self.function(*args, **given)


@register_layer
class SafelossesCall(FunctionLayer):
    """Calls one of our functions or losses. Its config can name no other code."""

    def get_config(self) -> Dict[str, Any]:
        call: Any = self._function
        _require_no_variables(call)
        is_method = isinstance(call.fixed.get(0), HostLoss)
        return {
            **super().get_config(),
            "function": call.function.__name__ if is_method else _saved_name(call.function),
            "arguments": {str(key): _encode(value) for key, value in call.fixed.items()},
            "tensors": ",".join(map(str, call.tensors)),
            configs.FORMAT_KEY: configs.FORMAT,
        }

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "SafelossesCall":
        def key(text: str) -> Any:
            return int(text) if text.isdigit() else text

        options = dict(config)
        fixed = {key(text): _decode(text, each) for text, each in options.pop("arguments").items()}
        options = configs.read(options)
        function = _find_function(options.pop("function"), fixed.get(0))
        tensors = list(map(key, options.pop("tensors").split(",")))
        return cls(_Call(function, fixed, tensors), **options)


class UnsavableError(ValueError, NotImplementedError):
    """Keras 2 takes the second type for "no config", and can then still write a checkpoint."""


def _require_no_variables(call: _Call) -> None:
    for argument in tf.nest.flatten(list(call.fixed.values())):
        if hasattr(argument, "assign_add"):
            raise UnsavableError(
                f"This model cannot be saved or cloned: it passes the variable {argument.name!r} "
                f"to `{call.function.__qualname__}`, and a config could hold only its value. "
                "Make that call in a layer that owns the variable, or use `save_weights`."
            )


def _saved_name(code: Any) -> str:
    package, *path = code.__module__.split(".")
    if package != "safelosses":
        return code.__qualname__  # A user's subclass of one of our losses.
    # Not Keras' own separator, or it would swap the name for a function as it loads.
    release = f".{path[-1]}" if "faces" in path else ""
    return f"{'Addons' if '_addons' in path else package}{release}:{code.__qualname__}"


def _find_function(name: str, loss: Any) -> Any:
    if isinstance(loss, HostLoss):
        found = filter(is_entry_point, (vars(cls).get(name) for cls in type(loss).__mro__))
    else:
        found = filter(lambda function: _saved_name(function) == name, list(_ENTRY_POINTS))
    function = next(found, None)
    if function is None:
        raise ValueError(invalid("function", "a public function of safelosses", repr(name)))
    return function


def _encode(argument: Any) -> Any:
    if isinstance(argument, HostLoss):
        return {"loss": _saved_name(type(argument)), "settings": argument.get_config()}
    stored = configs.encode(argument)
    dtype = getattr(argument, "dtype", None)
    if dtype is None or not np.issubdtype(tf.as_dtype(dtype).as_numpy_dtype, np.number):
        return stored
    return {"values": stored, "dtype": tf.as_dtype(dtype).base_dtype.name}


def _decode(key: str, stored: Any) -> Any:
    if isinstance(stored, dict) and "values" in stored:
        return np.array(stored["values"], stored["dtype"])
    if not (isinstance(stored, dict) and "loss" in stored):
        return configs.decode(key, stored)
    known = [cls for cls in _subclasses(HostLoss) if _saved_name(cls) == stored["loss"]]
    if not known:
        expected = "a loss of safelosses, or a subclass of one that this program has defined"
        raise ValueError(invalid("loss", expected, repr(stored["loss"])))
    return known[-1].from_config(dict(stored["settings"]))


def _subclasses(cls: Any) -> Iterator[Any]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
