"""Gives one of our losses the signature and the habits that it has in a release of Addons.

We call the result a face. Called by a program, a face gives Addons' shape, type and scale, as the
program goes on to reduce that. Given to `compile`, it acts as our own class does.
"""

import contextlib
import inspect
from typing import Any, Callable, ClassVar, Dict, Iterator, List, Mapping, NamedTuple, Optional

import tensorflow as tf

from safelosses._compat.loss import (
    MASK_SHRINKS_DIVISOR,
    called_in_keras_2,
    replica_count,
    targets_as_in_keras_2,
)
from safelosses._compat.ops import with_autograph
from safelosses._compat.reading.keras_call import keras_call
from safelosses._core import config as configs
from safelosses._core.arguments import ShapeError, invalid, renamed
from safelosses._core.base import SafeLoss, Weights
from safelosses._core.masks import Masking
from safelosses._core.symbolic import entry_point
from safelosses._core.tensors import in_type_of
from safelosses._core.terms import DEFAULT, Terms

_Native: Any = object  # Our own class comes next in each face's method order.
_Parameter = inspect.Parameter


class Difference(NamedTuple):
    """How a class of Addons differs from ours, beyond lacking our keyword-only settings."""

    note: str = ""  # For its docstring.
    defaults: Mapping[str, Any] = {}
    absent: Mapping[str, Any] = {}  # Settings that it lacks, and the values that they have.
    late: Mapping[
        str, Callable[..., Any]
    ] = {}  # The constructor's only check. Ours waits for a call.
    translated: Mapping[str, Callable[[Any], Any]] = {}  # From a setting's value to ours.
    terms: Optional[Callable[..., Terms]] = None  # Its formula, which gets ours and its arguments.
    always_mean: bool = False  # It gives the mean, although its `reduction` reads "none".
    sums_in_fit: bool = False  # In `fit`, its "none" optimises the sum and logs the mean.
    reads_masks: bool = True  # Keras' own `Loss.__call__` runs it, and may apply a mask.
    any_keyword: bool = False  # Its constructor ends in `**kwargs`, which Addons drops.
    takes_dtype: bool = False  # It has a `dtype` before `reduction`, which we ignore.
    gives_floatx: bool = False  # Its result has Keras' float type, and not the prediction's.
    any_labels: bool = False  # Its unreduced values may have labels, such as -1, to drop later.
    vector_is_sample: bool = False  # Called without weights, it reads [N] as one sample.


class IncompatibleShapes(tf.errors.InvalidArgumentError, ValueError):
    """Addons left shapes to TensorFlow, which raises one type eagerly and one while tracing."""


@contextlib.contextmanager
def _addons_errors() -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        message, words = str(error), "Incompatible shapes"
        message = message if message.startswith(words) else f"{words}: {message}"
        raise IncompatibleShapes(None, None, message).with_traceback(error.__traceback__) from None


def text(name: str, value: Any) -> str:
    """Addons' constructors check the type of a setting, and leave its value to the first call."""
    if not isinstance(value, str):
        raise TypeError(invalid(name, "a string", repr(value)))
    return value


