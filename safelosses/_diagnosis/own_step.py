"""Runs a model's own `train_step` eagerly, notes what it differentiates, and applies nothing."""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.fitting import with_eager_functions
from safelosses._compat.reading.keras_call import keras_call
from safelosses._diagnosis import runs
from safelosses._diagnosis.feeding import Objective
from safelosses._diagnosis.models import state_of, tf_variable, variable_names
from safelosses._diagnosis.report import Finding, Gap, Results
from safelosses._diagnosis.runs import BACKWARD, TRAIN_STEP, Forward, Gradient, Run, Trace

_ASSIGNMENTS = ("assign", "assign_add", "assign_sub", "scatter_update", "scatter_nd_update")


class OwnStepRun(Run):
    """Its outputs are the predictions that the step hands to loss objects.

    A tape of ours lies around the whole step, and so sees what the step's own tapes miss.
    """

    def step(self) -> None:
        self._tape, seen = tf.GradientTape(persistent=True), _Observer(self)
        self.forward, self.gradients, self.updated = seen.forward, seen.gradients, seen.updated
        self.objectives, self.losses = seen.objectives, seen.losses
        with _undoing_assignments() as assigned, self._tape, self.blaming(TRAIN_STEP):
            seen.run_step(self._x)
        self.other_losses = [] if seen.objectives else seen.differentiated
        self.assigned = [variable for variable, _ in assigned.values()]

    def _build(self) -> None:
        """Only the step knows how to call the model, so the step builds it."""
        x, y, weights = map(self._tensors, self.batch[:3])
        self._x = (x, y, weights) if weights is not None else (x, y) if y is not None else x

    def _source_of(self, objective: Objective) -> Tuple[Any, Optional[int]]:
        return self._tensors(self.batch.x), None  # The step may have changed either.

    def _trace(self, variables: Sequence[Any]) -> Trace:
        seen = _Observer(self)
        seen.run_step(tf.nest.map_structure(tf.identity, self._x))
        return runs.make_trace(variables, seen.forward, seen.differentiated)


