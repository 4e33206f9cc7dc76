"""Weighted cross-entropy over the steps of a batch of sequences."""

import functools
from typing import Any, Callable, ClassVar, Dict, List, Optional, Tuple

import tensorflow as tf

from safelosses._compat.hosts import register
from safelosses._compat.ops import can_differentiate_branches
from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.reading.projections import Projection, projection_behind
from safelosses._core import arguments, checks, targets
from safelosses._core.arguments import flag, invalid, optional_id, renamed
from safelosses._core.base import SafeLoss, Weights, name_setting
from safelosses._core.masks import Masking, mask_for
from safelosses._core.pointwise import without_junk
from safelosses._core.public import function_of
from safelosses._core.settings import Setting, Shortcut, is_on
from safelosses._core.softmax import cross_entropy_with_ids, cross_entropy_with_vectors
from safelosses._core.symbolic import entry_point
from safelosses._core.targets import IGNORE_HINT, Checked, ignored, zero_rows_unless, zero_unless
from safelosses._core.tensors import as_floats, as_numbers, as_tensor
from safelosses._core.terms import DEFAULT, MEANS, Terms
from safelosses._losses.fused import fused_cross_entropy
from safelosses._losses.steps import StepLoss, any_ragged, as_logits, padded

StepFunction = Optional[Callable[..., tf.Tensor]]

FLAGS = ("average_across_timesteps", "average_across_batch", "sum_over_timesteps", "sum_over_batch")
_LAYOUTS = "ids [B, T] or [B, T, 1], or vectors [B, T, V]"


