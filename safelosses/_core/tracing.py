"""Traces a many-op computation once, which speeds up eager calls and the start of `fit`."""

import functools
import types
from typing import Any, Callable, Hashable, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import Function, can_reuse_traces

# Tracing costs about as much as this many eager calls.
CALLS_BEFORE_TRACING = 32


def as_one_graph(function: Function) -> Function:
    """Wraps `function(*tensors, **settings)`. A tensor may be None; settings are hashable.

    Eager calls share one trace for each type and rank, whatever the sizes.
    """

    def call(*tensors: Optional[tf.Tensor], **settings: Any) -> Any:
        if not can_reuse_traces():
            return function(*tensors, **settings)
        graph = _trace(function, tuple(map(_spec, tensors)), tuple(settings.items()))
        return graph(*(tensor for tensor in tensors if tensor is not None))

    return call  # type: ignore[return-value]


def traced_once(function: Function) -> Function:
    """Wraps `function(*tensors)` for all sizes. Its results have no static sizes or gradient."""

    def call(*tensors: tf.Tensor) -> Any:
        tensors = tuple(map(tf.stop_gradient, tensors))  # Or a tape would record all inside.
        if not can_reuse_traces():
            return function(*tensors)
        specs = tuple(((None,) * tensor.shape.ndims, tensor.dtype) for tensor in tensors)
        return _trace(function, specs, ())(*tensors)

    return call  # type: ignore[return-value]


def traced_when_hot(
    function: Callable[..., tf.Tensor], key: Hashable, *tensors: Optional[tf.Tensor]
) -> tf.Tensor:
    """`function(*tensors)` in eager code: op by op, until a loop shows that a trace will pay.

    `key` stands for all that the result depends on besides the tensors.
    """
    specs = tuple(None if t is None else (tuple(t.shape.as_list()), t.dtype) for t in tensors)
    record = _record(key, specs)
    record.calls += 1
    if record.calls <= CALLS_BEFORE_TRACING:
        return function(*tensors)
    if record.graph is None:
        record.graph = _as_graph(function, specs)
    return record.graph(*(tensor for tensor in tensors if tensor is not None))


@functools.lru_cache(maxsize=256)
def _record(key: Hashable, specs: Tuple[Any, ...]) -> Any:
    return types.SimpleNamespace(calls=0, graph=None)


@functools.lru_cache(maxsize=256)
def _trace(
    function: Callable[..., Any], specs: Tuple[Any, ...], settings: Tuple[Any, ...]
) -> Callable[..., Any]:
    return _as_graph(functools.partial(function, **dict(settings)), specs)


def _as_graph(function: Callable[..., Any], specs: Tuple[Any, ...]) -> Any:
    def run(*given: tf.Tensor) -> Any:
        remaining = iter(given)
        return function(*(spec and next(remaining) for spec in specs))

    signature = [tf.TensorSpec(*spec) for spec in specs if spec]
    return tf.function(run, input_signature=signature, autograph=False).get_concrete_function()


def _spec(tensor: Optional[tf.Tensor]) -> Optional[Any]:
    if tensor is None:
        return None
    shape = tensor.shape.as_list()
    if shape and tf.executing_eagerly():  # A width of 1 tells ids from rows, so it stays known.
        shape = [None, *(1 if size == 1 else None for size in shape[1:])]
    return tuple(shape), tensor.dtype
