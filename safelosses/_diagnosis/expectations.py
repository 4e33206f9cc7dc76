"""Holds the output and the labels against what a known loss expects of them.

Losses are known by name, so that those of Addons and Keras are recognised like our own.
"""

import inspect
import numbers
from typing import Any, Dict, Iterator, Optional, Set

import numpy as np

from safelosses._diagnosis.objectives import Objective, name_of
from safelosses._diagnosis.report import Finding

# Names are in lower case and without underscores, so that one serves the class and the function.
_MINE_PAIRS = {"triplethardloss", "tripletsemihardloss", "liftedstructloss"}
_GIVEN_PAIRS = {"contrastiveloss"}
_WANT_LOGITS = {"sequenceloss", "sparsemaxloss", "sparsemaxlossfromlogits"}
_WANT_PROBABILITIES = {
    "binarycrossentropy",
    "categoricalcrossentropy",
    "sparsecategoricalcrossentropy",
    "kldivergence",
    "kullbackleiblerdivergence",
    "weightedkappaloss",
}

_COLLAPSED = 1e-3  # As a share of the margin.
_ROUNDING = 1e-2  # Enough for bfloat16.


def check_expectations(objective: Objective, output: np.ndarray, layer: Any) -> Iterator[Finding]:
    """`layer` is the one that made the output, or None."""
    names, settings = _names(objective.loss), _settings(objective.loss)
    output = output.astype(np.float64)
    if names & _MINE_PAIRS:
        yield from _check_embeddings(objective, output, settings)
    elif names & _GIVEN_PAIRS:
        yield from _check_distances(objective, output, settings)
    elif settings.get("from_logits", bool(names & _WANT_LOGITS)):
        if settings.get("softmax_loss_function") is None:
            yield from _check_logits(objective, output, layer)
    else:
        yield from filter(None, [check_probabilities(objective, output)])


def check_probabilities(objective: Objective, output: np.ndarray) -> Optional[Finding]:
    """A finding if the loss wants probabilities, and `output` cannot hold any."""
    from_logits = _settings(objective.loss).get("from_logits")
    if from_logits or (from_logits is None and not _names(objective.loss) & _WANT_PROBABILITIES):
        return None
    least, most = float(output.min()), float(output.max())
    if least >= -_ROUNDING and most <= 1 + _ROUNDING:
        return None
    head = "the model in a softmax or a sigmoid."
    return Finding(
        "logits-for-probabilities",
        f"{objective} wants probabilities, but gets values from {least:.3g} to {most:.3g}.",
        f"End {head}" if from_logits is None else f"Pass `from_logits=True`, or end {head}",
    )


def _names(loss: Any) -> Set[str]:
    names = {name_of(loss), *(cls.__name__ for cls in type(loss).__mro__)}
    return {name.lower().replace("_", "") for name in names}


def _settings(loss: Any) -> Dict[str, Any]:
    if hasattr(loss, "get_config"):
        # Unlike `get_config`, this cannot fail. The wrapper of Keras and Addons has `_fn_kwargs`.
        return {**getattr(loss, "_fn_kwargs", {}), **vars(loss)}
    try:
        return {key: each.default for key, each in inspect.signature(loss).parameters.items()}
    except ValueError:
        return {}


def _check_embeddings(
    objective: Objective, embeddings: np.ndarray, settings: Dict[str, Any]
) -> Iterator[Finding]:
    labels, embeddings = _live_rows(objective, objective.targets), _live_rows(objective, embeddings)
    same = labels == labels.T if labels.shape[1] == 1 else np.dot(labels != 0, labels.T != 0)
    other = ~np.eye(len(labels), dtype=bool)
    sampler = "Draw the batches with `safelosses.balanced_batches`."
    if not np.any(same & other):
        cause = f"No two of the batch's {len(labels)} rows share a label"
        yield Finding("no-positive-pairs", f"{cause}, so {objective} pulls none together.", sampler)
    elif not np.any(~same & other):
        cause = f"All of the batch's {len(labels)} rows share a label"
        yield Finding("no-negative-pairs", f"{cause}, so {objective} pushes none apart.", sampler)
    if np.any(~same & other) and _spread(embeddings, settings) < _COLLAPSED:
        yield _collapsed(objective)


def _check_distances(
    objective: Objective, distances: np.ndarray, settings: Dict[str, Any]
) -> Iterator[Finding]:
    """For a loss that gets one distance a pair, and a label of 1 if the pair is alike."""
    alike, distances = _live_rows(objective, objective.targets), _live_rows(objective, distances)
    cause = f"of the batch's {len(alike)} pairs has the label"
    mix = "Put both kinds of pair in every batch: shuffle them together."
    if not np.any(alike != 0):
        yield Finding("no-positive-pairs", f"None {cause} 1, so {objective} only repels.", mix)
    elif np.all(alike == 1):
        yield Finding("no-negative-pairs", f"Each {cause} 1, so {objective} only attracts.", mix)
    if np.any(alike == 0) and np.abs(distances).max() < _COLLAPSED * _margin(settings):
        yield _collapsed(objective)


def _live_rows(objective: Objective, array: np.ndarray) -> np.ndarray:
    rows = array.reshape(len(array), -1)
    if objective.weights is None or objective.weights.size != len(rows):
        return rows
    return rows[objective.weights.ravel() != 0]


def _margin(settings: Dict[str, Any]) -> float:
    margin = settings.get("margin")
    return float(margin) if isinstance(margin, numbers.Real) and float(margin) > 0 else 1.0


def _spread(embeddings: np.ndarray, settings: Dict[str, Any]) -> float:
    """The diagonal of the box around the embeddings in margins, or around their directions."""
    unit = _margin(settings)
    if str(settings.get("distance_metric")).lower() in ("angular", "cosine"):
        lengths = np.linalg.norm(embeddings, axis=1, keepdims=True)
        embeddings, unit = embeddings / np.where(lengths > 0, lengths, 1), 1.0
    return np.linalg.norm(np.ptp(embeddings, axis=0)) / unit


def _collapsed(objective: Objective) -> Finding:
    return Finding(
        "collapsed-embeddings",
        f"The model maps every row to the same point, so {objective} stays at its value for "
        "equal distances: for a triplet loss, the margin.",
        "Start again from fresh weights with a lower learning rate, and with no ReLU on the "
        "last layer. Hard mining collapses most easily: begin with TripletSemiHardLoss.",
    )


def _check_logits(objective: Objective, output: np.ndarray, layer: Any) -> Iterator[Finding]:
    activation = _activation(output, layer)
    if activation is not None:
        yield Finding(
            "probabilities-for-logits",
            f"{objective} wants logits, but that output comes from a {activation}. Unless the "
            "loss can recover the logits behind it, it applies a second one and learns little.",
            f"Drop the final {activation}, or pass `from_logits=False` if the loss takes that.",
        )


def _activation(output: np.ndarray, layer: Any) -> Optional[str]:
    # A few logits may lie between 0 and 1 by chance, so only its layer gives a sigmoid away.
    if getattr(getattr(layer, "activation", None), "__name__", None) == "sigmoid":
        return "sigmoid"
    if output.ndim < 2 or output.shape[-1] < 2 or output.min() < 0:
        return None
    return "softmax" if np.allclose(output.sum(-1), 1, atol=_ROUNDING) else None
