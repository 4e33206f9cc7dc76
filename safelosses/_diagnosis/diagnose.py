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

    It runs the model's own `train_step` and `compute_loss`, if it has any. Weights, moving
    averages, metrics and optimizers are left as they were.

    Args:
        model: a Keras model.
        data: (x, y), (x, y, weights), or a generator, Keras sequence or `tf.data` set of those.
            Of arrays with more than 256 samples, 32 are drawn. A generator loses one batch.
        loss: anything that `compile` takes, in place of the model's own.

    Returns:
        A report. Print it to read each cause and remedy, and what was checked; or use its `ok`,
        `findings`, `checked` and `unchecked`.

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
