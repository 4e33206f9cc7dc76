"""What chunks would change is an error that says why, and healthy layers meet none."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.chunks import assert_as_under_one_tape, in_mode, step_of
from tests.support.running import assert_close, rejects

X = np.random.RandomState(0).normal(size=(8, 4)).astype(np.float32)
both = pytest.mark.parametrize("mode", ["eager", "unknown batch"])


def custom(keras, call):
    class Custom(keras.Layer):
        def __init__(self):
            super().__init__()
            self.count = self.add_weight(
                shape=[], initializer="zeros", trainable=False, name="count"
            )
            self.raw = tf.Variable(1.0, trainable=False)
            self.seeds = keras.random.SeedGenerator(0)
            self.generator = tf.random.Generator.from_seed(0)

        def call(self, x, training=False):
            return call(self, x, training)

    return Custom()


def train(layer, mode, x=X):
    x = tf.nest.map_structure(tf.constant, x)
    return in_mode(mode, step_of(safelosses.Chunked(layer, 3), layer), x)(x)


FAULTS = {
    "update": (lambda self, x, _: (self.count.assign_add(1.0), x)[1], "updates .*count"),
    "add_loss": (lambda self, x, _: self.add_loss(tf.reduce_sum(x)) or x, "`add_loss`"),
    "tf.random": (lambda self, x, _: tf.nn.dropout(x, 0.5), "`tf.random`.*SeedGenerator"),
    "generator": (lambda self, x, _: x * self.generator.normal([4]), "`tf.random`"),
    "in a loop": (
        lambda self, x, _: tf.map_fn(lambda row: tf.nn.dropout(row, 0.5), x),
        "`tf.random`",
    ),
    "list": (lambda self, x, _: [x, x], "a single tensor, but got a list of 2"),
    "dict": (lambda self, x, _: {"a": x, "b": x}, "a single tensor, but got a dict of 2"),
    "mean": (lambda self, x, _: x - tf.reduce_mean(x, 0), "treats each sample alone"),
    "largest": (lambda self, x, _: x / tf.reduce_max(x, 0), "treats each sample alone"),
    "mean in training": (
        lambda self, x, training: x - training * tf.reduce_mean(x, 0),
        "treats each sample alone",
    ),
    "scalar": (lambda self, x, _: tf.reduce_sum(x), "an entry for each sample"),
    "two rows each": (lambda self, x, _: tf.concat([x, x], 0), "an entry for each sample"),
}


@both
@pytest.mark.parametrize("fault", FAULTS)
def test_a_layer_that_cannot_be_repeated(keras, fault, mode):
    call, words = FAULTS[fault]
    tf.random.set_seed(0)
    layer = custom(keras, call)
    layer.build(X.shape)
    with rejects(words):
        train(layer, mode)
    assert layer.count.numpy() == 0


@both
def test_keras_random_without_a_seed(keras, mode):
    with rejects("`keras.random` does without a seed"):
        train(custom(keras, lambda self, x, _: keras.random.dropout(x, 0.5)), mode)


@both
def test_a_tf_variable_that_is_updated(keras, mode):
    with rejects("`tf.Variable`" if mode != "eager" else "a weight has changed"):
        train(custom(keras, lambda self, x, _: x * self.raw.assign_add(1.0)), mode)


@pytest.mark.parametrize("mode", ["eager", "unknown batch", "xla"])
def test_a_weight_that_changes_before_the_gradient_is_taken(keras, mode):
    layer = keras.layers.Dense(2)
    layer.build(X.shape)
    chunked, x = safelosses.Chunked(layer, 3), tf.constant(X)

    def step(x):
        with tf.GradientTape() as tape:
            output = chunked(x)
        layer.kernel.assign_add(tf.ones([4, 2]))
        return tape.gradient(output, layer.kernel.value)

    if mode == "xla":
        assert np.isnan(in_mode(mode, step, x)(x)).all()
    else:
        with rejects("a weight has changed" if mode == "eager" else "must be left unchanged"):
            in_mode(mode, step, x)(x)


@both
def test_a_loss_sees_a_learned_temperature_inside(keras, mode):
    layer = keras.Sequential([keras.Input([4]), safelosses.LearnedTemperature()])
    chunked, x, y = safelosses.Chunked(layer, 3), tf.constant(X), np.arange(8) % 2

    def loss(temperature):
        return in_mode(mode, lambda x: safelosses.SupConLoss(temperature)(y, chunked(x)), x)(x)

    assert_close(loss(None), safelosses.SupConLoss(None)(y, layer(x)))
    with rejects("`temperature` must be None after `LearnedTemperature`"):
        loss(0.1)


@both
def test_batch_normalization_is_refused_only_while_it_trains(keras, mode):
    layer = keras.Sequential([keras.Input([4]), keras.layers.BatchNormalization()])
    with rejects("updates .*moving_mean.*freeze it"):
        train(layer, mode)
    assert_close(safelosses.Chunked(layer, 3)(X), X / np.sqrt(1.001))
    layer.trainable = False
    assert_as_under_one_tape(layer, [X], mode)


def test_an_activity_regularizer(keras):
    with rejects("activity regularizer"):
        train(keras.layers.Dense(2, activity_regularizer="l2"), "eager")


def test_mixing_is_seen_through_token_ids_and_dropout_and_under_xla(keras):
    layers = keras.layers
    centre = layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))
    model = keras.Sequential([layers.Embedding(11, 4), layers.Dropout(0.1), centre])
    model.build((None, 2))
    with rejects("treats each sample alone"):
        train(model, "xla", np.arange(8).reshape(4, 2))


def test_several_outputs_are_refused_as_the_model_is_made(keras):
    x = keras.Input([4])
    with rejects("a single tensor, but got a list of 2"):
        safelosses.Chunked(keras.Model(x, [x + 1, x + 2]))(keras.Input([4]))


def sorted_by_size(layer, x, training):
    """Where a sample stands, and so which dropout it gets, depends on the others."""
    order = tf.argsort(tf.reduce_sum(x, 1))
    noise = tf.random.stateless_uniform(tf.shape(x), tf.cast(layer.seeds.next(), tf.int32))
    rows = tf.gather(x, order) * (noise if training else 1.0)
    return tf.gather(rows, tf.argsort(order))


def only_real_data(layer, x, training):
    tf.debugging.assert_greater(tf.reduce_max(tf.abs(x)), 1.0)
    return x


HEALTHY = {
    "sorted": sorted_by_size,
    "sorted the other way": lambda self, x, training: sorted_by_size(self, -x, training),
    "refuses made-up samples": only_real_data,
    "NaN for made-up samples": lambda self, x, _: tf.sqrt(tf.reduce_max(x * x, 1) - 1),
    "softmax less the batch's maximum": lambda self, x, _: tf.nn.softmax(x - tf.reduce_max(x)),
    "zeros": lambda self, x, _: 0 * x,
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_layer_that_only_seems_to_mix(keras, name):
    assert_as_under_one_tape(custom(keras, HEALTHY[name]), [10 * X], "eager")


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_keras_own_layers_meet_no_error(keras, policy):
    layers, images = keras.layers, np.random.RandomState(0).uniform(size=(4, 6, 6, 2))
    on_images = [
        (layers.Conv2D, 3, 3),
        (layers.GroupNormalization, 1),
        (layers.LayerNormalization,),
        (layers.SpatialDropout2D, 0.3),
        (layers.GaussianNoise, 0.3),
        (layers.GaussianDropout, 0.3),
        (layers.RandomFlip,),
        (layers.UnitNormalization,),
    ]
    cases = [(kind(*arguments, dtype=policy), images) for kind, *arguments in on_images]
    recurrent = layers.GRU(3, dropout=0.3, recurrent_dropout=0.3, dtype=policy)
    for layer, x in [*cases, (layers.Bidirectional(recurrent, dtype=policy), images[:, 0])]:
        for mode in ("eager", "unknown batch"):
            tolerance = 1e-4 if policy == "float32" else 0.1
            assert_as_under_one_tape(layer, [x.astype(np.float32)], mode, tolerance=tolerance)


@both
def test_inputs_of_different_lengths(keras, mode):
    with rejects("`inputs` must be dense tensors with the same number of samples"):
        train(custom(keras, lambda self, x, _: x[0]), mode, [X[:6], X])


def test_bad_arguments(keras):
    dense = keras.layers.Dense(2)
    with pytest.raises(TypeError, match="`layer` must be a Keras layer or model, but got 'dense'"):
        safelosses.Chunked("dense")
    with pytest.raises(ValueError, match="`chunk_size` must be a whole number of at least 1"):
        safelosses.Chunked(dense, 0)
    with pytest.raises(TypeError, match=r"`chunk_size` must be a whole number .* but got 2\.5"):
        safelosses.Chunked(dense, 2.5)
    with pytest.raises(TypeError, match=r"`inputs` must be dense .* but got a SparseTensor"):
        safelosses.Chunked(dense)(tf.sparse.from_dense(X))
    with pytest.raises(ValueError, match="`mask` must be a mask or None for each of the 2 inputs"):
        safelosses.Chunked(keras.layers.Add())([X, X], mask=X[:, 0] > 0)


def test_keras_2_is_refused(host):
    layer = host.keras.layers.Dense(2)
    if host.keras_3:
        assert safelosses.Chunked(layer).layer is layer
    else:
        with pytest.raises(TypeError, match="a layer of Keras 3, but got one of Keras 2"):
            safelosses.Chunked(layer)
