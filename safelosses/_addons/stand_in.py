"""Supplies `tensorflow_addons` where the real one is absent or does not import."""

import functools
import math
import sys
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Dict, List, Tuple, Union

import numpy as np
import tensorflow as tf

from safelosses._addons.adapter import LossFunctionWrapper
from safelosses._addons.hosted import classes_for
from safelosses._addons.keras_choice import INSTALL, name_of_tf_keras
from safelosses._addons.names import (
    EXTRA,
    HOSTED,
    MODULES,
    NOT_IN_PARENT,
    PACKAGE,
    STAND_IN_MODULES,
    advice_on,
    imported_modules,
    set_imported_modules,
)
from safelosses._compat.hosts import HOSTS
from safelosses._compat.layer import KERAS_TENSORS
from safelosses._compat.ops import where
from safelosses._core.symbolic import entry_point
from safelosses._core.tensors import as_floats, as_numbers, float_type
from safelosses._crf.functions import crf_decode, crf_log_norm


class _Module(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name, "Supplied by safelosses.patch_addons().")
        # `from module import name` hides an AttributeError, but in a package it asks _Finder.
        self.__path__: List[str] = []
        self.__package__ = name
        self.__spec__ = ModuleSpec(name, None, is_package=True)
        self._hosted: List[str] = []

    def __getattr__(self, name: str) -> Any:
        if name in self._hosted:
            return classes_for(name_of_tf_keras())[name]  # Only now, as that fixes the Keras.
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        raise AttributeError(_not_covered(f"{self.__name__}.{name}"))

    def __dir__(self) -> List[str]:
        return [*vars(self), *self._hosted]


class _Finder:
    problem = ""  # Why the real Addons is not in use.

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith(f"{PACKAGE}."):
            raise ImportError(_not_covered(name), name=name)


def _not_covered(dotted: str) -> str:
    """The error for a name such as "tensorflow_addons.optimizers.LAMB"."""
    return (
        f"`{dotted}` is not available, as the real TensorFlow Addons {_Finder.problem}. "
        "safelosses stands in for it, and covers only its losses, distances and CRF, and F1Score, "
        f"FBetaScore, CohenKappa, AdamW and SGDW. For the rest, run {INSTALL} once, then use "
        "`python -m safelosses run` or `patch_addons(keras=2)`. "
        f"{advice_on(dotted.partition('.')[2])}"
    ).rstrip()


def supply(faces: Dict[str, Any], version: str, problem: str, undo: ExitStack) -> List[str]:
    """Returns the dotted names that it supplied."""
    _Finder.problem = problem
    extra = crf_constrained_decode, crf_filtered_inputs, crf_multitag_sequence_score
    modules, known = _modules(), {**faces, **{function.__name__: function for function in extra}}
    contents: Dict[str, Dict[str, Any]] = {}
    for module, names in (*MODULES.items(), *EXTRA.items()):
        contents.setdefault(module, {}).update({name: known[name] for name in names})
    for module, named in contents.items():
        # As in Addons, the functions `giou_loss` and `sparsemax_loss` then hide their modules.
        exported = {name: face for name, face in named.items() if name not in NOT_IN_PARENT}
        vars(modules[module.partition(".")[0]]).update(exported)
    contents["utils.keras_utils"] = {"LossFunctionWrapper": LossFunctionWrapper}
    contents["utils.types"] = _type_aliases()
    for module, named in contents.items():
        vars(modules[module]).update(named)
    vars(modules[""]).update(__version__=version, types=modules["utils.types"])

    undo.callback(set_imported_modules, imported_modules())  # A failed import leaves some.
    set_imported_modules({module.__name__: module for module in modules.values()})
    sys.meta_path.insert(0, _Finder)
    undo.callback(sys.meta_path.remove, _Finder)
    supplied = (*contents.items(), *_hosted().items())
    return [f"{module}.{name}" for module, names in supplied for name in names]


def _hosted() -> Dict[str, Tuple[str, ...]]:
    built = {name for host in HOSTS for name in classes_for(host)}
    return {path: names for path, names in HOSTED.items() if built.issuperset(names)}


@functools.lru_cache(maxsize=None)
def _modules() -> Dict[str, _Module]:
    """Made once, so that a program's `tfa` follows a later patch for another version."""
    modules = {"": _Module(PACKAGE)}
    for path in STAND_IN_MODULES:
        parent, _, name = path.rpartition(".")
        modules[path] = _Module(f"{PACKAGE}.{path}")
        setattr(modules[parent], name, modules[path])
    for path, names in _hosted().items():
        for each in (path, path.partition(".")[0]):
            modules[each]._hosted += names
    return modules


def _type_aliases() -> Dict[str, Any]:
    """Those of `tfa.utils.types`. Home-made losses have typeguard check them as they run."""
    union: Any = Union  # Its members are known only now.
    number = union[int, float, np.integer, np.floating]
    tensors = (np.ndarray, tf.Tensor, tf.SparseTensor, tf.Variable, *KERAS_TENSORS)
    identifier = union[str, dict, Callable, None]
    homes = [keras.optimizers for keras in HOSTS.values()]
    homes += [home.legacy for home in homes if hasattr(home, "legacy")]
    return {
        "AcceptableDTypes": union[tf.DType, np.dtype, type, str, int, None],
        "Activation": union[str, Callable, None],
        "Constraint": identifier,
        "FloatTensorLike": union[float, np.floating, tf.Tensor],
        "Initializer": identifier,
        "Number": number,
        "Optimizer": union[(str, *(home.Optimizer for home in homes))],
        "Regularizer": identifier,
        "TensorLike": union[(number, list, tuple, *tensors)],
    }


@entry_point
def crf_filtered_inputs(inputs: Any, tag_bitmap: Any) -> tf.Tensor:
    """The scores [B, T, K], with -inf for each tag that `tag_bitmap` [B, T, K] does not allow."""
    scores = as_floats(inputs, "inputs", float_type(inputs, "inputs"))
    allowed = tf.cast(as_numbers(tag_bitmap, "tag_bitmap"), tf.bool)
    return where(allowed, scores, tf.cast(-math.inf, scores.dtype))


@entry_point
def crf_multitag_sequence_score(
    inputs: Any, tag_bitmap: Any, sequence_lengths: Any, transition_params: Any
) -> tf.Tensor:
    """The log of the summed `exp(score)` of the allowed paths [B]."""
    scores = crf_filtered_inputs(inputs, tag_bitmap)
    return crf_log_norm(scores, sequence_lengths, transition_params)


@entry_point
def crf_constrained_decode(
    potentials: Any, tag_bitmap: Any, transition_params: Any, sequence_length: Any
) -> Tuple[tf.Tensor, tf.Tensor]:
    """The best allowed tags as int32 [B, T], with 0 beyond each length, and their score [B]."""
    scores = crf_filtered_inputs(potentials, tag_bitmap)
    return crf_decode(scores, transition_params, sequence_length)
