"""Finds why weights that have a gradient do not move: it is 0, or the learning rate is."""

import numbers
from typing import Any, List, Sequence, Set

import numpy as np
import tensorflow as tf

from safelosses._diagnosis.feeding import Objective, expected_by, names_of
from safelosses._diagnosis.models import activation_of, layers_of, variable_names
from safelosses._diagnosis.report import Finding, Gap, Results
from safelosses._diagnosis.runs import Call, Gradient, Run

_SOLVED = 1e-5  # Clipping keeps a cross-entropy a little above 0.
_NUDGE = 1e-2  # How far a variable of zeros is moved.
_RETRIES = 3  # A branch may have been dropped at random.
_FEWEST_SAMPLES = 4  # Fewer may be equal by chance.
_ONE_DIRECTION = 0.9999999  # A cosine. Untrained towers that learn well can reach 0.9999.
_LARGE_INPUT = 20
_FLAT_SLOPE = 1e-3
_SATURATED_SHARE = 0.9
_SLOPES = {"tanh": lambda value: 1 - value**2, "sigmoid": lambda value: value * (1 - value)}
_SMALLEST_RATE = 5e-9  # A smaller step is lost when it is added to a float32 weight of 0.2.
_STEPS_AHEAD = (0, 1, 10, 100, 1000, 10000, 100000)  # A warm-up or a restart is 0 only briefly.

_ONE_UNIT = "A softmax over one value is always 1. Use a sigmoid there, or one unit a class."
_SATURATED = "Its {} is saturated. Scale the inputs to about 1, or start from smaller weights."
_REMEDIES = {
    "relu": "Every ReLU in it is off. Start again with a lower learning rate, or use a leaky ReLU.",
    **{name: _SATURATED.format(name) for name in ("sigmoid", "tanh", "softmax")},
}
_IN_A_LAYER = (
    "Look there for weights that all start at 0, an input that is all 0, a clip, `tf.sign`, or a "
    "normalisation over one value."
)
_IN_THE_LOSS = (
    "Look there for a clip that every value exceeds, `tf.sign`, NumPy inside a `tf.py_function`, "
    "or sample weights that are all 0."
)


def check_zeros(run: Run) -> Results:
    """Finds the layers whose gradient is exactly 0, and the place where it dies."""
    dead = _dead(run)
    idle = _behind_solved_losses(run, dead) if dead else []
    if idle:
        yield Gap(f"the batch is solved, so it has nothing to teach {variable_names(idle)}")
    suspects = {id(each.variable) for each in dead} - set(map(id, idle))
    retries = _RETRIES
    while suspects and retries:
        nudged = _nudge(run)
        run.step()
        dead = [each for each in _dead(run) if id(each.variable) in suspects]
        retries = _RETRIES if nudged or len(dead) < len(suspects) else retries - 1
        suspects = {id(each.variable) for each in dead}
    if suspects:
        yield _explain(run, dead)
        return
    # A loss that reads the logits behind a softmax over one unit has a gradient, to no purpose.
    makers = [run.forward.maker_of(run.forward.output_for(each)) for each in run.objectives]
    last = [call for call in run.forward.calls if any(call.layer is maker for maker in makers)]
    for call in _one_unit_softmaxes(run, last)[:1]:
        cause = f"The layer '{call.layer.name}' gives 1 for every input, whatever it learns."
        yield Finding("constant-output", cause, _ONE_UNIT)


def _learning(run: Run) -> Set[int]:
    values = run.values([each.from_data for each in run.gradients])
    return {id(each.variable) for each, value in zip(run.gradients, values) if np.any(value)}


def _dead(run: Run) -> List[Gradient]:
    """The gradients that are 0 for a whole layer. That of one bias may well cancel out."""
    learning = _learning(run)
    zero = run.gradients_without(lambda each: id(each.variable) in learning)
    if not zero or not learning:
        return zero
    layers = [{id(v) for v in layer.trainable_weights} for layer in layers_of(run.model)]
    resting = set().union(*(ids for ids in layers if ids.isdisjoint(learning)))
    return [each for each in zero if id(each.variable) in resting]


def _behind_solved_losses(run: Run, dead: List[Gradient]) -> List[Any]:
    losses = [*run.losses, *run.other_losses]
    solved = []
    for place, (loss, value) in enumerate(zip(losses, run.values(losses))):
        if np.mean(value) <= _SOLVED and (
            place >= len(run.objectives) or _could_teach(run, run.objectives[place])
        ):
            solved.append(loss)
    variables = [each.variable for each in dead]
    reached = [run.differentiate(loss, variables) for loss in solved]
    return [v for v, *paths in zip(variables, *reached) if any(g is not None for g in paths)]


