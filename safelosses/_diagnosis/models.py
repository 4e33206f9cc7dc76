"""Looks inside a model of any host: at its layers, its variables and the ops of its graph."""

from typing import Any, Callable, Iterable, List, Sequence, Set, Tuple

import tensorflow as tf

from safelosses._chunked.layer import Chunked

Ops = Set[tf.Operation]

_NAMED = 20  # How many variables a finding names.
_READS_ONLY_THE_SHAPE = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


def layers_of(model: Any) -> List[Any]:
    """Every layer at any depth, once, without the model itself."""
    if hasattr(model, "_flatten_layers"):  # From TF 2.3.
        return list(model._flatten_layers(include_self=False))
    found = {}
    for layer in tf.nest.flatten(list(getattr(model, "_layers", ()))):
        found.update({id(each): each for each in (layer, *layers_of(layer))})
    return [layer for layer in found.values() if hasattr(layer, "built")]


def calls_to_note(model: Any) -> List[Tuple[Any, Callable[..., Any]]]:
    """The layers whose uses a run notes, each with what to run as its `call`.

    Eagerly a `Chunked` is one layer, as the values inside it would fill the memory. A trace holds
    no values, and can be read only without the loops.
    """
    layers = layers_of(model)
    if not tf.executing_eagerly():
        return [(x, _unchunked(x.layer) if isinstance(x, Chunked) else x.call) for x in layers]
    inside = {id(inner) for x in layers if isinstance(x, Chunked) for inner in layers_of(x)}
    return [(layer, layer.call) for layer in layers if id(layer) not in inside]


def _unchunked(layer: Any) -> Callable[..., Any]:
    return lambda inputs, mask=None, training=None: layer(inputs, training=training)


def state_of(model: Any, trainable: bool = False) -> List[Any]:
    """Every variable that a forward pass might assign, or only the trainable ones."""
    layers = layers_of(model)
    # Keras 2 refuses to list the variables of a model that is not built.
    owners = [each for each in (model, *layers) if each.built]
    if trainable:
        variables = [v for each in owners for v in each.trainable_weights]
    else:
        variables = [v for each in owners for v in getattr(each, "variables", each.weights)]
        variables += tf.nest.flatten([getattr(layer, "states", None) for layer in layers])
    return list({id(each): each for each in variables if hasattr(each, "assign")}.values())


def is_from_keras(code: Any) -> bool:
    return package_of(code) in ("tensorflow", "keras", "tf_keras")


def package_of(code: Any) -> str:
    return str(getattr(code, "__module__", "")).partition(".")[0]


def activation_of(layer: Any) -> str:
    """The name of a layer's activation, or for a layer such as `ReLU` its own, in lower case."""
    activation = getattr(layer, "activation", layer)
    return getattr(activation, "__name__", type(activation).__name__).lower()


def tf_variable(source: Any) -> Any:
    return source.value if hasattr(source, "path") else source  # Keras 3 wraps its variables.


def variable_names(variables: Sequence[Any]) -> str:
    """The first few, in words."""
    names = [getattr(v, "path", v.name).split(":")[0] for v in variables]  # Keras 3 has paths.
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def declared_inputs(model: Any) -> List[Any]:
    """The model's `Input`s. Up to TF 2.2, a subclassed model gets some when it is first used."""
    try:
        return list(model.inputs or ())
    except (AttributeError, ValueError):  # The second from an unbuilt sequential one in Keras 3.3.
        return []


def tensors_in(structure: Any) -> List[tf.Tensor]:
    return [item for item in tf.nest.flatten(structure) if isinstance(item, tf.Tensor)]


def ancestors(tensors: Iterable[tf.Tensor]) -> Ops:
    """Every op that `tensors` are computed from."""
    return reach([tensor.op for tensor in tensors], producers)


def downstream(op: tf.Operation) -> Ops:
    """`op`, and every op whose value depends on its value."""
    return reach([op], consumers, lambda other: other.type not in _READS_ONLY_THE_SHAPE)


def consumers(op: tf.Operation) -> List[tf.Operation]:
    return [consumer for tensor in op.outputs for consumer in tensor.consumers()]


def producers(op: tf.Operation) -> List[tf.Operation]:
    return [tensor.op for tensor in op.inputs]


def reach(
    starts: Iterable[tf.Operation],
    neighbours: Callable[[tf.Operation], List[tf.Operation]],
    allowed: Callable[[tf.Operation], bool] = lambda op: True,
) -> Ops:
    """`starts`, and all that can be reached from them through allowed ops."""
    found = set(starts)
    pending = list(found)
    while pending:
        for op in neighbours(pending.pop()):
            if op not in found and allowed(op):
                found.add(op)
                pending.append(op)
    return found
