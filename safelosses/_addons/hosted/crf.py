"""`tfa.layers.CRF`, and `tfa.text.CRFModelWrapper`, which trains one."""

from typing import Any, ClassVar, Dict, List, Optional, Tuple

import tensorflow as tf

from safelosses._compat.addons import scaled_loss
from safelosses._compat.hosts import is_keras_3
from safelosses._compat.layer import checkpoint_as, with_mask
from safelosses._compat.loss import keras_mask, replica_count
from safelosses._compat.ops import where, without_autograph
from safelosses._compat.reading.lost_masks import LostMask, lost_by_model
from safelosses._compat.reading.mask_ways import Way
from safelosses._core import arguments, checks
from safelosses._core.masks import restored, verdict
from safelosses._core.tensors import as_numbers
from safelosses._crf.chain import LiveFirst, first_and_last, read_mask
from safelosses._crf.functions import crf_decode, crf_log_likelihood
from safelosses._crf.layer import CRFBase

_Model: Any = object  # The host's `Model` comes next in each object's method order.

# A value of `return_crf_internal`. Our step copes with any padding; a program's own may not.
_FOR_OUR_STEP = "with any padding"


class CRF(CRFBase):
    """A linear-chain CRF on features [B, T, D], padded on the right.

    The arguments are those of `safelosses.CRF`. It returns the best tags [B, T], the tags' scores
    [B, T, K], the lengths [B] and the transitions [K, K]: the last three are what
    `crf_log_likelihood` needs.
    """

    @property
    def _restores_masks(self) -> bool:
        """On Keras 2 it takes the mask that Addons got, so that a program steps as it did."""
        return is_keras_3(self._keras)

    def _add_weights_before_build(self) -> None:
        self._add_chain_weights()
        if self.use_kernel:
            self._dense_layer = self._keras.layers.Dense(self.units, dtype=self.dtype)

    def build(self, input_shape: Any) -> None:
        shape = tf.TensorShape(input_shape)
        if shape.ndims != 3 or not (self.use_kernel or shape.as_list()[2] in (None, self.units)):
            expected = f"[B, T, {'D' if self.use_kernel else self.units}]"
            raise ValueError(arguments.invalid("inputs", expected, f"shape {shape}"))
        if self.use_kernel:
            self._build_projection(input_shape)
        self.built = True

    def _build_projection(self, input_shape: Any) -> None:
        """Tracks it under each name that a checkpoint may use, or loading would skip it."""
        dense = self._dense_layer
        with tf.name_scope(dense.name):  # Keras 2 would open it on the first call.
            dense.build(input_shape)
        checkpoint_as(dense, "kernel", dense.kernel)  # Keras 3 has "_kernel".
        for name in ("kernel", "bias"):  # Where `safelosses.CRF` holds them.
            checkpoint_as(self, name, getattr(dense, name))

    def call(self, inputs: Any, mask: Any = None, any_padding: bool = False) -> List[tf.Tensor]:
        """With `any_padding`, the lengths count the live steps wherever those lie."""
        potentials = self._dense_layer(inputs) if self.use_kernel else tf.cast(inputs, self.dtype)
        mask = self._mask_in_static_graph(inputs, mask)
        live = _read_mask(mask, potentials)
        if self.use_boundary:
            potentials = self.add_boundary_energy(
                potentials, live, self.left_boundary, self.right_boundary
            )
        lengths = self.mask_to_sequence_length(live)
        if mask is None:
            tags, _ = self.get_viterbi_decoding(potentials, lengths)
        else:
            tags = self._tags_in_place(potentials, live, lengths)
            lengths = lengths if any_padding else _require_right_padding(lengths, live)
        return [tags, potentials, lengths, tf.cast(tf.identity(self.chain_kernel), self.dtype)]

    @without_autograph
    def _tags_in_place(self, potentials: tf.Tensor, live: tf.Tensor, lengths: Any) -> tf.Tensor:
        order = LiveFirst(live)
        tags = order.undo(self.get_viterbi_decoding(order.apply(potentials), lengths)[0])
        tags.set_shape(potentials.shape[:2])
        return tags

    @without_autograph
    def add_boundary_energy(self, potentials: Any, mask: Any, start: Any, end: Any) -> tf.Tensor:
        """The scores, plus `start` [K] at each sequence's first step and `end` at its last."""
        for at_step, scores in zip(first_and_last(_read_mask(mask, potentials)), (start, end)):
            potentials += tf.cast(at_step, potentials.dtype) * tf.cast(scores, potentials.dtype)
        return potentials

    def mask_to_sequence_length(self, mask: Any) -> tf.Tensor:
        """The number of live steps, as int64 [B]."""
        return tf.math.count_nonzero(mask, 1)

    def get_viterbi_decoding(self, potentials: Any, sequence_length: Any) -> Tuple[Any, Any]:
        """`crf_decode` with this layer's transitions."""
        return crf_decode(potentials, self.chain_kernel, sequence_length)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Only the tags keep the mask."""
        return None if mask is None else [mask, None, None, None]

    def compute_output_shape(self, input_shape: Any) -> List[Any]:
        batch, steps, tags = input_shape[0], input_shape[1], self.units
        shapes = [(batch, steps), (batch, steps, tags), (batch,), (tags, tags)]
        return [self._as_host_shape(shape) for shape in shapes]

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> List[Any]:
        """Keras 3 asks this, and would otherwise give all four outputs one type."""
        types = ["int32", self.dtype, "int64", self.dtype]
        return list(map(self._keras.KerasTensor, self.compute_output_shape(inputs.shape), types))


_read_mask = without_autograph(read_mask)


@without_autograph
def _require_right_padding(lengths: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """`lengths`, if all padding is on the right. Else -1 under XLA, which makes a loss NaN."""
    on_the_right = tf.reduce_all(live[:, :-1] | ~live[:, 1:])
    expected = "padding on the right only"
    received = (
        'left padding or a gap. Pass `padding="post"` to `pad_sequences`, or use '
        "`CRFModelWrapper` or `safelosses.CRF`, which take any mask"
    )
    if tf.executing_eagerly() and not on_the_right:
        # The type that Addons raised.
        raise NotImplementedError(arguments.invalid("mask", expected, received))
    valid = checks.asserted(on_the_right, "mask", expected, received)
    return where(valid, lengths, -tf.ones_like(lengths))


class CRFModelWrapper(_Model):
    """A model that tags with a CRF on the features [B, T, D] of `base_model`.

    The other arguments go to that layer. Compile it with no loss. It returns tags [B, T].
    """

    _layer_class: ClassVar[Any]
    _accuracy_class: ClassVar[Any]

    def __init__(
        self,
        base_model: Any,
        units: int,
        chain_initializer: Any = "orthogonal",
        use_boundary: bool = True,
        boundary_initializer: Any = "zeros",
        use_kernel: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.crf_layer = self._layer_class(
            units, chain_initializer, use_boundary, boundary_initializer, use_kernel, **kwargs
        )
        self.base_model = base_model
        self._means = _RunningMeans(self._keras, "loss", "crf_loss")

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Keras would read "accuracy" on tags [B, T] as that of scores for T classes."""

        def for_tags(given: Any) -> Any:
            is_accuracy = isinstance(given, str) and given.lower() in ("accuracy", "acc")
            return self._accuracy_class(name=given) if is_accuracy else given

        args, kwargs = tf.nest.map_structure(for_tags, (args, kwargs))
        super().compile(*args, **kwargs)

    def compile_from_config(self, config: Dict[str, Any]) -> None:
        """Keras would skip this for a model that overrides `compile`, as this class does."""
        if type(self).compile is not CRFModelWrapper.compile:
            super().compile_from_config(config)
            return
        ours = {"TagAccuracy": self._accuracy_class}
        self.compile(**self._keras.saving.deserialize_keras_object(config, ours))
        if self.built and hasattr(self.optimizer, "build"):
            self.optimizer.build(self.trainable_variables)

    def call(
        self, inputs: Any, training: Any = None, mask: Any = None, return_crf_internal: Any = False
    ) -> Any:
        masking = {} if mask is None else {"mask": mask}
        features = self.base_model(inputs, training=training, **masking)
        features = self._with_lost_mask(inputs, features)
        any_padding = not return_crf_internal or return_crf_internal == _FOR_OUR_STEP
        tags, potentials, lengths, transitions = self.crf_layer(features, any_padding=any_padding)
        return ((potentials, lengths, transitions), tags) if return_crf_internal else tags

    def _lost_mask(self, inputs: Any, features: Any) -> Optional[LostMask]:
        if not self.crf_layer._restores_masks:
            return None
        return lost_by_model(self.base_model, inputs, features, 0, keras_mask(features) is not None)

    @without_autograph
    def _with_lost_mask(self, inputs: Any, features: Any) -> Any:
        """`features`, with the mask that a layer of `base_model` dropped, if that is certain."""
        mask = keras_mask(features)
        found = restored(self._lost_mask(inputs, features), features, mask, Way.DROPPED)
        return features if found is mask else with_mask(features, found)

    @without_autograph
    def _without_padding(self, x: Any, y: Any, potentials: tf.Tensor) -> tf.Tensor:
        """`potentials`, which came with no mask. It raises if the batch shows that one was lost."""
        lost = self._lost_mask(x, potentials)
        if lost is None:
            return potentials
        evident = verdict(lost, potentials, y, restores=None).evident
        expected = "a model that passes on its mask, or a functional or `Sequential` one"
        received = f"one in which {lost.culprit} drops it, so the CRF would train on padding"
        valid = checks.asserted(~tf.reduce_any(evident), "base_model", expected, received)
        return checks.nan_unless(valid, potentials)

    def unpack_training_data(self, data: Any) -> Tuple[Any, Any, Any]:
        """The inputs, the tags, and the weights [B] or None."""
        return self._keras.utils.unpack_x_y_sample_weight(data)

    def compute_crf_loss(
        self, potentials: Any, sequence_length: Any, kernel: Any, y: Any, sample_weight: Any = None
    ) -> tf.Tensor:
        """The mean of the weighted negative log-likelihoods."""
        losses = -crf_log_likelihood(potentials, y, sequence_length, kernel)[0]
        if sample_weight is not None:  # A column would spread over all the sequences.
            losses *= tf.reshape(tf.cast(sample_weight, losses.dtype), [-1])
        return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.cast(tf.size(losses), losses.dtype))

    def train_step(self, data: Any) -> Dict[str, Any]:
        with tf.GradientTape() as tape:
            loss, logs = self._share_and_logs(data, training=True)
            loss = scaled_loss(self._keras, self.optimizer, loss)
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return logs

    def test_step(self, data: Any) -> Dict[str, Any]:
        return self._share_and_logs(data, training=False)[1]

    def get_metrics_result(self) -> Dict[str, Any]:
        """Keras reports this after the last batch, but only if it has each name in the logs."""
        results = super().get_metrics_result()
        if tf.executing_eagerly() and self._means.has_sequences():  # Not in a subclass's step.
            results.update({name: float(mean) for name, mean in self._means.results().items()})
        return results

    def reset_metrics(self) -> None:
        super().reset_metrics()
        self._means.reset()

    def _share_and_logs(self, data: Any, training: bool) -> Tuple[tf.Tensor, Dict[str, Any]]:
        """This replica's part of the batch's loss, and the logs of all batches so far."""
        x, y, sample_weight = self.unpack_training_data(data)
        wanted = _FOR_OUR_STEP if type(self).call is CRFModelWrapper.call else True
        (potentials, lengths, transitions), tags, *_ = self(
            x, training=training, return_crf_internal=wanted
        )
        mask, gold = keras_mask(tags), y
        if mask is None:
            potentials = self._without_padding(x, y, potentials)
        else:
            potentials, gold = _live_first(mask, potentials, y)
        crf_loss = self.compute_crf_loss(potentials, lengths, transitions, gold, sample_weight)
        loss = crf_loss + tf.cast(tf.reduce_sum(self.losses), crf_loss.dtype)
        fraction = self._means.add(tf.size(lengths), loss=loss, crf_loss=crf_loss)
        logs = {**self._scores(x, y, tags, sample_weight), **self._means.results()}
        return loss * tf.cast(fraction, loss.dtype), logs

    def _scores(self, x: Any, y: Any, tags: tf.Tensor, sample_weight: Any) -> Dict[str, Any]:
        """Updates the compiled metrics, and returns their results."""
        if sample_weight is not None:  # One for each step, as the mask has.
            column = tf.reshape(tf.cast(sample_weight, tf.float32), [-1, 1])
            sample_weight = column * tf.ones_like(tags, tf.float32)
            if any(tf.nest.flatten(getattr(self.compiled_metrics, "_weighted_metrics", None))):
                # Beside a mask, Keras 2 would cast the weights to the type of the tags.
                tags = with_mask(tf.cast(tags, tf.float32), keras_mask(tags))
        if hasattr(self, "compute_metrics"):  # From TF 2.8.
            return self.compute_metrics(x, y, tags, sample_weight)
        self.compiled_metrics.update_state(y, tags, sample_weight)
        return {metric.name: metric.result() for metric in self.metrics}

    def get_config(self) -> Dict[str, Any]:
        return {"base_model": self.base_model.get_config(), **self.crf_layer.get_config()}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "CRFModelWrapper":
        keras, settings = cls._keras, dict(config)
        base = settings.pop("base_model")
        if "input_layers" in base:
            return cls(base_model=keras.Model.from_config(base), **settings)
        shape = base["layers"][0]["config"].get("batch_shape")
        stack = keras.Sequential.from_config(base)
        if shape and not stack.built:  # Keras 3.16 leaves it unbuilt.
            stack.build(tuple(shape))
        return cls(base_model=stack, **settings)


