"""Finds a Keras mask that was lost on its way through a model, and says how sure that find is.

Many layers drop a mask without a word: `Conv1D` and plain ops always, recurrent layers in Keras
3.16, and `Add` beside attention from Keras 3.8. We walk the model's graph back to the layers that
made masks, and make those again from the inputs of the running call. `_core/masks.py` decides what
follows from them.
"""

from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import tensorflow as tf

from safelosses._compat.reading import mask_ways as ways
from safelosses._compat.reading.heads import before_casts
from safelosses._compat.reading.keras_call import LAYERS, METRICS, MODELS, KerasCall, keras_call
from safelosses._compat.reading.layer_graphs import (
    Place,
    Scope,
    graph_of,
    inner_layers,
    is_dense,
    scope_of,
)
from safelosses._compat.reading.mask_ways import Way


class LostMask(NamedTuple):
    """The masks that were made on the ways to a tensor."""

    masks: List[tf.Tensor]  # Of one rank. They met, unless they are rivals.
    way: Way  # The most certain of those ways.
    dropper: Optional[str]  # The name of the layer that lost them, if that is known.
    several_inputs: bool = False  # Then they may be those of a feature that real steps lack.
    rivals: bool = False  # Whether any one of them alone may be the tensor's.
    unmasked_ids: Sequence[tf.Tensor] = ()  # Those that were embedded beside them, with no mask.

    @property
    def culprit(self) -> str:
        return f"the layer {self.dropper!r}" if self.dropper else "a layer or an op of the model"


def lost_before_loss(y_pred: Any, has_mask: bool = False) -> Optional[LostMask]:
    """The mask that `y_pred` lacks, if a model's step is computing its loss.

    If it `has_mask`, that is one which a layer may have blanked.
    """
    step = _running_step(keras_call(), y_pred) if _has_steps(y_pred) else None
    if step is None:
        return None
    model, inputs, position = step
    return lost_by_model(model, inputs, y_pred, position, has_mask)


def lost_by_model(
    model: Any,
    inputs: Any,
    output: Any,
    position: Optional[int] = 0,
    has_mask: bool = False,
    even_if_meant: bool = False,
) -> Optional[LostMask]:
    """The mask that `output` lacks, which `model` has just made of `inputs`.

    `position` is its place among the outputs, or None if a user's code may have changed either.
    With `even_if_meant`, a user's `compute_mask` that returns none counts as losing it.
    """
    if not (_has_steps(output) and _may_lose_masks(model, has_mask)):
        return None
    graph = graph_of(model)
    if graph is None:
        return _guess(model, tf.nest.flatten(inputs), output.shape.ndims)
    scope = scope_of(graph, inputs)
    if scope is None:
        return None
    if position is None:
        starts, way = graph.outputs, Way.GUESSED
    else:
        starts, way = graph.outputs[position : position + 1], Way.KEPT
    return _walk_back([Place(x, scope) for x in starts], output, way, even_if_meant)


def lost_before_layer(layer: Any, inputs: Any, mask: Any) -> Optional[LostMask]:
    """The mask that `inputs` lacks, if a functional model is running `layer` on them and `mask`."""
    frame = keras_call().keras_own(MODELS, "call") if _has_steps(inputs) else None
    graph = frame and graph_of(frame.owner)
    if frame is None or graph is None or not _may_lose_masks(graph, mask is not None):
        return None
    scope = scope_of(graph, frame.argument(0))
    places = [] if scope is None else scope.inputs_of(layer)
    # With more, it was handed a mask, or we cannot tell which of its calls this is.
    return _walk_back(places, inputs) if len(places) == 1 else None


def lost_in_static_graph(inputs: Any) -> Optional[LostMask]:
    """The same where a model is run as it was built.

    That is with eager off, in standalone Keras, and in TF 2.0's `predict` before `compile`.
    """
    if not (_has_steps(inputs) and hasattr(inputs, "_keras_history")):
        return None
    return _walk_back([Place(inputs, Scope(None, {}, {}))], inputs)


