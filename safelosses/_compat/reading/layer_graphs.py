"""Reads the graph of a functional model, which every Keras keeps in nearly the same way."""

import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

import numpy as np
import tensorflow as tf

from safelosses._compat.reading.keras_call import KERAS_PACKAGES, LAYERS, MODELS

# The only layers and ops that may run a second time: they are cheap, and have no weights.
_REPEATABLE = {"stringlookup", "integerlookup", "textvectorization", "hashing", "lambda"}
_REPEATABLE.update(["cast", "getitem", "stridedslice", "reshape", "flatten", "squeeze"])


class Scope(NamedTuple):
    """One call of a functional model."""

    graph: Any  # None where the symbols are the very tensors that run.
    given: Dict[int, Any]  # By the id of each input: its data, or its `Place` in an outer model.
    calls: Dict[int, Any]  # By the id of a node: its outputs, or the `Scope` of an inner model.

    def inputs_of(self, layer: Any) -> List["Place"]:
        """The tensors of all the calls that the model makes of `layer`."""
        nodes = (node for level in self.graph._nodes_by_depth.values() for node in level)
        outputs = (tf.nest.flatten(node.output_tensors) for node in nodes if _layer(node) is layer)
        return [source for first, *_ in outputs for source in Place(first, self).sources()]


class Place(NamedTuple):
    """A symbolic tensor, in one call of its model."""

    symbol: Any
    scope: Scope

    @property
    def shape(self) -> List[Optional[int]]:
        shape = tf.TensorShape(self.symbol.shape)
        return shape.as_list() if shape.ndims else []

    @property
    def layer(self) -> Any:
        """The layer, or in Keras 3 the op, that made it."""
        return self.symbol._keras_history[0]

    @property
    def position(self) -> int:
        """Its place among the outputs of that layer."""
        return self.symbol._keras_history[2]

    @property
    def mask(self) -> Any:
        """The symbolic mask that it had when the model was built."""
        return getattr(self.symbol, "_keras_mask", None)

    @property
    def is_input(self) -> bool:
        """Whether it is an input of the outermost model."""
        origin = self.origin()
        return id(origin.symbol) in origin.scope.given or not origin.sources()

    @property
    def _node(self) -> Any:
        return self.layer._inbound_nodes[self.symbol._keras_history[1]]

    def sources(self, *but: str) -> List["Place"]:
        """The tensors that its layer was called with, `but` for these keywords."""
        if id(self.symbol) in self.scope.given:
            return []
        args, kwargs = _arguments(self._node)
        symbols = _symbols([args, [kwargs[key] for key in kwargs if key not in but]])
        # Keras 3 notes the masks that it passed by itself as arguments too.
        masks = {id(Place(each, self.scope).mask) for each in symbols}
        return [
            Place(x, self.scope) for x in symbols if x is not self.symbol and id(x) not in masks
        ]

    def first_source(self, *keywords: str) -> List["Place"]:
        """The first tensor of its layer's first argument, which may come by these keywords."""
        return [Place(each, self.scope) for each in _symbols(self._first_argument(*keywords))[:1]]

    def _first_argument(self, *keywords: str) -> Any:
        args, kwargs = _arguments(self._node)
        return next(iter([*args, *(kwargs[key] for key in keywords if key in kwargs)]), None)

    def origin(self) -> "Place":
        """The same tensor in the outer or inner model whose own layer or input it comes from."""
        if id(self.symbol) in self.scope.given:
            outer = self.scope.given[id(self.symbol)]
            return outer.origin() if isinstance(outer, Place) else self
        inner = graph_of(getattr(self.layer, "_in_chunks", self.layer))  # `Chunked` moves no step.
        if inner is None:
            return self
        sources = _in_order_of(inner, self._first_argument("inputs"))
        if not len(self.sources()) == len(_symbols(sources)) == len(inner.inputs):
            return self  # It got more than its inputs, such as a mask.
        given = {id(x): Place(source, self.scope) for x, source in zip(inner.inputs, sources)}
        scope = self.scope.calls.setdefault(id(self._node), Scope(inner, given, {}))
        return Place(inner.outputs[self.position], scope).origin()

    def value(self) -> Optional[tf.Tensor]:
        """The tensor that it stands for, if a few cheap layers give it. Each of those runs once."""
        return self._value() if self._can_be_had() else None

    def _can_be_had(self) -> bool:
        pending, seen = [self], set()
        while pending:
            place = pending.pop().origin()
            key = id(place.symbol), id(place.scope)
            if key in seen or place.is_input or place.scope.graph is None:
                continue
            if not _is_repeatable(place.layer):
                return False
            seen.add(key)
            pending += place.sources()
        return True

    def _value(self) -> tf.Tensor:
        if self.scope.graph is None:
            return self.symbol
        origin = self.origin()
        if origin is not self:
            return _conformed(origin._value(), self.symbol)
        if id(self.symbol) in self.scope.given:
            return _conformed(self.scope.given[id(self.symbol)], self.symbol)

        def fill(argument: Any) -> Any:
            return Place(argument, self.scope)._value() if _is_symbol(argument) else argument

        if id(self._node) not in self.scope.calls:
            args, kwargs = _arguments(self._node)
            kwargs = {key: value for key, value in kwargs.items() if key != "mask"}
            args, kwargs = tf.nest.map_structure(fill, (args, kwargs))
            self.scope.calls[id(self._node)] = tf.nest.flatten(self.layer(*args, **kwargs))
        return self.scope.calls[id(self._node)][self.position]


