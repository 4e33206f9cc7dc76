"""Takes one training step that is never applied, eagerly or in the model's graph."""

import contextlib
import enum
import functools
import itertools
import re
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.fitting import MODELS_CONFORM_INPUTS, mask_of
from safelosses._compat.reading.lost_masks import LostMask, lost_by_model
from safelosses._compat.reading.mask_ways import Way
from safelosses._core.masks import Verdict, verdict
from safelosses._diagnosis import models
from safelosses._diagnosis.feeding import (
    Batch,
    Objective,
    expected_by,
    is_safe_loss,
    names_of,
    read_objectives,
)
from safelosses._diagnosis.models import declared_inputs, layers_of, state_of, tensors_in

# Where an error can arise, besides in a layer or a loss.
MODEL, BACKWARD, TRAIN_STEP = "the model", "the backward pass", "`train_step`"


class Stage(enum.IntEnum):
    """How far a step got, and so what there is to check."""

    ARGUMENTS = 0
    OUTPUTS = 1  # A loss raised an error.
    GRADIENTS = 2


class Call(NamedTuple):
    """One use of a layer."""

    layer: Any
    inputs: List[tf.Tensor]
    outputs: List[tf.Tensor]


class Forward(NamedTuple):
    outputs: Any  # In the structure that the model returns.
    calls: List[Call]  # In the order in which they finish, so inner layers come first.
    added_losses: List[tf.Tensor]  # From `add_loss` and activity regularizers.
    penalties: List[tf.Tensor]  # From weight regularizers, which see no data.

    def output_for(self, objective: Objective) -> tf.Tensor:
        return tf.nest.flatten(self.outputs)[objective.place]

    def maker_of(self, output: tf.Tensor) -> Optional[Any]:
        makers = (call.layer for call in self.calls if any(t is output for t in call.outputs))
        return next(makers, None)

    def layer_around(self, op: tf.Operation) -> Optional[Any]:
        """The innermost layer that made `op`."""
        after = models.reach([op], models.consumers)
        for layer, inputs, outputs in self.calls:
            if any(t.op in after for t in outputs) and not any(t.op in after for t in inputs):
                return layer
        return None

    def trained_calls(self) -> List[Call]:
        """What comes before the first variable needs no gradient, and may have none defined."""
        return list(itertools.dropwhile(lambda call: not call.layer.trainable_weights, self.calls))


class Trace(NamedTuple):
    """A forward pass and its losses as a graph, to be read and not run."""

    forward: Forward
    losses: List[tf.Tensor]
    variables: List[tf.Operation]  # The source of each variable that was asked for.
    graph: tf.Graph  # A function's graph is taken apart once nothing holds on to it.


class Gradient(NamedTuple):
    """Of one loss, for one variable. The two values are None where no path joins them."""

    variable: Any
    loss: tf.Tensor
    value: Any
    from_data: Any  # A weight regularizer gives a gradient even where the data teach nothing.