def _could_teach(run: Run, objective: Objective) -> bool:
    """Whether a loss that is 0 has a gradient for other outputs. Some are 0 for any."""
    if len(run.objectives) > 1 and objective.weights is not None and not objective.weights.any():
        return True  # This batch has no labels for one of several tasks.
    (output,) = run.values([run.forward.output_for(objective)])
    noise = np.random.RandomState(0).uniform(0.1, 0.9, output.shape) / (1, *output.shape[1:])[-1]
    gradient = run.gradient_at(objective, noise.astype(output.dtype))
    return gradient is None or bool(gradient.any())


def _nudge(run: Run) -> bool:
    """Moves the learning variables that are all 0, which block the gradient only at first."""
    learning = _learning(run)
    zeros = [(v, value) for v, value in run.state() if id(v) in learning and not np.any(value)]
    random = np.random.RandomState(0)
    run.to_restore += zeros  # A model's own step may have made them since the start.
    run.assign([(v, random.normal(0, _NUDGE, z.shape).astype(z.dtype)) for v, z in zeros])
    return bool(zeros)


def _explain(run: Run, dead: List[Gradient]) -> Finding:
    loss, variables = dead[-1].loss, [each.variable for each in dead]
    calls, outputs = run.forward.calls, tf.nest.flatten(run.forward.outputs)
    tensors = [*outputs, *(t for call in run.forward.trained_calls() for t in call.outputs)]
    tensors += [t for call in run.forward.trained_calls()[1:] for t in call.inputs]
    tensors = [tensor for tensor in tensors if tensor.dtype.is_floating]
    values = run.values(run.differentiate(loss, tensors))
    alive = _learning(run) | {id(t) for t, value in zip(tensors, values) if np.any(value)}
    zero = {id(t) for t, v in zip(tensors, values) if v is not None and not np.any(v)}

    def kills(call: Call) -> bool:
        weights = call.layer.trainable_weights
        if alive.isdisjoint(map(id, [*call.outputs, *weights])):
            return False
        starved = [t for t in call.inputs if id(t) in zero and run.depends(t, variables)]
        return bool(starved) or not set(map(id, weights)).isdisjoint(map(id, variables))

    killers = [call for call in calls if kills(call)] or _one_unit_softmaxes(run, calls)
    layers = {id(call.layer) for call in killers}
    killers = [call for call in killers if layers.isdisjoint(map(id, layers_of(call.layer)))]
    if killers:
        names = dict.fromkeys(f"the layer '{call.layer.name}'" for call in killers)
        place, remedy = " and in ".join(names), _remedy(run, killers[0])
    elif alive.isdisjoint(map(id, outputs)):
        place, remedy = "the loss", _IN_THE_LOSS
    else:
        place, remedy = "the model's `call`", _IN_A_LAYER
    cause = f"The gradient of {variable_names(variables)} is exactly 0. It dies in {place}."
    return Finding("zero-gradient", cause, remedy)


def _remedy(run: Run, call: Call) -> str:
    if _one_unit_softmaxes(run, [call]):
        return _ONE_UNIT
    weights = set(map(id, call.layer.trainable_weights))
    blank = any(np.ndim(x) > 1 and not np.any(x) for v, x in run.state() if id(v) in weights)
    return _IN_A_LAYER if blank else _REMEDIES.get(activation_of(call.layer), _IN_A_LAYER)


def _one_unit_softmaxes(run: Run, calls: Sequence[Call]) -> List[Call]:
    softmaxes = [call for call in calls if activation_of(call.layer) == "softmax"]
    # Some CPU kernels round that 1 down.
    return [call for call in softmaxes if np.allclose(run.values(call.outputs[:1])[0], 1)]


def check_equal_inputs(run: Run) -> Results:
    """Finds samples that no layer can tell apart. Equal outputs may just be a head of zeros."""
    calls, outputs = run.forward.calls, list(map(run.forward.output_for, run.objectives))
    if not any(_varies(x.targets) or expected_by(x.loss) == "tuples" for x in run.objectives):
        return
    trained = [c for c in calls if c.layer.trainable_weights and not layers_of(c.layer)]
    tensors = [tensor for call in trained for tensor in call.inputs]
    if not tensors or _any_varies(run, outputs) or _any_varies(run, tensors):
        return
    erasers = (c for c in calls if _any_varies(run, c.inputs) and not _any_varies(run, c.outputs))
    place = next((f" The layer '{call.layer.name}' makes them so." for call in erasers), "")
    yield Finding(
        "equal-inputs",
        f"The samples should differ, but all are equal when they reach a trained layer.{place}",
        "Check the preprocessing: a vocabulary that lacks these values, an integer division, or "
        "a generator that repeats one sample.",
    )


