"""Traces a many-op computation once, which speeds up eager calls and the start of `fit`."""

import functools
from typing import Any, Callable, Optional, Tuple

import tensorflow as tf

from safelosses._compat.ops import Function, can_reuse_traces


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


@functools.lru_cache(maxsize=256)
def _trace(
    function: Callable[..., Any], specs: Tuple[Any, ...], settings: Tuple[Any, ...]
) -> Callable[..., Any]:
    def run(*given: tf.Tensor) -> Any:
        remaining = iter(given)
        return function(*(spec and next(remaining) for spec in specs), **dict(settings))

    signature = [tf.TensorSpec(*spec) for spec in specs if spec]
    return tf.function(run, input_signature=signature, autograph=False)


def _spec(tensor: Optional[tf.Tensor]) -> Optional[Any]:
    if tensor is None:
        return None
    shape = tensor.shape.as_list()
    if shape and tf.executing_eagerly():  # A width of 1 tells ids from rows, so it stays known.
        shape = [None, *(1 if size == 1 else None for size in shape[1:])]
    return tuple(shape), tensor.dtype
