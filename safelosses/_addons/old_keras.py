"""The module paths that Keras 2 dropped, and that old programs use."""

import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, List, Optional

from safelosses._compat.addons import (
    KERAS_SOURCE,
    MOVED_MODULES,
    NEEDED_BY_KERAS_3_LOSS,
    THINNED_MODULES,
)


def alias_keras() -> None:
    """Makes `import keras` give tf_keras, with the paths of 2.12. Keras 3 is gone afterwards."""
    for name in list(sys.modules):  # Our losses remain subclasses of Keras 3's.
        if name.partition(".")[0] == "keras" and not name.startswith(NEEDED_BY_KERAS_3_LOSS):
            del sys.modules[name]
    sys.meta_path.insert(0, _Importer())
    importlib.import_module("keras")


def _sources_of(name: str) -> List[ModuleType]:
    """Keras 2.13 split each module in two: the public names, and all the rest below `src`."""
    for old, new in MOVED_MODULES.items():
        if f"{name}.".startswith(f"{old}."):
            name = new + name[len(old) :]
    paths = [f"tf_{name}", f"tf_{KERAS_SOURCE}{name[len('keras') :]}"]
    if name in THINNED_MODULES:
        paths.append(f"tf_{THINNED_MODULES[name]}")
    sources = []
    for path in paths:
        try:
            sources.append(importlib.import_module(path))
        except ModuleNotFoundError as error:
            if not f"{path}.".startswith(f"{error.name}."):  # It is there, and lacks a package.
                raise
    return sources


class _Alias(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._sources = _sources_of(name)

    def __getattr__(self, name: str) -> Any:
        values = [getattr(source, name) for source in self._sources if hasattr(source, name)]
        if values and not isinstance(values[0], ModuleType):
            return values[0]
        if name == "__all__":
            return [each for each in dir(self._sources[0]) if not each.startswith("_")]
        if _sources_of(f"{self.__name__}.{name}"):
            return importlib.import_module(f"{self.__name__}.{name}")
        if values:
            return values[0]
        raise AttributeError(f"module {self.__name__!r} of Keras 2 has no attribute {name!r}")

    def __dir__(self) -> List[str]:
        return dir(self._sources[0])


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name.partition(".")[0] == "keras" and _sources_of(name):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """An alias has no code of its own."""
