"""Ops and tracing controls whose spelling or support differs between runtimes."""

import contextlib
import functools
import importlib
import threading
import weakref
from typing import Any, Callable, Iterator, Sequence, TypeVar

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_util

from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.runtime import TF_RELEASE

Function = TypeVar("Function", bound=Callable[..., Any])

# TF 1.x: `tf.where` does not broadcast.
where = tf.compat.v2.where

_thread = threading.local()

# What a private name raises once it has moved. If it served speed or memory, only that is lost.
_RENAMED = (AttributeError, ImportError, KeyError, TypeError, ValueError)


def without_autograph(function: Function) -> Function:
    """Spares an entry point, and all that it calls, AutoGraph's slow rewriting."""
    if TF_RELEASE < (1, 15):  # The decorator was still private, and took arguments.
        from tensorflow.python.autograph.impl.api import do_not_convert

        return do_not_convert()(function)
    return tf.autograph.experimental.do_not_convert(function)


def compiling_with_xla() -> bool:
    """Whether the ops being built go to XLA, which wants fixed shapes and drops assertions."""
    if tf.executing_eagerly():
        return False
    # No release has a public way to ask.
    return control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def functions_run_eagerly() -> bool:
    """Whether the user has switched `tf.function` off, to debug. One can ask from TF 2.3."""
    return TF_RELEASE >= (2, 3) and tf.config.functions_run_eagerly()


def keeps_custom_gradients() -> bool:
    """Up to TF 2.6, a reloaded function that holds one cannot be differentiated.

    So there they are left out of any function that might be saved, unless it is for XLA, which
    has no other gradient for our branches.
    """
    if not (2, 0) <= TF_RELEASE < (2, 7) or compiling_with_xla():
        return True
    if tf.executing_eagerly() or not ops.executing_eagerly_outside_functions():
        return True
    call = keras_call()
    return getattr(_thread, "never_saved", False) or bool(call.any_step or call.old_loop)


@contextlib.contextmanager
def never_saved() -> Iterator[None]:
    """Marks the ops built inside as part of no function that a user could save."""
    before, _thread.never_saved = getattr(_thread, "never_saved", False), True
    try:
        yield
    finally:
        _thread.never_saved = before


