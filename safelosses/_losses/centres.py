"""The losses on the cosines between each sample and the centres of the classes, and their layer."""

from typing import Any, Callable, ClassVar, Dict, Tuple

import tensorflow as tf

from safelosses._compat.layer import HostLayer, register_layer
from safelosses._compat.ops import where, without_autograph
from safelosses._core import arguments, checks, targets
from safelosses._core import config as configs
from safelosses._core.base import SafeLoss, Weights
from safelosses._core.pointwise import PointwiseLoss, Samples, live_samples
from safelosses._core.public import function_of
from safelosses._core.settings import Number
from safelosses._core.softmax import log_sum_exp, not_a_softmax
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_numbers, as_prediction
from safelosses._core.terms import DEFAULT, Terms, broadcast_weights, weighted_terms
from safelosses._pairs.spaces import directions, safe_sqrt

_ROUNDING = 0.01  # How far past 1 a cosine may stray, as it can in bfloat16.


@register_layer
class CosineHead(HostLayer):
    """The last layer for `ArcFaceLoss`, `CosFaceLoss` and `ProxyAnchorLoss`.

    It takes embeddings [B, D], and gives their cosines [B, classes] with a learned centre for each
    class, the weight `centres` [classes, D]. The highest is the predicted class, so
    `metrics=["accuracy"]` works. (With ids before TensorFlow 2.2, name
    "sparse_categorical_accuracy".)

    Args:
        classes: how many there are.
        keras: the Keras package that builds the model, if that is not `tf.keras`.
        **kwargs: those of any layer. `dtype` defaults to Keras's `floatx`, whatever the policy.

    Examples:
        >>> head = safelosses.CosineHead(2)
        >>> head.build((None, 2))
        >>> head.set_weights([np.eye(2)])
        >>> head(tf.constant([[3.0, 4.0]])).numpy().tolist()
        [[0.6, 0.8]]
    """

    classes: int

    def __init__(self, classes: int, *, keras: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)  # `keras` has done its work: it chose this object's class.
        self.classes = arguments.count("classes", classes, low=2)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        shape = tf.TensorShape(input_shape)
        if (shape.ndims or 0) < 2 or shape.as_list()[-1] is None:
            raise ValueError(arguments.invalid("inputs", "[B, D] with D known", f"shape {shape}"))
        self.centres = self.add_weight(
            name="centres", shape=(self.classes, shape.as_list()[-1]), initializer="glorot_uniform"
        )
        self.built = True

    def call(self, inputs: Any) -> tf.Tensor:
        return _cosines(inputs, self.centres)

    def compute_output_shape(self, input_shape: Any) -> Tuple[Any, ...]:
        return self._as_host_shape((*tf.TensorShape(input_shape).as_list()[:-1], self.classes))

    def get_config(self) -> Dict[str, Any]:
        return {**super().get_config(), "classes": self.classes, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "CosineHead":
        return cls(**configs.read(config))


@without_autograph
def _cosines(inputs: Any, centres: Any) -> tf.Tensor:
    rows = directions(as_prediction(inputs, "inputs"))
    centres = directions(as_prediction(centres, "centres", rows.dtype))
    return tf.tensordot(rows, centres, [[rows.shape.ndims - 1], [1]])


def _read_cosines(y_pred: tf.Tensor, weights: Weights) -> Tuple[Any, ...]:
    """Cosines [B, ..., C], where samples are live [B, ..., 1], and whether those are cosines."""
    if y_pred.shape.ndims is None:
        y_pred = checks.require_rank(y_pred, 2, "y_pred", "cosines [B, C]")
    if y_pred.shape.ndims < 2:
        raise checks.shape_error("y_pred", "cosines [B, C]", y_pred)
    live = live_samples(weights, y_pred, y_pred)
    expected, bound = "cosines from -1 to 1, as `CosineHead` gives them", 1 + _ROUNDING
    cosines, in_range = checks.in_range(y_pred, -bound, bound, "y_pred", expected, live)
    return cosines, live, in_range & not_a_softmax(y_pred, "cosines")


def _by_sample(values: tf.Tensor) -> tf.Tensor:
    """[B, ..., C] as [N, C]."""
    shape = tf.shape(values)
    return tf.reshape(values, [tf.reduce_prod(shape[:-1]), shape[-1]])


class _MarginSoftmaxLoss(PointwiseLoss):
    """Cross-entropy of scaled cosines, once `with_margin` has lowered that of the own class."""

    with_margin: ClassVar[Callable[[tf.Tensor, tf.Tensor], tf.Tensor]]

    _expects, _measures, _looks_behind = "cosines", "cosine", ("Softmax",)

    @classmethod
    def _read(cls, y_true: Any, y_pred: Any, weights: Weights, **settings: Any) -> Samples:
        """Labels as ids [B, ..., 1], or as a share for each class."""
        cosines, live, valid = _read_cosines(y_pred, weights)
        labels = targets.as_vectors(
            as_numbers(y_true, "y_true"), cosines, "y_true", "class ids, or vectors,"
        )
        if checks.last_size(labels) == 1:
            ids, known = targets.as_class_ids(labels, cosines, live)
            return Samples(ids[..., None], cosines, weights, settings, known & valid)
        shares, _, known = targets.as_distributions(labels, cosines, live, allows_zeros=False)
        return Samples(shares, cosines, weights, settings, known & valid)

    @classmethod
    def per_sample(cls, labels: tf.Tensor, cosines: tf.Tensor, margin: Any, scale: Any) -> Any:
        flat = _by_sample(cosines)
        if labels.dtype.is_integer:
            ids = tf.reshape(labels, [-1, 1])
            places = tf.concat([tf.range(tf.size(ids))[:, None], ids], 1)
            own = scale * cls.with_margin(tf.gather_nd(flat, places), margin)
            of_others = log_sum_exp(scale * flat, tf.not_equal(ids, tf.range(tf.shape(flat)[1])))
            entropy = tf.nn.softplus(of_others - own)
        else:  # Mixed or smoothed labels mix the losses that each class would have.
            by_class = tf.nn.softplus(
                _of_others(scale * flat) - scale * cls.with_margin(flat, margin)
            )
            entropy = tf.reduce_sum(_by_sample(labels) * by_class, 1)
        return tf.reshape(entropy, tf.shape(cosines)[:-1])


def _of_others(logits: tf.Tensor) -> tf.Tensor:
    """[N, C]: for each class, the log of the summed exponentials of the other classes."""
    is_top = tf.one_hot(tf.argmax(logits, 1), tf.shape(logits)[1], True, False)
    peak = tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True))
    odds = tf.exp(logits - peak)
    # Taking the largest from the sum would leave only rounding, so that class gets its own sum.
    rest = tf.reduce_sum(odds, 1, keepdims=True) - zero_unless(odds, ~is_top)
    return where(is_top, log_sum_exp(logits, ~is_top)[:, None], tf.math.log(rest) + peak)


