"""What the losses that a model was compiled with say about its output."""

import functools
import inspect
from typing import Any, Dict, List, Optional

import tensorflow as tf


def trains_on_class_ids(model: Any, head: Optional[str]) -> bool:
    """Whether a loss ties each id to a column of the output named `head`, or of any output."""
    losses = getattr(model, "loss", None)
    if isinstance(losses, dict) and head in losses:
        losses = losses[head]
    return any(
        declared_by(loss).get("expects") in ("cosines", "logits", "probabilities")
        or _is_keras_crossentropy(loss)
        for loss in _losses(losses)
    )


def _losses(given: Any) -> List[Any]:
    return [loss for loss in tf.nest.flatten(given) if loss is not None]


def declared_by(loss: Any) -> Dict[str, Any]:
    """What one of our losses `expects` as its output, and its `distance_metric`. Empty for others.

    It expects "embeddings", "tuples", "similarities", "distances", "logits", "probabilities",
    "cosines", "tags" or any "values".
    """
    function = loss.func if isinstance(loss, functools.partial) else loss
    cls: Any = getattr(function, "_class", type(function))
    if not hasattr(cls, "_expects"):
        return {}
    metric = getattr(cls, "_measures", None)
    if "distance_metric" in cls._declared and isinstance(loss, cls):
        metric = vars(loss)["distance_metric"]
    elif "distance_metric" in cls._declared:
        metric = inspect.signature(loss).parameters["distance_metric"].default
    return {"expects": cls._expects, "distance_metric": metric}


def _is_keras_crossentropy(loss: Any) -> bool:
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    return name.replace("_", "").lower() in ("sparsecategoricalcrossentropy", "binarycrossentropy")