class SequenceLoss(StepLoss):
    """`SequenceLoss` is `sequence_loss` as a Keras loss.

    It takes the targets first. As in Addons, it has the `sum_over_*` flags on by default, where the
    function has the other two. To use those, set both `sum_over_*` flags to False.

    Targets, logits and weights may be ragged, but not under XLA. Steps beyond their lengths get a
    weight of 0.

    Args:
        from_logits: False for probabilities. If True, it uses the logits behind a softmax or a
            sigmoid that it can see, and raises for any other output of a softmax.
        ignore_class: an id, such as 0 or -100, whose steps get a weight of 0, as do those with its
            one-hot vector. This needs no Keras mask, which some layers drop.
        label_smoothing: the fraction of each target that is spread evenly over all classes, as in
            Keras. It builds no one-hot vectors.
        fuse_projection: in a graph, compute the loss from the input of the model's last `Dense`, a
            block of steps at a time, so that the logits [B, T, V] never exist. A tied embedding
            serves too, and a constant scale or a soft cap, `tanh(x / c) * c`, may follow. It needs
            ids, and a scalar result. A metric on the logits builds them again, as does a second
            derivative. Eagerly it changes nothing.
        reduction: with the default flags, "none" gives the weighted steps [B, T], and "sum" their
            sum. With other flags, leave it at its default.

    Examples:
        >>> logits = [[[2.0, 0.0], [0.0, 1.0]]]
        >>> float(safelosses.SequenceLoss()([[0, 0]], logits))
        0.7201
        >>> float(safelosses.SequenceLoss(ignore_class=-100)([[0, -100]], logits))
        0.1269
    """

    average_across_timesteps = Setting(False, flag)
    average_across_batch = Setting(False, flag)
    sum_over_timesteps = Setting(True, flag)
    sum_over_batch = Setting(True, flag)
    softmax_loss_function = Setting(None, arguments.optional_callable)
    name = name_setting()
    from_logits = Setting(True, flag, keyword_only=True)
    ignore_class = Setting(None, optional_id, keyword_only=True)
    label_smoothing = Shortcut(0.0, 0, 1, keyword_only=True)
    fuse_projection = Setting(False, flag, keyword_only=True)

    _implied_by_addons: ClassVar[Dict[str, Any]] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if _read_flags(self._settings()) != ([0, 1], False) and self._reduction not in MEANS:
            expected = f"{DEFAULT!r} when the flags are not the defaults"
            raise ValueError(invalid("reduction", expected, repr(self._reduction)))
        if self.softmax_loss_function is not None and is_on(self.label_smoothing):
            expected = "0 beside a `softmax_loss_function`, which replaces the cross-entropy"
            raise ValueError(invalid("label_smoothing", expected, repr(self.label_smoothing)))
        is_scalar = _read_flags(self._settings())[0] == [0, 1] and self._reduction != "none"
        if self.fuse_projection and not (is_scalar and self.softmax_loss_function is None):
            expected = "False unless the result is a scalar, with no `softmax_loss_function`"
            raise ValueError(invalid("fuse_projection", expected, True))

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """As any loss. Where the result keeps each step of ragged input, it is ragged too."""
        if not any_ragged(y_true, y_pred, sample_weight):
            return super().__call__(y_true, y_pred, sample_weight)
        # As for dense input, a scalar weight multiplies the result, whatever the flags divide by.
        scalar = _is_scalar(sample_weight) and self._reduction != "mean_with_sample_weight"
        projection = self._projection(y_pred)
        steps = y_pred if projection is None else projection.hidden  # Or the logits would be built.
        y_true, steps, weights, lengths = padded(y_true, steps, None if scalar else sample_weight)
        loss = super().__call__(y_true, steps if projection is None else y_pred, weights)
        if scalar:
            loss *= as_floats(sample_weight, "sample_weight", loss.dtype)
        return tf.RaggedTensor.from_tensor(loss, lengths) if loss.shape.ndims == 2 else loss

    @property
    def _keeps_samples(self) -> bool:
        return 0 not in _read_flags(self._settings())[0]

    def _without_activation(self, y_pred: Any) -> Tuple[Any, bool]:
        if self.from_logits and self.softmax_loss_function is not None:
            return y_pred, True  # The user's function may well want probabilities.
        return super()._without_activation(y_pred)

    def _mask(self, mask: Any, y_true: Any, y_pred: Any, weights: Weights) -> Masking:
        projection = self._projection(y_pred)
        steps = None if projection is None else projection.hidden
        return mask_for(self, mask, y_true, y_pred, weights, steps)

    def _evaluate(
        self, y_true: Any, y_pred: Any, weights: Weights, reduction: str, **settings: Any
    ) -> tf.Tensor:
        del settings["fuse_projection"]
        projection = self._projection(y_pred)
        if projection is not None:
            y_pred, kernel, transposed, bias, cap = projection
            kernel = tf.transpose(kernel) if transposed else kernel
            settings.update(kernel=kernel, bias=bias, cap=cap)
        # Hidden states may come from any activation, and nothing behind that is wanted.
        evaluate = SafeLoss._evaluate if "kernel" in settings else StepLoss._evaluate
        return evaluate(self, y_true, y_pred, weights, reduction, **settings)

    def _projection(self, y_pred: Any) -> Optional[Projection]:
        """What made the logits, if the loss is to be fused here. TensorFlow then prunes them."""
        if not self.fuse_projection or tf.executing_eagerly() or keras_call().dry_run:
            return None
        logits, are_logits = self._without_activation(y_pred)
        projection = projection_behind(logits) if are_logits else None
        if projection is None:
            expected = (
                "the output of a `Dense`, or of a product with one matrix, as `fuse_projection` is "
                "set. Only a constant scale, a soft cap by `tanh`, a softmax, a reshape or a slice "
                "of the steps may follow"
            )
            maker = getattr(getattr(logits, "op", None), "type", type(logits).__name__)
            raise ValueError(invalid("y_pred", expected, f"the result of {maker}"))
        return projection

    @staticmethod
    def over_steps(
        y_true: tf.Tensor,
        scores: tf.Tensor,
        weights: tf.Tensor,
        softmax_loss_function: StepFunction,
        from_logits: bool,
        ignore_class: Optional[int],
        label_smoothing: Any,
        kernel: Optional[tf.Tensor] = None,
        bias: Optional[tf.Tensor] = None,
        cap: Optional[tf.Tensor] = None,
        **flags: bool,
    ) -> Terms:
        """Each step's weighted loss [B, T], and what its sum is divided by.

        With a `kernel`, the scores are hidden states, and the steps come summed.
        """
        axes, average = _read_flags(flags)
        labels = targets.as_vectors(as_numbers(y_true, "y_true"), scores, "y_true", _LAYOUTS)
        if ignore_class is not None:
            weights = zero_unless(weights, ~tf.reduce_any(ignored(labels, ignore_class), 2))
        live = tf.not_equal(weights, 0)
        smoothing = label_smoothing if is_on(label_smoothing) else None
        counts = weights if average else tf.cast(live, weights.dtype)
        divisor, total_weight = tf.reduce_sum(counts, axes, keepdims=True), tf.reduce_sum(weights)
        if kernel is not None:
            total, valid = _fused(labels, scores, kernel, bias, cap, weights, smoothing)
            return Terms(total, tf.reshape(divisor, []), total_weight, valid)

        as_given = from_logits and softmax_loss_function is not None
        logits, as_claimed = (scores, True) if as_given else as_logits(scores, live, from_logits)

        if softmax_loss_function is None:
            labels = targets.require_ids_or_classes(labels, logits, "y_true", _LAYOUTS)
            flat = _by_step(labels), _by_step(logits), tf.reshape(live, [-1])
            steps, valid = _cross_entropy(*flat, smoothing)
        else:
            cleared = (_by_step(zero_unless(each, live[:, :, None])) for each in (labels, logits))
            steps, valid = _custom_loss(softmax_loss_function, *cleared)
        steps = without_junk(tf.reshape(steps, tf.shape(weights)), live)
        return Terms(steps * weights, divisor, total_weight, valid & as_claimed, axes)