class Run:
    """The step that Keras takes after `compile`, run eagerly under a tape. Every check gets one."""

    forward: Forward
    culprit: Any = None  # Where the last error arose.
    error: Optional[Exception] = None  # Why the step failed.
    trace_error: Optional[Exception] = None  # Why the last trace failed.

    def __init__(self, keras: Any, model: Any, batch: Batch, loss: Any) -> None:
        self.keras, self.model, self.batch, self.loss = keras, model, batch, loss
        self.stage = Stage.ARGUMENTS
        self.objectives: List[Objective] = []
        self.losses: List[tf.Tensor] = []  # One for each objective.
        self.other_losses: List[tf.Tensor] = []  # Those that the model computes by itself.
        self.gradients: List[Gradient] = []  # A model's own step may take several for a variable.
        self.to_restore: List[Any] = []  # Variables, each with the value that it had.

    def start(self) -> None:
        """Builds the model and takes the step. What the model or a loss raises becomes `error`."""
        try:
            self._build()
            self.to_restore = self.state()
            self.step()
            self.stage = Stage.GRADIENTS
        except Exception as error:
            if self.culprit is None:  # It is about the arguments of `diagnose`.
                raise
            self.error = error
            if isinstance(self.culprit, Objective):
                self.stage, self.objectives = Stage.OUTPUTS, [self.culprit]

    def step(self) -> None:
        """Computes the outputs, the losses and the gradients, anew on each call."""
        self._run_model()
        forward, variables = self.forward, list(self.model.trainable_weights)
        objectives = read_objectives(self.keras, self.model, forward.outputs, self.loss, self.batch)
        self.objectives, self.losses, self.other_losses = [], [], forward.added_losses
        for objective in objectives:
            with self.blaming(objective):
                objective = self._with_lost_mask(objective)
            self.objectives.append(objective)
            with self.blaming(objective):
                with self.recording():
                    self.losses.append(objective.value_at(forward.output_for(objective)))
                self.values(self.losses[-1:])  # A graph checks values only as it runs.
        if not self.losses and not self.other_losses:
            return
        with self.recording():
            from_data = total([*self.losses, *self.other_losses])
            loss = total([from_data, *forward.penalties])
        with self.blaming(BACKWARD):
            values = self.differentiate(loss, variables)
            taught = self.differentiate(from_data, variables) if forward.penalties else values
            self.values(values)
        self.gradients = [Gradient(v, loss, *pair) for v, *pair in zip(variables, values, taught)]

    def state(self) -> List[Any]:
        """Each variable of the model, with its value."""
        return [(variable, variable.numpy()) for variable in state_of(self.model)]

    def assign(self, state: List[Any]) -> None:
        """Assigns each value to its variable."""
        for variable, value in state:
            variable.assign(value)

    def recording(self) -> Any:
        """The context in which to extend the pass, so that it can be differentiated."""
        return self._tape

    def differentiate(self, target: Any, sources: Sequence[Any]) -> List[Any]:
        """A gradient for each source, or None where no path joins it to `target`."""
        return self._tape.gradient(target, [models.tf_variable(source) for source in sources])

    def depends(self, target: Any, sources: Sequence[Any]) -> bool:
        """Whether a gradient of `target` reaches any of the sources."""
        return any(each is not None for each in self.differentiate(target, sources))

    def values(self, tensors: Sequence[Any]) -> List[Any]:
        """What the tensors hold on this batch. None stays, and a sparse gradient gives its rows."""
        dense = [t.values if isinstance(t, tf.IndexedSlices) else t for t in tensors]
        arrays = iter(self._evaluate([tensor for tensor in dense if tensor is not None]))
        return [None if tensor is None else np.asarray(next(arrays)) for tensor in dense]

    def predictions(self) -> List[Tuple[Objective, np.ndarray]]:
        """Each objective, with the value of its output."""
        outputs = [self.forward.output_for(objective) for objective in self.objectives]
        return list(zip(self.objectives, self.values(outputs)))

    def gradient_at(self, objective: Objective, output: np.ndarray) -> Optional[np.ndarray]:
        """The loss's gradient, had the model given `output`. None if it cannot be had."""
        try:
            with self.recording():
                point = self._source(output)
                loss = objective.value_at(point)
            (gradient,) = self.differentiate(loss, [point])
            with self.recording():
                gradient = tf.convert_to_tensor(gradient)
            return self.values([gradient])[0]
        except Exception:
            return None

    def lost_mask(self, objective: Objective, even_if_meant: bool = False) -> Optional[LostMask]:
        """The mask that the objective's output lacks."""
        output, (inputs, place) = self.forward.output_for(objective), self._source_of(objective)
        has_mask = mask_of(self.keras, output) is not None
        with self.recording():
            return lost_by_model(self.model, inputs, output, place, has_mask, even_if_meant)

    def verdict_on(
        self, lost: LostMask, objective: Objective, steps: Any, restores: Optional[Way] = None
    ) -> Verdict:
        """What follows from it for `steps` [B, T, ...], given the objective's targets."""
        targets = objective.targets if has_step_targets(objective) else None
        with self.recording():
            return verdict(lost, tf.convert_to_tensor(steps), targets, restores)

    def gradients_without(self, has: Callable[[Gradient], bool]) -> List[Gradient]:
        """One gradient for each variable, unless `has` is true of one of its gradients."""
        fine = {id(each.variable) for each in self.gradients if has(each)}
        by_variable = {id(each.variable): each for each in self.gradients}
        return [each for key, each in by_variable.items() if key not in fine]

    def trace(self, variables: Sequence[Any]) -> Optional[Trace]:
        """None if the model runs only eagerly."""
        traces = []

        def once_more() -> None:
            with tf.variable_creator_scope(_refuse_variable):
                traces.append(self._trace(variables))

        for autograph in (False, True):  # It is slow, and only control flow on tensors needs it.
            try:
                self._traced = tf.function(once_more, autograph=autograph).get_concrete_function()
                return traces[-1]
            except Exception as error:
                self.trace_error = error
        return None

    @contextlib.contextmanager
    def blaming(self, suspect: Any) -> Iterator[None]:
        """If the block raises, the innermost suspect becomes the culprit."""
        self.culprit = None
        try:
            yield
        except Exception:
            self.culprit = suspect if self.culprit is None else self.culprit
            raise
        self.culprit = None

    def _build(self) -> None:
        """Makes the model's variables, if it has none yet."""
        x, model = self.batch.x, self.model
        if not MODELS_CONFORM_INPUTS and declared_inputs(model) and model._is_graph_network:
            x = _for_inputs(model, x)
        self._x = self._tensors(x)
        if all(layer.built for layer in (model, *layers_of(model))):
            return
        self.to_restore = self.state()
        with self.blaming(MODEL), self._noting([]):
            model(self._x, training=False)
        for layer in layers_of(model):  # A new stateful RNN starts from zeros.
            states = tf.nest.flatten(getattr(layer, "states", None))
            self.assign([(v, tf.zeros_like(v)) for v in states if hasattr(v, "assign")])
        self.assign(self.to_restore)

    def _tensors(self, arrays: Any) -> Any:
        def convert(array: Any) -> Any:
            if not isinstance(array, np.ndarray):
                return array
            floatx = self.keras.backend.floatx()
            return tf.constant(array.astype(floatx) if array.dtype == float else array)

        return tf.nest.map_structure(convert, arrays)

    def _run_model(self) -> None:
        self._tape = tf.GradientTape(persistent=True)
        with self._tape, self.blaming(MODEL):
            self.forward = self._call_model(self._x)

    def _call_model(self, x: Any) -> Forward:
        calls: List[Call] = []
        with self._noting(calls):
            outputs = self.model(x, training=True)
        # No host tells the two kinds apart, but all compute the penalties anew on each request.
        losses, again = self.model.losses, self.model.losses
        kept = set(map(id, again))
        added, penalties = ([t for t in losses if (id(t) in kept) == x] for x in (True, False))
        return Forward(outputs, calls, added, penalties)

    @contextlib.contextmanager
    def _noting(self, calls: List[Call]) -> Iterator[None]:
        """Inside, each use of a layer is added to `calls`."""
        eager = tf.executing_eagerly()

        def note(_layer: Any, _call: Any, *args: Any, **kwargs: Any) -> Any:
            with self.blaming(_layer):
                outputs = _call(*args, **kwargs)
            # Layers inside a `tf.function` have no values to show.
            if tf.executing_eagerly() == eager and tensors_in(outputs):
                calls.append(Call(_layer, tensors_in([args, kwargs]), tensors_in(outputs)))
            return outputs

        with contextlib.ExitStack() as stack:
            for layer, call in models.calls_to_note(self.model):
                attributes = vars(layer)  # Not `setattr`, which Keras watches.
                if "call" in attributes:
                    stack.callback(attributes.update, call=attributes["call"])
                else:
                    stack.callback(attributes.pop, "call")
                attributes["call"] = handled(call, functools.partial(note, layer))
            yield

    def _source_of(self, objective: Objective) -> Tuple[Any, Optional[int]]:
        """The model's inputs, and the place of the objective's output among its outputs."""
        return self._x, objective.place

    def _with_lost_mask(self, objective: Objective) -> Objective:
        """In `fit`, our losses find a mask that a layer such as `LSTM` lost. It acts as weights."""
        output, loss = self.forward.output_for(objective), objective.loss
        finds_it = is_safe_loss(loss) and expected_by(loss) not in ("embeddings", "tuples", "tags")
        lost = self.lost_mask(objective) if finds_it else None
        if lost is None or lost.way is not Way.KEPT:
            return objective
        (live,) = self.values([self.verdict_on(lost, objective, output, Way.KEPT).restored])
        weights = 1.0 if objective.weights is None else objective.weights.T
        return objective._replace(weights=(live.T * weights).T)

    def _source(self, array: np.ndarray) -> tf.Tensor:
        """A tensor for which gradients can be taken."""
        tensor = tf.constant(array)
        self._tape.watch(tensor)
        return tensor

    def _evaluate(self, tensors: List[tf.Tensor]) -> List[Any]:
        return [tensor.numpy() for tensor in tensors]

    def _trace(self, variables: Sequence[Any]) -> Trace:
        forward, losses = self._call_model(tf.nest.map_structure(tf.identity, self._x)), []
        for objective in self.objectives:
            with self.blaming(objective):
                losses.append(objective.value_at(forward.output_for(objective)))
        return make_trace(variables, forward, losses)