class Face(_Native):
    """Goes before our own class among the bases."""

    _native: ClassVar[Any] = SafeLoss
    _difference: ClassVar[Difference] = Difference()
    _saved: ClassVar[List[str]] = []  # The settings in its config, which Addons can read too.
    _latest: ClassVar[Any] = None  # The same class's face in the last release.
    _serves_function = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "call" in vars(cls):
            cls.call = with_autograph(cls.call)

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        if self._has_own_call:  # A home-made loss lacks our adapters.
            y_true = targets_as_in_keras_2(y_true, y_pred)
        with _addons_errors():
            loss = super().__call__(y_true, y_pred, sample_weight)
        if self._is_compiled():
            return loss
        floatx = tf.keras.backend.floatx() if self._difference.gives_floatx else None
        return in_type_of(y_pred, loss) if floatx is None else tf.cast(loss, floatx)

    def get_config(self) -> Dict[str, Any]:
        config = super().get_config()
        return {key: config[key] for key in ("reduction", "name", *self._saved)}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> SafeLoss:
        if configs.FORMAT_KEY in config:  # Older hosts save our own class under the bare name.
            return cls._native.from_config(config)
        if any(key in config for key in cls._difference.absent):  # A later release wrote it.
            return cls._latest.from_config(config)
        if config.get("distance_metric") == "L1":  # Only 0.10 wrote that, for the Euclidean.
            config = {**config, "distance_metric": "euclidean"}
        return super().from_config(config)

    @classmethod
    def _terms(cls, *tensors: Any, **settings: Any) -> Terms:
        ours, theirs = super()._terms, cls._difference.terms
        return ours(*tensors, **settings) if theirs is None else theirs(ours, *tensors, **settings)

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        difference = self._difference
        for key, translate in difference.translated.items():
            settings[key] = translate(settings[key])
        if difference.vector_is_sample and weights is None and not self._is_compiled():
            settings["vector_is_sample"] = True
        if difference.any_labels and reduction == "none":
            settings["any_labels"] = self._has_own_call or not keras_call().compiled_with(self)
        reduction = DEFAULT if difference.always_mean else reduction
        return super()._evaluate(y_true, y_pred, weights, reduction, **settings)

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        """On Keras 2, the mask that Addons got: none is restored, and none is missed."""
        if not called_in_keras_2():
            return super()._mask(mask, y_true, y_pred, weights)
        # In a program's own call, Keras' `Loss` reads the mask from the release that divides by it.
        reads_it = MASK_SHRINKS_DIVISOR if self._difference.reads_masks else weights is None
        return (mask if reads_it or self._is_compiled() else None), True

    def _reduced(self, y_true: Any, y_pred: Any, weights: Any, mask: Any, reduction: str) -> Any:
        sums = self._difference.sums_in_fit and self._reduction == "none" and reduction != "none"
        if not sums or self._serves_function:
            return super()._reduced(y_true, y_pred, weights, mask, reduction)
        return _mean_with_gradient_of_sum(super()._reduced(y_true, y_pred, weights, mask, "none"))

    @property
    def _applied_reduction(self) -> str:
        """In `fit`, a mean is shared out among the replicas."""
        difference = self._difference
        is_mean = difference.always_mean or (difference.sums_in_fit and self._reduction == "none")
        return DEFAULT if is_mean and self._is_compiled() else self._reduction

    @property
    def _replicas_add_up(self) -> bool:
        """In `fit` even unreduced values are, so no host may divide them by the replicas."""
        is_unreduced = self._applied_reduction == "none"
        return self._is_compiled() if is_unreduced else super()._replicas_add_up

    def _default_name(self) -> None:
        return None

    def _is_compiled(self) -> bool:
        return self._serves_function or keras_call().compiled_with(self)

    def _drop(self, keywords: Dict[str, Any]) -> None:
        """Addons drops whatever else some constructors get. That is safe if it asks for nothing."""
        asking = [
            f"`{key}`"
            for key, value in keywords.items()
            if key != "reduction" and value is not None and value is not False
        ]
        if asking:
            known = ", ".join(f"`{key}`" for key in (*self._saved, "name"))
            raise TypeError(
                f"{type(self).__name__} got an unexpected keyword: {', '.join(asking)}, which "
                f"Addons would ignore. It takes {known}."
            )


def _mean_with_gradient_of_sum(values: tf.Tensor) -> tf.Tensor:
    """What Keras logs and optimises for unreduced values, as a scalar that it can add to others."""
    if values.shape.ndims == 0:
        return values
    total = tf.reduce_sum(values)
    mean = tf.math.divide_no_nan(total, tf.cast(tf.size(values), total.dtype))
    # Replicas will share it as a mean, which must leave the gradient whole.
    return tf.stop_gradient(mean) + (total - tf.stop_gradient(total)) * replica_count()


