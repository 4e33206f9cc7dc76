"""Finds the last `Dense` of a model in its graph, however each Keras spells that product."""

import re
from typing import Any, NamedTuple, Optional

import tensorflow as tf

from safelosses._compat.reading.heads import (
    REARRANGING,
    comes_from_data,
    keeps_rows,
    moved_by,
    replayed,
)

_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")
_COPIES = ("Identity", "Cast", "ReadVariableOp", "Reshape", "ExpandDims", "Squeeze")
# "...h,hv->...v" or "...h,vh->...v".
_EQUATION = re.compile(r"(?P<rest>.*)(?P<h>\w),(?P<kernel>\w\w)->(?P=rest)(?P<v>\w)")


class Projection(NamedTuple):
    """Logits that are `hidden @ kernel + bias`, none of which depends on the logits themselves."""

    hidden: tf.Tensor  # [..., H], laid out as the logits are.
    kernel: tf.Tensor  # [H, V], or with `transposed` [V, H].
    transposed: bool
    bias: Optional[tf.Tensor] = None
    cap: Optional[tf.Tensor] = None  # A constant. With it, the logits are `cap * tanh` of those.


def projection_behind(logits: Any) -> Optional[Projection]:
    """What a tensor of the graph was made from, or None if it is no such projection."""
    op = getattr(logits, "op", None) if isinstance(logits, tf.Tensor) else None
    if op is None:
        return None
    if op.type in ("Identity", "Cast"):
        return projection_behind(op.inputs[0])
    if op.type in ("BiasAdd", "Add", "AddV2"):
        return _with_bias(*op.inputs) or _with_bias(op.inputs[1], op.inputs[0])
    if op.type in _PRODUCTS:
        return _product(op)
    if op.type == "Mul":
        return _scaled(op, *op.inputs) or _scaled(op, op.inputs[1], op.inputs[0])
    if op.type == "RealDiv":
        return _scaled(op, *op.inputs)
    if op.type == "Tanh":
        found = projection_behind(op.inputs[0])
        return found._replace(cap=tf.ones([])) if found and found.cap is None else None
    return _rearranged(op) if op.type in REARRANGING else None


def _scaled(op: tf.Operation, logits: tf.Tensor, constant: tf.Tensor) -> Optional[Projection]:
    is_constant = constant.shape.ndims == 0 and not comes_from_data(constant)
    found = projection_behind(logits) if is_constant else None
    if found is None:
        return None
    dtype = tf.float64 if logits.dtype == tf.float64 else tf.float32

    def scale(part: Any) -> Any:
        apply = tf.multiply if op.type == "Mul" else tf.divide
        return None if part is None else apply(tf.cast(part, dtype), tf.cast(constant, dtype))

    if found.cap is not None:
        return found._replace(cap=scale(found.cap))
    return found._replace(hidden=scale(found.hidden), bias=scale(found.bias))


def _with_bias(product: tf.Tensor, bias: tf.Tensor) -> Optional[Projection]:
    if not bias.shape.ndims or bias.shape.ndims > (product.shape.ndims or 3):
        return None
    width = bias.shape[-1:]
    # Keras 3 reshapes a bias in a way that may leave its sizes unknown.
    while bias.shape.ndims != 1 and bias.op.type in ("Reshape", "ExpandDims"):
        if any(size not in (1, None) for size in bias.shape.as_list()[:-1]):
            return None
        bias = bias.op.inputs[0]
    found = projection_behind(product) if _is_padded_to(1, bias) else None
    if found is None or found.bias is not None or found.cap is not None:
        return None
    classes = found.kernel.shape[0 if found.transposed else 1]
    if not all(x.is_compatible_with([classes]) for x in (width, bias.shape[-1:])):
        return None
    return found._replace(bias=_unpadded(1, bias))


def _product(op: tf.Operation) -> Optional[Projection]:
    if len(op.inputs) != 2 or not _is_padded_to(2, op.inputs[1]):
        return None
    hidden, kernel = op.inputs
    if op.type == "Einsum":
        parts = _EQUATION.fullmatch(op.get_attr("equation").decode())
        if parts is None or set(parts["kernel"]) != {parts["h"], parts["v"]}:
            return None
        return Projection(hidden, kernel, parts["kernel"][0] == parts["v"])
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    turns_hidden, transposed = map(op.get_attr, flags)
    if turns_hidden or kernel.shape.ndims > (hidden.shape.ndims or 2):
        return None
    return Projection(hidden, _unpadded(2, kernel), transposed)


def _is_padded_to(rank: int, weight: tf.Tensor) -> bool:
    """Whether it has that rank, but for leading axes of size 1, as in transformers' heads."""
    return (weight.shape.ndims or 0) >= rank and set(weight.shape.as_list()[:-rank]) <= {1}


def _unpadded(rank: int, weight: tf.Tensor) -> tf.Tensor:
    padding = list(range(weight.shape.ndims - rank))
    return tf.squeeze(weight, padding) if padding else weight


def _rearranged(op: tf.Operation) -> Optional[Projection]:
    """`TimeDistributed` and slices move whole steps, so we move the hidden states alike."""
    parts: Any = [projection_behind(source) for source in moved_by(op)]
    if any(part is None for part in parts) or len(set(map(_weights_of, parts))) > 1:
        return None
    first = parts[0]
    if op.type != "Reshape":
        same_classes = keeps_rows(op) and not _slices_last_axis(op)
        moved = [part.hidden for part in parts]
        return first._replace(hidden=replayed(op, moved)) if same_classes else None
    shape, classes = op.outputs[0].shape, first.kernel.shape[0 if first.transposed else 1]
    if not shape[-1:].is_compatible_with([classes]):
        return None
    width = first.kernel.shape.as_list()[first.transposed] or tf.shape(first.hidden)[-1]
    leading = tf.cast(op.inputs[1], tf.int32)[:-1]
    hidden = tf.reshape(first.hidden, tf.concat([leading, [width]], 0))
    hidden.set_shape(shape[:-1].concatenate(first.hidden.shape[-1:]))
    return first._replace(hidden=hidden)


def _slices_last_axis(op: tf.Operation) -> bool:
    """Whether it is a slice that does more to the last axis than `:` does, as `::-1` would."""
    if op.type != "StridedSlice":
        return False
    strides = tf.get_static_value(op.inputs[3])
    if strides is None:
        return True
    last = 1 << (len(strides) - 1)
    reaches_it = len(strides) >= op.inputs[0].shape.ndims or op.get_attr("ellipsis_mask")
    whole = op.get_attr("begin_mask") & op.get_attr("end_mask") | op.get_attr("ellipsis_mask")
    return bool(reaches_it) and not (whole & last and strides[-1] == 1)


def _weights_of(projection: Projection) -> Any:
    """The same for each step of a `TimeDistributed`, although each reads the variables anew."""

    def source(tensor: Any) -> Any:
        while tensor is not None and tensor.op.type in _COPIES:
            tensor = tensor.op.inputs[0]
        return None if tensor is None else tensor.name

    kernel, bias, cap = map(source, (projection.kernel, projection.bias, projection.cap))
    return kernel, projection.transposed, bias, cap
