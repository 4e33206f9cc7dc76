"""What code and files from the days of Keras 2 count on, in whichever host they meet."""

import functools
from typing import Any, Callable, Tuple

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, find_registered
from safelosses._compat.loss import called_from
from safelosses._compat.ops import without_autograph
from safelosses._compat.runtime import TF_RELEASE


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a program's own code branch and loop on tensors, as a loss can from TF 2.2."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() or TF_RELEASE < (2, 2):
            return function(*args, **kwargs)
        # Our entry points switch it off, and no public name switches it on again.
        from tensorflow.python.autograph.core import ag_ctx
        from tensorflow.python.autograph.impl import api as autograph

        with ag_ctx.ControlStatusCtx(ag_ctx.Status.ENABLED):
            return autograph.convert(recursive=True, user_requested=False)(function)(
                *args, **kwargs
            )

    return without_autograph(call)


def targets_as_in_keras_2(y_true: Any, y_pred: Any) -> Any:
    """Keras 3's `fit` no longer makes [B] a column beside [B, D], nor matches float types."""
    if not (called_from("keras.src.trainers", "compute_loss") and tf.is_tensor(y_true)):
        return y_true
    if (y_true.shape.ndims, y_pred.shape.ndims) == (1, 2):
        y_true = tf.expand_dims(y_true, -1)
    both_floats = y_true.dtype.is_floating and y_pred.dtype.is_floating
    return tf.cast(y_true, y_pred.dtype) if both_floats else y_true


def optimizer_types() -> Tuple[type, ...]:
    """The hosts' base classes, of which TF 2.11 to 2.15 and tf_keras have two."""
    return tuple(
        getattr(keras.optimizers, "legacy", keras.optimizers).Optimizer for keras in HOSTS.values()
    ) + tuple(keras.optimizers.Optimizer for keras in HOSTS.values())


@functools.lru_cache(maxsize=None)  # TF 2.1 to 2.9 refuse an object, or a name, a second time.
def save_under(package: str, saveable: Any) -> None:
    """Makes every host write `package>name` for it, and leaves what they read as it was."""
    key = f"{package}>{saveable.__name__}"
    for keras in HOSTS.values():
        if not hasattr(keras.utils, "register_keras_serializable"):  # Before TF 2.1.
            continue
        known = keras.utils.get_custom_objects()
        held = {key: known.pop(key)} if key in known else {}
        keras.utils.register_keras_serializable(package)(saveable)
        del known[key]
        known.update(held)


class Function:
    """TF 2.13 to 2.15 write a `tf.function` to `.keras` as this class, which they cannot read."""

    @staticmethod
    def from_config(name: str) -> Any:
        function = find_registered(name)
        if function is None:
            raise ValueError(
                f"The file names the function {name!r}, which Keras does not know. "
                f"Load with `custom_objects={{{name!r}: your_function}}`."
            )
        return function
