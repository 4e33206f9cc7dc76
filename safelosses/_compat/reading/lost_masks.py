"""Finds a Keras mask that was lost on its way through a model, and makes it again.

Many layers drop a mask without a word: `Conv1D` and plain ops always, recurrent layers in Keras
3.16, and `Add` beside attention from Keras 3.8. We walk the model's graph back to the layer that
made the mask, and ask that layer again with the inputs of the running call.
"""

import functools
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.reading.heads import before_casts
from safelosses._compat.reading.keras_call import MODELS, KerasCall, keras_call
from safelosses._compat.reading.layer_graphs import Place, Scope, graph_of, inner_layers, scope_of


def _kinds(*names: str) -> Tuple[type, ...]:
    return tuple(getattr(keras.layers, name) for keras in HOSTS.values() for name in names)


_MASKING, _DOT = _kinds("Masking"), _kinds("Dot")
_MERGES = tuple(add.__mro__[1] for add in _kinds("Add"))
_STEP_BY_STEP = _kinds("RNN", "Bidirectional", "TimeDistributed")
_SUMMARIES = _kinds("RepeatVector", "Flatten", "GlobalAveragePooling1D", "GlobalMaxPooling1D")
_AS_BUILT = Scope(None, {})
_OURS_AND_KERAS = ("keras", "tf_keras", "tensorflow", "safelosses")
_OPERATIONS = tuple(keras.Operation for keras in HOSTS.values() if is_keras_3(keras))
_CONCATENATE_3 = tuple(keras.layers.Concatenate for keras in HOSTS.values() if is_keras_3(keras))


class LostMask(NamedTuple):
    """A mask, as the layer that made it gave it."""

    mask: tf.Tensor
    dropper: Optional[str]  # The name of a layer that never passed a mask on, if there was one.
    certain: bool  # False if we had to guess the input of the layer that made it.

    def on_steps_of(self, like: tf.Tensor) -> tf.Tensor:
        """The mask on the leading axes of `like`. If those have other sizes, all steps are live."""
        axes = self.mask.shape.ndims
        have, want = tf.shape(self.mask), tf.shape(like)[:axes]
        missing = tf.stack([tf.zeros_like(want), tf.maximum(want - have, 0)], 1)
        padding = tf.slice(tf.pad(tf.cast(~self.mask, tf.int32), missing), [0] * axes, want)
        live = tf.equal(padding * tf.cast(tf.reduce_all(tf.equal(have, want)), tf.int32), 0)
        live.set_shape(like.shape[:axes])
        return live


def blanks_masks(model: Any) -> bool:
    """Whether a mask that leaves `model` may have lost its padding.

    From Keras 3.4, a `Concatenate` of inputs with and without a mask calls every step real.
    """
    joins = (layer for layer in inner_layers(model) if isinstance(layer, _CONCATENATE_3))
    calls = (node.input_tensors for layer in joins for node in layer._inbound_nodes)
    return any(len({Place(x, _AS_BUILT).masked for x in inputs}) == 2 for inputs in calls)


def with_its_padding(mask: Optional[tf.Tensor], y_pred: Any) -> Optional[tf.Tensor]:
    """The mask of this output of a model, as it would be if no layer had blanked it."""
    if not (_CONCATENATE_3 and isinstance(mask, tf.Tensor)):
        return mask
    lost = lost_before_loss(y_pred, masked=True)
    if lost is None or not lost.certain or lost.mask.shape.ndims != mask.shape.ndims:
        return mask
    return tf.cast(mask, tf.bool) & lost.on_steps_of(y_pred)


