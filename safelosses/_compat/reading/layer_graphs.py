"""Reads the graph of a functional model, which every Keras keeps in nearly the same way."""

from typing import Any, Dict, Iterator, List, NamedTuple, Optional

import tensorflow as tf

from safelosses._compat.reading.keras_call import LAYERS, MODELS


class Scope(NamedTuple):
    """One call of a functional model."""

    graph: Any  # None where the symbols are the very tensors that run.
    given: Dict[int, Any]  # By the id of each input: its tensor, or its `Place` in an outer model.

    def inputs_of(self, layer: Any) -> List["Place"]:
        """The first input of each call that the model makes of `layer`."""
        nodes = (node for level in self.graph._nodes_by_depth.values() for node in level)
        return [Place(_inputs(node)[0], self) for node in nodes if _layer(node) is layer]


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
    def masked(self) -> bool:
        return getattr(self.symbol, "_keras_mask", None) is not None

    @property
    def _node(self) -> Any:
        return self.layer._inbound_nodes[self.symbol._keras_history[1]]

    def sources(self) -> List["Place"]:
        """What its layer was called with. An input of the model has none."""
        if id(self.symbol) in self.scope.given:
            return []
        return [Place(each, self.scope) for each in _inputs(self._node) if each is not self.symbol]

    def across_models(self) -> Optional["Place"]:
        """The same tensor in the outer model if it is an input, or in an inner one that made it."""
        if id(self.symbol) in self.scope.given:
            outer = self.scope.given[id(self.symbol)]
            return outer if isinstance(outer, Place) else None
        inner = graph_of(self.layer)
        if inner is None:
            return None
        scope = Scope(inner, dict(zip(map(id, inner.inputs), self.sources())))
        return Place(inner.outputs[self.symbol._keras_history[2]], scope)

    def value(self) -> Any:
        """The tensor that it stands for. Layers before it, such as a lookup, are run again."""
        if self.scope.graph is None:
            return self.symbol
        if id(self.symbol) in self.scope.given:
            given = self.scope.given[id(self.symbol)]
            return given.value() if isinstance(given, Place) else given

        def fill(argument: Any) -> Any:
            return Place(argument, self.scope).value() if _is_symbol(argument) else argument

        args, kwargs = tf.nest.map_structure(fill, _arguments(self._node))
        return tf.nest.flatten(self.layer(*args, **kwargs))[self.symbol._keras_history[2]]


def graph_of(model: Any) -> Optional[Any]:
    """The functional model that `model` is or runs, and None for any other model or layer."""
    if not isinstance(model, MODELS):
        return None
    model = getattr(model, "_functional", None) or model  # The `Sequential` of Keras 3.
    return model if getattr(model, "_nodes_by_depth", None) else None


def scope_of(graph: Any, inputs: Any) -> Optional[Scope]:
    """The call of `graph` on `inputs`, or None if they are not plainly its inputs."""
    names = [symbol._keras_history[0].name for symbol in graph.inputs]
    if isinstance(inputs, dict) and all(name in inputs for name in names):
        inputs = [inputs[name] for name in names]
    tensors = tf.nest.flatten(inputs)
    if len(tensors) != len(names) or not all(isinstance(each, tf.Tensor) for each in tensors):
        return None
    as_built = all(tensor is symbol for tensor, symbol in zip(tensors, graph.inputs))
    given = {id(each): _conformed(tensor, each) for tensor, each in zip(tensors, graph.inputs)}
    return Scope(None if as_built else graph, given)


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


def _conformed(tensor: tf.Tensor, symbol: Any) -> tf.Tensor:
    """As a model does, adds or drops a last axis of size 1."""
    have, want = tensor.shape.ndims, tf.TensorShape(symbol.shape).ndims
    if have is None or want is None or abs(have - want) != 1:
        return tensor
    return tensor[..., None] if have < want else tensor[..., 0]


def _is_symbol(value: Any) -> bool:
    return getattr(value, "_keras_history", None) is not None


def _layer(node: Any) -> Any:
    return node.operation if hasattr(node, "operation") else node.outbound_layer


def _inputs(node: Any) -> List[Any]:
    return list(filter(_is_symbol, tf.nest.flatten(_arguments(node)[0] or _arguments(node)[1])))


def _arguments(node: Any) -> Any:
    """The positional and the keyword arguments of a call."""
    if hasattr(node, "operation"):  # Keras 3.
        return node.arguments.args, node.arguments.kwargs
    if hasattr(node, "call_args"):  # From TF 2.3.
        return node.call_args, node.call_kwargs
    inputs = node.input_tensors  # Standalone Keras always keeps a list.
    inputs = inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs
    return (inputs,), node.arguments or {}