class ArcFaceLoss(_MarginSoftmaxLoss):
    """`ArcFaceLoss` is `arcface_loss` as a Keras loss.

    Examples:
        >>> model = tf.keras.Sequential([tf.keras.layers.Dense(8), safelosses.CosineHead(3)])
        >>> model.compile("adam", safelosses.ArcFaceLoss(), metrics=["accuracy"])
        >>> sorted(model.fit(np.eye(3), np.arange(3), verbose=0).history)
        ['accuracy', 'loss']
    """

    margin = Number(0.5, 0, 3.14)
    scale = Number(64.0, above=0)
    name = "arcface_loss"

    @staticmethod
    def with_margin(cosine: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        sine = safe_sqrt(tf.nn.relu((1 - cosine) * (1 + cosine)))
        turned = cosine * tf.cos(margin) - sine * tf.sin(margin)
        # Past an angle of pi, the cosine would rise again.
        return where(cosine >= -tf.cos(margin), turned, cosine - margin * tf.sin(margin))


@function_of(ArcFaceLoss)
def arcface_loss(y_true: Any, y_pred: Any, margin: Any = 0.5, scale: Any = 64.0) -> tf.Tensor:
    """The ArcFace loss, which adds a margin to the angle between a sample and its class's centre.

    It is the softmax cross-entropy of `scale` times the cosines, where that of the sample's own
    class, `s = cos(theta)`, becomes `cos(theta + margin)`; or, past an angle of `pi - margin`,
    `s - margin sin(margin)`. The gradient is finite at a cosine of 1 or -1.

    Paper: Deng, Guo, Xue and Zafeiriou, *ArcFace: Additive Angular Margin Loss for Deep Face
    Recognition* (2019).
    <https://arxiv.org/abs/1801.07698>

    Args:
        y_true: class ids [B] or [B, 1], or one-hot vectors [B, C]; or mixed or smoothed ones, which
            give that mix of each class's loss.
        y_pred: cosines [B, C], as `CosineHead` gives them. Values beyond -1 to 1 are an error.
        margin: in radians. The default is 28.6 degrees.
        scale: the inverse of a temperature.

    Returns:
        One value for each sample, [B].

    Examples:
        >>> safelosses.arcface_loss([0], [[1.0, 0.0]], scale=1.0).numpy().tolist()
        [0.3477]
    """
    return ArcFaceLoss(margin, scale)._as_function(y_true, y_pred)


class CosFaceLoss(_MarginSoftmaxLoss):
    """`CosFaceLoss` is `cosface_loss` as a Keras loss.

    Examples:
        >>> float(safelosses.CosFaceLoss(margin=0.5)([0], [[0.75, 0.25]]))
        0.6931
    """

    margin = Number(0.35)
    scale = Number(64.0, above=0)
    name = "cosface_loss"

    @staticmethod
    def with_margin(cosine: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
        return cosine - margin


@function_of(CosFaceLoss)
def cosface_loss(y_true: Any, y_pred: Any, margin: Any = 0.35, scale: Any = 64.0) -> tf.Tensor:
    """The CosFace loss, which takes a margin from the cosine of a sample and its class's centre.

    It is the softmax cross-entropy of `scale` times the cosines, where that of the sample's own
    class, s, becomes `s - margin`.

    Paper: Wang et al., *CosFace: Large Margin Cosine Loss for Deep Face Recognition* (2018).
    <https://arxiv.org/abs/1801.09414>

    Args:
        y_true: class ids [B] or [B, 1], or one-hot vectors [B, C]; or mixed or smoothed ones, which
            give that mix of each class's loss.
        y_pred: cosines [B, C], as `CosineHead` gives them. Values beyond -1 to 1 are an error.
        margin: by how much the own class's cosine should lead.
        scale: the inverse of a temperature.

    Returns:
        One value for each sample, [B].

    Examples:
        >>> safelosses.cosface_loss([0], [[1.0, 0.0]], scale=1.0).numpy().tolist()
        [0.4201]
    """
    return CosFaceLoss(margin, scale)._as_function(y_true, y_pred)


class ProxyAnchorLoss(SafeLoss):
    """`ProxyAnchorLoss` is `proxy_anchor_loss` as a Keras loss.

    It has no value for each sample, so every reduction gives the same scalar.

    Examples:
        >>> float(safelosses.ProxyAnchorLoss(margin=0.0, alpha=1.0)([0], [[0.0, 0.0]]))
        1.0397
    """

    margin = Number(0.1)
    alpha = Number(32.0, above=0)

    _expects, _measures, _looks_behind = "cosines", "cosine", ("Softmax",)
    _applied_reduction = DEFAULT

    @classmethod
    def _terms(cls, y_true: Any, y_pred: Any, weights: Weights, margin: Any, alpha: Any) -> Terms:
        """A sample counts `weights` times in each sum."""
        cosines, live, valid = _read_cosines(y_pred, weights)
        ids, known = targets.as_class_ids(y_true, cosines, live)
        counts = tf.reshape(broadcast_weights(1 if weights is None else weights, cosines, -1), [-1])
        live = tf.not_equal(counts, 0)
        log_counts = tf.math.log(where(live, counts, tf.ones_like(counts)))
        # The centres are the anchors, so each gets a row.
        cosines = tf.transpose(_by_sample(cosines))
        is_own = tf.equal(tf.range(tf.shape(cosines)[0])[:, None], tf.reshape(ids, [-1]))

        of_own = log_sum_exp(alpha * (margin - cosines) + log_counts, is_own & live)
        of_others = log_sum_exp(alpha * (margin + cosines) + log_counts, ~is_own & live)
        present = tf.reduce_sum(tf.cast(tf.reduce_any(is_own & live, 1), cosines.dtype))
        loss = tf.reduce_sum(tf.nn.softplus(of_own)) / tf.maximum(present, 1)
        return weighted_terms(loss + tf.reduce_mean(tf.nn.softplus(of_others)), None, known & valid)


@function_of(ProxyAnchorLoss)
def proxy_anchor_loss(y_true: Any, y_pred: Any, margin: Any = 0.1, alpha: Any = 32.0) -> tf.Tensor:
    """The proxy anchor loss, in which each class's centre draws its samples and repels the others.

        mean over the classes present of  log(1 + Σ over their samples of exp(-alpha (s - margin)))
        + mean over all classes of  log(1 + Σ over the other samples of exp(alpha (s + margin)))

    Here s is the cosine of a sample and a centre.

    Paper: Kim, Kim, Cho and Kwak, *Proxy Anchor Loss for Deep Metric Learning* (2020).
    <https://arxiv.org/abs/2003.13911>

    Args:
        y_true: class ids [B] or [B, 1], or one-hot vectors [B, C].
        y_pred: cosines [B, C], as `CosineHead` gives them. Values beyond -1 to 1 are an error.
        margin: a class's samples should lie above this cosine, and the others below its negative.
        alpha: the scale of the cosines.

    Returns:
        A scalar.

    Examples:
        >>> float(safelosses.proxy_anchor_loss([0], [[1.0, -1.0]]))
        0.0
    """
    return ProxyAnchorLoss(margin, alpha)._as_function(y_true, y_pred)