def check_towers(run: Run) -> Results:
    """Finds two towers under InfoNCE that each give different inputs one direction."""
    for objective, output in run.predictions():
        if "infonceloss" not in names_of(objective.loss):
            continue
        towers = (objective.counted(output[:, member]) for member in (0, 1))
        if all(map(_point_one_way, towers)) and not any(check_equal_inputs(run)):
            yield Finding(
                "collapsed-embeddings",
                "All queries point one way, and so do all positives: within a tower, every cosine "
                f"is above {_ONE_DIRECTION}. {objective} can hardly tell them apart.",
                "If training led here, start again from the first weights with a lower learning "
                "rate. Otherwise look for a ReLU or a large bias at the end of the towers.",
            )


def _point_one_way(embeddings: np.ndarray) -> bool:
    """Zeros have no direction."""
    embeddings = embeddings.astype(np.float64)
    lengths = np.linalg.norm(embeddings, axis=1)
    close = embeddings @ embeddings.T > _ONE_DIRECTION * np.outer(lengths, lengths)
    return len(embeddings) >= _FEWEST_SAMPLES and bool(close.all())


def _any_varies(run: Run, tensors: Sequence[tf.Tensor]) -> bool:
    return any(v.ndim and (len(v) < _FEWEST_SAMPLES or _varies(v)) for v in run.values(tensors))


def _varies(samples: Any) -> bool:
    if not isinstance(samples, np.ndarray) or samples.ndim == 0:
        return False
    if samples.dtype.kind == "f":  # A matrix product may round equal rows in different ways.
        return not np.allclose(samples, samples[:1], rtol=1e-5, atol=0)
    return bool(np.any(samples != samples[:1]))


def check_saturation(run: Run) -> Results:
    """Finds inputs that saturate a hidden layer. A saturated output is just a confident one."""
    outputs = list(map(run.forward.output_for, run.objectives))
    for layer, inputs, results in run.forward.trained_calls():
        slope = _SLOPES.get(activation_of(layer))
        if slope is None or not inputs or any(results[0] is output for output in outputs):
            continue
        given, made = (value.astype(np.float64) for value in run.values([inputs[0], results[0]]))
        largest, share = np.abs(given).max(), np.mean(slope(made) < _FLAT_SLOPE)
        if largest > _LARGE_INPUT and share > _SATURATED_SHARE:
            yield Finding(
                "unscaled-inputs",
                f"The layer '{layer.name}' gets values of up to {largest:.3g}, which saturate "
                f"{share:.0%} of its {activation_of(layer)} units. Next to no gradient passes.",
                "Scale the inputs to about 1: divide pixels by 255, or standardise each feature.",
            )
            return


def check_learning_rate(run: Run) -> Results:
    """Finds a learning rate that is 0, or a schedule that has run down to it."""
    optimizer: Any = getattr(run.model, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    # The public `learning_rate` hides a schedule on some hosts, and makes variables on others.
    attributes = getattr(optimizer, "__dict__", {})
    schedule = attributes.get("_learning_rate", attributes.get("_hyper", {}).get("learning_rate"))
    if callable(schedule) and hasattr(schedule, "get_config"):
        counter = attributes.get("_iterations", attributes.get("iterations"))
        now = 0 if counter is None else int(_number(run, counter))
        rates = [schedule(tf.constant(now + ahead, tf.int64)) for ahead in _STEPS_AHEAD]
        rate = max(_number(run, each) for each in rates)
        cause = f"After {now} steps, the schedule has run down to a learning rate of {rate:.3g}"
        remedy = "A schedule counts batches, not epochs. Lengthen it, and compile again."
    else:
        try:
            config = optimizer.get_config()
        except (AttributeError, NotImplementedError):
            config = {}
        rate = config.get("learning_rate", config.get("lr"))
        if not isinstance(rate, numbers.Real):
            yield Gap("the model has no optimizer that tells it")
            return
        cause = f"The learning rate is {rate:.3g}"
        remedy = "Start from about 0.001, unless a callback sets the rate."
    if rate < _SMALLEST_RATE:
        yield Finding("no-learning-rate", f"{cause}, so the weights will not descend.", remedy)


def _number(run: Run, value: Any) -> float:
    tensor = tf.convert_to_tensor(value)
    if tf.executing_eagerly():
        return float(tensor)
    return float(run.keras.backend.batch_get_value([tensor])[0])
