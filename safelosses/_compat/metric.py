"""A running mean that every host takes for a metric of its own."""

import itertools
from typing import Any, Iterator, NamedTuple, Optional, Tuple

import tensorflow as tf

from safelosses._compat.callback import require_monitors_maximise
from safelosses._compat.hosts import HOSTS, is_keras_3, is_standalone
from safelosses._compat.ops import without_autograph
from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.reading.weighing import weighing
from safelosses._compat.runtime import TF_RELEASE

# A host wraps a foreign metric as a function, and then averages its running results. So one
# host keeps the state, and we are a metric in name for the others. Keras 2 asks far more of a
# metric than Keras 3 does, so it keeps the state where both are installed.
_KEEPER, *_OTHERS = sorted((k for k in HOSTS.values() if not is_standalone(k)), key=is_keras_3)
_BASES = (_KEEPER.metrics.Mean, *(keras.metrics.Metric for keras in _OTHERS))
_EveryMean: Any = type("Mean", _BASES, {"__module__": __name__})

_STANDALONE = [keras for keras in HOSTS.values() if is_standalone(keras)]


class HostMean(_EveryMean):
    """The weighted mean of what `_values` returns, over the batches since the last reset."""

    _direction: str  # "up" or "down". The callbacks of Keras 3 read it.

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32")

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:  # Keras 3 and 2.3.1 assign it, which Keras 2 forbids.
        self._name = name

    def _values(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tuple[tf.Tensor, tf.Tensor]:
        """Values [B] and their weights [B], in float32."""
        raise NotImplementedError

    @without_autograph
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Adds a batch."""
        on_replicas = _OTHERS and tf.distribute.has_strategy()
        if on_replicas and keras_call().dry_run:
            return None  # A dry run of Keras 3, outside any replica, where Keras 2 cannot update.
        self._check_monitors()
        # TF 1.14 rewrites this method regardless, which breaks `super()`.
        return _EveryMean.update_state(self, *self._values(y_true, y_pred, sample_weight))

    def _check_monitors(self) -> None:
        if self._direction == "up":
            require_monitors_maximise([self.name])


def _reset(self: HostMean) -> None:
    """Starts again. `fit` does so on its own thread in each epoch, even with a step traced."""
    self._check_monitors()
    getattr(_EveryMean, _RESET)(self)


_RESET = "reset_state" if TF_RELEASE >= (2, 5) else "reset_states"
setattr(HostMean, _RESET, _reset)


class _StandaloneMean(HostMean):
    """Serves standalone Keras as well as tf.keras."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        update_state = self.update_state  # tf.keras has wrapped it for this instance.

        def update_for_either(*args: Any, **kwargs: Any) -> Any:
            update = update_state(*args, **kwargs)
            # 2.3.1 iterates over it.
            return [update] if keras_call().compiling_in_standalone else update

        object.__setattr__(self, "update_state", update_for_either)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        if not keras_call().compiling_in_standalone:
            return super().__call__(y_true, y_pred, sample_weight=sample_weight)
        # 2.2.4 has no metric class. It averages the value of each batch.
        wrapper = weighing(self)
        values, weights = self._values(y_true, y_pred, wrapper and wrapper.factors)
        mean = tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(weights))
        return mean if wrapper is None else wrapper.spread(mean)


for _keras in _STANDALONE:
    if hasattr(_keras.metrics, "Metric"):  # From 2.3.
        _keras.metrics.Metric.register(_StandaloneMean)

HostMetric: Any = _StandaloneMean if _STANDALONE else HostMean


class Head(NamedTuple):
    """One of a model's outputs."""

    place: int
    name: Optional[str]


def heads_scored_by(metric: Any, model: Any) -> Iterator[Head]:
    """The outputs that `compile` gave this metric to. No release has a public way to ask."""
    names = getattr(model, "output_names", None)
    if hasattr(model, "_per_output_metrics"):  # The old training loop.
        lists = [model._per_output_metrics, model._per_output_weighted_metrics]
    elif hasattr(model, "_compile_metrics"):  # Keras 3.
        holder = model._compile_metrics
        lists = [getattr(holder, f"_flat_{kind}metrics", ()) for kind in ("", "weighted_")]
        names = [getattr(a or b, "output_name", None) for a, b in itertools.zip_longest(*lists)]
        lists = [[getattr(each, "metrics", ()) for each in by_head] for by_head in lists]
    elif getattr(model, "compiled_metrics", None) is not None:  # Keras 2, from TF 2.2.
        holder = model.compiled_metrics
        names, lists = holder._output_names, [holder._metrics, holder._weighted_metrics]
    else:  # Standalone Keras 2.2.4 keeps them as they were given.
        given = (getattr(model, f"{kind}metrics", None) for kind in ("", "weighted_"))
        lists = [
            [each.get(name) for name in names or ()] for each in given if isinstance(each, dict)
        ]
    for by_head in lists:
        for place, (name, metrics) in enumerate(zip(names or (), by_head or ())):
            if any(each is metric for each in tf.nest.flatten(metrics)):
                yield Head(place, name)
