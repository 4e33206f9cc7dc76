"""`Chunked` in models: `fit`, replicas, masks and saved files."""

import json

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.chunks import assert_all_close
from tests.support.running import assert_close
from tests.support.scripts import ROOT

RANDOM = np.random.RandomState(0)
PAIRS = [RANDOM.normal(size=(9, 4)).astype(np.float32) for _ in range(2)]
TOKENS = RANDOM.randint(1, 11, (8, 5)) * (np.arange(5) < RANDOM.randint(1, 6, (8, 1)))


def plain(layer):
    return layer


def chunked(layer):
    return safelosses.Chunked(layer, 3)


def towers(keras, wrappers, **options):
    """Two towers that share an encoder, which reaches `Chunked` compiled."""
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense(3, "tanh", kernel_regularizer="l2")
    encoder = keras.Sequential([keras.Input([4]), dense])
    if chunked in wrappers:
        encoder.compile()
    inputs = [keras.Input([4]), keras.Input([4])]
    members = [wrap(encoder)(x) for wrap, x in zip(wrappers, inputs)]
    model = keras.Model(inputs, keras.ops.stack(members, axis=1))
    model.compile(keras.optimizers.SGD(0.1), safelosses.InfoNCELoss(0.5), **options)
    return model


def fitted(model):
    """The logged loss and the weights. The last batch has one sample."""
    history = model.fit(PAIRS, np.zeros(9), batch_size=8, shuffle=False, verbose=0).history
    assert list(history) == ["loss"] and history["loss"][0] > 0.1
    return [np.float32(history["loss"]), *model.get_weights()]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"jit_compile": True}, {"run_eagerly": True}], ids=str)
def test_fit_steps_and_logs_as_without_it(keras, options):
    expected = fitted(towers(keras, [plain, plain], run_eagerly=True))
    assert_all_close(fitted(towers(keras, [chunked, chunked], **options)), expected)


@pytest.mark.slow
def test_two_replicas_step_as_one_device_even_with_an_empty_share(keras, keras_3):
    keras_3.needs("cross_replica")
    expected = fitted(towers(keras, [plain, plain]))
    with keras_3.two_replicas().scope():
        model = towers(keras, [chunked, chunked])
    assert_all_close(fitted(model)[1:], expected[1:])


@pytest.mark.slow
def test_each_replica_repeats_its_own_dropout(keras, keras_3):
    keras_3.needs("replicas")
    strategy = keras_3.two_replicas()
    with strategy.scope():
        layer = chunked(keras.layers.Dropout(0.5))

    def step():
        x = tf.ones([8 * tf.distribute.get_replica_context().replica_id_in_sync_group, 4])
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = layer(x, training=True)
        return output, tape.gradient(output, x)

    run = tf.function(lambda: strategy.experimental_local_results(strategy.run(step)))
    (empty, (first, gradient)), (_, (second, _)) = run(), run()
    assert empty[0].shape == (0, 4) and np.any(first != second)
    assert_close(gradient, first)


def test_a_mask_reaches_the_next_layer_and_the_loss(keras):
    def loss(wrap):
        keras.utils.set_random_seed(0)
        tokens, layers = keras.Input([5], dtype="int32"), keras.layers
        table = keras.Sequential([layers.Embedding(11, 4, mask_zero=True), layers.Dense(4)])
        steps = wrap(layers.Dense(11))(wrap(table)(tokens))
        model = keras.Model(tokens, [steps, wrap(layers.GlobalAveragePooling1D())(steps)])
        model.compile("sgd", [safelosses.SequenceLoss(), "mse"], run_eagerly=True)
        return model.test_on_batch(TOKENS, [TOKENS, np.ones((8, 11))])

    assert_close(loss(chunked), loss(plain))


def test_a_mask_that_is_lost_inside_is_found_as_without_it(keras):
    """The recurrent layers of Keras 3.16 drop it."""

    def loss(wrap):
        keras.utils.set_random_seed(0)
        layers = keras.layers
        steps = [
            layers.Embedding(11, 4, mask_zero=True),
            layers.SimpleRNN(11, return_sequences=True),
        ]
        tokens = keras.Input([5], dtype="int32")
        model = keras.Model(tokens, wrap(keras.Sequential(steps))(tokens))
        model.compile("sgd", safelosses.SequenceLoss(), run_eagerly=True)
        return model.test_on_batch(TOKENS, TOKENS)

    assert_close(loss(chunked), loss(plain))


def test_a_subclassed_model_builds_it(keras):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = chunked(keras.layers.Dense(2))

        def build(self, shape):
            self.encoder.build(shape)

    model = Model()
    model.build((None, 4))
    assert [tuple(weight.shape) for weight in model.weights] == [(4, 2), (2,)]
    assert model.encoder.compute_output_shape((None, 4)) == (None, 2)


@pytest.mark.parametrize("wrappers", [(chunked, chunked), (plain, chunked), (chunked, plain)])
def test_towers_share_their_encoder_after_loading(keras, wrappers, tmp_path):
    model = towers(keras, wrappers)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == 2
    assert_close(loaded(PAIRS), model(PAIRS))


def test_the_config_is_json(keras):
    layer = safelosses.Chunked(keras.layers.Dense(2), 5, name="tower")
    again = safelosses.Chunked.from_config(json.loads(json.dumps(layer.get_config())))
    assert (again.name, again.chunk_size, again.layer.units) == ("tower", 5, 2)


@pytest.mark.slow
def test_an_exported_model_serves_any_batch(keras, tmp_path):
    model = keras.Sequential([keras.Input([4]), chunked(keras.layers.Dense(2))])
    model.export(str(tmp_path))
    kernel, bias = model.get_weights()
    served = tf.saved_model.load(str(tmp_path))
    assert_close(served.serve(PAIRS[0]), PAIRS[0] @ kernel + bias)


def test_a_file_of_format_1_opens_whole(keras):
    """Two wrappers, of chunks of 2 and 3, around one `Dense` whose kernel counts from 0."""
    model = keras.models.load_model(ROOT / "tests/fixtures/chunked-model-format-1.keras")
    first, second = (layer for layer in model.layers if isinstance(layer, safelosses.Chunked))
    assert (first.chunk_size, second.chunk_size) == (2, 3) and first.layer is second.layer
    assert_close(model(PAIRS), np.stack(PAIRS, 1) @ np.arange(8).reshape(4, 2))
