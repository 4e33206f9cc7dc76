"""What Keras is doing around the running call. It tells a loss none of this, so we read the stack.

A frame counts by the type of its `self` and the method of Keras' protocol that it runs. Only the
training loops of frozen releases, which are plain functions, go by their exact modules. So no name
that a user picks can change a result. Nothing here writes to what it finds.
"""

import inspect
import sys
from types import CodeType
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

from safelosses._compat.hosts import HOSTS, is_keras_3, is_standalone

MODELS = tuple(keras.Model for keras in HOSTS.values())
LAYERS = tuple(keras.layers.Layer for keras in HOSTS.values())
# Standalone Keras 2.2.4 has neither class.
LOSSES = tuple(k.losses.Loss for k in HOSTS.values() if hasattr(k.losses, "Loss"))
METRICS = tuple(k.metrics.Metric for k in HOSTS.values() if hasattr(k.metrics, "Metric"))
_KERAS_3_MODELS = tuple(keras.Model for keras in HOSTS.values() if is_keras_3(keras))
_STANDALONE_MODELS = tuple(keras.Model for keras in HOSTS.values() if is_standalone(keras))

KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
_STEPS = ("train_step", "test_step")
_BUILDS = ("build", "_maybe_build")
_METHODS = {"__call__", "call", "update_state", "compute_loss", "_symbolic_build", "fit"}
_METHODS.update(["_handle_metrics", "get_tf_dataset", "evaluate", "evaluate_generator"])
_METHODS.update(_STEPS, _BUILDS, ["compile", "fit_generator", "_prepare_total_loss"])

# All that we take from a model of a Keras that we misread. None of these changes a number.
_HARMLESS = ("__call__", "_symbolic_build", *_BUILDS)
# Whether we read Keras rightly. The check of `probe` is added here, as it imports this module.
CHECKS: List[Callable[[], bool]] = []

_ENGINES = ("tensorflow.python.keras", "keras", "keras.src", "tf_keras.src")
_KERAS_2_CONTAINERS = {f"{package}.engine.compile_utils" for package in _ENGINES}
_EAGER_LOOPS = {
    f"{package}.engine.training_eager{version}" for package in _ENGINES for version in ("", "_v1")
}
# Standalone Keras 2.2.4 calls each loss and metric through this function.
_WEIGHTED = ("keras.engine.training_utils", "weighted")


class Frame(NamedTuple):
    """A running method or function."""

    name: str
    module: str
    variables: Dict[str, Any]
    code: CodeType

    @property
    def owner(self) -> Any:
        return self.variables.get("self")

    @property
    def arguments(self) -> List[Any]:
        """What its positional parameters hold now, without `self`, whatever they are named.

        Those passed by keyword have their places too, and `*args` follow.
        """
        names, count = self.code.co_varnames, self.code.co_argcount
        values = [self.variables.get(name) for name in names[:count] if name != "self"]
        if self.code.co_flags & inspect.CO_VARARGS:
            rest = self.variables.get(names[count + self.code.co_kwonlyargcount])
            values += rest if isinstance(rest, (list, tuple)) else []
        return values

    def argument(self, position: int) -> Any:
        """One of `arguments`, or None if it has fewer."""
        return next(iter(self.arguments[position:]), None)

    @property
    def is_keras_own(self) -> bool:
        """Whether Keras wrote it. Only then do we know what its variables mean."""
        return self.module.partition(".")[0] in KERAS_PACKAGES


