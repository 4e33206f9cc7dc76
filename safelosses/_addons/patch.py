"""Puts the patch in place, takes it away, and reports on it."""

import functools
import itertools
import re
from contextlib import ExitStack
from typing import Any, Container, Dict, NamedTuple, Optional, Tuple

from safelosses._addons import installed, stand_in
from safelosses._addons.faces import LATEST, OLDEST, faces_of, latest
from safelosses._addons.hosted import classes_for
from safelosses._addons.keras_choice import use_keras
from safelosses._addons.names import HOSTED, MODULES, PACKAGE, put
from safelosses._addons.old_optimizers import KINDS, use_optimizers
from safelosses._compat.hosts import HOSTS, find_registered, under_bare_name
from safelosses._compat.runtime import release
from safelosses._core.arguments import invalid


class _Patch(NamedTuple):
    version: str
    names: Tuple[str, ...]
    summary: str
    problem: Optional[str]  # Why the real Addons is not in use.
    undo: ExitStack


_current: Optional[_Patch] = None


class PatchReport:
    """What `patch_addons` did, to print. As a context manager, it undoes that on leaving.

    Attributes:
        version: the release of Addons whose meanings the names have.
        names: what was replaced or supplied, each under the module that defines it.
    """

    def __init__(self, patch: _Patch, earlier: Optional[_Patch]) -> None:
        self.version: str = patch.version
        self.names: Tuple[str, ...] = tuple(f"{PACKAGE}.{name}" for name in patch.names)
        self._patch, self._earlier = patch, earlier

    def __repr__(self) -> str:
        parts = [name.rpartition(".") for name in self._patch.names]
        lines = [
            f"  {module}: {', '.join(name for _, _, name in group)}"
            for module, group in itertools.groupby(parts, lambda part: part[0])
        ]
        return "\n".join([self._patch.summary, *lines])

    def __enter__(self) -> "PatchReport":
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._earlier is None:
            unpatch_addons()
        else:
            _switch_to(self._earlier.version)


def patch_addons(
    version: Optional[str] = None, *, keras: Optional[int] = None, optimizers: Optional[str] = None
) -> PatchReport:
    """Makes the losses of `tensorflow_addons` ours, whether or not it is installed.

    An Addons that imports has its losses, distances, CRF, F-scores and `CohenKappa` replaced,
    and keeps all else. Otherwise a package of that name is supplied. Models that Addons saved then
    load with no `custom_objects`. Global names that were imported before the call are rebound.

    Args:
        version: the release whose signatures and formulas to keep, from "0.6" to "0.23". By
            default it is that of a patch already in place, or the installed one, or "0.23".
        keras: 2 makes both `tf.keras` and `import keras` Keras 2, which the real Addons needs.
            3 keeps Keras 3. Call it before any use of Keras; the choice outlasts `unpatch_addons`.
            By default, Keras is left as it is.
        optimizers: with `keras=2`, what plain names such as `Adam` mean: "legacy", the default,
            for the classes of Keras 2.10 and earlier, or "new" for those of 2.11 and later. A
            keyword or an overridden method of the other kind gets that kind.

    Returns:
        A report to print. In a `with` statement, it restores what was there before the call.

    Raises:
        RuntimeError: if that Keras or kind is not installed, or the other Keras is already in use.

    Examples:
        >>> with safelosses.patch_addons():
        ...     import tensorflow_addons as tfa
        ...
        ...     float(tfa.losses.triplet_semihard_loss([0, 1], [[0.0], [1.0]]))  # Addons gives NaN.
        0.0
    """
    version = None if version is None else _read_version(version)
    earlier = _current
    if keras is not None and (type(keras) is not int or keras not in (2, 3)):
        raise ValueError(invalid("keras", "2, 3 or None", repr(keras)))
    if optimizers not in (*KINDS, None):
        raise ValueError(invalid("optimizers", '"legacy", "new" or None', repr(optimizers)))
    if optimizers is not None and keras != 2:
        raise ValueError(invalid("keras", "2 to choose the kind of `optimizers`", repr(keras)))
    if keras is not None:
        use_keras(keras)
    if keras == 2:
        use_optimizers(optimizers)
        if earlier is not None and earlier.problem is not None:
            version = version or earlier.version
            unpatch_addons()  # The real Addons may import now.
    return PatchReport(_switch_to(version), earlier)