def lost_before_loss(y_pred: Any, masked: bool = False) -> Optional[LostMask]:
    """The mask that this output of a model lacks, if Keras is computing the model's loss."""
    has_steps = isinstance(y_pred, tf.Tensor) and (y_pred.shape.ndims or 0) > 2
    step = _running_step(keras_call()) if has_steps else None
    if step is None:
        return None
    model, inputs, outputs, certain = step
    wanted = before_casts(y_pred)
    index = next((i for i, each in enumerate(outputs) if before_casts(each) is wanted), None)
    graph = graph_of(model)
    if index is None or (masked and not blanks_masks(model)):
        return None
    if graph is None:
        return _joined(_guess(model, tf.nest.flatten(inputs), None), y_pred)
    scope = scope_of(graph, inputs)
    if scope is None or len(graph.outputs) != len(outputs):
        return None
    lost = _joined(_walk_back(Place(graph.outputs[index], scope)), y_pred)
    return lost and lost._replace(certain=lost.certain and certain)


def lost_before_layer(layer: Any, inputs: Any, mask: Any) -> Optional[tf.Tensor]:
    """The mask [B, T] that `inputs` lacks, if a functional model is running `layer` on them."""
    frame = keras_call().keras_own(MODELS, "call")
    graph = frame and graph_of(frame.owner)
    if frame is None or graph is None or not isinstance(inputs, tf.Tensor):
        return None
    if mask is not None and not blanks_masks(graph):
        return None
    scope = scope_of(graph, frame.variables["inputs"])
    if scope is None:
        return None
    found = [_certain_mask(place, inputs) for place in scope.inputs_of(layer)]
    if all(each is None for each in found):
        return None
    if len(found) > 1:
        raise ValueError(
            f"The layer {layer.name!r} runs {len(found)} times in this model, and a layer before "
            "it drops the mask. Call it with `mask=` each time."
        )
    return found[0] if mask is None else found[0] & tf.cast(mask, tf.bool)


def lost_by_model(model: Any, inputs: Any, output: tf.Tensor) -> Optional[LostMask]:
    """The mask that `output` lacks, which `model` has just made of `inputs`."""
    graph = graph_of(model)
    if graph is None:
        return _joined(_guess(model, tf.nest.flatten(inputs), None), output)
    scope = scope_of(graph, inputs)
    return scope and _joined(_walk_back(Place(graph.outputs[0], scope)), output)


def lost_in_static_graph(inputs: Any) -> Optional[tf.Tensor]:
    """The same where a model is run as it was built.

    That is with eager off, in standalone Keras, and in TF 2.0's `predict` before `compile`.
    """
    if not (isinstance(inputs, tf.Tensor) and hasattr(inputs, "_keras_history")):
        return None
    return _certain_mask(Place(inputs, _AS_BUILT), inputs)


def _certain_mask(place: Place, inputs: tf.Tensor) -> Optional[tf.Tensor]:
    lost = _joined(_walk_back(place), inputs)
    return lost.on_steps_of(inputs) if lost is not None and lost.certain else None


def _running_step(call: KerasCall) -> Optional[Tuple[Any, Any, List[Any], bool]]:
    """The model, its inputs and its outputs, and whether those inputs are known for sure."""
    loop = call.old_loop or (call.weighted and call.keras_own(MODELS, "compile"))
    if loop and loop.name == "_model_loss":
        seen = loop.variables
        return seen["model"], seen["inputs"], seen.get("outs", []), True
    if loop:
        return loop.owner, loop.owner.inputs, loop.owner.outputs, True

    step, losses = call.step or call.any_step, call.compiled_loss
    if step is None or losses is None:
        return None
    outputs = tf.nest.flatten(losses.variables["y_pred"])
    if step.is_keras_own:
        return step.owner, step.variables["x"], outputs, True
    data = step.variables.get("data")  # A user's own step may have changed the inputs since.
    return step.owner, data[0] if isinstance(data, tuple) else data, outputs, False


