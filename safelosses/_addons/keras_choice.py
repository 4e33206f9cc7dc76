"""Chooses between Keras 2 and Keras 3 for the whole process, as TF 2.16 and later allow."""

import inspect
import os
import sys
from types import FunctionType, ModuleType
from typing import Any, Dict, List, Optional

import tensorflow as tf

from safelosses._addons.old_keras import alias_keras
from safelosses._compat.addons import KERAS_API, NEEDS_TF_KERAS
from safelosses._compat.hosts import BROKEN_HOSTS, HOSTS, is_keras_3

VARIABLE = "TF_USE_LEGACY_KERAS"
INSTALL = "`python -m safelosses install`"


def variable_asks_for_keras_2() -> bool:
    return os.environ.get(VARIABLE) in ("1", "true", "True")


def default_keras() -> int:
    """What the variable says if it is set, and otherwise 2 wherever there is a Keras 2."""
    if NEEDS_TF_KERAS and os.environ.get(VARIABLE):
        return 2 if variable_asks_for_keras_2() else 3
    return 3 if why_no_keras_2() else 2


def why_no_keras_2() -> Optional[str]:
    if not NEEDS_TF_KERAS or "tf_keras" in HOSTS:
        return None
    if "tf_keras" in BROKEN_HOSTS:
        return f"tf_keras does not import ({BROKEN_HOSTS['tf_keras']})"
    return "tf_keras is not installed"


def describe_choice(major: int) -> str:
    """One line on which Keras a program gets, and on how to get Keras 2 if it is not that."""
    if not NEEDS_TF_KERAS:
        return f"The program gets Keras 2, as part of TensorFlow {tf.__version__}."
    if why_no_keras_2():
        return (
            f"The program gets Keras 3, as {why_no_keras_2()}. One written for Addons expects "
            f"Keras 2, which {INSTALL} sets up."
        )
    if major == 2:
        return "The program gets Keras 2, from tf_keras. `run --keras 3` picks Keras 3."
    return "The program gets Keras 3, as asked. One written for Addons expects `run --keras 2`."


def name_of_tf_keras() -> str:
    """Its key in `HOSTS`. Reading `tf.keras`, as this does, fixes which Keras it is."""
    return next(name for name, keras in HOSTS.items() if keras.Model is tf.keras.Model)


def use_keras(major: int) -> None:
    """It cannot be undone. Raises a RuntimeError, and changes nothing, if it cannot be done."""
    if major == 3:
        _use_keras_3()
        return
    if why_no_keras_2():
        raise RuntimeError(f"Keras 2 was asked for, but {why_no_keras_2()}. Run {INSTALL}.")
    if NEEDS_TF_KERAS and "keras" in HOSTS:
        _switch_to_tf_keras()


def _use_keras_3() -> None:
    if not NEEDS_TF_KERAS:
        raise RuntimeError(f"Keras 3 needs TensorFlow 2.16 or later, but this is {tf.__version__}.")
    if variable_asks_for_keras_2() or not is_keras_3(tf.keras):
        raise RuntimeError(
            f"Keras 3 was asked for, but Keras 2 has been chosen already. Unset {VARIABLE}, and "
            "start Python again."
        )
    os.environ[VARIABLE] = "0"  # For workers.


def _switch_to_tf_keras() -> None:
    holder = _holder_of_keras_3()
    if holder is not None:
        raise RuntimeError(
            f"It is too late to choose Keras 2, as `{holder}` is from Keras 3 already. Start "
            "Python or the notebook's kernel again, and call `patch_addons(keras=2)` first."
        )
    os.environ[VARIABLE] = "1"
    _redirect_imports_below_tensorflow()
    del HOSTS["keras"]
    alias_keras()


def _holder_of_keras_3() -> Optional[str]:
    """A global name that holds anything from Keras 3, as `tf.keras` does after its first use."""
    for names in namespaces_outside("keras", "safelosses"):
        for name, value in list(names.items()):
            if str(_home_of(value)).partition(".")[0] == "keras":
                return f"{names.get('__name__')}.{name}"
    return None


def namespaces_outside(*packages: str) -> List[Dict[str, Any]]:
    """The globals of every module, and of every caller, that is not in one of `packages`."""
    modules = [each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType)]
    # `vars` would make a lazy module load.
    found = [object.__getattribute__(module, "__dict__") for module in modules]
    frame = inspect.currentframe()
    while frame is not None:  # Code that `exec` runs belongs to no module.
        found.append(frame.f_globals)
        frame = frame.f_back
    distinct = {id(names): names for names in found}.values()
    return [n for n in distinct if str(n.get("__name__")).partition(".")[0] not in packages]


def _home_of(value: Any) -> Any:
    """The name of its module, without running a lazy object's code."""
    kind = type(value)
    if kind is ModuleType:
        return value.__name__
    return getattr(value if issubclass(kind, (type, FunctionType)) else kind, "__module__", None)


def _redirect_imports_below_tensorflow() -> None:
    """`import tensorflow.keras` follows a `__path__`, set from the variable when TF loaded."""
    keras_3, keras_2 = (
        os.path.join(HOSTS[name].__path__[0], KERAS_API) for name in ("keras", "tf_keras")
    )
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tensorflow":
            folders = vars(module).get("__path__")
            if isinstance(folders, list):
                folders[:] = [folder.replace(keras_3, keras_2) for folder in folders]
