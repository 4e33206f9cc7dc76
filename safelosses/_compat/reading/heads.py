"""Looks at the ops that made a tensor, as the hosts' own losses do to find logits."""

from typing import Any, Iterator, List, Optional

import numpy as np
import tensorflow as tf

from safelosses._compat.reading.keras_call import keras_call

_PROJECTIONS = ("MatMul", "BatchMatMul", "BiasAdd", "Conv", "Einsum")
REARRANGING = ("Reshape", "Transpose", "Squeeze", "ExpandDims", "StridedSlice", "Pack")


def _maker(value: Any) -> Optional[tf.Operation]:
    """The op that made `value`, if it is a tensor of the graph that is being built."""
    if tf.executing_eagerly() or not isinstance(value, tf.Tensor):
        return None
    return getattr(value, "op", None)


def before_casts(value: Any) -> Any:
    """`value` as it was before Keras cast it to a float type in which large ids merge."""
    op = _maker(value)
    if op is None or op.type != "Cast" or not value.dtype.is_floating:
        return value
    call = keras_call()
    if not call.compiled and call.model is None:  # The program itself asked for this cast.
        return value
    source = op.inputs[0]
    return before_casts(source) if source.dtype.is_floating or source.dtype.is_integer else value


def comes_from_data(value: Any) -> bool:
    """Whether a tensor of a graph depends on more than constants and the shapes of others."""
    pending, seen = [_maker(value)], {None}
    while pending:
        op = pending.pop()
        if op is None or op in seen or op.type in ("Const", "Shape", "Size"):
            continue
        if not op.inputs:
            return True
        seen.add(op)
        pending += [source.op for source in op.inputs]
    return False


def is_projection(output: Any) -> bool:
    """Whether the graph shows that a product with a kernel made `output`, and so no softmax."""
    op = _maker(output)
    while op is not None and op.type in (*REARRANGING, "Identity", "Cast", "Add", "AddV2"):
        op = op.inputs[0].op
    return op is not None and op.type.startswith(_PROJECTIONS)


def rearranged_from(value: Any) -> Iterator[Any]:
    """`value`, and the tensors that were only cast, reshaped or joined to make it."""
    yield value
    op = _maker(value)
    if op is not None and op.type in (*REARRANGING, "Identity", "Cast", "ConcatV2"):
        for source in list(op.inputs)[:-1] if op.type == "ConcatV2" else moved_by(op):
            yield from rearranged_from(source)


def logits_behind(output: Any, activation: str) -> Optional[tf.Tensor]:
    """The input of the "Softmax" or "Sigmoid" that made `output`, if that can be seen."""
    if tf.executing_eagerly():
        return _remembered_logits(output, activation)
    op = _maker(output)
    while op is not None and op.type in ("Identity", "Cast") and op.outputs[0].dtype.is_floating:
        op = op.inputs[0].op
    if op is None:
        return None
    if op.type == activation:
        return op.inputs[0]
    if op.type in REARRANGING:
        return _rearranged_logits(op, activation)
    return _spelled_out_softmax(op) if activation == "Softmax" else None


def _remembered_logits(output: Any, activation: str) -> Optional[tf.Tensor]:
    """From TF 2.4, activations leave their input on their output, but not their name."""
    logits = getattr(output, "_keras_logits", None)
    if logits is None:
        return None
    activate = {"Softmax": tf.nn.softmax, "Sigmoid": tf.sigmoid}[activation]
    return logits if tf.reduce_all(tf.equal(activate(logits), output)) else None


def _rearranged_logits(op: tf.Operation, activation: str) -> Optional[tf.Tensor]:
    """`TimeDistributed` or a slice moves whole rows of the output, so we move the logits alike."""
    if activation == "Softmax" and not keeps_rows(op):  # A sigmoid knows no rows.
        return None
    logits = [logits_behind(source, activation) for source in moved_by(op)]
    return None if any(part is None for part in logits) else replayed(op, logits)


def moved_by(op: tf.Operation) -> List[tf.Tensor]:
    """The inputs whose numbers an op of `REARRANGING` moves. Its other inputs say how."""
    return list(op.inputs) if op.type == "Pack" else [op.inputs[0]]


def replayed(op: tf.Operation, others: List[Any]) -> tf.Tensor:
    """The same op again, on `others` in place of what it moved."""
    if op.type == "Pack":
        return tf.stack(others, op.get_attr("axis"))
    names = [argument.name for argument in op.op_def.input_arg]
    options = {key: op.get_attr(key) for key in op.node_def.attr if key.endswith(("mask", "dims"))}
    if op.type == "ExpandDims":  # Python names its second input otherwise.
        return tf.expand_dims(others[0], op.inputs[1])
    if op.type == "Squeeze":
        return tf.squeeze(others[0], options["squeeze_dims"])
    return getattr(tf.raw_ops, op.type)(**dict(zip(names, others + list(op.inputs)[1:])), **options)


def keeps_rows(op: tf.Operation) -> bool:
    """Whether the last axis of what `op` makes is the whole last axis of its input."""
    before, after = op.inputs[0].shape, op.outputs[0].shape
    if not (before.ndims and after.ndims):
        return False
    if op.type == "Transpose":
        order = tf.get_static_value(op.inputs[1])
        return order is not None and order[-1] == len(order) - 1
    if op.type == "Pack":
        return op.get_attr("axis") not in (-1, before.ndims)
    same_axes = op.type != "StridedSlice" or not op.get_attr("shrink_axis_mask")
    width = before.as_list()[-1]
    return same_axes and width is not None and width == after.as_list()[-1]


def _spelled_out_softmax(op: tf.Operation) -> Optional[tf.Tensor]:
    """Up to TF 2.5, Keras writes a softmax of rank 3 as `exp(x) / sum(exp(x))`."""
    if op.type != "RealDiv":
        return None
    exp, total = (tensor.op for tensor in op.inputs)
    if exp.type != "Exp" or total.type != "Sum" or total.inputs[0].op is not exp:
        return None
    if not _reduces_last_axis(total):
        return None
    shift = exp.inputs[0].op  # It first takes each row's maximum off, which changes nothing.
    peak = shift.inputs[1].op if shift.type == "Sub" else None
    return (shift if peak and peak.type == "Max" and _reduces_last_axis(peak) else exp).inputs[0]


def _reduces_last_axis(op: tf.Operation) -> bool:
    return np.array_equal(tf.get_static_value(op.inputs[1]), -1) and op.get_attr("keep_dims")