def _walk_back(start: Place) -> Iterator[LostMask]:
    """The masks made on each way to `start` that keeps the axis of steps."""
    pending: List[Tuple[Place, Optional[str]]] = [(start, None)]
    seen: Dict[Tuple[int, int, bool], Place] = {}
    while pending:
        place, dropper = pending.pop()
        key = id(place.symbol), id(place.scope), dropper is None
        if key in seen or len(place.shape) < 3:
            continue
        seen[key] = place
        elsewhere = place.across_models()
        if elsewhere is not None:
            pending.append((elsewhere, dropper))
            continue
        layer, sources = place.layer, place.sources()
        if not sources:
            continue
        if _makes_mask(layer) or (place.masked and not any(each.masked for each in sources)):
            values = [source.value() for source in sources]
            mask = layer.compute_mask(values if len(values) > 1 else values[0], None)
            if isinstance(mask, tf.Tensor):
                yield LostMask(mask, dropper, True)
        elif _decides_on_masks(layer):
            continue
        elif any(map(_makes_mask, inner_layers(layer))):
            yield from _guess(layer, [source.value() for source in sources], layer.name)
        else:
            passes = place.masked or _passes_masks(layer)
            dropper = dropper if passes else layer.name
            pending += [(each, dropper) for each in (sources if _merges(layer) else sources[:1])]


def _guess(layer: Any, inputs: List[Any], dropper: Optional[str]) -> Iterator[LostMask]:
    """For a layer or a model whose code we cannot see: the mask it likely made of its input."""
    layers = list(inner_layers(layer))
    makers = list(filter(_makes_mask, layers))
    summarises = any(
        isinstance(each, _SUMMARIES) or not getattr(each, "return_sequences", True)
        for each in layers
    )
    if len(makers) != 1 or len(inputs) != 1 or summarises or _decides_on_masks(layer):
        return
    if isinstance(inputs[0], tf.Tensor) and inputs[0].dtype != tf.string:
        droppers = (each.name for each in layers if not each.supports_masking)
        yield LostMask(makers[0].compute_mask(inputs[0], None), next(droppers, dropper), False)


def _joined(found: Iterator[LostMask], like: tf.Tensor) -> Optional[LostMask]:
    """One mask for `like`, from those that could fit its leading axes."""
    fitting = [
        lost
        for lost in found
        if 1 < (lost.mask.shape.ndims or 0) < (like.shape.ndims or 0)
        and lost.mask.shape[:1].is_compatible_with(like.shape[:1])
    ]
    fitting = [each for each in fitting if each.mask.shape.ndims == fitting[0].mask.shape.ndims]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    mask = functools.reduce(tf.logical_and, (lost.on_steps_of(like) for lost in fitting))
    # A mask that came through on one way is the output's, whatever happened on the others.
    dropper = fitting[0].dropper if all(lost.dropper for lost in fitting) else None
    return LostMask(mask, dropper, all(lost.certain for lost in fitting))


def _makes_mask(layer: Any) -> bool:
    return isinstance(layer, _MASKING) or getattr(layer, "mask_zero", False) is True


def _passes_masks(layer: Any) -> bool:
    """Whether Keras passes a mask through `layer`, or did so in an earlier release."""
    return isinstance(layer, _STEP_BY_STEP) or getattr(layer, "supports_masking", False)


def _decides_on_masks(layer: Any) -> bool:
    """Whether a user wrote its `compute_mask`, so that a missing mask is meant."""
    module = getattr(getattr(layer, "compute_mask", None), "__module__", "keras")
    return module.partition(".")[0] not in _OURS_AND_KERAS


def _merges(layer: Any) -> bool:
    """Whether the steps of all its inputs are those of its output, as in a sum."""
    is_op = hasattr(layer, "symbol") or hasattr(layer, "node_def")  # Keras 2 wraps ops in layers.
    if is_op or (isinstance(layer, _OPERATIONS) and not hasattr(layer, "weights")):
        op = getattr(layer, "symbol", None) or getattr(getattr(layer, "node_def", None), "op", "")
        return any(word in (op or type(layer).__name__).lower() for word in ("add", "concat"))
    return isinstance(layer, _MERGES) and not isinstance(layer, _DOT)
