"""Gives a program on Keras 2 the kind of optimizer that it was written for.

The plain names, such as `optimizers.Adam` and `"adam"`, are bound to the chosen kind. A keyword or
an overridden method of the other kind then moves the object, or the program's class, over to that.
"""

import abc
import functools
import importlib
import importlib.util
import sys
import weakref
from typing import Any, Dict, Iterable, List, Optional, Set

import tensorflow as tf

from safelosses._compat.optimizer_kinds import (
    KEYWORDS,
    LEGACY,
    NEW,
    OTHER_METHODS,
    UPDATE_METHODS,
    build_legacy,
    kind_of,
    modules_by_kind,
    read_strings_as,
)
from safelosses._compat.optimizer_state import guard_state

KINDS = (LEGACY, NEW)

_SINCE = {LEGACY: "that of Keras 2.10 and earlier", NEW: "that of Keras 2.11 and later"}
# Each of these imports makes a module of its own, with the plain names in it.
_SPELLINGS = ("tensorflow.keras.optimizers", "tensorflow.optimizers", "keras.optimizers")


def use_optimizers(choice: Optional[str]) -> None:
    """`tf.keras` must be Keras 2. With None, an earlier choice stands, or else the legacy kind."""
    if modules_by_kind(tf.keras) is not None:
        _switch().choose(choice)
    elif choice == NEW:
        raise RuntimeError(
            f"The new optimizers need TensorFlow 2.11 or later, but this is {tf.__version__}."
        )


def describe_optimizers(choice: Optional[str]) -> str:
    """A sentence for `run` to print, or "" if there was nothing to choose."""
    if choice is not None or modules_by_kind(tf.keras) is None:
        return ""
    return f"Its optimizers are of the legacy kind; `--optimizers {NEW}` picks {_SINCE[NEW]}."


