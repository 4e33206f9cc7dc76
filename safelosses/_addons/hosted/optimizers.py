"""`AdamW` and `SGDW` of `tfa.optimizers`.

Before each update a weight shrinks by the factor `1 - weight_decay` (Loshchilov and Hutter, 2019).
Keras' own optimizers multiply `weight_decay` by the learning rate first.
"""

from typing import Any, Dict, Optional, Sequence

import tensorflow as tf

from safelosses._core import arguments
from safelosses._core.settings import Number

_Optimizer: Any = object  # The host's class comes next in each object's method order.


class _DecoupledDecay(_Optimizer):
    """Chooses the variables that decay. A class for each Keras comes next, and decays them."""

    def __init__(
        self,
        weight_decay: Any,
        exclude_from_weight_decay: Optional[Sequence[str]] = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(exclude_from_weight_decay, str):
            given = repr(exclude_from_weight_decay)
            raise TypeError(arguments.invalid("exclude_from_weight_decay", "a list", given))
        if not callable(weight_decay):
            Number(None).check("weight_decay", weight_decay)
        super().__init__(weight_decay, **kwargs)
        self.exclude_from_weight_decay = exclude_from_weight_decay
        self._chosen: frozenset = frozenset()

    def minimize(
        self,
        loss: Any,
        var_list: Any,
        grad_loss: Any = None,
        name: Optional[str] = None,
        decay_var_list: Any = None,
        tape: Optional[tf.GradientTape] = None,
    ) -> Any:
        """One step on `loss`: a function, or a tensor that `tape` recorded."""
        gradients = self._gradients_of(loss, var_list, grad_loss, tape)
        return self.apply_gradients(gradients, name, decay_var_list)

    def apply_gradients(
        self,
        grads_and_vars: Any,
        name: Optional[str] = None,
        decay_var_list: Any = None,
        **kwargs: Any,
    ) -> Any:
        """One step. `decay_var_list`, if given, holds the only variables that decay."""
        self._chosen = frozenset(map(self._key_of, decay_var_list or ()))
        return super().apply_gradients(grads_and_vars, name=name, **kwargs)

    def _decays(self, variable: Any) -> bool:
        if self._chosen:
            return self._key_of(variable) in self._chosen
        patterns = self.exclude_from_weight_decay or ()
        return not any(self._matches(pattern, variable) for pattern in patterns)

    def get_config(self) -> Dict[str, Any]:
        patterns = self.exclude_from_weight_decay
        return {
            **super().get_config(),
            "weight_decay": self._for_config("weight_decay"),
            "exclude_from_weight_decay": None if patterns is None else list(patterns),
        }

    @classmethod
    def from_config(cls, config: Dict[str, Any], custom_objects: Any = None) -> Any:
        read_schedule = cls._keras.optimizers.schedules.deserialize
        schedules = {
            key: read_schedule(config[key], custom_objects)
            for key in ("learning_rate", "weight_decay")
            if isinstance(config.get(key), dict)
        }
        return cls(**{**config, **schedules})


class AdamW(_DecoupledDecay):
    """Adam with decoupled weight decay.

    Args:
        weight_decay: the share of each weight that a step removes. As the learning rate, it can
            be a number, a variable, a schedule or a function of no arguments.
        **kwargs: `exclude_from_weight_decay`, regular expressions for the names of variables that
            do not decay; and `clipnorm`, `clipvalue`, `global_clipnorm`, `lr` and `decay`.
    """

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-07,
        amsgrad: bool = False,
        name: str = "AdamW",
        **kwargs: Any,
    ) -> None:
        kwargs.update(beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, amsgrad=amsgrad)
        super().__init__(weight_decay, learning_rate=learning_rate, name=name, **kwargs)


class SGDW(_DecoupledDecay):
    """SGD with decoupled weight decay. `weight_decay` and `kwargs` are those of `AdamW`."""

    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        momentum: Any = 0.0,
        nesterov: bool = False,
        name: str = "SGDW",
        **kwargs: Any,
    ) -> None:
        kwargs.update(momentum=momentum, nesterov=nesterov)
        super().__init__(weight_decay, learning_rate=learning_rate, name=name, **kwargs)
