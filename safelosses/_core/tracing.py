"""Spares eager calls the cost of running op by op."""

import functools
from typing import Any, Callable, Dict, NamedTuple, Optional, Set, Tuple

import tensorflow as tf

from safelosses._compat.ops import Function, functions_run_eagerly, never_saved, tracing_would_hang


class _Spec(NamedTuple):
    """A `tf.TensorSpec` that is quick to make and to hash."""

    shape: Tuple[Optional[int], ...]
    dtype: tf.DType


def traced(function: Function, loosens: bool = True) -> Function:
    """Wraps a pure function whose arguments are tensors or hashable values.

    Eager calls share one trace, whatever the leading sizes of the first tensor, such as B and T.
    If it `loosens`, they share one for all last sizes too, once they have had more than two.
    In a graph it is simply called: a nested trace can make XLA compile anew for every batch.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() and not functions_run_eagerly():
            given: Dict[Any, Any] = dict(enumerate(args), **kwargs)
            tensors = [value for value in given.values() if isinstance(value, tf.Tensor)]
            free_axes = max(tensors[0].shape.ndims - 1, 1)
            signature = tuple((key, _describe(value, free_axes)) for key, value in given.items())
            signature = _shared(function, signature) if loosens else signature
            try:
                if not tracing_would_hang(tensors):
                    return _trace(function, signature)(*tensors)
            except (ValueError, tf.errors.InvalidArgumentError):
                pass  # Op by op, the error names the real sizes, and is not buried in a report.
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def _shared(function: Any, exact: Tuple[Any, ...]) -> Tuple[Any, ...]:
    """The first two last sizes that a function meets get traces of their own, which run faster."""
    loose = tuple((key, _loosened(value)) for key, value in exact)
    seen = _exact_signatures(function, loose)
    if len(seen) < 2:
        seen.add(exact)
    return exact if exact in seen else loose


@functools.lru_cache(maxsize=256)
def _exact_signatures(function: Any, loose: Tuple[Any, ...]) -> Set[Tuple[Any, ...]]:
    return set()


def _describe(value: Any, free_axes: int) -> Any:
    if not isinstance(value, tf.Tensor):
        return value
    sizes = value.shape.as_list()
    # A size of 1 stays known, as it decides what broadcasts, and tells ids from one-hot vectors.
    free = [1 if size == 1 else None for size in sizes[:free_axes]]
    return _Spec((*free, *sizes[free_axes:]), value.dtype)


def _loosened(value: Any) -> Any:
    if not isinstance(value, _Spec):
        return value
    return _Spec(tuple(1 if size == 1 else None for size in value.shape), value.dtype)


@functools.lru_cache(maxsize=256)
def _trace(function: Callable[..., Any], signature: Tuple[Any, ...]) -> Any:
    specs = {key: tf.TensorSpec(*value) for key, value in signature if isinstance(value, _Spec)}

    def run(*tensors: tf.Tensor) -> Any:
        given = {**dict(signature), **dict(zip(specs, tensors))}
        args = [given.pop(key) for key in list(given) if isinstance(key, int)]
        return function(*args, **given)

    with never_saved():
        return tf.function(run, list(specs.values()), autograph=False).get_concrete_function()
