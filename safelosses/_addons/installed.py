"""Finds the real Addons, and replaces what we have of it."""

import importlib.util
import os
import runpy
import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any, Dict, List, NamedTuple, Optional

from safelosses._addons.hosted import classes_for
from safelosses._addons.importing import import_addons
from safelosses._addons.keras_choice import name_of_tf_keras, namespaces_outside
from safelosses._addons.names import (
    HOSTED,
    MODULES,
    PACKAGE,
    imported_modules,
    put,
    set_imported_modules,
)
from safelosses._compat.hosts import HOSTS

# Addons' own optimizers stay, as they are right on any Keras that it runs on.
_CLASSES = {path: names for path, names in HOSTED.items() if not path.startswith("optimizers.")}


class Found(NamedTuple):
    version: Optional[str]  # If Addons is installed, and says.
    problem: Optional[str]  # Why it cannot be used.


def location() -> Optional[str]:
    """The `__init__.py` of an Addons that is installed, whether or not it imports."""
    spec = importlib.util.find_spec(PACKAGE)
    # Addons is a package: not the bare folder that an uninstall can leave, nor the single
    # module of compat/tensorflow-addons.
    return spec.origin if spec and spec.has_location and spec.submodule_search_locations else None


def find() -> Found:
    """Imports Addons if it can. A failure leaves nothing behind."""
    if sys.modules.get(PACKAGE) is None:
        init_file = location()
        if init_file is None:
            return Found(None, "is not installed")
        try:
            _import_afresh()
        except Exception as error:
            return Found(_version_beside(init_file), f"does not import ({error})")
    return Found(getattr(sys.modules[PACKAGE], "__version__", None), None)


def _import_afresh() -> None:
    with ExitStack() as undo:
        for known in (keras.utils.get_custom_objects() for keras in HOSTS.values()):
            undo.callback(known.update, dict(known))
            undo.callback(known.clear)
        undo.callback(set_imported_modules, imported_modules())
        set_imported_modules({})  # The program's own try may have left half of them.
        import_addons()
        undo.pop_all()


def _version_beside(init_file: str) -> Optional[str]:
    try:
        return runpy.run_path(os.path.join(os.path.dirname(init_file), "version.py"))["__version__"]
    except Exception:
        return None


def hosted_classes() -> Dict[str, Any]:
    """By name, our classes that replace those of Addons, as far as this Keras allows them."""
    built = classes_for(name_of_tf_keras())
    return {name: built[name] for names in _CLASSES.values() for name in names if name in built}


def replace(faces: Dict[str, Any], undo: ExitStack) -> List[str]:
    """Returns the dotted names that this release has, all of which it replaced."""
    replaced, replacements = [], {}
    for path, names in (*MODULES.items(), *_CLASSES.items()):
        module = sys.modules.get(f"{PACKAGE}.{path}")
        if module is None:
            continue
        parent = sys.modules[f"{PACKAGE}.{path.partition('.')[0]}"]
        originals = {name: vars(module)[name] for name in names if name in vars(module)}
        originals = {name: original for name, original in originals.items() if name in faces}
        for name, original in originals.items():
            replacements[id(original)] = faces[name]
            if vars(parent).get(name) is original:
                put(vars(parent), name, faces[name], undo)
        _overlay(module, originals, faces, undo)
        replaced += [f"{path}.{name}" for name in originals]
    for namespace in namespaces_outside(PACKAGE, "safelosses"):  # What was imported earlier.
        for name, value in list(namespace.items()):
            if id(value) in replacements:
                put(namespace, name, replacements[id(value)], undo)
    return replaced


def _overlay(
    module: ModuleType, originals: Dict[str, Any], faces: Dict[str, Any], undo: ExitStack
) -> None:
    """Changes what others get from `module`, but not the globals of the code in it.

    The rest of Addons must keep its own functions, and in 0.6 and 0.7 the class of a loss that was
    made earlier must find itself there, as it calls `super(Name, self)`.
    """

    class Patched(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            return faces[name] if name in originals and value is originals[name] else value

    def put_back(kind: type) -> None:
        module.__class__ = kind
        for name, original in originals.items():
            if vars(module).get(name) is faces[name]:  # The program read it and wrote it back.
                setattr(module, name, original)

    undo.callback(put_back, type(module))
    module.__class__ = Patched
