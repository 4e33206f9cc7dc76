"""The private hooks through which the stand-in's optimizers add weight decay to Keras' own."""

import re
from typing import Any, List

import tensorflow as tf

_Optimizer: Any = object  # The host's class comes next in each object's method order.


class DecayInKeras2(_Optimizer):
    """Shrinks each variable that `_decays` names, just before a legacy optimizer updates it."""

    def __init__(self, weight_decay: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._set_hyper("weight_decay", weight_decay)

    def _gradients_of(self, loss: Any, var_list: Any, grad_loss: Any, tape: Any) -> Any:
        return self._compute_gradients(loss, var_list, grad_loss, tape)

    def _for_config(self, name: str) -> Any:
        return self._serialize_hyperparameter(name)

    def _key_of(self, variable: Any) -> Any:
        return _whole(variable)._unique_id

    def _matches(self, pattern: str, variable: Any) -> bool:
        return re.search(pattern, _whole(variable).name) is not None

    def _prepare_local(self, var_device: str, var_dtype: tf.DType, apply_state: Any) -> None:
        super()._prepare_local(var_device, var_dtype, apply_state)
        rate = self._get_hyper("weight_decay", var_dtype)
        rate = rate(self.iterations) if callable(rate) else rate  # A schedule.
        apply_state[var_device, var_dtype]["weight_decay"] = tf.cast(rate, var_dtype)

    def _decay(self, variable: Any, rows: Any, apply_state: Any) -> Any:
        if not self._decays(variable):
            return tf.no_op()
        place = variable.device, variable.dtype.base_dtype
        state = (apply_state or {}).get(place) or self._fallback_apply_state(*place)
        rate = state["weight_decay"]
        if rows is None:
            return variable.assign_sub(rate * variable)
        return variable.scatter_sub(tf.IndexedSlices(rate * tf.gather(variable, rows), rows))

    def _resource_apply_dense(self, grad: Any, var: Any, apply_state: Any = None) -> Any:
        with tf.control_dependencies([self._decay(var, None, apply_state)]):
            return super()._resource_apply_dense(grad, var, apply_state)

    def _resource_apply_sparse(
        self, grad: Any, var: Any, indices: Any, apply_state: Any = None
    ) -> Any:
        with tf.control_dependencies([self._decay(var, indices, apply_state)]):
            return super()._resource_apply_sparse(grad, var, indices, apply_state)


class SGDInKeras2(DecayInKeras2):
    def _resource_apply_sparse_duplicate_indices(
        self, grad: Any, var: Any, indices: Any, **kwargs: Any
    ) -> Any:
        update = super()._resource_apply_sparse_duplicate_indices
        if self._momentum:
            return update(grad, var, indices, **kwargs)
        # Without momentum, Keras never reaches `_resource_apply_sparse`.
        decay = self._decay(var, tf.unique(indices).y, kwargs.get("apply_state"))
        with tf.control_dependencies([decay]):
            return update(grad, var, indices, **kwargs)


def _whole(variable: Any) -> Any:
    """The mirrored variable, if this is one replica's copy."""
    return tf.distribute.get_strategy().extended.value_container(variable)


class HooksOfKeras3(_Optimizer):
    """Leaves decay to a subclass, and clipping to its `_clipped`."""

    def _apply_weight_decay(self, variables: Any) -> None:
        """Switches off the decay of Keras, which would multiply it by the learning rate."""

    def _clip_gradients(self, gradients: Any) -> Any:
        return self._clipped(gradients)

    def _key_of(self, variable: Any) -> Any:
        return self._var_key(variable)

    def _index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)

    def _trained_variables(self) -> List[Any]:
        return self._trainable_variables

    def _given_rate(self) -> Any:
        """The variable, schedule or function behind `learning_rate`."""
        return self._learning_rate

    def _follow_rate(self, variable: tf.Variable) -> None:
        self._learning_rate = variable
