"""The list of checks, and the function that makes them on one batch."""

from typing import Any, Callable, Dict, List, NamedTuple

from safelosses._compat.fitting import runs_in_a_graph
from safelosses._compat.hosts import HOSTS
from safelosses._core.arguments import invalid
from safelosses._diagnosis import failures, finiteness, misreading, missing, zeros
from safelosses._diagnosis.feeding import needs_targets, read_batch
from safelosses._diagnosis.models import is_from_keras
from safelosses._diagnosis.own_step import OwnStepRun, check_updates
from safelosses._diagnosis.report import Finding, Gap, Report, Results, quote
from safelosses._diagnosis.runs import GraphRun, Run, Stage


class Check(NamedTuple):
    name: str  # In the report. Several checks may share one.
    find: Callable[[Run], Results]
    needs: Stage
    ends: bool = False  # Whether a finding ends the list, as it would cause or hide later ones.
    only_if_sound: bool = False  # Whether any earlier finding makes it pointless.


# Those that need only the outputs also explain why a loss has raised an error.
CHECKS = (
    Check("batch", failures.check_batch, Stage.ARGUMENTS),
    Check("loss", failures.check_losses, Stage.ARGUMENTS, ends=True),
    Check("forward pass", failures.check_step, Stage.ARGUMENTS, ends=True),
    Check("NaN", finiteness.check_before_the_loss, Stage.OUTPUTS, ends=True),
    Check("masks", misreading.check_masks, Stage.OUTPUTS),
    Check("targets", misreading.check_tags, Stage.OUTPUTS, ends=True),
    Check("targets", misreading.check_targets, Stage.OUTPUTS),
    Check("expectations", misreading.check_outputs, Stage.OUTPUTS),
    Check("errors", failures.check_error, Stage.ARGUMENTS),
    Check("missing gradients", missing.check_trainable, Stage.GRADIENTS, ends=True),
    Check("missing gradients", check_updates, Stage.GRADIENTS),
    Check("missing gradients", missing.check_missing, Stage.GRADIENTS),
    Check("NaN", finiteness.check_from_the_loss, Stage.GRADIENTS),
    Check("expectations", misreading.check_pairs, Stage.GRADIENTS),
    Check("targets", misreading.check_broadcasts, Stage.GRADIENTS),
    Check("expectations", zeros.check_towers, Stage.GRADIENTS),
    Check("inputs", zeros.check_equal_inputs, Stage.GRADIENTS),
    Check("inputs", zeros.check_saturation, Stage.GRADIENTS),
    Check("zero gradients", zeros.check_zeros, Stage.GRADIENTS, only_if_sound=True),
    Check("learning rate", zeros.check_learning_rate, Stage.GRADIENTS),
)


