"""The layers that would give another result in chunks, or in a second run, and why."""

import re
from typing import Any, List, Set

import tensorflow as tf

from safelosses._compat.loss import keras_mask
from safelosses._compat.stateless import with_mask
from safelosses._core import checks
from safelosses._core.arguments import invalid

_RANDOM_OP = re.compile(
    r"(?!Stateless|.*Grad$).*(Random|Rng|Multinomial|TruncatedNormal|CandidateSampler)"
)
_UPDATING_OP = re.compile(r"Assign\w*VariableOp|ResourceScatter|ResourceStridedSliceAssign")
_NO_UPDATES = "`Chunked` runs each chunk twice, so its layer must update nothing, but it updates"
_USE_A_GENERATOR = (
    "Keep a `keras.random.SeedGenerator` as an attribute of the layer, and give it to a function "
    "of `keras.random` as `seed`."
)
_UNCHANGED = "left unchanged until `Chunked` has run it again for the gradient"
_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


def require_tensor(output: Any) -> None:
    if tf.nest.is_nested(output):
        received = f"a {type(output).__name__} of {len(output)}"
        advice = "Wrap a model that picks one of them, or joins them."
        raise ValueError(f"{invalid('layer', 'one that gives a single tensor', received)} {advice}")


def require_one_output(output: Any, chunk: tf.Tensor) -> tf.Tensor:
    """`output`, which must be one tensor with an entry for each sample of `chunk`."""
    require_tensor(output)
    expected = "one that gives a dense tensor with an entry for each sample"
    if not isinstance(output, tf.Tensor):
        raise ValueError(invalid("layer", expected, f"one that gives a {type(output).__name__}"))
    return as_long_as(output, chunk, "layer", expected)


def as_long_as(tensor: tf.Tensor, like: tf.Tensor, name: str, expected: str) -> tf.Tensor:
    """`tensor` with its mask. Its first axis must be as long as that of `like`."""
    if not tensor.shape.rank or not tensor.shape[:1].is_compatible_with(like.shape[:1]):
        raise checks.shape_error(name, expected, tensor)
    if tensor.shape[0] is not None and like.shape[0] is not None:
        return tensor
    fits = tf.equal(tf.shape(tensor)[0], tf.shape(like)[0])
    checked = checks.require(tensor, fits, name, expected, "shape", tf.shape(tensor))
    return with_mask(checked, keras_mask(tensor))


def require_no_effects(layer: Any, updated: Set[int], losses: List[Any]) -> None:
    """`updated` has the id of each variable that a run assigned, but for the layer's own seeds."""
    if losses:
        raise ValueError(
            f"`Chunked` cannot train on the loss that {layer.name!r} adds with `add_loss` or an "
            "activity regularizer: only its output has a gradient. Add that loss outside "
            "`Chunked`. Regularizers of weights may stay."
        )
    variables = [*layer.variables, *layer.metrics_variables] if updated else []
    paths = [v.path for v in variables if id(v) in updated]
    if paths:
        raise ValueError(
            f"{_NO_UPDATES} {paths[0]}. A `BatchNormalization` that trains would also see only a "
            "chunk: freeze it with `trainable = False`, move it behind `Chunked`, or use "
            "`LayerNormalization`."
        )
    if updated:
        raise ValueError(
            f"`Chunked` runs each chunk twice, but {layer.name!r} changes a state that is not its "
            f"own, as `keras.random` does without a seed. {_USE_A_GENERATOR}"
        )


def require_repeatable_ops(graph: tf.Graph) -> None:
    """Finds what TensorFlow does behind Keras' back, in loops and inner functions too."""
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    for kind in sorted({node.op for body in bodies for node in body}):
        if _RANDOM_OP.match(kind):
            raise ValueError(
                f"`Chunked` runs each chunk twice, but `tf.random` (the op {kind}) would draw "
                f"other numbers for the gradient. {_USE_A_GENERATOR}"
            )
        if _UPDATING_OP.match(kind):
            raise ValueError(f"{_NO_UPDATES} a `tf.Variable` (the op {kind}).")


def same_output(first: tf.Tensor, second: tf.Tensor) -> checks.Valid:
    """Raises unless a chunk's two runs agree. XLA cannot raise, so there the result tells."""
    changed = differ(first, second)
    if not tf.executing_eagerly():
        return checks.asserted(~changed, "layer", _UNCHANGED, "another output in its second run")
    if changed:
        raise ValueError(
            "`Chunked` ran a chunk again for the gradient, and got another output. Either a weight "
            f"has changed since, or the layer draws from `tf.random` or NumPy. {_USE_A_GENERATOR}"
        )
    return True


def differ(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Whether by far more than rounding. NaN and infinity are no evidence."""
    if not first.shape.is_compatible_with(second.shape) or not first.dtype.is_floating:
        return tf.constant(False)
    tolerance = _EPSILON.get(first.dtype.name, 2.0**-14) ** 0.5
    a, b = tf.cast(first, tf.float32), tf.cast(second, tf.float32)
    largest = tf.reduce_max(tf.maximum(tf.abs(a), tf.abs(b)))
    return tf.reduce_any(tf.abs(a - b) > tolerance * largest)