class GraphRun(Run):
    """The same in the model's own graph, since calling the model again would add to its layers."""

    def step(self) -> None:
        self._known: Dict[str, np.ndarray] = {}
        if self.stage is not Stage.GRADIENTS:  # Once made, the tensors serve for every step.
            super().step()

    def state(self) -> List[Any]:
        variables = state_of(self.model)
        return list(zip(variables, self.keras.backend.batch_get_value(variables)))

    def assign(self, state: List[Any]) -> None:
        # Each assignment adds to the graph, and most variables have their value already.
        now = self.keras.backend.batch_get_value([variable for variable, _ in state])
        changed = [pair for pair, value in zip(state, now) if not np.array_equal(pair[1], value)]
        self.keras.backend.batch_set_value(changed)

    def recording(self) -> Any:
        return self._graph.as_default()

    def differentiate(self, target: Any, sources: Sequence[Any]) -> List[Any]:
        with self.recording():
            return tf.gradients(target, list(sources))

    def trace(self, variables: Sequence[Any]) -> Optional[Trace]:
        with self.recording():
            return make_trace(variables, self.forward, self.losses)

    def _build(self) -> None:
        if not declared_inputs(self.model):
            with self.blaming(MODEL):
                self.model._set_inputs(self.batch.x)  # As `fit` builds it.
        self._feeds = _for_inputs(self.model, self.batch.x)
        self._graph = self.model.outputs[0].graph
        self._functions: Dict[Tuple[str, ...], Any] = {}  # A session is slow to prepare each.

    def _run_model(self) -> None:
        inputs = {tensor.op for tensor in self.model.inputs}
        added, penalties = [], []
        with self.recording():
            for loss in map(tf.identity, self.model.losses):
                fed = set(filter(_is_fed, models.ancestors([loss])))
                if not fed:
                    penalties.append(loss)
                elif fed & inputs:  # Else a shared layer added it for another model.
                    added.append(loss)
        self.forward = Forward(list(self.model.outputs), self._calls(added), added, penalties)
        try:
            self.values([*self.model.outputs, *added])
        except Exception as error:
            names = re.findall(r"node ([\w/.-]+)", str(error))[:1]
            ops = (op for op in self._graph.get_operations() if op.name in names)
            self.culprit = next(map(self.forward.layer_around, ops), None) or MODEL
            raise

    def _calls(self, added_losses: List[tf.Tensor]) -> List[Call]:
        used = models.ancestors([*self.model.outputs, *added_losses])
        age = {op: index for index, op in enumerate(self._graph.get_operations()) if op in used}
        calls = []
        for layer in reversed(layers_of(self.model)):
            for node in getattr(layer, "_inbound_nodes", ()):
                outputs = tensors_in(node.output_tensors)
                outputs = [t for t in outputs if t.op in used and self._graph.is_fetchable(t.op)]
                calls += [Call(layer, tensors_in(node.input_tensors), outputs)] if outputs else []
        return sorted(calls, key=lambda call: max(age[tensor.op] for tensor in call.outputs))

    def _source_of(self, objective: Objective) -> Tuple[Any, Optional[int]]:
        return self.model.inputs, objective.place

    def _source(self, array: np.ndarray) -> tf.Tensor:
        return tf.constant(array)

    def _evaluate(self, tensors: List[tf.Tensor]) -> List[Any]:
        new = {tensor.name: tensor for tensor in tensors if tensor.name not in self._known}
        if new:
            names = tuple(new)
            if names not in self._functions:
                self._functions[names] = self._function(list(new.values()))
            self._known.update(zip(names, self._functions[names]()))
        return [self._known[tensor.name] for tensor in tensors]

    def _function(self, tensors: Sequence[Any]) -> Any:
        backend, inputs, feeds = self.keras.backend, [*self.model.inputs], [*self._feeds]
        with self.recording():
            fetches = [tf.identity(tensor) for tensor in tensors]  # What is fed cannot be fetched.
            if not isinstance(backend.learning_phase(), int):
                inputs, feeds = [*inputs, backend.learning_phase()], [*feeds, 1]
        return functools.partial(backend.function(inputs, fetches), feeds)


