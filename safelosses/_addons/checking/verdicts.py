"""Whether the patched Addons of this environment has a name, and whether it may differ."""

import importlib
import sys
from types import ModuleType
from typing import Any, Iterable, List, NamedTuple, Optional, Tuple

from safelosses._addons.names import PACKAGE, SUCCESSORS, advice_on
from safelosses._compat.addons import NEEDS_TF_KERAS
from safelosses._compat.hosts import find_registered

STATUSES = ("covered", "differs", "missing", "unknown", "not read")
COVERED, DIFFERS, MISSING, UNKNOWN, NOT_READ = STATUSES

_IDS = "Class ids and a single column are read as such, where Addons gave a wrong score."
_DECAY = "`minimize` obeys `decay_var_list`. In Keras 3, betas and momentum cannot be functions."
_LOGITS = "Behind a softmax or sigmoid output, it uses the logits."
_CORNERS = "Inverted corners are sorted, which changes the loss from the first epoch."

_DIFFERENCES = {
    "CRF": "Left padding is an error, where Addons gave wrong tags.",
    "CRFModelWrapper": "It takes left padding, and logs the mean loss of all batches.",
    **dict.fromkeys(["CohenKappa", "F1Score", "FBetaScore"], _IDS),
    **dict.fromkeys(["AdamW", "SGDW"], _DECAY),
    **dict.fromkeys(["NpairsLoss", "NpairsMultilabelLoss", "SequenceLoss"], _LOGITS),
    **dict.fromkeys(["SigmoidFocalCrossEntropy", "sigmoid_focal_crossentropy"], _LOGITS),
    "SparsemaxLoss": _LOGITS,
    **dict.fromkeys(["GIoULoss", "giou_loss"], _CORNERS),
}

# Addons has no Python version of these.
_COMPILED = (
    "CorrelationCost",
    "EmbeddingBag",
    "connected_components",
    "euclidean_dist_transform",
    "parse_time",
    "resampler",
    "skip_gram_sample",
    "skip_gram_sample_with_text_vocab",
)
_MODULE_METADATA = ("__doc__", "__file__", "__name__", "__path__")
_ABSENT = object()


class Use(NamedTuple):
    line: int
    name: str  # Dotted from the package's name on, or as in a saved model: "Addons>mish".
    doubt: str = ""  # If this is a module, why we cannot see what is taken from it.


class Verdict(NamedTuple):
    name: str
    status: str
    note: str = ""


class Judge:
    """Asks the package itself, so the patch must be in place."""

    def __init__(self, patched: Iterable[str], is_real: bool) -> None:
        self._ours = {name.rpartition(".")[2] for name in patched}
        self._is_real = is_real

    def is_module(self, dotted: str) -> bool:
        return _is_module(_look_up(dotted)[1])

    def names_in(self, dotted: str) -> List[str]:
        """What `from module import *` binds, with the missing names that have a successor."""
        module, path = _look_up(dotted)[1], dotted.partition(".")[2]
        lost = [name.partition(".")[2] for name in SUCCESSORS if name.startswith(f"{path}.")]
        names = [*dir(module), *lost] if _is_module(module) else []
        return [name for name in names if not name.startswith("_")]

    def verdict_on(self, use: Use) -> Optional[Verdict]:
        """None for a module that imports: what matters is what the program takes from it."""
        if ">" in use.name:
            is_there = find_registered(use.name) is not None
            return self._verdict(f'"{use.name}"', use.name.partition(">")[2], is_there)
        parts, thing = _look_up(use.name)
        if _is_module(thing):
            doubt = use.doubt and Verdict(".".join(["tfa", *parts, "*"]), UNKNOWN, use.doubt)
            return doubt or None
        if thing is _ABSENT:
            path = use.name.partition(".")[2]
            return Verdict(f"tfa.{path}", MISSING, advice_on(path))
        if parts[-1] in _MODULE_METADATA:
            return None
        return self._verdict(".".join(["tfa", *parts]), parts[-1], True)

    def _verdict(self, spelling: str, name: str, is_there: bool) -> Verdict:
        if not is_there:
            paths = [path for path in SUCCESSORS if path.endswith(f".{name}")]
            return Verdict(spelling, MISSING, advice_on(paths[0]) if paths else "")
        if name in self._ours and name in _DIFFERENCES:
            return Verdict(spelling, DIFFERS, _DIFFERENCES[name])
        if name in _COMPILED and NEEDS_TF_KERAS:
            return Verdict(spelling, MISSING, "Its compiled op needs TensorFlow 2.15.")
        if name.startswith("__") and name != "__version__":
            return Verdict(spelling, UNKNOWN, "It may give any name of the module.")
        is_addons_own = self._is_real and name not in self._ours
        return Verdict(spelling, COVERED, "It is Addons' own." if is_addons_own else "")


def _look_up(dotted: str) -> Tuple[List[str], Any]:
    """The path below the package to the first thing that is not a module, and that thing."""
    thing: Any = sys.modules[PACKAGE]
    parts = dotted.split(".")[1:]
    for count, part in enumerate(parts, 1):
        if part in _MODULE_METADATA:
            return parts[:count], None
        below = f"{thing.__name__}.{part}"
        thing = getattr(thing, part, _ABSENT)
        # A function can hide its module, as `giou_loss` does, and an import still finds that.
        if thing is _ABSENT or (below in sys.modules and count < len(parts)):
            module = _imported(below)
            thing = module if thing is _ABSENT or hasattr(module, parts[count]) else thing
        if not _is_module(thing):
            return parts[:count], thing
    return parts, thing


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception:
        return _ABSENT


def _is_module(thing: Any) -> bool:
    return isinstance(thing, ModuleType) and thing.__name__.partition(".")[0] == PACKAGE
