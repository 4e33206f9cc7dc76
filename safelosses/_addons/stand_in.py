"""Supplies `tensorflow_addons` where the real one is absent or does not import."""

import functools
import sys
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Dict, List

from safelosses._addons.annotations import aliases
from safelosses._addons.faces import latest
from safelosses._addons.names import (
    MODULES,
    NOT_IN_PARENT,
    PACKAGE,
    imported_modules,
    set_imported_modules,
)
from safelosses._addons.successors import not_covered
from safelosses._addons.wrapper import LossFunctionWrapper

# What home-made losses import. An installed Addons keeps its own.
EXTRA_FACES = {"sparsemax": latest.sparsemax}
_MODULES = {**MODULES, "activations.sparsemax": tuple(EXTRA_FACES)}

# These import, so that an error can name the very thing that a program wants from one.
_EMPTY = ("callbacks", "image", "layers", "metrics", "optimizers", "rnn")


class _Module(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name, "Supplied by safelosses.patch_addons().")
        # `from module import name` hides an AttributeError, but in a package it asks _Finder.
        self.__path__: List[str] = []
        self.__package__ = name
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(not_covered(f"{self.__name__}.{name}"))


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith(f"{PACKAGE}."):
            raise ImportError(not_covered(name), name=name)


def supply(faces: Dict[str, Any], version: str, undo: ExitStack) -> List[str]:
    """Returns the dotted names that it supplied."""
    modules = _modules()
    contents: Dict[str, Dict[str, Any]] = {
        module: {name: faces[name] for name in names} for module, names in _MODULES.items()
    }
    for module, named in contents.items():
        # As in Addons, the functions `giou_loss` and `sparsemax_loss` so hide their modules.
        exported = {name: face for name, face in named.items() if name not in NOT_IN_PARENT}
        vars(modules[module.partition(".")[0]]).update(exported)
    contents["utils.keras_utils"] = {"LossFunctionWrapper": LossFunctionWrapper}
    contents["utils.types"] = aliases()
    for module, named in contents.items():
        vars(modules[module]).update(named)
    vars(modules[""]).update(__version__=version, types=modules["utils.types"])

    undo.callback(set_imported_modules, imported_modules())  # A failed import leaves some.
    set_imported_modules({module.__name__: module for module in modules.values()})
    sys.meta_path.insert(0, _Finder)
    undo.callback(sys.meta_path.remove, _Finder)
    return [f"{module}.{name}" for module, named in contents.items() for name in named]


@functools.lru_cache(maxsize=None)
def _modules() -> Dict[str, ModuleType]:
    """Made once, so that a program's `tfa` follows a later patch for another version."""
    modules: Dict[str, ModuleType] = {"": _Module(PACKAGE)}
    for path in (*_MODULES, *_EMPTY, "utils.keras_utils", "utils.types"):
        for each in (path.partition(".")[0], path):
            if each not in modules:
                parent, _, name = each.rpartition(".")
                modules[each] = _Module(f"{PACKAGE}.{each}")
                setattr(modules[parent], name, modules[each])
    return modules