class _Observer:
    """What passes through the losses, the tapes and the optimizers during one step."""

    def __init__(self, run: OwnStepRun) -> None:
        self._run = run
        self.forward = Forward([], [], [], [])
        self.objectives: List[Objective] = []
        self.losses: List[tf.Tensor] = []
        self.differentiated: List[tf.Tensor] = []
        self.gradients: List[Gradient] = []
        self.updated: Set[int] = set()
        self._open_losses: List[Any] = []
        self._in_a_gradient = False

    def run_step(self, data: Any) -> None:
        keras = self._run.keras
        # From TF 2.9, Keras 2 has two families of optimizers. TF 1 left a third.
        families = [getattr(keras.optimizers, name, None) for name in ("legacy", "experimental")]
        optimizers = [x.Optimizer for x in (keras.optimizers, tf.compat.v1.train, *families) if x]
        with contextlib.ExitStack() as stack:
            for context in (
                with_eager_functions(),  # A trace made now would lack the updates for ever.
                self._run._noting(self.forward.calls),
                _intercepting([tf.GradientTape], gradient=self._gradient),
                _intercepting([keras.losses.Loss], __call__=self._loss),
                _intercepting([keras.regularizers.Regularizer], __call__=_penalty_without_gradient),
                _intercepting(optimizers, apply_gradients=self._apply_gradients, apply=self._apply),
                _intercepting(optimizers, scale_loss=_unscaled, get_scaled_loss=_unscaled),
            ):
                stack.enter_context(context)
            self._run.model.train_step(data)

    def _gradient(
        self, gradient: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        flat = tf.nest.flatten(sources)
        # As for a gradient penalty, or for one chunk inside the gradient of a `Chunked`.
        if self._in_a_gradient or not any(hasattr(source, "assign") for source in flat):
            return gradient(tape, target, sources, *args, **kwargs)
        with self._run.blaming(BACKWARD):
            loss = runs.total(tf.nest.flatten(target))
            self.differentiated.append(loss)
            if not tf.executing_eagerly():  # A trace is only read, and must get past any fault.
                return tf.nest.map_structure(tf.zeros_like, sources)
            self._in_a_gradient = True
            try:
                results = gradient(tape, target, sources, *args, **kwargs)
            finally:
                self._in_a_gradient = False
        for source, value in zip(flat, tf.nest.flatten(results)):
            if getattr(source, "trainable", False):
                self.gradients.append(Gradient(source, loss, value, value))
        return results

    def _loss(
        self, call: Any, loss: Any, y_true: Any, y_pred: Any, *args: Any, **kwargs: Any
    ) -> Any:
        # Keras 3 gathers the losses of `compile` in one more loss, and a loss may call its base.
        inner = type(loss).__name__ == "CompileLoss" or any(loss is x for x in self._open_losses)
        if inner or not (isinstance(y_pred, tf.Tensor) and _is_dense(y_true)):
            return call(loss, y_true, y_pred, *args, **kwargs)
        self.forward.outputs.append(y_pred)
        weights = next(iter([*args, kwargs.get("sample_weight")]))
        objective = self._objective(loss, y_true, weights) if tf.executing_eagerly() else None
        self._open_losses.append(loss)
        try:
            with self._run.blaming(objective):
                value = call(loss, y_true, y_pred, *args, **kwargs)
        finally:
            self._open_losses.pop()
        if objective is not None:
            self.objectives.append(objective)
            self.losses.append(tf.reduce_mean(tf.cast(value, tf.float32)))
        return value

    def _objective(self, loss: Any, targets: Any, weights: Any) -> Objective:
        place = len(self.forward.outputs) - 1
        maker = self.forward.maker_of(self.forward.outputs[place])
        name = f"output_{place + 1}" if maker is None else maker.name
        loss = loss.fn if type(loss).__name__ == "LossFunctionWrapper" else loss
        weights = np.asarray(weights) if _is_dense(weights) else None
        return Objective(self._run.keras, place, name, loss, np.asarray(targets), weights)

    def _apply_gradients(
        self, _: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> None:
        self.updated |= {_key(v) for gradient, v in grads_and_vars if gradient is not None}

    def _apply(self, _: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
        variables = trainable_variables or optimizer._trainable_variables
        self._apply_gradients(None, optimizer, zip(grads, variables))


def check_updates(run: Run) -> Results:
    """Finds a step that drops gradients that it has taken, or changes nothing."""
    if not isinstance(run, OwnStepRun):
        return
    if not run.objectives:
        yield Gap("`train_step` calls no Keras loss object", ("expectations", "masks"))
    if not run.gradients:
        checks = "missing gradients", "NaN", "targets", "inputs", "zero gradients"
        yield Gap("`train_step` takes no gradient from a tape", checks)

    remedy = "Hand each gradient over: `optimizer.apply_gradients(zip(gradients, variables))`."
    updated = run.updated | set(map(id, run.assigned))
    asked = {_key(each.variable) for each in run.gradients}
    left_out = [v for v in state_of(run.model, trainable=True) if _key(v) not in asked]
    if not asked and not any(_key(variable) in updated for variable in left_out):
        cause = "`train_step` takes no gradient, and changes no trainable variable."
        yield Finding("no-update", cause, remedy)
    elif left_out:  # That may be meant, as for the teacher in distillation.
        yield Gap(f"`train_step` takes none for {variable_names(left_out)}", ("missing gradients",))
    taken = {_key(g.variable): g.variable for g in run.gradients if g.value is not None}
    dropped = [variable for key, variable in taken.items() if key not in updated]
    # If it assigns to variables of the same shapes, it seems to add the gradients up for later.
    if not {tuple(v.shape) for v in dropped} <= {tuple(v.shape) for v in run.assigned}:
        cause = f"`train_step` never applies the gradient of {variable_names(dropped)}."
        yield Finding("no-update", cause, remedy)


@contextlib.contextmanager
def _intercepting(bases: List[type], **handlers: Callable[..., Any]) -> Iterator[None]:
    """Sends the methods of these names to their handlers, for every instance of `bases`."""
    family = {cls for base in bases for each in _descendants(base) for cls in each.__mro__}
    with contextlib.ExitStack() as stack:
        for cls in family:
            for name in handlers.keys() & vars(cls).keys():
                stack.callback(setattr, cls, name, vars(cls)[name])
                setattr(cls, name, runs.handled(vars(cls)[name], handlers[name]))
        yield


@contextlib.contextmanager
def _undoing_assignments() -> Iterator[Dict[int, Tuple[Any, Any]]]:
    """Gives each assigned variable and its old value, by id, and puts those back afterwards.

    It sees the variables that no model lists, and those that are made inside the block.
    """
    before: Dict[int, Tuple[Any, Any]] = {}

    def note(assign: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        # What a layer assigns as it is built, such as pretrained weights, must stay.
        if id(variable) not in before and tf.executing_eagerly() and not keras_call().building:
            before[id(variable)] = variable, variable.numpy()
        return assign(variable, *args, **kwargs)

    try:
        with _intercepting([tf.Variable], **dict.fromkeys(_ASSIGNMENTS, note)):
            yield before
    finally:
        for variable, value in reversed(list(before.values())):
            variable.assign(value)


def _descendants(cls: type) -> Set[type]:
    return {cls}.union(*map(_descendants, type.__subclasses__(cls)))


def _key(variable: Any) -> int:
    return id(tf_variable(variable))


def _is_dense(value: Any) -> bool:
    return isinstance(value, (tf.Tensor, np.ndarray))


def _unscaled(_: Any, optimizer: Any, loss: Any) -> Any:
    """Loss scaling overflows in its first steps by design."""
    return loss


def _penalty_without_gradient(call: Any, regularizer: Any, x: Any) -> Any:
    """A weight regularizer's gradient would hide that the data give none."""
    penalty = call(regularizer, x)
    return tf.stop_gradient(penalty) if hasattr(x, "assign") else penalty