def has_step_targets(objective: Objective) -> bool:
    """The letters of a CTC label belong to no step."""
    return not any(name.startswith("ctc") for name in names_of(objective.loss))


def total(losses: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses])


def describe(culprit: Any) -> str:
    return str(culprit) if isinstance(culprit, (str, Objective)) else f"the layer '{culprit.name}'"


def make_trace(variables: Sequence[Any], forward: Forward, losses: List[tf.Tensor]) -> Trace:
    def source(variable: Any) -> tf.Operation:
        op = tf.convert_to_tensor(models.tf_variable(variable)).op
        while op.inputs:
            op = op.inputs[0].op
        return op

    return Trace(forward, losses, list(map(source, variables)), tf.compat.v1.get_default_graph())


def handled(method: Any, handler: Callable[..., Any]) -> Any:
    """Stands in for `method`. `handler` gets that method, and then the arguments of each call."""

    @functools.wraps(method)  # Keras reads the signature.
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return handler(method, *args, **kwargs)

    return stand_in


def _for_inputs(model: Any, x: Any) -> List[np.ndarray]:
    """One array for each `Input`, in its type and rank."""
    inputs = declared_inputs(model)
    by_name = isinstance(x, dict) and set(model.input_names) <= set(x)
    arrays = [x[name] for name in model.input_names] if by_name else tf.nest.flatten(x)
    if len(arrays) != len(inputs):
        raise ValueError(f"The model has {len(inputs)} inputs, but `data` gives it {len(arrays)}.")

    def fitted(array: Any, source: tf.Tensor) -> Any:
        if not isinstance(array, np.ndarray) or source.dtype == tf.string:
            return array
        array = array[:, None] if array.ndim == 1 and source.shape.ndims == 2 else array
        return array.astype(source.dtype.as_numpy_dtype)

    return [fitted(*pair) for pair in zip(arrays, inputs)]


def _refuse_variable(*args: Any, **kwargs: Any) -> None:
    raise ValueError("A `tf.Variable` is made anew on each call.")


def _is_fed(op: tf.Operation) -> bool:
    return op.type == "Placeholder" and op.outputs[0].dtype != tf.resource