@function_of(SequenceLoss)
def sequence_loss(
    logits: Any,
    targets: Any,
    weights: Any,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: StepFunction = None,
    name: Optional[str] = None,
) -> tf.Tensor:
    """The softmax cross-entropy of each step of a batch of sequences, times its weight.

    The flags `average_across_*` and `sum_over_*` cannot be mixed. The function takes its logits
    first, so give `compile` the class.

    Args:
        logits: [B, T, V].
        targets: ids [B, T] or [B, T, 1], or one-hot or soft vectors [B, T, V].
        weights: [B, T], [B, T, 1], [B], a scalar or None. A step of weight 0, or whose target
            vector is all zeros, may hold anything, such as NaN or a target of -1.
        average_across_timesteps: sum over the steps, and divide by the sum of the weights.
        average_across_batch: the same over the sequences.
        sum_over_timesteps: sum over the steps, and divide by the number of non-zero weights.
        sum_over_batch: the same over the sequences.
        softmax_loss_function: replaces the cross-entropy. It gets `labels` [B * T], or
            [B * T, V] for vectors, and `logits` [B * T, V], and returns [B * T].
        name: the scope of the ops.

    Returns:
        A scalar, [B], [T] or [B, T], since an axis whose flags are both False is kept. With nothing
        to divide by, it is 0.

    Examples:
        >>> logits = [[[2.0, 0.0], [0.0, 1.0]]]
        >>> float(safelosses.sequence_loss(logits, [[0, -1]], weights=[[1, 0]]))
        0.1269
    """
    flags = average_across_timesteps, average_across_batch, sum_over_timesteps, sum_over_batch
    loss = SequenceLoss(*flags, softmax_loss_function)
    loss._warned = True  # The advice of that warning is for the class.
    names = renamed(y_true="targets", y_pred="logits", sample_weight="weights")
    with tf.name_scope(name or "sequence_loss"), names:
        return loss._as_function(targets, logits, weights)


@register
@entry_point
def fused_sequence_loss(
    hidden: Any,
    kernel: Any,
    targets: Any,
    weights: Any = None,
    *,
    bias: Any = None,
    ignore_class: Optional[int] = None,
    label_smoothing: Any = 0.0,
) -> tf.Tensor:
    """`SequenceLoss` of the logits `hidden @ kernel + bias`, which it never builds whole.

    It is for custom loops, in a graph or not. For `fit`, see `fuse_projection` of that class.

    Args:
        hidden: the states [B, T, H] before the last layer.
        kernel: [H, V]. For one that is tied to an embedding, pass that transposed.
        targets: ids [B, T] or [B, T, 1].
        weights: [B, T], [B] or None. Steps of weight 0 cost no time, and may hold anything.
        bias: [V] or None.
        ignore_class: an id, such as 0 or -100, whose steps get a weight of 0.
        label_smoothing: the fraction of each target that is spread evenly over all classes.

    Returns:
        A scalar: the weighted sum, divided by the number of non-zero weights.

    Examples:
        >>> hidden, kernel = [[[2.0], [0.0]]], [[1.0, 0.0]]
        >>> float(safelosses.fused_sequence_loss(hidden, kernel, [[0, -1]], ignore_class=-1))
        0.1269
    """
    loss = SequenceLoss(ignore_class=ignore_class, label_smoothing=label_smoothing)
    kernel, bias = as_tensor(kernel, "kernel"), None if bias is None else as_tensor(bias, "bias")
    with renamed(y_true="targets", y_pred="hidden", sample_weight="weights"):
        return loss._as_function(targets, hidden, weights, kernel=kernel, bias=bias)