def scoring() -> bool:
    """Whether a metric is being updated, so that nothing trains on what is computed."""
    return any(keras_call().running(METRICS, "update_state"))


def _has_steps(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and (value.shape.ndims or 0) > 2


def _may_lose_masks(model: Any, has_mask: bool) -> bool:
    layers = list(inner_layers(model))
    has_maker = any(ways.makes_masks(layer) or ways.has_own_rule(layer) for layer in layers)
    return has_maker and (not has_mask or any(map(ways.may_blank_masks, layers)))


def _running_step(call: KerasCall, y_pred: tf.Tensor) -> Optional[Tuple[Any, Any, Optional[int]]]:
    """The model, its inputs, and the place of `y_pred` among its outputs if those are certain."""
    loop = call.old_loop or (call.weighted and call.keras_own(MODELS, "compile"))
    if loop:  # These releases will not change, so their names are safe to read.
        seen, is_eager = loop.variables, loop.name == "_model_loss"
        model, inputs = loop.arguments[:2] if is_eager else (loop.owner, loop.owner.inputs)
        position = _position(y_pred, [seen.get("outs") if is_eager else model.outputs])
        return None if position is None else (model, inputs, position)

    step = call.any_step
    if step is None or any(call.running(LAYERS, "call")):  # A layer's loss is on no output.
        return None
    batch = step.argument(0)
    has_targets = isinstance(batch, (tuple, list)) and len(batch) > 0
    if isinstance(batch, dict) and graph_of(step.owner) is None:
        return None  # Targets that lie among the inputs would pass for their own evidence.
    # Keras' own step holds the outputs under some name. A user's may have changed the inputs.
    position = _position(y_pred, list(step.variables.values())) if step.is_keras_own else None
    by_user = any(not x.is_keras_own for x in (step, *call.running(MODELS, "compute_loss")))
    if position is None and not by_user:
        return None  # A loss of the user's own has changed the output.
    return step.owner, batch[0] if has_targets else batch, position


def _position(y_pred: tf.Tensor, structures: List[Any]) -> Optional[int]:
    """The place of `y_pred` in the largest of these structures that holds it."""
    wanted = before_casts(y_pred)
    for parts in sorted(map(tf.nest.flatten, structures), key=len, reverse=True):
        for position, part in enumerate(parts):
            if before_casts(part) is wanted:
                return position
    return None


def _walk_back(
    starts: Sequence[Place], like: tf.Tensor, way: Way = Way.KEPT, even_if_meant: bool = False
) -> Optional[LostMask]:
    """The masks for `like` that were made on the ways to `starts`."""
    found: Dict[Tuple[int, int], Optional[LostMask]] = {}
    makers, unmasked, best = [], [], None
    for place, way_here, dropper in _ends_of_ways(starts, way, even_if_meant):
        key = id(place.symbol), id(place.scope)
        if key not in found:
            found[key] = _made_at(place) if len(place.shape) == like.shape.ndims else None
        lost = found[key]
        if lost is None:
            unmasked.append(place)
            continue
        makers.append(place)
        lost = lost._replace(way=max(lost.way, way_here), dropper=lost.dropper or dropper)
        best = lost if best is None or lost.way < best.way else best
    if best is None:
        return None
    masks = [mask for lost in found.values() if lost is not None for mask in lost.masks]
    # One input holds several if the masks are made of only a part of it.
    parted = not all(source.is_input for maker in makers for source in maker.sources())
    several = _count_inputs(starts) > 1 or (bool(unmasked) and parted)
    values = [end.sources()[0].value() for end in unmasked if several and ways.embeds_ids(end)]
    ids = [x for x in values if isinstance(x, tf.Tensor) and x.shape.ndims == masks[0].shape.ndims]
    return best._replace(masks=masks, several_inputs=several, rivals=False, unmasked_ids=ids)


def _ends_of_ways(
    starts: Sequence[Place], way: Way, even_if_meant: bool
) -> Iterator[Tuple[Place, Way, Optional[str]]]:
    """Where each way back ends, how certain it is, and the first layer on it that lost a mask."""
    pending: List[Tuple[Place, Way, Optional[str]]] = [(start, way, None) for start in starts]
    seen = set()
    while pending:
        place, way, dropper = pending.pop()
        place = place.origin()
        if (id(place.symbol), id(place.scope), way) in seen:
            continue
        seen.add((id(place.symbol), id(place.scope), way))
        has_steps = len(place.shape) > 2 and not place.is_input
        sources = ways.followed(place) if has_steps and not _starts_a_mask(place) else []
        if sources and ways.has_own_rule(place.layer) and not _hands_on_its_mask(place):
            sources = sources if even_if_meant and place.mask is None else []
        # A single step that is spread over all the others says nothing of theirs.
        sources = [each for each in sources if each.shape[1:2] != [1] or place.shape[1] == 1]
        if not sources:
            yield place, way, dropper
            continue
        here = ways.way_through(place)
        loses = place.mask is None and any(each.mask is not None for each in sources)
        dropper = place.layer.name if here or (loses and not way) else dropper
        pending += [(each, max(way, here), dropper) for each in sources]


def _hands_on_its_mask(place: Place) -> bool:
    return place.mask is not None and any(place.mask is each.mask for each in place.sources())


def _starts_a_mask(place: Place) -> bool:
    """Whether its layer, or one inside that, makes a mask of what it gets."""
    layer, sources = place.layer, place.sources()
    if ways.has_own_rule(layer) and all(each.mask is None for each in sources):
        return place.mask is not None
    return any(
        ways.masks_data(maker, len(source.shape), len(place.shape))
        for maker in (layer, *inner_layers(layer))
        for source in sources
    )


def _made_at(place: Place) -> Optional[LostMask]:
    """The mask that its layer made, if that can be had without running the model again."""
    if place.is_input or not _starts_a_mask(place):
        return None
    layer, values = place.layer, [source.value() for source in place.sources()]
    if not all(isinstance(value, tf.Tensor) for value in values):
        return None
    if ways.has_own_rule(layer):
        mask = layer.compute_mask(values[0], None) if len(values) == 1 else None
    elif ways.makes_masks(layer):
        mask = ways.mask_made_by(layer, values[0])
    else:
        guess = _guess(layer, values, len(place.shape))
        return guess and guess._replace(dropper=layer.name if place.mask is None else None)
    fits = isinstance(mask, tf.Tensor) and 1 < (mask.shape.ndims or 0) == len(place.shape) - 1
    return LostMask([tf.cast(mask, tf.bool)], Way.KEPT, None) if fits else None


def _count_inputs(starts: Sequence[Place]) -> int:
    """How many inputs of the model have an effect on these places."""
    pending, seen, inputs = list(starts), set(), 0
    while pending:
        place = pending.pop().origin()
        if (id(place.symbol), id(place.scope)) not in seen:
            seen.add((id(place.symbol), id(place.scope)))
            pending += place.sources()
            inputs += place.is_input
    return inputs


def _guess(layer: Any, inputs: List[Any], rank: int) -> Optional[LostMask]:
    """For a layer or a model whose code we cannot see: the masks it may have made of its inputs."""
    layers = list(inner_layers(layer))
    makers = list(filter(ways.makes_masks, layers))
    # With one input, a summary is of the masked steps. With several, it may be an encoder's.
    if ways.has_own_rule(layer) or (len(inputs) == 1 and ways.summarises(layer)):
        return None
    masks = []
    for data in map(tf.convert_to_tensor, filter(is_dense, inputs)):
        fitting = [maker for maker in makers if ways.masks_data(maker, data.shape.ndims, rank)]
        if fitting and data.dtype != tf.string:
            masks.append(ways.mask_made_by(fitting[0], data))
    if not masks:
        return None
    dropper = next((each.name for each in layers if not each.supports_masking), None)
    # With fewer makers than inputs, an input with no mask of its own could pass for one.
    return LostMask(masks, Way.GUESSED, dropper, len(inputs) > 1, len(makers) >= len(masks))
