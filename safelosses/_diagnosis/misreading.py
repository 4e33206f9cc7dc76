"""Finds outputs, targets and padding that a loss takes for something else."""

import numbers
from typing import List, Optional, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.fitting import mask_of
from safelosses._crf.chain import is_barred, only_steps, unpack
from safelosses._diagnosis import feeding, models
from safelosses._diagnosis.feeding import Objective, expected_by, settings_of
from safelosses._diagnosis.own_step import OwnStepRun
from safelosses._diagnosis.report import Finding, Gap, Results, quote
from safelosses._diagnosis.runs import Run, has_step_targets

_ROUNDING = 1e-2  # Enough for bfloat16.
_COLLAPSED = 1e-3  # As a share of the margin.
_ONE_DIRECTION = 0.99  # A cosine.


def check_outputs(run: Run) -> Results:
    """Finds an output that is not the logits, probabilities or cosines that its loss wants."""
    for objective, output in run.predictions():
        expected, settings = expected_by(objective.loss), settings_of(objective.loss)
        if expected is None:
            yield Gap(f"`{feeding.name_of(objective.loss)}` declares none")
        if expected not in ("logits", "probabilities", "cosines"):
            continue
        if expected == "logits" and settings.get("softmax_loss_function") is not None:
            continue  # The user's function may well want probabilities.
        even = np.full_like(output, 1 / (1, *output.shape)[-1])
        if run.error and run.gradient_at(objective, even) is None:
            continue  # It fails on a harmless output too, so the output is not the cause.
        output = output.astype(np.float64)
        layer = run.forward.maker_of(run.forward.output_for(objective))
        least, most, activation = output.min(), output.max(), models.activation_of(layer)
        values = f"values from {least:.3g} to {most:.3g}"
        # A few logits may lie between 0 and 1 by chance, so only its layer gives a sigmoid away.
        head = "sigmoid" if activation == "sigmoid" else "softmax" if _sums_to_1(output) else None
        capped = expected == "probabilities" and getattr(layer, "max_value", None) == 1

        if expected == "cosines":
            if head or max(-least, most) > 1 + _ROUNDING:
                yield Finding(
                    "not-cosines",
                    f"{objective} wants cosines, but gets {f'a {head}' if head else values}.",
                    "End the model in a layer that gives each class's cosine, with no scale or "
                    "activation.",
                )
        elif activation == "relu" and least >= 0 and not capped:
            yield Finding(
                "relu-output",
                f"{objective} wants {expected}, but that output comes from a ReLU. Where it gives "
                "0, no gradient passes, however wrong that is.",
                "Drop the ReLU." if expected == "logits" else "Use a softmax or a sigmoid there.",
            )
        elif expected == "logits":
            if head:
                yield Finding(
                    "probabilities-for-logits",
                    f"{objective} wants logits, but that output comes from a {head}. Unless the "
                    "loss can recover the logits behind it, it applies a second one or refuses.",
                    f"Drop the final {head}, or pass `from_logits=False` if the loss takes that.",
                )
        elif least < -_ROUNDING or most > 1 + _ROUNDING:
            end = "Pass `from_logits=True`, or end" if "from_logits" in settings else "End"
            yield Finding(
                "logits-for-probabilities",
                f"{objective} wants probabilities, but gets {values}.",
                f"{end} the model in a softmax or a sigmoid.",
            )
        elif head == "softmax":
            for name in _earlier_softmaxes(run, output)[:1]:
                yield Finding(
                    "second-softmax",
                    f"{objective} gets a softmax of the probabilities that the layer '{name}' "
                    "gives. No class can then be more than 2.72 times as likely as another.",
                    "Drop one of the two softmaxes.",
                )


def _sums_to_1(array: np.ndarray) -> bool:
    has_classes = array.ndim > 1 and array.shape[-1] > 1
    return has_classes and array.min() >= 0 and np.allclose(array.sum(-1), 1, atol=_ROUNDING)


def _earlier_softmaxes(run: Run, output: np.ndarray) -> List[str]:
    """The names of the layers that give probabilities, of which `output` is the softmax."""
    made = [(call.layer.name, tensor) for call in run.forward.calls for tensor in call.outputs]
    made = [(name, t) for name, t in made if t.shape.is_compatible_with(output.shape)]
    names = []
    for (name, _), value in zip(made, run.values([tensor for _, tensor in made])):
        if value.shape == output.shape and value.dtype.kind in "fV" and _sums_to_1(value):
            powers = np.exp(value.astype(np.float64))
            error = np.abs(powers / powers.sum(-1, keepdims=True) - output).max()
            # No fixed bound will do: nearly even probabilities are close to their own softmax.
            scale = min(np.abs(value - output).max(), np.ptp(output))
            names += [name] if error < 0.1 * scale else []
    return names