def _fused(
    labels: tf.Tensor,
    hidden: tf.Tensor,
    kernel: tf.Tensor,
    bias: Any,
    cap: Optional[tf.Tensor],
    weights: tf.Tensor,
    smoothing: Any,
) -> Checked:
    expected = "a matrix [H, V], with a row for each number of a hidden state"
    kernel = checks.require_rank(as_floats(kernel, "kernel", hidden.dtype), 2, "kernel", expected)
    if not kernel.shape[:1].is_compatible_with(hidden.shape[2:]):
        raise checks.shape_error("kernel", expected, kernel)
    if bias is not None:
        bias = checks.require_rank(as_floats(bias, "bias", hidden.dtype), 1, "bias", "a vector [V]")
        if not bias.shape.is_compatible_with(kernel.shape[1:]):
            raise checks.shape_error("bias", "a vector [V], as wide as `kernel`", bias)
    ids = checks.require_last_size(labels, 1, "y_true", "ids, as the projection is fused")
    ids, weights = tf.reshape(ids, [-1]), tf.reshape(weights, [-1])
    live = tf.not_equal(weights, 0)
    ids, valid = targets.class_ids(ids, tf.shape(kernel)[1], "y_true", live, IGNORE_HINT)
    cap = None if cap is None else tf.cast(cap, hidden.dtype)
    return fused_cross_entropy(_by_step(hidden), kernel, bias, cap, ids, weights, smoothing), valid


def _cross_entropy(
    labels: tf.Tensor, logits: tf.Tensor, live: tf.Tensor, smoothing: Any
) -> Checked:
    """[N], from ids [N, 1] or vectors [N, V]."""
    classes = tf.shape(logits)[1]
    soft, ids, valid = tf.cast(labels, logits.dtype), None, tf.constant(True)
    if checks.last_size(labels) in (1, None):
        holds_ids = tf.equal(tf.shape(labels)[1], 1)
        ids, valid = targets.class_ids(
            labels[:, 0], classes, "y_true", live & holds_ids, IGNORE_HINT
        )

    def against(soft: tf.Tensor) -> tf.Tensor:
        soft = without_junk(soft, live[:, None])
        usable = live | (tf.abs(tf.reduce_sum(logits, 1)) < logits.dtype.max)
        labelled = usable & tf.reduce_any(tf.not_equal(soft, 0), 1)
        if smoothing is not None:
            soft = soft * (1 - smoothing) + smoothing / tf.cast(classes, soft.dtype)
            soft = zero_rows_unless(soft, labelled)
        return cross_entropy_with_vectors(zero_rows_unless(logits, labelled), soft)

    if checks.last_size(labels) is None and not can_differentiate_branches():
        one_hot = functools.partial(tf.one_hot, ids, classes, dtype=logits.dtype)
        return against(targets.by_layout(labels, one_hot, lambda: soft)), valid
    with_ids = functools.partial(cross_entropy_with_ids, logits, ids, live, smoothing)
    return targets.by_layout(labels, with_ids, lambda: against(soft)), valid


def _custom_loss(function: Callable[..., Any], labels: tf.Tensor, logits: tf.Tensor) -> Checked:
    valid = tf.constant(True)
    if labels.shape.as_list()[1] in (1, None):
        width = tf.shape(labels)[1]
        expected = "ids, or vectors whose width is known while tracing, for a softmax_loss_function"
        labels = checks.require(labels, tf.equal(width, 1), "y_true", expected, width)[:, 0]
        if not labels.dtype.is_integer:  # A sampled loss has more classes than its logits show.
            labels, valid = targets.class_ids(labels, tf.int32.max, "y_true")
    else:
        labels = tf.cast(labels, logits.dtype)
    steps = function(labels=labels, logits=logits)
    return as_floats(steps, "softmax_loss_function", logits.dtype), valid


def _by_step(tensor: tf.Tensor) -> tf.Tensor:
    """[B, T, N] as [B * T, N]."""
    shape = tf.shape(tensor)
    return tf.reshape(tensor, [shape[0] * shape[1], tensor.shape.as_list()[2] or shape[2]])


def _is_scalar(weights: Any) -> bool:
    if weights is None or any_ragged(weights):
        return False
    return as_tensor(weights, "sample_weight").shape.ndims == 0


def _read_flags(flags: Dict[str, Any]) -> Tuple[List[int], bool]:
    """The axes that the four flags reduce, and whether they divide by the weights' sum."""
    average_time, average_batch, sum_time, sum_batch = (flags[name] for name in FLAGS)
    if (average_time or average_batch) and (sum_time or sum_batch):
        given = " and ".join(f"`{name}`" for name in FLAGS if flags[name])
        raise ValueError(
            f"{given} cannot be True together because of ambiguous order. "
            "Set either the average_across_* flags or the sum_over_* flags to False."
        )
    axes = [0] * (average_batch or sum_batch) + [1] * (average_time or sum_time)
    return axes, average_time or average_batch