def class_face(native: Any, difference: Difference, module: str, latest: Any) -> Any:
    """`latest` is the face that the class has in the last release, or None if this is that."""
    parameters = _addons_parameters(native.__init__, difference)
    saved = [each.name for each in parameters[1:] if each.name not in ("name", "reduction")]
    if difference.takes_dtype:
        parameters.insert(-1, _Parameter("dtype", parameters[0].kind, default=tf.float32))
    if difference.any_keyword:
        parameters.append(_Parameter("kwargs", _Parameter.VAR_KEYWORD))
    signature = inspect.Signature(parameters)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        settings = {"reduction": "none", **_bound(signature, self, *args, **kwargs)}
        self._drop(settings.pop("kwargs", {}))
        text("reduction", settings["reduction"] or "none")
        late = {k: check(k, settings.pop(k)) for k, check in difference.late.items() if k in saved}
        settings = {key: value for key, value in settings.items() if key not in ("self", "dtype")}
        super(face, self).__init__(**settings, **difference.absent)
        for key, value in late.items():
            setattr(self, key, value)
        if "cross_replica" in self._declared:  # Addons mined within each replica.
            self.cross_replica = False

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    members = {"__init__": __init__, "__module__": module, "__doc__": _doc(native, difference)}
    face: Any = type(native.__name__, (Face, native), members)
    face._native, face._difference, face._saved, face._latest = native, difference, saved, latest
    face._implied_by_addons = {} if difference.absent else native._implied_by_addons
    return face


def function_face(native: Any, cls: Any, module: str) -> Any:
    """`cls` is the face of the function's class, if the function needs that for its differences."""
    difference = Difference() if cls is None else cls._difference
    signature = inspect.Signature(_addons_parameters(native, difference._replace(defaults={})))

    def by_class(given: Dict[str, Any]) -> tf.Tensor:
        true_name, pred_name = list(signature.parameters)[:2]
        y_true, y_pred = given.pop(true_name), given.pop(pred_name)
        more = {"vector_is_sample": True} if difference.vector_is_sample else {}
        loss = cls(**given)
        loss._serves_function = True
        with renamed(y_true=true_name, y_pred=pred_name):
            return loss._as_function(y_true, y_pred, **more)

    def face(*args: Any, **kwargs: Any) -> Any:
        given = _bound(signature, *args, **kwargs)
        with _addons_errors():
            return native(**given) if cls is None else by_class(given)

    face.__name__ = face.__qualname__ = native.__name__
    face.__module__, face.__doc__ = module, _doc(native, difference)
    face.__signature__ = signature  # type: ignore[attr-defined]
    return entry_point(face)


def _addons_parameters(function: Any, difference: Difference) -> List[inspect.Parameter]:
    """Ours keep Addons' order and defaults, and whatever we have added is keyword-only."""
    return [
        each.replace(default=difference.defaults.get(name, each.default))
        for name, each in inspect.signature(function).parameters.items()
        if each.kind != each.KEYWORD_ONLY and name not in difference.absent
    ]


def _bound(signature: inspect.Signature, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    given = signature.bind(*args, **kwargs)
    given.apply_defaults()
    return dict(given.arguments)


def _doc(native: Any, difference: Difference) -> str:
    return f"`safelosses.{native.__name__}`, with Addons' arguments. {difference.note}".strip()


class LossFunctionWrapper(Face, SafeLoss):
    """A Keras loss that calls `fn(y_true, y_pred, **kwargs)`, and saves `kwargs` in its config."""

    def __init__(
        self,
        fn: Callable[..., Any],
        reduction: Optional[str] = "auto",
        name: Optional[str] = None,
        **kwargs: Any,
    ) -> None:
        if not callable(fn):
            raise TypeError(invalid("fn", "a function", repr(fn)))
        super().__init__(reduction=reduction, name=name)
        self.fn = fn
        self._fn_kwargs = kwargs  # Subclasses read and change it under this name.

    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        return self.fn(y_true, y_pred, **self._fn_kwargs)

    def get_config(self) -> Dict[str, Any]:
        settings = {
            key: configs.encode(value) if hasattr(value, "dtype") else value
            for key, value in self._fn_kwargs.items()
        }
        return {**super().get_config(), **settings}