def faster_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient`, for forward ops that have the same gradient by themselves.

    They must, as `tf.vectorized_map` drops a custom gradient.
    """

    def with_gradient(*tensors: tf.Tensor) -> Any:
        results, gradient = function(*tensors)

        # No `**kwargs`, which TensorFlow takes to mean that the function reads variables.
        def unsaved_gradient(*upstream: Any) -> Any:
            with never_saved():  # It may hold a custom gradient itself.
                return gradient(*upstream)

        return results, unsaved_gradient

    def call(*tensors: tf.Tensor) -> Any:
        if not keeps_custom_gradients():
            if not _under_nested_tapes(tensors):
                return function(*tensors)[0]
            with never_saved():
                return call(*tensors)
        if not tf.executing_eagerly() and _have_tangents(tensors):
            return _recorded(tensors, *with_gradient(*tensors))
        results = tf.custom_gradient(with_gradient)(*tensors)
        if not tf.executing_eagerly():
            with contextlib.suppress(*_RENAMED):
                _free_with_its_graph(tf.nest.flatten(results)[0].op)
        return results

    return call


def tracing_would_hang(tensors: Sequence[tf.Tensor]) -> bool:
    """TF 2.2 to 2.4 never finish a traced loop of unknown sizes for persistent or nested tapes."""
    return (2, 2) <= TF_RELEASE < (2, 5) and _under_nested_tapes(tensors)


def _under_nested_tapes(tensors: Sequence[tf.Tensor]) -> bool:
    """Early in TF 2, those silently drop the second derivative of a loop that they record."""
    module = "pywrap_tfe" if TF_RELEASE >= (2, 2) else "pywrap_tensorflow"
    tapes = importlib.import_module(f"tensorflow.python.{module}")
    return tapes.TFE_Py_TapeSetPossibleGradientTypes(tensors) > 1


def _have_tangents(tensors: Sequence[tf.Tensor]) -> bool:
    with contextlib.suppress(*_RENAMED):  # From TF 2.1. No release has a public way to ask.
        forward = importlib.import_module("tensorflow.python.eager.forwardprop_util")
        return bool(forward.pack_tangents(list(tensors))[1])
    return False


def _recorded(tensors: Sequence[tf.Tensor], results: Any, gradient: Callable[..., Any]) -> Any:
    """Forward mode in a graph ignores `tf.custom_gradient`, and takes hidden ops for constants."""
    with _recording().stop_recording():
        results = tf.nest.map_structure(tf.identity, results)

    def listed(*upstream: Any) -> Any:
        return tf.nest.flatten(gradient(*upstream))

    _recording().record_operation("FasterGradient", tf.nest.flatten(results), tensors, listed)
    if not _have_tangents(tf.nest.flatten(results)):  # It stops any tape inside the gradient.
        raise NotImplementedError(
            "Inside a `tf.function`, a `ForwardAccumulator` cannot follow the loop of this loss "
            "or of its gradient. Use a `GradientTape` in its place."
        )
    return results


def _recording() -> Any:
    """No release has a public way to steer all tapes."""
    module = "record" if TF_RELEASE >= (2, 13) else "tape"
    return importlib.import_module(f"tensorflow.python.eager.{module}")


def hidden_from_tapes() -> Any:
    """A context for loops and branches that get a custom gradient or none.

    A persistent tape would differentiate them just in case, which takes seconds. A gradient that
    uses their results must take those through `shown_to_tapes`, or a second derivative is wrong.
    """
    if keeps_custom_gradients():
        with contextlib.suppress(*_RENAMED):
            return _recording().stop_recording()
    return contextlib.ExitStack()  # It does nothing.


def shown_to_tapes(
    results: Sequence[tf.Tensor], function: Callable[..., Any], *inputs: tf.Tensor
) -> Any:
    """The `results` of `function(*inputs)`, which ran hidden. Only their gradient runs it again."""
    graph = None if tf.executing_eagerly() else getattr(results[0], "graph", None)
    if graph is not None and not _is_being_built(graph):
        return results  # They come from a whole function or branch, whose gradient sees every op.

    @faster_gradient
    def shown(*inputs: tf.Tensor) -> Any:
        def gradient(*upstream: tf.Tensor) -> Any:
            watched, upstream_ = list(map(tf.identity, inputs)), list(upstream)
            if not ops.executing_eagerly_outside_functions():  # No tape follows a loop of TF 1.
                return tf.gradients(list(function(*watched)), watched, upstream_)
            with tf.GradientTape() as tape:
                tape.watch(watched)
                again = list(function(*watched))
            return tape.gradient(again, watched, upstream_)

        return list(map(tf.identity, results)), gradient

    return shown(*inputs)


def _is_being_built(graph: tf.Graph) -> bool:
    current = tf.compat.v1.get_default_graph()
    while current is not graph and hasattr(current, "outer_graph"):
        current = current.outer_graph
    return current is graph


def _free_with_its_graph(op: tf.Operation) -> None:
    """Every release keeps a custom gradient in a global table, and through it the whole model."""
    entry = ops._gradient_registry._registry[op.get_attr("_gradient_op_type").decode()]
    op.graph.safelosses_gradients = [*getattr(op.graph, "safelosses_gradients", ()), entry["type"]]
    entry["type"] = weakref.proxy(entry["type"])


def can_differentiate_branches() -> bool:
    """Whether a gradient may pass through a `tf.cond` built here.

    TF 2's kind of `cond` fails at that around a custom gradient up to TF 2.0, and in any release
    once a session has run its graph.
    """
    if not control_flow_util.EnableControlFlowV2(tf.compat.v1.get_default_graph()):
        return True
    return TF_RELEASE >= (2, 2) and tf.compat.v1.executing_eagerly_outside_functions()


def rows_of(table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`tf.gather(table, indices)`, with a dense gradient: a sparse one sets off warnings."""
    return tf.gather_nd(table, tf.expand_dims(indices, -1))


def take(matrix: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """[N, K]: the given columns of each row, of which there must be at least one."""
    if TF_RELEASE >= (2, 7):  # Before that, its gradient fails in branches, or on unknown sizes.
        return tf.gather(matrix, columns, batch_dims=1)
    shape = tf.cast(tf.shape(matrix), tf.int64)
    places = tf.range(shape[0])[:, None] * shape[1] + tf.cast(columns, tf.int64)
    return rows_of(tf.reshape(matrix, [-1]), places)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a program's own code branch and loop on tensors, as a loss can from TF 2.2."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() or TF_RELEASE < (2, 2):
            return function(*args, **kwargs)
        # Our entry points switch it off, and no public name switches it on again.
        from tensorflow.python.autograph.core import ag_ctx
        from tensorflow.python.autograph.impl import api as autograph

        with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
            return autograph.convert(recursive=True, user_requested=False)(function)(
                *args, **kwargs
            )

    return without_autograph(call)