class _EitherKind(abc.ABCMeta):
    """A program asks `isinstance(x, Optimizer)` about optimizers of both kinds."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        if cls is _switch().plain_base:
            return kind_of(tf.keras, subclass) is not None
        return cls in subclass.__mro__

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))


class _Switch:
    """Changes Keras' classes themselves, so that it holds however a program imports them."""

    def __init__(self) -> None:
        self._choice: Optional[str] = None
        legacy, new = tf.keras.optimizers.legacy, tf.keras.optimizers.experimental
        home = {"__module__": _SPELLINGS[0]}  # Where pickle finds it.
        self.plain_base = _EitherKind("Optimizer", (legacy.Optimizer,), home)
        names = [name for name in dir(legacy) if isinstance(getattr(legacy, name), type)]
        pairs = {name: (getattr(legacy, name), getattr(new, name)) for name in names}
        self._twins: Dict[Any, Any] = {self.plain_base: new.Optimizer}
        for one, other in pairs.values():
            self._twins.update({one: other, other: one})
        self._plain = {**pairs, "Optimizer": (self.plain_base, new.Optimizer)}
        # The classes that must keep their kind, as something already relies on it.
        self._settled: Any = weakref.WeakSet(c for t in self._twins for c in t.__subclasses__())

        of_keras = [
            c
            for c in new.Optimizer.__subclasses__()
            if c.__module__.startswith(("keras.", "tf_keras."))
        ]
        for cls in {*self._twins, *of_keras} - {self.plain_base}:
            self._watch_keywords(cls)
        for base in pairs["Optimizer"]:
            self._watch_methods(base)
        self._watch_settings(legacy.Optimizer)
        legacy.Optimizer.build = build_legacy  # Programs for the new kind call it.
        read_strings_as(tf.keras, self._kind)
        guard_state(tf.keras, _complain_of_state)

    def choose(self, choice: Optional[str]) -> None:
        self._choice = choice or self._choice
        for module in _public_modules():
            for name, classes in self._plain.items():
                if vars(module).get(name) in classes:
                    setattr(module, name, classes[KINDS.index(self._kind())])

    def _kind(self) -> str:
        return self._choice or LEGACY

    def _watch_keywords(self, cls: Any) -> None:
        initialize, kind = cls.__init__, kind_of(tf.keras, cls)

        @functools.wraps(initialize)
        def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            asked = _kind_with(KEYWORDS, kwargs)
            if asked is None and kwargs.get("lr") is not None and type(optimizer) is cls:
                asked = LEGACY
            if asked not in (None, kind) and cls in self._twins:
                if type(optimizer) is cls:
                    object.__setattr__(optimizer, "__class__", self._twins[cls])
                else:
                    self._move(type(optimizer), asked, KEYWORDS[asked].intersection(kwargs))
            if not isinstance(optimizer, cls):
                self._twins[cls].__init__(optimizer, *args, **kwargs)
                return
            if kind == NEW and kwargs.get("lr") is not None:  # Keras would drop it.
                kwargs["learning_rate"] = kwargs.pop("lr")
            self._settled.update(type(optimizer).__mro__)
            initialize(optimizer, *args, **kwargs)

        cls.__init__ = __init__

    def _watch_settings(self, legacy_base: Any) -> None:
        """Keras' legacy classes would take `optimizer.weight_decay = 0.1`, and never read it."""
        assign = legacy_base.__setattr__

        def __setattr__(optimizer: Any, name: str, value: Any) -> None:
            is_unread = name in ("weight_decay", "use_ema") and type(optimizer) in self._twins
            if is_unread and self._choice is None and value is not None and value is not False:
                raise TypeError(_of_other_kind(name, NEW, type(optimizer)))
            assign(optimizer, name, value)

        legacy_base.__setattr__ = __setattr__

    def _watch_methods(self, base: Any) -> None:
        def __init_subclass__(cls: Any, **kwargs: Any) -> None:
            super(base, cls).__init_subclass__(**kwargs)
            own = [each for each in cls.__mro__ if not self._is_of_keras(each)]
            methods = {name for each in own for name in vars(each)}
            signs = UPDATE_METHODS
            if self._choice is None and not any(methods & each for each in signs.values()):
                signs = OTHER_METHODS
            asked = _kind_with(signs, methods)
            if asked is None:
                return
            kind = kind_of(tf.keras, cls)
            # A base from `optimizers.experimental` says more than the name of a helper does.
            if asked != kind and (signs is UPDATE_METHODS or kind == LEGACY):
                self._move(cls, asked, signs[asked] & methods)
            self._settled.update(cls.__mro__)

        base.__init_subclass__ = classmethod(__init_subclass__)

    def _is_of_keras(self, cls: type) -> bool:
        """Whether it is one of the twins, or a base of theirs."""
        return any(cls in twin.__mro__ for twin in self._twins)

    def _move(self, cls: type, kind: str, reasons: Set[str]) -> None:
        """Gives `cls`, and the program's classes above it, the bases of the other kind."""
        own = [c for c in cls.__mro__ if kind_of(tf.keras, c) and c not in self._twins]
        if any(each in self._settled for each in own):
            raise TypeError(_of_other_kind(min(reasons), kind, cls))
        for each in own:
            each.__bases__ = tuple(self._twins.get(base, base) for base in each.__bases__)


_switch = functools.lru_cache(maxsize=None)(_Switch)


def _kind_with(signs: Dict[str, Set[str]], names: Iterable[str]) -> Optional[str]:
    """The kind whose signs are among the names, unless both or neither are."""
    kinds = [kind for kind in KINDS if signs[kind].intersection(names)]
    return kinds[0] if len(kinds) == 1 else None


def _public_modules() -> List[Any]:
    for spelling in filter(importlib.util.find_spec, _SPELLINGS):
        importlib.import_module(spelling)
    imported = [
        module
        for name, module in list(sys.modules.items())
        if name.endswith(".optimizers") and name.startswith(("keras.", "tensorflow.", "tf_keras."))
    ]
    # `tf.optimizers` is lazy, and copies the names. Inner modules and those of TF 1 stay legacy.
    return [module for module in (*imported, tf.optimizers) if "experimental" in vars(module)]


def _of_other_kind(name: str, kind: str, cls: type) -> str:
    return (
        f"`{name}` belongs to the {kind} kind of optimizer, {_SINCE[kind]}, but "
        f"{cls.__name__} is of the other kind. {_how_to_get(kind)}"
    )


def _complain_of_state(optimizer: Any, kind: str) -> str:
    return (
        f"The file holds the state of an optimizer of the {kind} kind, {_SINCE[kind]}. This "
        f"{type(optimizer).__name__} is of the other kind, and would start afresh. "
    ) + _how_to_get(kind)


def _how_to_get(kind: str) -> str:
    return (
        f"Start the program with `python -m safelosses run --optimizers {kind}`, or call "
        f'`patch_addons(keras=2, optimizers="{kind}")`. An optimizer that has a keyword or a '
        "method of one kind keeps that kind."
    )
