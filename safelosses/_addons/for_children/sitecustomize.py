"""Sets a worker up as `python -m safelosses run` set up its parent.

`run` puts this folder on PYTHONPATH, so Python runs this file as it starts. The work waits for the
first import that needs it, so that a worker with no use for TensorFlow never loads it.
"""

import importlib
import importlib.abc
import importlib.util
import os
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Callable, Optional

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SAFELOSSES = os.path.dirname(os.path.dirname(_FOLDER))
_ALWAYS_THERE = ("safelosses", "tensorflow_addons")


class _BeforeFirstImport(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, action: Callable[[], None], *names: str) -> None:
        self._action, self._waiting_for = action, names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name not in self._waiting_for:
            return None
        spec = PathFinder.find_spec(name)
        if spec is not None:
            spec.loader = self
        elif name in _ALWAYS_THERE:
            spec = ModuleSpec(name, self, is_package=True)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """The import gives whatever this leaves in `sys.modules`."""
        del sys.modules[module.__name__]
        self._waiting_for = ()
        self._action()
        importlib.import_module(module.__name__)


def _restore_numpy() -> None:
    runpy.run_path(os.path.join(_SAFELOSSES, "_addons", "old_numpy.py"))["restore_aliases"]()


def _patch() -> None:
    sys.path.append(os.path.dirname(_SAFELOSSES))  # In case it runs from a clone.
    from safelosses._addons.run import set_up_as_the_parent

    set_up_as_the_parent()


def _run_the_file_that_this_hides() -> None:
    folders = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    spec = PathFinder.find_spec(__name__, folders)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = hidden = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)


if os.environ.get("_SAFELOSSES_ENVIRONMENT") == sys.prefix:  # Not for some other Python.
    sys.meta_path[:0] = [
        _BeforeFirstImport(_restore_numpy, "numpy"),
        _BeforeFirstImport(_patch, "keras", "tensorflow", "tf_keras", *_ALWAYS_THERE),
    ]
_run_the_file_that_this_hides()
