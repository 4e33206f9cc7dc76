"""A `Loss` that belongs to every host at once, and what each expects of it."""

import inspect
import threading
from typing import Any, Optional

import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3, is_standalone
from safelosses._compat.ops import compiling_with_xla
from safelosses._compat.reading.heads import comes_from_data
from safelosses._compat.reading.keras_call import MODELS, keras_call
from safelosses._compat.runtime import TF_RELEASE, release

# A host hands weights only to its own `Loss`, so we are one in each. Standalone Keras is the
# exception: it serves any callable object, and refuses integer targets for its own subclasses.
LOSS_BASES = tuple(keras.losses.Loss for keras in HOSTS.values() if not is_standalone(keras))
_EveryLoss: Any = type("Loss", LOSS_BASES, {"__module__": __name__})

# The hosts' own losses average over all steps up to TF 2.10, and over unmasked steps after.
MASK_SHRINKS_DIVISOR = TF_RELEASE >= (2, 11)

_KERAS_3 = next((release(k.__version__) for k in HOSTS.values() if is_keras_3(k)), None)


def _has_old_loop() -> bool:
    return TF_RELEASE < (2, 2) or not tf.compat.v1.executing_eagerly_outside_functions()


def _in_old_loop() -> bool:
    """Whether the caller is `fit` of TF 1.14 to 2.1, or of any later release with eager off."""
    return _has_old_loop() and keras_call().old_loop is not None


def replica_count() -> int:
    """How many replicas run this step: 1 outside `strategy.run`."""
    context = tf.distribute.get_replica_context()
    return 1 if context is None else context.num_replicas_in_sync


def require_all_gather(setting: str) -> None:
    """Raises before TF 2.4, where replicas cannot see each other's tensors."""
    if TF_RELEASE < (2, 4):
        raise ValueError(f"`{setting}` needs TensorFlow 2.4 or later, but found {tf.__version__}.")


def require_gather_outside_xla(setting: str) -> None:
    """Raises where replicas exchange tensors by pausing their threads, which XLA cannot compile."""
    if compiling_with_xla() and _gathers_by_pausing():
        raise ValueError(
            f"`{setting}` cannot gather under XLA with this "
            f"{type(tf.distribute.get_strategy()).__name__}. "
            "Pass `jit_compile=False` to `compile` or to `tf.function`."
        )


def _gathers_by_pausing() -> bool:
    strategy = tf.distribute.get_strategy()
    mirrored = isinstance(strategy, tf.distribute.MirroredStrategy)
    return getattr(strategy.extended, "_use_merge_call", lambda: mirrored)()  # From TF 2.5.


def gathers_by_default(labels: Any) -> bool:
    """Whether Keras is running a step on replicas, and they can compare their samples unasked.

    Labels that a step makes itself, such as `tf.range(B)`, mean nothing on another replica.
    """
    if replica_count() == 1 or TF_RELEASE < (2, 4):
        return False
    # A replica cannot pause under XLA, nor inside a branch or a function of its own.
    graph = tf.compat.v1.get_default_graph()
    nested = getattr(threading.current_thread(), "graph", graph) is not graph
    if (compiling_with_xla() or nested) and _gathers_by_pausing():
        return False
    call = keras_call()
    if tf.executing_eagerly() and labels is not None:
        return call.step is not None
    in_keras = call.compiled or call.step is not None
    return in_keras and (labels is None or comes_from_data(labels))