def check_targets(run: Run) -> Results:
    """Finds targets that a loss on classes, such as Keras' cross-entropies, takes in silence."""
    for objective, output in run.predictions():
        names, targets = feeding.names_of(objective.loss), objective.targets
        on_classes = expected_by(objective.loss) in ("logits", "probabilities", "cosines")
        if not on_classes or not feeding.is_from_a_library(objective.loss):
            continue
        counted = objective.counted(targets).astype(np.float64)
        categorical = "categoricalcrossentropy" in names
        one_class_each = not any("binary" in name or "sigmoid" in name for name in names)
        is_vector = targets.shape == output.shape and output.ndim > 1 and output.shape[-1] > 1
        # Targets with steps may be padded with anything.
        outside = targets.ndim != 3 and np.any(np.abs(counted - 0.5) > 0.5 + _ROUNDING)
        if "binarycrossentropy" in names and outside:
            cause = (
                f"targets from 0 to 1, but gets values from {counted.min():.3g} to "
                f"{counted.max():.3g}. It then falls without bound, and fits nothing"
            )
            remedy = "Number the two classes 0 and 1, or scale the targets. More classes need a "
            remedy += "categorical loss."
        # A softmax over one unit, which gives only ones, has a finding of its own.
        elif categorical and output.shape[-1] == 1 and np.any(output != 1):
            cause = "one unit a class, but gets a single unit, and is always 0"
            remedy = "Use `binary_crossentropy`."
        elif categorical and output.size > targets.size == output[..., 0].size:
            cause = f"one-hot vectors {output.shape}, but gets ids {targets.shape}"
            remedy = "Use `sparse_categorical_crossentropy`."
        elif one_class_each and is_vector and counted.size and not counted.any():
            cause = "one-hot vectors, but every target is all zeros, and so names no class"
            remedy = "Check the encoding: `tf.one_hot` gives zeros for an id outside its depth."
        else:
            continue
        yield Finding("wrong-targets", f"{objective} wants {cause}.", remedy)


def check_broadcasts(run: Run) -> Results:
    """Finds [B] minus [B, 1] in a user's own code. It is [B, B], and is least at the mean."""
    if not isinstance(run, OwnStepRun) and all(expected_by(x.loss) for x in run.objectives):
        return
    trace = run.trace(models.state_of(run.model, trainable=True))
    if trace is None:
        yield Gap(f"the loss runs only eagerly, and in a graph raises {quote(run.trace_error)}")
        return
    learned = set().union(*map(models.downstream, trace.variables))
    for op in models.ancestors(trace.losses):
        if op.type not in ("Sub", "SquaredDifference") or not all(t.shape.ndims for t in op.inputs):
            continue
        flat, column = sorted((tensor.shape.as_list() for tensor in op.inputs), key=len)
        sizes = {*flat, *column[:1]} - {None}
        crossed = len(flat) == 1 and column[1:] == [1] and len(sizes) == 1 and sizes != {1}
        if crossed and sum(tensor.op in learned for tensor in op.inputs) == 1:
            yield Finding(
                "broadcast-targets",
                "The loss subtracts tensors of the shapes [B] and [B, 1]. That compares each "
                "prediction with every target, so the model learns only their mean.",
                "Give both one shape: `y_true = tf.reshape(y_true, tf.shape(y_pred))`.",
            )
            return


def check_pairs(run: Run) -> Results:
    """Finds a batch or embeddings that leave a loss on pairs nothing to tell apart."""
    for objective, output in run.predictions():
        expected = expected_by(objective.loss)
        if expected == "tuples" and settings_of(objective.loss).get("use_labels"):
            # Pairs have no hard negative, so their only negatives are those of other labels.
            expected = "similarities" if output.shape[1] == 2 else None
        if expected not in ("embeddings", "similarities", "distances"):
            continue
        labels, output = objective.counted(objective.targets), objective.counted(output)
        if expected == "distances":  # Each sample is one pair, whose label is 1 if it is alike.
            has_positive, has_negative = np.any(labels != 0), np.any(labels != 1)
            remedy = "Put both kinds of pair in every batch: shuffle them together."
        else:
            same = labels == labels.T if labels.shape[1] == 1 else (labels != 0) @ (labels.T != 0)
            others = same[~np.eye(len(same), dtype=bool)]
            has_positive, has_negative = others.any(), not others.all()
            remedy = "Draw the batches with `safelosses.balanced_batches`."
        if expected == "similarities":  # Each sample's positive is on the diagonal.
            has_positive = True
            remedy = "Pass real labels. If each pair is its own class, pass `np.arange(B)`."

        given = f"The labels of the batch's {len(labels)} samples give {objective} no"
        if not has_positive:
            cause = f"{given} positive pair, so it pulls nothing together."
            yield Finding("no-positive-pairs", cause, remedy)
        elif not has_negative:
            cause = f"{given} negative pair, so it pushes nothing apart."
            yield Finding("no-negative-pairs", cause, remedy)
        if has_negative and expected != "similarities":
            yield from _collapse(objective, output.astype(np.float64))


