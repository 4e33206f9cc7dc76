"""Lets every Keras load the losses that Addons' files name."""

from contextlib import ExitStack
from typing import Any, Dict

from safelosses._addons.names import MODULES, PACKAGE
from safelosses._compat.hosts import HOSTS, under_bare_name
from safelosses._compat.keras_2 import Function, save_under

_PREFIX = "Addons"


def register_faces(faces: Dict[str, Any], undo: ExitStack) -> None:
    # No file names a CRF function.
    faces = {name: face for name, face in faces.items() if name not in MODULES["text.crf"]}
    for face in faces.values():
        save_under(_PREFIX, face)
    for keras in HOSTS.values():
        known = keras.utils.get_custom_objects()
        for name, face in faces.items():
            _put(known, f"{_PREFIX}>{name}", face, undo)
        for name, face in {**faces, Function.__name__: Function}.items():
            if _may_take(known.get(name)) and not hasattr(keras.activations, name):
                _put(known, name, under_bare_name(face), undo)


def restore_registries(undo: ExitStack) -> None:
    """Has `undo` put every registry back as it is now."""
    for keras in HOSTS.values():
        known = keras.utils.get_custom_objects()
        undo.callback(known.update, dict(known))
        undo.callback(known.clear)


def _may_take(holder: Any) -> bool:
    """A bare name stays with a program's own loss."""
    home = str(getattr(holder, "__module__", "")).partition(".")[0]
    return holder is None or home in (PACKAGE, "safelosses")


def _put(known: Dict[str, Any], key: str, face: Any, undo: ExitStack) -> None:
    before = {key: known[key]} if key in known else {}

    def put_back() -> None:
        if known.get(key) is face:  # Or else the program has taken the name since.
            del known[key]
            known.update(before)

    undo.callback(put_back)
    known[key] = face
