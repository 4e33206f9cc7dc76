"""Our losses as each release of Addons has them: a table of differences, over one adapter."""

import sys
from types import ModuleType
from typing import Any, Callable, Dict, Tuple

import tensorflow as tf

import safelosses
from safelosses._addons.adapter import Difference, class_face, function_face, text
from safelosses._addons.names import MODULES
from safelosses._compat.ops import with_autograph
from safelosses._core.arguments import flag
from safelosses._core.settings import Number
from safelosses._core.terms import Terms
from safelosses._losses.sequence import FLAGS
from safelosses._pairs.spaces import Metric, read_metric

OLDEST, LATEST = (0, 6), (0, 23)


def _name_or_function(name: str, metric: Any) -> Metric:
    return metric if callable(metric) else text(name, metric)


def _metric(metric: Any) -> Metric:
    if callable(metric):
        return with_autograph(metric)
    try:
        return read_metric("distance_metric", metric)
    except ValueError as error:  # Addons tries to call what it does not know.
        raise TypeError(str(error)) from None


def _metric_of_0_10(metric: Any) -> Metric:
    return _metric(
        metric if callable(metric) else {"L1": "L2", "L2": "squared-L2"}.get(metric, metric)
    )


def _squeezed(
    ours: Callable[..., Terms], y_true: Any, y_pred: Any, weights: Any, mode: str
) -> Terms:
    terms = ours(y_true, y_pred, weights, mode=mode)
    return terms._replace(values=tf.squeeze(terms.values)) if weights is None else terms


def _mean_of_classes(ours: Callable[..., Terms], *tensors: Any, **settings: Any) -> Terms:
    terms, y_pred = ours(*tensors, **settings), tensors[1]
    classes = tf.size(y_pred) // tf.maximum(tf.size(terms.values), 1)
    return terms._replace(values=terms.values[..., None] / tf.cast(classes, y_pred.dtype))


def _mean_of_each_sample(ours: Callable[..., Terms], *tensors: Any, **settings: Any) -> Terms:
    values, divisor, weight, *_ = ours(*tensors, **settings)
    steps = tf.cast(tf.maximum(tf.reduce_prod(tf.shape(values)[1:]), 1), values.dtype)
    return Terms(
        tf.reduce_mean(values, tf.range(1, tf.rank(values))), divisor / steps, weight / steps
    )


_MEAN = Difference(always_mean=True)
_TRIPLET = _MEAN._replace(
    any_keyword=True,
    late={"distance_metric": _name_or_function},
    translated={"distance_metric": _metric},
)
_TRIPLET_0_10 = _TRIPLET._replace(
    note='"L2" is squared, and "L1" is Euclidean.', translated={"distance_metric": _metric_of_0_10}
)
_TRIPLET_0_9 = _TRIPLET._replace(
    note="The distances are squared.", absent={"distance_metric": "squared-L2"}
)
_KAPPA = _MEAN._replace(gives_floatx=True)
_CONTRASTIVE = Difference(any_labels=True)
_FOCAL = Difference(
    defaults={"reduction": "none"},
    late={"gamma": Number(None, optional=True).check},
    sums_in_fit=True,
    any_labels=True,
    vector_is_sample=True,
)

# By the last release that has them, newest first. A function differs as its class does.
DIFFERENCES: Dict[Tuple[int, int], Dict[str, Difference]] = {
    LATEST: {
        "ContrastiveLoss": _CONTRASTIVE,
        "GIoULoss": Difference("It drops axes of size 1.", late={"mode": text}, terms=_squeezed),
        "LiftedStructLoss": _MEAN._replace(any_keyword=True),
        "NpairsLoss": _MEAN,
        "NpairsMultilabelLoss": _MEAN,
        "PinballLoss": Difference(vector_is_sample=True),
        "SequenceLoss": _MEAN._replace(late=dict.fromkeys(FLAGS, flag), reads_masks=False),
        "SigmoidFocalCrossEntropy": _FOCAL,
        "SparsemaxLoss": Difference(),
        "TripletHardLoss": _TRIPLET,
        "TripletSemiHardLoss": _TRIPLET,
        "WeightedKappaLoss": _KAPPA,
    },
    (0, 12): {"WeightedKappaLoss": _KAPPA._replace(takes_dtype=True)},
    (0, 10): {
        "ContrastiveLoss": _CONTRASTIVE._replace(defaults={"name": "contrasitve_loss"}),  # Sic.
        "TripletHardLoss": _TRIPLET_0_10,
        "TripletSemiHardLoss": _TRIPLET_0_10,
    },
    (0, 9): {"TripletHardLoss": _TRIPLET_0_9, "TripletSemiHardLoss": _TRIPLET_0_9},
    (0, 8): {
        "GIoULoss": Difference(),
        "PinballLoss": Difference("It has one mean for each sample.", terms=_mean_of_each_sample),
    },
    (0, 6): {
        "SigmoidFocalCrossEntropy": _FOCAL._replace(
            note="It gives a mean [B, ..., 1] over the classes.", terms=_mean_of_classes
        )
    },
}


def _module_of(release: Tuple[int, int]) -> Any:
    """The faces that changed after this release, in a module where pickle and Keras find them."""
    suffix = "latest" if release == LATEST else f"until_0_{release[1]}"
    module = sys.modules[f"{__name__}.{suffix}"] = ModuleType(f"{__name__}.{suffix}")
    faces = vars(module)
    for name, difference in DIFFERENCES[release].items():
        newest = None if release == LATEST else getattr(latest, name)
        faces[name] = class_face(getattr(safelosses, name), difference, module.__name__, newest)
    for name in filter(str.islower, [*_NAMES, "sparsemax"]):
        native = getattr(safelosses, name)
        cls = faces.get(native._class.__name__) if hasattr(native, "_class") else None
        if release == LATEST or cls is not None:
            # `sequence_loss` takes its arguments in another order, and differs in nothing else.
            by_class = None if name == "sequence_loss" else cls
            faces[name] = function_face(native, by_class, module.__name__)
    return module


_NAMES = [name for names in MODULES.values() for name in names]
latest: Any = _module_of(LATEST)
_OLDER = {release: _module_of(release) for release in DIFFERENCES if release != LATEST}


def faces_of(release: Tuple[int, ...]) -> Dict[str, Any]:
    """Every covered name, with the meaning that it had in this release, or had first."""
    modules = [latest, *(module for last, module in _OLDER.items() if release <= last)]
    return {
        name: getattr(module, name)
        for module in modules
        for name in _NAMES
        if hasattr(module, name)
    }
