"""The distance that a model is trained by, which its scores should rank by too."""

import functools
from typing import Any, Dict, Iterable, Iterator, List, Sequence, Set

import numpy as np
import tensorflow as tf

from safelosses._compat.hosts import HOSTS
from safelosses._compat.metric import Head, heads_scored_by
from safelosses._compat.reading.layer_graphs import Place, Scope, graph_of, inner_layers
from safelosses._core.arguments import invalid
from safelosses._core.compiled import declared_by
from safelosses._losses.temperature import LearnedTemperature
from safelosses._pairs.spaces import metric_name


def distance_for_metric(model: Any, metric: Any) -> Any:
    """The `distance_metric` of the loss on the output that a compiled `metric` scores."""
    return _trained_by(model, heads_scored_by(metric, model))


def distance_for_embedders(model: Any, embedders: Sequence[Any]) -> Any:
    """The same for the output of `embedders`, which are the model or parts of it."""
    distance = _trained_by(model, _heads_made_by(embedders[0], model))
    return "cosine" if distance == "dot" and _may_normalise(model, embedders) else distance


def _trained_by(model: Any, heads: Iterable[Head]) -> Any:
    """It is "L2" if no loss of ours says. `heads` decide only where the losses disagree."""
    found = _distances_of(getattr(model, "loss", None))
    if _disagree(found):
        found = _distances_of([_loss_of(head, model) for head in heads]) or found
    if _disagree(found):
        expected = f"given, as the model's losses measure by {found}"
        raise ValueError(invalid("distance_metric", expected, None))
    if found[:1] == ["dot"] and any(isinstance(x, LearnedTemperature) for x in inner_layers(model)):
        return "cosine"
    return found[0] if found else "L2"


def _distances_of(losses: Any) -> List[Any]:
    declared = list(filter(None, map(_declared, tf.nest.flatten(losses))))
    # A head on class centres says how the embeddings compare only if no loss sees them.
    direct = [each for each in declared if each["expects"] in ("embeddings", "tuples")]
    return list(filter(None, (each["distance_metric"] for each in direct or declared)))


def _declared(loss: Any) -> Dict[str, Any]:
    """`declared_by`, with "dot" for a loss that takes dot products as it has no temperature."""
    is_partial = isinstance(loss, functools.partial)
    cls = getattr(loss.func, "_class", None) if is_partial else type(loss)
    if getattr(cls, "_dots_without_temperature", False):
        temperature = loss.keywords.get("temperature", 1) if is_partial else loss.temperature
        if temperature is None:
            return {**declared_by(loss), "distance_metric": "dot"}
    return declared_by(loss)


def _disagree(distances: List[Any]) -> bool:
    """Whether they put neighbours in different orders."""
    orders = {x if callable(x) else metric_name(x).replace("squared-", "") for x in distances}
    return len(orders) > 1


def _loss_of(head: Head, model: Any) -> Any:
    losses = model.loss
    if not isinstance(losses, dict):
        return tf.nest.flatten(losses)[head.place : head.place + 1]
    if head.name in losses:
        return losses[head.name]
    outputs = getattr(graph_of(model), "output", None)  # A dict of outputs has names of its own.
    return losses.get(sorted(outputs)[head.place]) if isinstance(outputs, dict) else None


def _outputs(model: Any) -> List[Place]:
    """Those of a functional model. Any other has none to see."""
    graph = graph_of(model)
    return [Place(output, Scope(graph, {}, {})) for output in getattr(graph, "outputs", ())]


def _heads_made_by(embedder: Any, model: Any) -> List[Head]:
    makers = [embedder, *(output.layer for output in _outputs(embedder))]
    return [
        Head(place, output.layer.name)
        for place, output in enumerate(_outputs(model))
        if any(output.layer is maker for maker in makers)
    ]


def _may_normalise(model: Any, embedders: Sequence[Any]) -> bool:
    """Whether the layers after the `embedders` give random embeddings one length, or are hidden.

    The loss's dot products are then the cosines of what the embedders give, as in most models.
    """
    if any(embedder is model for embedder in embedders):
        return False
    outputs = [
        output
        for place, output in enumerate(_outputs(model))
        if _distances_of(_loss_of(Head(place, output.layer.name), model)) == ["dot"]
    ]
    if not outputs:
        return True
    inside = {id(layer) for x in embedders for layer in (x, *getattr(x, "layers", ()))}
    if id(outputs[0].layer) in inside:
        return False
    starts = list(_starts(outputs[0], inside, set()))
    random = np.random.RandomState(0)
    probes = [np.float32(random.rand(*(size or 4 for size in place.shape))) for place in starts]
    keras = next(keras for keras in HOSTS.values() if isinstance(model, keras.Model))
    try:
        rest = keras.Model([place.symbol for place in starts], outputs[0].symbol)
        results = np.concatenate([rest([scale * x for x in probes]) for scale in (1, 3)])
    except Exception:  # Layers may refuse made-up input, and before TF 2.7 such a model fails.
        return True
    lengths = np.linalg.norm(np.float64(results), axis=-1)
    return bool(np.ptp(lengths, axis=0).max() < 0.02 * lengths.max())  # Half precision rounds.


def _starts(place: Place, inside: Set[int], seen: Set[int]) -> Iterator[Place]:
    """Walks back to the outputs of the layers whose ids are `inside`, or to the model's inputs."""
    if id(place.symbol) not in seen:
        seen.add(id(place.symbol))
        sources = [] if id(place.layer) in inside else place.sources()
        if not sources:
            yield place
        for source in sources:
            yield from _starts(source, inside, seen)