class _RunningMeans:
    """Means over all sequences since the last reset.

    Keras does not look inside this object, so the model's weights and files stay those of Addons.
    """

    def __init__(self, keras: Any, *names: str) -> None:
        self._means = {name: keras.metrics.Mean(name=name, dtype="float32") for name in names}

    def add(self, count: tf.Tensor, **values: tf.Tensor) -> tf.Tensor:
        """Adds a replica's means over `count` sequences, and returns its fraction of the batch."""
        own = tf.cast(count, tf.float32)
        sums = own * tf.stack([1.0, *(tf.cast(value, tf.float32) for value in values.values())])
        sums = tf.stop_gradient(sums)
        if replica_count() > 1:  # Keras takes the log of one replica, so each holds the total.
            sums = tf.distribute.get_replica_context().all_reduce("SUM", sums)
        everyone, *totals = tf.unstack(sums, 1 + len(values))
        for name, total in zip(values, totals):
            self._means[name].update_state(tf.math.divide_no_nan(total, everyone), everyone)
        return tf.math.divide_no_nan(own, everyone)

    def has_sequences(self) -> bool:
        return any(mean.count.numpy() for mean in self._means.values())

    def results(self) -> Dict[str, tf.Tensor]:
        return {name: mean.result() for name, mean in self._means.items()}

    def reset(self) -> None:
        for mean in self._means.values():
            (getattr(mean, "reset_state", None) or mean.reset_states)()  # Renamed in TF 2.5.


def _live_first(mask: tf.Tensor, potentials: tf.Tensor, y: Any) -> Tuple[tf.Tensor, tf.Tensor]:
    """Both with all padding on the right, which is what lengths can describe."""
    order, y = LiveFirst(tf.cast(mask, tf.bool)), as_numbers(y, "y")
    y = checks.require_leading_axes(y, potentials, 2, "y", "tags [B, T]")
    return order.apply(potentials), order.apply(y)