def diagnose(model: Any, data: Any, loss: Any = None) -> Report:
    """Runs one batch in training mode, and reports why the model would not learn from it.

    It looks for gradients that are missing, zero or not finite, and for outputs or targets that a
    loss misreads. It does not judge the architecture, the data or how well the model is tuned.

    It works with any loss, and builds a model that is not yet built. Weights, moving averages, RNN
    states, metrics and optimizers are left as they were. Whatever the model or the loss raises
    becomes a finding: only a bad argument, or data that cannot be read, raises an error.

    **Kinds of finding.** Your code can rely on these, but the texts and the names of the checks may
    change.

    - `loss-is-a-tensor`: a value was given in place of a loss.
    - `uncalled-loss`: a function or class that makes a loss was given in place of that loss.
    - `no-loss`: the model has no loss, from `compile` or from `add_loss`.
    - `loss-ignores-output`: the loss does not depend on the model.
    - `swapped-arguments`: the loss takes the prediction first.
    - `empty-weights`: the batch is `(x, y, [])`, and this Keras misreads that.
    - `list-batch`: the batch is `[x, y]`, and this Keras misreads that.
    - `no-targets`: the batch holds only inputs. In Keras 3, `InfoNCELoss` and `TripletMarginLoss`
      need no more.
    - `no-trainable-variables`: every layer is frozen.
    - `untracked-variable`: names the attribute of a layer that holds a trainable `tf.Variable`,
      which the loss depends on and Keras 3 does not train.
    - `gradient-cut`: names the variables without a gradient, and the op and layer that cut the
      path.
    - `unused-branch`: names the variables that feed no loss. A weight regularizer does not count as
      one.
    - `no-gradient`: names the variables without a gradient, where the cut cannot be seen, and a
      likely cause.
    - `outside-the-tape`: names the variables whose way to the loss lies partly outside the tape of
      `train_step`.
    - `no-update`: `train_step` never applies a gradient that it takes, or changes no variable at
      all.
    - `zero-gradient`: names the variables whose gradient is exactly 0, and the layer or loss where
      it dies.
    - `constant-output`: the model ends in a softmax over one unit, whose logits the loss trains to
      no purpose.
    - `wrong-targets`: targets outside 0 to 1 for Keras' binary cross-entropy, ids or a single unit
      for its categorical one, or one-hot vectors that are all zeros in the whole batch.
    - `broadcast-targets`: your loss subtracts `[B]` from `[B, 1]`, or the reverse.
    - `equal-inputs`: all samples are equal when they reach a trained layer. Names the layer that
      makes them so.
    - `unscaled-inputs`: values above 20 saturate over 90% of a hidden layer's tanh or sigmoid
      units.
    - `no-learning-rate`: the learning rate is below 5e-9: a constant, or a schedule at the
      optimizer's step and at 1, 10, ... 100,000 steps later.
    - `dropped-mask`: names the layer that drops the mask, so that a loss over steps trains on
      padding.
    - `barred-move`: names the first move, start or end in the targets that the CRF bars.
    - `model-error`, `loss-error`, `gradient-error`, `train-step-error`: that part raised an error
      that no other kind explains.
    - `non-finite-input`: NaN or infinity in the inputs, targets or weights, with its index.
    - `non-finite-variable`: the same in a variable.
    - `non-finite-output`: the same in the output, with the layer where it first appears.
    - `non-finite-loss`: the same in the loss, from finite outputs.
    - `non-finite-gradient`: the same in a gradient, with the layer where it starts.
    - `no-positive-pairs`: no two samples have the same label; for the contrastive loss, no pair is
      alike.
    - `no-negative-pairs`: all samples have the same label, as dummy labels for n-pairs do; for the
      contrastive loss, every pair is alike.
    - `collapsed-embeddings`: all embeddings lie within a thousandth of the margin of each other;
      for a loss on cosines, or within each tower of `InfoNCELoss`, every cosine is above 0.99.
    - `probabilities-for-logits`: the model ends in a softmax or sigmoid, and the loss wants logits.
    - `logits-for-probabilities`: the output leaves the range 0 to 1, and the loss wants
      probabilities.
    - `relu-output`: the model ends in a ReLU, and the loss wants logits or probabilities.
    - `second-softmax`: the output is a softmax of a layer's probabilities, and the loss wants
      probabilities. Names that layer.
    - `not-cosines`: the output leaves the range -1 to 1 or comes from a softmax or sigmoid, and the
      loss wants cosines.

    **Zero gradients.** A layer is reported if the gradient of all its variables is exactly 0 in
    four passes in a row. So single units that never fire, or unused rows of an embedding, are not.
    Weights that start at 0 may block the gradient only until their first update, so they are moved
    a little between passes. A model that has solved the batch may have no gradient either. That is
    assumed, and noted under `unchecked`, if the loss is at most 1e-5 and does have a gradient for a
    random output.

    **A `train_step` or `compute_loss` of your own** is run eagerly, so compile the model and pass
    the batch as `fit` gets it. With `loss`, the model is first examined under that loss. During the
    step, every gradient tape, Keras loss, optimizer and assignment in the process is intercepted,
    so train nothing in another thread meanwhile.

    - No optimizer runs, and every assignment to a variable is undone. Python state, such as a
      counter or a `trainable` flag that the step sets, is not.
    - Variables for which the step takes no gradient, such as a teacher's, are no fault. They are
      named under `unchecked`.
    - A step that adds its gradients to other variables is taken to apply them later.
    - Outputs, targets and masks are checked only where the step calls a Keras loss object.
    - Keras calls `train_step` from TF 2.2 and `compute_loss` from TF 2.8, and neither with eager
      off. Elsewhere `diagnose` does not call them either.

    **Limits.**

    - It sees one batch and applies no update. It cannot see a learning rate that is too high, a
      gradient that is small but not 0, or labels in the wrong order. A branch that this batch does
      not use, such as one expert of many, is reported as `zero-gradient`.
    - Each safelosses loss declares what it expects of the output. Those of Addons and Keras are
      known by name, and any loss by a `from_logits` setting. If you wrap a loss in a function of
      your own, `diagnose` cannot know what it expects.
    - A dropped mask is looked for where the output has three axes, by the rules of the losses. It
      is no fault if weights, `ignore_class` or the loss itself leave the padding out.
    - Embeddings may all point one way in a deep model that is not trained yet, and spread as it
      learns. `diagnose` reports that too.
    - An untracked `tf.Variable` is found only as an attribute of a layer or of the model, alone or
      in a list, a dict or a `tf.Module`.
    - Swapped arguments show in the parameters' names, in an error, or in an output that is read as
      labels. Between two float tensors of one shape, a swap inside a wrapper goes unnoticed.
    - Values inside a `Chunked` are not kept, so NaN or a zero gradient there is blamed on all of
      it.
    - NaN and infinity are reported only if they reach the loss or a gradient.
    - Where eager is on, the model runs eagerly. Code that fails only inside `tf.function` or XLA
      passes, and a `train_step` that calls `tf.gradients` fails.
    - It reads `trainable` as it is now, whereas Keras 2 trains as it was at `compile`.
    - Call it outside `strategy.scope()`.
    - Without a step of your own, a layer that is first built in training mode keeps the moving
      averages of that one batch.
    - In standalone Keras, a fault inside a nested model is placed in that model, not in its layer.

    Args:
        model: a Keras model: sequential, functional or subclassed.
        data: (x, y), (x, y, weights), or a generator, Keras sequence or `tf.data` set of those.
            Of arrays with more than 256 samples, 32 are drawn, and those that hold NaN are
            preferred. `iter([(x, y)])` passes a large batch whole. A generator loses one batch.
        loss: anything that `compile` takes, in place of the model's own.

    Returns:
        A report to print. Its `ok` says whether there is no finding. Each of its `findings` has a
        `kind`, a `cause`, a `remedy`, and an `error`, which is the exception behind it or None.
        `checked` names the checks that were made in full, and `unchecked` says of each other check
        why it was not.

    Examples:
        >>> model = tf.keras.Sequential([tf.keras.Input([4]), tf.keras.layers.Dense(2)])
        >>> model.compile("adam", safelosses.TripletSemiHardLoss())
        >>> report = safelosses.diagnose(model, (np.eye(4), np.arange(4)))
        >>> [finding.kind for finding in report.findings]
        ['no-positive-pairs']
    """
    keras = next((each for each in HOSTS.values() if isinstance(model, each.Model)), None)
    if keras is None:
        raise TypeError(invalid("model", "a Keras model", type(model).__name__))
    gaps = [Gap("no update is applied", ("optimizer",))]
    own = _runs_its_own_step(keras, model, loss, gaps)
    plain = not own or loss is not None
    loss = getattr(model, "loss", None) if plain and loss is None else loss
    batch = read_batch(keras, model, data, needs_targets(keras, loss), any_parts=not plain)

    findings: List[Finding] = []
    if plain:
        kind = GraphRun if runs_in_a_graph(keras) else Run
        findings = _make_checks(kind(keras, model, batch, loss), gaps)
    if own and not findings:
        findings = _make_checks(OwnStepRun(keras, model, batch, None), gaps)

    reasons: Dict[str, List[str]] = {}
    for gap in gaps:
        for name in gap.checks:
            reasons.setdefault(name, []).append(gap.reason)
    checked = dict.fromkeys(check.name for check in CHECKS if check.name not in reasons)
    unchecked = {name: "; ".join(dict.fromkeys(each)) for name, each in reasons.items()}
    return Report(findings, checked, unchecked)


