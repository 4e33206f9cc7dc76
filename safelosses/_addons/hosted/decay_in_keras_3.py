"""Weight decay for the optimizers of Keras 3, with what Addons inherited from those of Keras 2."""

import functools
import re
from typing import Any, Dict, FrozenSet, List, Optional, Sequence

import tensorflow as tf

from safelosses._compat.decay import HooksOfKeras3
from safelosses._compat.loss import replica_count
from safelosses._core import arguments
from safelosses._core.settings import Number

_MOMENTA = ("beta_1", "beta_2", "momentum")


class DecayInKeras3(HooksOfKeras3):
    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any,
        decay: float = 0.0,
        clipvalue: Optional[float] = None,
        **kwargs: Any,
    ) -> None:
        rate = _read_rate(kwargs.pop("lr", learning_rate))
        momenta = {key: kwargs[key] for key in _MOMENTA if key in kwargs}
        for key, setting in momenta.items():
            kwargs[key] = float(_read_rate(Number(None, 0, 1).check(key, setting)))
        # Keras' constructor refuses variables, and `clipvalue` beside a norm.
        super().__init__(learning_rate=(lambda: rate) if _is_variable(rate) else rate, **kwargs)
        self.clipvalue = clipvalue
        if _is_variable(rate):
            self._follow_rate(rate)
        for key, setting in momenta.items():
            if _is_variable(setting):
                setattr(self, key, _read_rate(setting))

        self._matched: Dict[str, FrozenSet[int]] = {}
        self.decay = Number(None, low=0).check("decay", decay)
        # A variable, so that a callback's change reaches a step that is already traced.
        self._decay_rate = self.add_variable(
            (), dtype="float32", aggregation="only_first_replica", name="weight_decay"
        )
        if _is_variable(weight_decay):
            self._decay_source = _read_rate(weight_decay)
        else:
            self.weight_decay = weight_decay
        _forward_settings(self._keras.optimizers.LossScaleOptimizer)

    @property
    def weight_decay(self) -> Any:
        """A variable, or the program's schedule or function."""
        return self._decay_rate if self._decay_source is None else self._decay_source

    @weight_decay.setter
    def weight_decay(self, rate: Any) -> None:
        if rate is None or callable(rate):  # Keras' constructor sets None.
            self._decay_source = rate
            return
        if callable(self._decay_source):
            self._decay_source = None
        self.weight_decay.assign(float(rate))

    @property
    def lr(self) -> Any:
        return self.learning_rate

    @lr.setter
    def lr(self, rate: Any) -> None:
        self.learning_rate = rate

    def _matches(self, pattern: str, variable: Any) -> bool:
        if pattern not in self._matched:
            self._matched[pattern] = _find(pattern, self._trained_variables())
        return self._index_of(variable) in self._matched[pattern]

    def _gradients_of(self, loss: Any, var_list: Any, grad_loss: Any, tape: Any) -> Any:
        if tape is None and not callable(loss):
            raise ValueError(arguments.invalid("tape", "given when `loss` is a tensor", None))
        tape = tape or tf.GradientTape()
        if callable(loss):
            with tape:
                loss = loss()
        variables = tf.nest.flatten(var_list() if callable(var_list) else var_list)
        return zip(tape.gradient(loss, variables, grad_loss), variables)

    def apply_gradients(self, grads_and_vars: Any, name: Optional[str] = None) -> Any:
        return super().apply_gradients(grads_and_vars)

    def _clipped(self, gradients: Any) -> Any:
        """As Keras 2 does: the sum over the replicas, first by value and then by norm."""
        if not (self.clipvalue or self.clipnorm or self.global_clipnorm):
            return gradients
        replicas = replica_count()
        if replicas > 1:
            gradients = tf.distribute.get_replica_context().all_reduce("SUM", list(gradients))
        if self.clipvalue:
            gradients = [tf.clip_by_value(g, -self.clipvalue, self.clipvalue) for g in gradients]
        if self.clipnorm:
            gradients = [tf.clip_by_norm(g, self.clipnorm) for g in gradients]
        if self.global_clipnorm:
            gradients, _ = tf.clip_by_global_norm(gradients, self.global_clipnorm)
        if replicas > 1:  # Keras is about to add them up again.
            gradients = [tf.math.scalar_mul(1 / replicas, g) for g in gradients]
        return gradients

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        rate = tf.cast(learning_rate, variable.dtype)
        if self.decay:
            rate /= 1 + self.decay * tf.cast(self.iterations, rate.dtype)
        rows = _rows_in(gradient, variable)
        if self._decays(variable):
            self.assign_sub(variable, tf.cast(self._current_decay(), rate.dtype) * rows * variable)
        # Dense, as Keras would square a repeated row's parts before it adds them.
        self._update(tf.convert_to_tensor(gradient), variable, rate, rows)

    def _update(self, gradient: tf.Tensor, variable: Any, rate: tf.Tensor, rows: Any) -> None:
        super().update_step(gradient, variable, rate)

    def _current_decay(self) -> Any:
        rate = self.weight_decay
        if callable(rate):
            return rate(self.iterations) if self._is_schedule(rate) else rate()
        return rate

    def _is_schedule(self, rate: Any) -> bool:
        return isinstance(rate, self._keras.optimizers.schedules.LearningRateSchedule)

    def _for_config(self, name: str) -> Any:
        rate = self._given_rate() if name == "learning_rate" else getattr(self, name)
        if self._is_schedule(rate):
            return self._keras.optimizers.schedules.serialize(rate)
        rate = rate() if callable(rate) else rate
        return rate if isinstance(rate, float) else float(tf.convert_to_tensor(rate))

    def get_config(self) -> Dict[str, Any]:
        """Holds the options that Addons lacks only if they are set, so that Keras 2 can read it."""
        config = {key: value for key, value in super().get_config().items() if value is not None}
        if not self.use_ema:
            del config["use_ema"], config["ema_momentum"]
        momenta = {key: self._for_config(key) for key in _MOMENTA if key in config}
        rate = self._for_config("learning_rate")
        return {**config, **momenta, "learning_rate": rate, "decay": self.decay}

    def save_own_variables(self, store: Any) -> None:
        # A config holds a function or a variable as a number, which loading then overwrites.
        self._decay_rate.assign(float(tf.convert_to_tensor(self._current_decay())))
        super().save_own_variables(store)

    def load_own_variables(self, store: Any) -> None:
        # A file lacks a learning rate that was a function, and Keras would drop the whole state.
        others = [variable for variable in self.variables if variable is not self._given_rate()]
        if len(store.keys()) != len(others):
            super().load_own_variables(store)
            return
        for index, variable in enumerate(others):
            variable.assign(store[str(index)])