def replica_share(loss: Any, value: tf.Tensor, is_mean: bool, wrapped: bool) -> tf.Tensor:
    """What the caller expects of one replica's `value` of `loss`, so that all step as one device.

    It is `wrapped` if a wrapper of `compile` gets it, and not the training loop itself.
    """
    replicas = replica_count()
    if replicas == 1:
        return value
    # Keras 3.0 to 3.7 logs the mean of the replicas' losses, and divides no gradient.
    logs_the_mean = _KERAS_3 is not None and _KERAS_3 < (3, 8) and keras_call().compiled_in_keras_3
    if (not logs_the_mean) if wrapped else _scaled_by_caller(loss):
        return value
    share = value / replicas if is_mean else value
    if _in_old_loop():  # It divides by the replicas itself.
        return share * replicas
    if not logs_the_mean:
        return share
    if _KERAS_3 and _KERAS_3 < (3, 5) and any(keras_call().running(MODELS, "train_step")):
        raise ValueError(
            f"Keras 3.{_KERAS_3[1]} never sums the gradients of its replicas, so their copies of "
            "the model drift apart. Move to Keras 3.5 or later, or train on one device."
        )
    return share + tf.stop_gradient(share) * (replicas - 1)


def _scaled_by_caller(loss: Any) -> bool:
    """Whether `loss` runs in a metric, a layer or another loss, which the host scales itself."""
    scalers = [HostLoss]
    for keras in filter(lambda keras: not is_standalone(keras), HOSTS.values()):
        if not is_keras_3(keras):
            scalers += [keras.layers.Layer, keras.losses.Loss]
        elif release(keras.__version__) >= (3, 8):  # No Keras 3 scales a loss's scalar.
            scalers += [keras.layers.Layer]
        scalers.append(keras.metrics.Metric)
    callers = keras_call().running(tuple(scalers), "__call__", "update_state")
    return any(caller.owner is not loss for caller in callers)


def called_in_keras_2() -> bool:
    """Whether Keras 2 is calling the loss or, outside `fit`, is the program's `tf.keras`."""
    call = keras_call()
    return not (call.compiled_in_keras_3 if call.compiled else is_keras_3(tf.keras))


def targets_as_in_keras_2(y_true: Any, y_pred: Any) -> Any:
    """Keras 3's `fit` no longer makes [B] a column beside [B, D], nor matches float types."""
    if not (tf.is_tensor(y_true) and keras_call().compiled_in_keras_3):
        return y_true
    if (y_true.shape.ndims, y_pred.shape.ndims) == (1, 2):
        y_true = tf.expand_dims(y_true, -1)
    both_floats = y_true.dtype.is_floating and y_pred.dtype.is_floating
    return tf.cast(y_true, y_pred.dtype) if both_floats else y_true


def keras_mask(y_pred: Any) -> Optional[tf.Tensor]:
    """The output's mask. Keras 3 and graph mode do not always fold it into the weights."""
    return getattr(y_pred, "_keras_mask", None)


class HostLoss(_EveryLoss):
    """Makes every host call `__call__` with the weights, and use the result as it is."""

    # Keras 3 would pickle and copy a loss through its config, which cannot hold a lambda.
    __reduce__ = object.__reduce__

    def __init__(self, reduction: str, name: Optional[str], dtype: Optional[tf.DType]) -> None:
        for base in LOSS_BASES:
            takes_dtype = (
                dtype is not None and "dtype" in inspect.signature(base.__init__).parameters
            )
            more = {"dtype": dtype.name} if dtype is not None and takes_dtype else {}
            base.__init__(self, reduction="sum", name=name, **more)
        self.name = name  # Keras 3 makes one up.
        self.reduction = reduction

    @property
    def reduction(self) -> str:
        if _in_old_loop():
            # Finding this attribute, it would bypass `__call__` and reduce `call` by itself.
            raise AttributeError("reduction")
        if replica_count() > 1 and self._applied_reduction != "none":
            # The result is a share already. Reading a mean here, Keras 2 would divide it again.
            return "sum"
        return self._reduction

    @reduction.setter
    def reduction(self, reduction: Optional[str]) -> None:
        self._reduction = self._declared["reduction"].check("reduction", reduction)

    @property
    def _applied_reduction(self) -> str:
        """The reduction that the loss really makes, which for a few is not the one they name."""
        return self._reduction