def _runs_its_own_step(keras: Any, model: Any, loss: Any, gaps: List[Gap]) -> bool:
    """Whether to run a `train_step` or `compute_loss` that is not Keras' own."""
    methods = {name: getattr(model, name, None) for name in ("train_step", "compute_loss")}
    names = [name for name, method in methods.items() if method and not is_from_keras(method)]
    if not names:
        return False
    if runs_in_a_graph(keras) or not any(hasattr(keras.Model, name) for name in names):
        gaps.append(Gap(f"this Keras never calls `{names[0]}` in `fit`", ("train_step",)))
    elif loss is not None and getattr(model, "optimizer", None) is None:
        gaps.append(Gap("the model is not compiled", ("train_step",)))
    else:
        return True
    return False


def _make_checks(run: Run, gaps: List[Gap]) -> List[Finding]:
    """Goes down the list, adds to `gaps` what it cannot check, and puts the variables back."""
    findings: List[Finding] = []
    ended = False
    try:
        for check in CHECKS:
            if ended or run.stage < check.needs or (check.only_if_sound and findings):
                gaps.append(Gap("a fault above comes first", (check.name,)))
                continue
            for result in _results(check, run):
                if isinstance(result, Gap):
                    gaps.append(result._replace(checks=result.checks or (check.name,)))
                else:
                    result.error = run.error
                    findings.append(result)
                    ended = check.ends or run.error is not None
    finally:
        run.assign(run.to_restore)
    return findings


def _results(check: Check, run: Run) -> Results:
    """A check that a model defeats spoils no other. Only a bad argument of `diagnose` raises."""
    try:
        yield from check.find(run)
    except Exception as error:
        if check.needs is Stage.ARGUMENTS:
            raise
        yield Gap(f"the check failed with {quote(error)}")