def kind_of(layer: Any) -> str:
    """The name of one of Keras' own layers or ops, in bare lower case. For any other, ""."""
    if not is_from_keras(type(layer)):
        return ""
    # Keras 2 wraps an op in a layer.
    op = getattr(layer, "symbol", None) or getattr(getattr(layer, "node_def", None), "op", None)
    return (op or type(layer).__name__).rpartition(".")[2].replace("_", "").lower()


def _is_repeatable(layer: Any) -> bool:
    """A `Lambda` that drops words at random, or only in training, would give another mask."""
    code = getattr(getattr(layer, "function", None), "__code__", None)
    names = code.co_names + code.co_varnames if code and kind_of(layer) == "lambda" else ()
    varies = re.search("random|dropout|train", " ".join(names).lower())
    return kind_of(layer) in _REPEATABLE and not varies


def is_from_keras(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).partition(".")[0] in KERAS_PACKAGES


def graph_of(model: Any) -> Optional[Any]:
    """The functional model that `model` is or runs, and None for any other model or layer."""
    if not (isinstance(model, MODELS) and is_from_keras(type(model).call)):
        return None
    model = getattr(model, "_functional", None) or model  # The `Sequential` of Keras 3.
    return model if getattr(model, "_nodes_by_depth", None) else None


def scope_of(graph: Any, inputs: Any) -> Optional[Scope]:
    """The call of `graph` on `inputs`, or None if they are not plainly its inputs."""
    data = _in_order_of(graph, inputs)
    if len(data) != len(graph.inputs) or not all(map(is_dense, data)):
        return None
    as_built = all(each is symbol for each, symbol in zip(data, graph.inputs))
    return Scope(None if as_built else graph, dict(zip(map(id, graph.inputs), data)), {})


def is_dense(value: Any) -> bool:
    """An eager `train_on_batch` hands its step the very arrays that it got."""
    return isinstance(value, (tf.Tensor, np.ndarray))


def _in_order_of(graph: Any, inputs: Any) -> List[Any]:
    names = [symbol._keras_history[0].name for symbol in graph.inputs]
    if isinstance(inputs, dict) and all(name in inputs for name in names):
        return [inputs[name] for name in names]
    return tf.nest.flatten(inputs)


def inner_layers(layer: Any) -> Iterator[Any]:
    """Every layer inside `layer`, at any depth, except those that only group others."""
    if hasattr(layer, "_flatten_layers"):
        children = layer._flatten_layers(include_self=False, recursive=False)
    else:  # Before TF 2.3.
        children = getattr(layer, "_layers", [])
    for child in children:
        if isinstance(child, LAYERS) and not isinstance(child, MODELS):
            yield child
        yield from inner_layers(child)


def _conformed(data: Any, symbol: Any) -> tf.Tensor:
    """As a model does, casts to the type of its input, and adds or drops a last axis of size 1."""
    tensor, dtype = tf.convert_to_tensor(data), tf.as_dtype(symbol.dtype)
    if tf.string not in (tensor.dtype, dtype):
        tensor = tf.cast(tensor, dtype)
    have, want = tensor.shape.ndims, tf.TensorShape(symbol.shape).ndims
    if have is None or want is None or abs(have - want) != 1:
        return tensor
    return tensor[..., None] if have < want else tensor[..., 0]


def _is_symbol(value: Any) -> bool:
    return getattr(value, "_keras_history", None) is not None


def _layer(node: Any) -> Any:
    return node.operation if hasattr(node, "operation") else node.outbound_layer


def _symbols(arguments: Any) -> List[Any]:
    return list(filter(_is_symbol, tf.nest.flatten(arguments)))


def _arguments(node: Any) -> Any:
    """The positional and the keyword arguments of a call."""
    if hasattr(node, "operation"):  # Keras 3.
        return node.arguments.args, node.arguments.kwargs
    if hasattr(node, "call_args"):  # From TF 2.3.
        return node.call_args, node.call_kwargs
    inputs = node.input_tensors  # Standalone Keras always keeps a list.
    inputs = inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs
    return (inputs,), node.arguments or {}