class SGDInKeras3(DecayInKeras3):
    def build(self, variables: Any) -> None:
        with tf.init_scope():  # It compares the momentum with 0, and that may be a variable.
            super().build(variables)

    def _update(self, gradient: tf.Tensor, variable: Any, rate: tf.Tensor, rows: Any) -> None:
        step = -rate * gradient
        if self.momentums:
            # In Keras 2, the rows that a batch does not use stand still, and keep their speed.
            momentum = tf.cast(self.momentum, rate.dtype)
            speed = self.momentums[self._index_of(variable)]
            self.assign_add(speed, step - (1 - momentum) * rows * speed)
            step = step + momentum * rows * speed if self.nesterov else rows * speed
        self.assign_add(variable, step)


def _is_variable(setting: Any) -> bool:
    return hasattr(setting, "assign")


def _read_rate(rate: Any) -> Any:
    """A float, a `tf.Variable`, a schedule or a function."""
    if _is_variable(rate):  # Keras would count a variable of its own as part of the state.
        return rate if isinstance(rate, tf.Variable) else rate.value
    return rate if callable(rate) else float(rate)


def _find(pattern: str, variables: Sequence[Any]) -> FrozenSet[int]:
    """The indices of the matching variables, by the first way of naming them that gives any."""
    found = (
        frozenset(index for index, name in enumerate(names) if re.search(pattern, name))
        for names in _namings(variables)
    )
    return next(filter(None, found), frozenset())


def _namings(variables: Sequence[Any]) -> List[List[str]]:
    """Lists of names such as "dense/bias:0", starting with the likeliest in Keras 2.

    Keras 3 puts the name of a `Sequential` in front. Only a default name shows that it is one, so
    the later lists drop more and more of each path.
    """
    paths = [f"{each.path}:0" if hasattr(each, "path") else each.name for each in variables]
    parts = [path.split("/") for path in paths]
    depths = range(1, max(map(len, parts)) - 1)
    tails = [["/".join(each[min(depth, len(each) - 2) :]) for each in parts] for depth in depths]
    return [[re.sub(r"^(sequential(_\d+)?/)+", "", path) for path in paths], paths, *tails]


def _rows_in(gradient: Any, variable: Any) -> Any:
    """A factor of 1 for each row that has a gradient. An embedding's other rows do not decay."""
    if not isinstance(gradient, tf.IndexedSlices):
        return 1.0
    ones = tf.ones_like(gradient.indices, variable.dtype)
    uses = tf.math.unsorted_segment_sum(ones, gradient.indices, variable.shape[0])
    return tf.reshape(tf.sign(uses), [-1] + [1] * (len(variable.shape) - 1))


@functools.lru_cache(maxsize=None)
def _forward_settings(wrapper_class: Any) -> None:
    """Lets a program reach the settings of our optimizers through `LossScaleOptimizer`.

    Under `mixed_float16`, that wrapper is `model.optimizer`. In Keras 2 it passed settings on. In
    Keras 3 it keeps them, so its class is changed. Around any other optimizer it acts as before.
    """
    wrapper_class.lr, wrapper_class.weight_decay = _forwarded("lr"), _forwarded("weight_decay")
    get_config = wrapper_class.get_config

    @functools.wraps(get_config)
    def with_own_decay(wrapper: Any) -> Dict[str, Any]:
        config = get_config(wrapper)
        if "weight_decay" in config:  # Early releases of Keras 3 save it, unused.
            config["weight_decay"] = vars(wrapper)["weight_decay"]
        return config

    wrapper_class.get_config = with_own_decay


def _forwarded(name: str) -> property:
    """An attribute of the inner optimizer if that is one of ours, and else a plain one."""

    def wraps_ours(wrapper: Any) -> bool:
        return isinstance(getattr(wrapper, "inner_optimizer", None), DecayInKeras3)

    def read(wrapper: Any) -> Any:
        if wraps_ours(wrapper):
            return getattr(wrapper.inner_optimizer, name)
        if name not in vars(wrapper):
            raise AttributeError(f"{type(wrapper).__name__!r} has no attribute {name!r}")
        return vars(wrapper)[name]

    def write(wrapper: Any, value: Any) -> None:
        if wraps_ours(wrapper):
            setattr(wrapper.inner_optimizer, name, value)
        else:
            vars(wrapper)[name] = value

    return property(read, write)