def _collapse(objective: Objective, output: np.ndarray) -> Results:
    """`output` has a row for each sample: its embedding, or the distance of its pair."""
    settings = settings_of(objective.loss)
    if str(settings.get("distance_metric")).lower() in ("angular", "cosine"):
        lengths = np.linalg.norm(output, axis=1)
        directions = output[lengths > 0] / lengths[lengths > 0, None]
        if np.all(directions @ directions.T > _ONE_DIRECTION):
            yield Finding(
                "collapsed-embeddings",
                f"All embeddings point one way: every cosine is above {_ONE_DIRECTION}. "
                f"{objective} compares only directions, so it can hardly tell them apart.",
                "End the model in `BatchNormalization`, with no ReLU behind it. If training led "
                "here, start again from fresh weights with a lower learning rate.",
            )
        return
    margin = settings.get("margin")
    unit = float(margin) if isinstance(margin, numbers.Real) and float(margin) > 0 else 1.0
    are_distances = expected_by(objective.loss) == "distances"
    spread = np.abs(output).max() if are_distances else np.linalg.norm(np.ptp(output, axis=0))
    if spread < _COLLAPSED * unit:
        yield Finding(
            "collapsed-embeddings",
            f"The model maps every sample to the same point, so {objective} stays at its value "
            "for equal distances: for a triplet loss, the margin.",
            "Start again from fresh weights with a lower learning rate, and with no ReLU on the "
            "last layer. Hard mining collapses most easily: begin with TripletSemiHardLoss.",
        )


def check_masks(run: Run) -> Results:
    """Finds the layer that drops a mask, so that a loss over steps takes padding for data."""
    for objective, output in run.predictions():
        expected = expected_by(objective.loss)
        has_steps = output.ndim == 3 and expected != "tuples"
        lost = run.lost_mask(objective, even_if_meant=True) if has_steps else None
        if lost is None:
            continue
        if expected == "tags":
            steps, counted, _ = _read_chain(run, objective)
        else:
            steps, counted = output, _counted_steps(objective, output.shape[:2])
        mask = mask_of(run.keras, run.forward.output_for(objective))
        evident, mask = run.values([run.verdict_on(lost, objective, steps).evident, mask])
        padding = counted & evident & (mask if np.shape(mask) == counted.shape else True)
        if not padding.any():
            continue
        # The loss may leave the padding out by itself.
        gradient = None if expected == "tags" else run.gradient_at(objective, output)
        if gradient is None or gradient[padding].any():
            yield Finding(
                "dropped-mask",
                f"{lost.culprit[0].upper()}{lost.culprit[1:]} drops the mask, so {objective} takes "
                f"{padding.sum()} steps of padding for data.",
                "Say which steps are padding: to a CRF as `mask=`, and to a loss with a "
                "`sample_weight` of 0, or as `ignore_class` if each step has a target.",
            )


def _counted_steps(objective: Objective, shape: Tuple[int, ...]) -> np.ndarray:
    """Which steps [B, T] are left out by neither a weight of 0 nor `ignore_class`."""
    counted, weights = np.ones(shape, bool), objective.weights
    if weights is not None and weights.size in (counted.size, len(counted)):
        counted &= weights.reshape(len(counted), -1) != 0
    ignored = settings_of(objective.loss).get("ignore_class")
    if ignored is not None and objective.targets.shape[:2] == shape and has_step_targets(objective):
        counted &= ~np.all(objective.targets.reshape(*shape, -1) == ignored, 2)
    return counted


def _read_chain(run: Run, objective: Objective) -> List[np.ndarray]:
    """The scores [B, T, K], the steps that count [B, T] and the transitions [K, K]."""
    with run.recording():
        chain = unpack(run.forward.output_for(objective), "y_pred")
    (live,) = run.values([chain.live])
    with run.recording():
        chain = only_steps(chain, tf.constant(_counted_steps(objective, live.shape)))
    return run.values([chain.scores, chain.live, chain.transitions])


def check_tags(run: Run) -> Results:
    """Finds the first move, start or end in the targets that a CRF bars."""
    for objective in run.objectives:
        what = _barred(run, objective) if expected_by(objective.loss) == "tags" else None
        if what:
            yield Finding(
                "barred-move",
                f"The targets {what}, which the CRF bars, so the loss has no finite value.",
                "Correct those tags, or allow the move. If the step is padding, mask it.",
            )


def _barred(run: Run, objective: Objective) -> Optional[str]:
    (scores, live, transitions), tags = _read_chain(run, objective), objective.targets
    count = len(transitions)
    if tags.shape == scores.shape and count > 1:
        tags = tags.argmax(2)
    if tags.size != live.size:
        return None
    tags = tags.reshape(live.shape).astype(np.int64)
    live = live & (tags >= 0) & (tags < count)

    for sample in range(len(tags)):
        previous = None
        for step in np.flatnonzero(live[sample]):
            tag, place = tags[sample, step], f"at step {step} of sequence {sample}"
            if previous is not None and is_barred(transitions[previous, tag]):
                return f"move from tag {previous} to tag {tag} {place}"
            if is_barred(scores[sample, step, tag]):
                last = not live[sample, step + 1 :].any()
                verb = "start with" if previous is None else "end with" if last else "have"
                return f"{verb} tag {tag} {place}"
            previous = tag
    return None
