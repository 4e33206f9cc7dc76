"""A callback that belongs to every host, and checks on the callbacks that watch our scores."""

import re
from typing import Any, Collection, List

from safelosses._compat.hosts import HOSTS
from safelosses._compat.reading.keras_call import Frame, keras_call

_BASES = tuple(keras.callbacks.Callback for keras in HOSTS.values())
_WRITERS = tuple(keras.callbacks.CSVLogger for keras in HOSTS.values())
_EveryCallback: Any = type("Callback", _BASES, {"__module__": __name__})


class HostCallback(_EveryCallback):
    model: Any = None  # Keras 2 assigns it, which the property of Keras 3 forbids.

    def __init__(self) -> None:
        for base in _BASES:
            base.__init__(self)
        # Or TF 2.3 to 2.5 would hand over a copy of the logs, which their own callbacks never see.
        self._supports_tf_logs = True

    def set_model(self, model: Any) -> None:
        self.model = model


def require_monitors_maximise(scores: Collection[str], logger: Any = None) -> None:
    """Raises if a callback of the running `fit` would keep the lowest of these scores, or miss it.

    `logger` is the callback that puts them in the logs, if no metric does.
    """
    fit = keras_call().fit
    if fit is None:
        return
    callbacks, keys = _callbacks_of(fit), "|".join(map(re.escape, scores))
    if logger is None:  # Keras logs a metric behind the name of its output, if there are several.
        outputs = [*map(re.escape, getattr(fit.owner, "output_names", None) or []), r"output_\d+"]
        keys = f"(val_)?(({'|'.join(outputs)})_)?(weighted_)?({keys})"
    position = next((i for i, each in enumerate(callbacks) if each is logger), 0)
    for index, callback in enumerate(callbacks):
        monitor, name = getattr(callback, "monitor", None), type(callback).__name__
        if index < position and isinstance(callback, _WRITERS):
            raise ValueError(
                f"{name} writes the logs before {type(logger).__name__} has added its scores. "
                f"Move {type(logger).__name__} to the front of `callbacks`."
            )
        watches = isinstance(monitor, str) and re.fullmatch(keys, monitor)
        if not watches or not getattr(callback, "save_best_only", True):
            continue
        if index < position:
            raise ValueError(
                f"{name} monitors {monitor!r} before {type(logger).__name__} has logged it. "
                f"Move {type(logger).__name__} to the front of `callbacks`."
            )
        if _guesses_wrongly(callback, is_metric=logger is None):
            # Keras 2 cannot run a step whose first trace has failed.
            again = ", and compile again" if logger is None else ""
            raise ValueError(
                f"{name} monitors {monitor!r}, where higher is better, but Keras cannot tell that "
                f'from the name. Pass `mode="max"` to {name}{again}.'
            )


def _callbacks_of(fit: Frame) -> List[Any]:
    callbacks = fit.variables.get("callbacks")  # A public keyword of `fit`, whose place varies.
    return list(getattr(callbacks, "callbacks", callbacks) or [])


def _guesses_wrongly(callback: Any, is_metric: bool) -> bool:
    if getattr(callback, "mode", "auto") != "auto" or not hasattr(callback, "monitor_op"):
        return False
    if callback.monitor_op is None:  # Keras 3 will ask the model's metric, or fail an epoch later.
        return not is_metric
    return bool(callback.monitor_op(-1e9, 1e9))