class KerasCall:
    """The frames of Keras' protocol that are running, from the innermost outwards."""

    def __init__(self, frames: List[Frame], is_readable: bool = True) -> None:
        self.frames, self.is_readable = frames, is_readable

    def running(self, kinds: Tuple[type, ...], *methods: str) -> Iterator[Frame]:
        """The frames in which an object of one of these kinds runs one of these methods."""
        return (f for f in self.frames if f.name in methods and isinstance(f.owner, kinds))

    def keras_own(self, kinds: Tuple[type, ...], *methods: str) -> Optional[Frame]:
        """The innermost of those that is Keras' own code, and no user's override."""
        return next((f for f in self.running(kinds, *methods) if f.is_keras_own), None)

    @property
    def model(self) -> Any:
        """The model whose losses or metrics are being computed, or None."""
        methods = (*_STEPS, "_symbolic_build", "compile", "_handle_metrics")
        return next((frame.owner for frame in self.running(MODELS, *methods)), None)

    @property
    def old_loop(self) -> Optional[Frame]:
        """Where `compile` or `fit` sums the losses, before TF 2.2 or with eager off."""
        eager = (f for f in self.frames if f.name == "_model_loss")
        return next(eager, None) or self.keras_own(MODELS, "_prepare_total_loss")

    @property
    def weighted(self) -> Optional[Frame]:
        """Where standalone Keras 2.2.4 holds the weights and the mask of a loss or a metric."""
        return next((f for f in self.frames if f.name == _WEIGHTED[1]), None)

    @property
    def compiled_in_keras_3(self) -> bool:
        """Whether Keras 3 is calling the loss that was given to `compile`."""
        return self.keras_own(_KERAS_3_MODELS, "compute_loss") is not None

    @property
    def compiled_loss(self) -> Optional[Frame]:
        """Where a host from TF 2.2 on calls the losses of `compile`."""
        in_keras_2 = (
            f for f in self.frames if f.module in _KERAS_2_CONTAINERS and f.name == "__call__"
        )
        return next(in_keras_2, None) or self.keras_own(_KERAS_3_MODELS, "compute_loss")

    @property
    def compiled(self) -> bool:
        """Whether any host is calling the loss that was given to `compile`."""
        return bool(self.compiled_loss or self.old_loop or self.weighted)

    def compiled_with(self, loss: Any) -> bool:
        """Whether `compile` got this very object, and not a user's code that calls it."""
        caller = next((f for f in self.frames if f.owner is not loss), None)
        if caller is None or not (caller.is_keras_own and self.compiled):
            return False
        return any(value is loss for value in caller.variables.values())

    @property
    def compiling_in_standalone(self) -> bool:
        """Whether standalone Keras is in `compile`, where it calls losses and metrics."""
        return self.keras_own(_STANDALONE_MODELS, "compile") is not None

    @property
    def step(self) -> Optional[Frame]:
        """Keras' own `train_step` or `test_step`, whose one argument is the batch."""
        return self.keras_own(MODELS, *_STEPS)

    @property
    def any_step(self) -> Optional[Frame]:
        """The same, or a model's own version of either."""
        return next(self.running(MODELS, *_STEPS), None)

    @property
    def fit(self) -> Optional[Frame]:
        """Keras' `fit`, which holds the data and the callbacks. A replica's thread lacks it."""
        return self.keras_own(MODELS, "fit", "fit_generator")

    @property
    def evaluate(self) -> Optional[Frame]:
        """Keras' `evaluate`, whether the program called it or `fit` did."""
        return self.keras_own(MODELS, "evaluate", "evaluate_generator")

    @property
    def dry_run(self) -> bool:
        """Whether Keras 3 is running a step only to learn its shapes."""
        return self.keras_own(_KERAS_3_MODELS, "_symbolic_build") is not None

    def takes_shapes_from(self, sequence: Any) -> bool:
        """Whether Keras 3 is reading a sequence's first two batches, to fix the shapes of all."""
        adapters = (f.owner for f in self.frames if f.name == "get_tf_dataset" and f.is_keras_own)
        return any(getattr(adapter, "py_dataset", None) is sequence for adapter in adapters)

    @property
    def building(self) -> bool:
        """Whether a layer is making its weights."""
        return any(self.running(LAYERS, *_BUILDS))


def keras_call() -> KerasCall:
    """Describes the running call. In a graph that costs once a trace, and eagerly microseconds."""
    frames = []
    frame: Any = sys._getframe(1)
    while frame is not None:
        name = frame.f_code.co_name
        if name in _WANTED:
            name, module = _WANTED[name], frame.f_globals.get("__name__", "")
            in_old_loop = name == "_model_loss" and module in _EAGER_LOOPS
            if name in _METHODS or in_old_loop or (module, name) == _WEIGHTED:
                # A copy, or a frame that keeps the result would keep itself alive.
                frames.append(Frame(name, module, dict(frame.f_locals), frame.f_code))
        frame = frame.f_back
    in_keras = any(each.is_keras_own and isinstance(each.owner, MODELS + LOSSES) for each in frames)
    if not in_keras or all(check() for check in CHECKS):
        return KerasCall(frames)
    kept = [f for f in frames if f.name in _HARMLESS or not isinstance(f.owner, _KERAS_3_MODELS)]
    return KerasCall(kept, is_readable=False)


# AutoGraph puts "tf__" before the name of a function that it rewrites.
_WANTED = {
    prefix + name: name
    for name in (*_METHODS, "_model_loss", _WEIGHTED[1])
    for prefix in ("", "tf__")
}