def unpatch_addons() -> None:
    """Undoes `patch_addons`, however often it was called. Losses already made go on working.

    Examples:
        >>> report = safelosses.patch_addons()
        >>> from tensorflow_addons.losses import GIoULoss
        >>> safelosses.unpatch_addons()
        >>> float(GIoULoss()([0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 1.0, 1.0]))
        0.75
    """
    global _current
    if _current is not None:
        _current.undo.close()
        _current = None


def _read_version(version: Any) -> str:
    """With all three numbers, as it becomes the stand-in's `__version__`."""
    complaint = invalid("version", 'a release of Addons from "0.6" to "0.23"', repr(version))
    if not isinstance(version, str):  # As a number, 0.10 would be 0.1.
        raise TypeError(complaint)
    if not (re.fullmatch(r"\d+\.\d+(\.\d+)?", version) and OLDEST <= release(version) <= LATEST):
        raise ValueError(complaint)
    return version if version.count(".") == 2 else f"{version}.0"


def _switch_to(version: Optional[str]) -> _Patch:
    global _current
    if _current is None or (version and release(version) != release(_current.version)):
        unpatch_addons()
        _current = _apply(version)
    return _current


def _apply(version: Optional[str]) -> _Patch:
    found = installed.find()
    version = version or found.version or "{}.{}.0".format(*LATEST)
    faces = faces_of(release(version))
    addons = f"TensorFlow Addons {found.version or ''}".rstrip()
    with ExitStack() as undo:
        if found.problem is None:
            classes = installed.hosted_classes()
            names = installed.replace({**faces, **classes}, undo)
            _register_hosted(classes, undo)
            action = f"In {addons}, safelosses replaced"
        else:
            faces["sparsemax"] = latest.sparsemax  # A saved model can name it too.
            names = stand_in.supply(faces, version, found.problem, undo)
            _register_hosted([name for each in HOSTED.values() for name in each], undo)
            action = f"{addons} {found.problem}, so safelosses supplied"
        _register_faces(faces, undo)
        summary = f"{action} {len(names)} names, with the meanings of {version}:"
        return _Patch(version, tuple(names), summary, found.problem, undo.pop_all())


def _register_faces(faces: Dict[str, Any], undo: ExitStack) -> None:
    """Lets every Keras load the losses that Addons' files name. None names a CRF function."""
    faces = {name: face for name, face in faces.items() if name not in MODULES["text.crf"]}
    for host, keras in HOSTS.items():
        _register(host, faces, undo)
        known = keras.utils.get_custom_objects()
        for name, face in {**faces, "Function": _SavedFunction}.items():
            # A program's own loss keeps its bare name.
            home = str(getattr(known.get(name), "__module__", "")).partition(".")[0]
            is_free = known.get(name) is None or home in (PACKAGE, "safelosses")
            if is_free and not hasattr(keras.activations, name):
                put(known, name, under_bare_name(face), undo)


def _register_hosted(names: Container[str], undo: ExitStack) -> None:
    """Not under their bare names, which are those of Keras' own `AdamW` and `F1Score`."""
    for host in HOSTS:
        _register(host, {n: each for n, each in classes_for(host).items() if n in names}, undo)


def _register(host: str, saveables: Dict[str, Any], undo: ExitStack) -> None:
    for name, saveable in saveables.items():
        _save_with_prefix(host, saveable)
        put(HOSTS[host].utils.get_custom_objects(), f"Addons>{name}", saveable, undo)


@functools.lru_cache(maxsize=None)  # TF 2.1 to 2.9 refuse an object, or a name, a second time.
def _save_with_prefix(host: str, saveable: Any) -> None:
    """Makes the host write `Addons>name` for it, and leaves what it reads as it was."""
    utils, key = HOSTS[host].utils, f"Addons>{saveable.__name__}"
    if not hasattr(utils, "register_keras_serializable"):  # Before TF 2.1.
        return
    known = utils.get_custom_objects()
    held = {key: known.pop(key)} if key in known else {}
    utils.register_keras_serializable("Addons")(saveable)
    del known[key]
    known.update(held)


class _SavedFunction:
    """TF 2.13 to 2.15 write a `tf.function` to `.keras` as a `Function`, but cannot read one."""

    @staticmethod
    def from_config(name: str) -> Any:
        function = find_registered(name)
        if function is None:
            raise ValueError(
                f"The file names the function {name!r}, which Keras does not know. "
                f"Load with `custom_objects={{{name!r}: your_function}}`."
            )
        return function
