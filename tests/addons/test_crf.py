"""The patch's CRF layer and wrapper, against the oracle that lists every path."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.patching.scenarios import numbers, with_fixed_weights
from tests.support import crf_oracle
from tests.support.companions import companions, custom_objects
from tests.support.running import assert_close, numeric_gradient, rejects, run, xla

pytestmark = pytest.mark.lengthy

# Padding on the left, as `pad_sequences` gives it, on the right, and in a gap.
WORDS = np.int32([[0, 0, 3, 1], [1, 2, 3, 4], [0, 0, 0, 2], [4, 4, 1, 0], [2, 0, 1, 3]])
TAGS, LIVE = (WORDS + 1) % 3, WORDS != 0
FEATURES = 3 * numbers(9, 5, 4, 2)
DECAY = 0.01


def thorough(case):
    return pytest.param(case, marks=pytest.mark.thorough)


def built_layer(host):
    host.needs("eager execution")
    layer = companions(host).CRF(3)
    layer(tf.constant(FEATURES))
    return with_fixed_weights(layer)


@pytest.mark.parametrize("drops_mask", [False, True])
def test_the_layer_tags_in_a_model(host, drops_mask):
    words = host.keras.Input((None,), dtype="int32")
    features = host.keras.layers.Embedding(5, 2, mask_zero=True)(words)
    features = dropping_the_mask(host)(features) if drops_mask else features
    model = with_fixed_weights(host.keras.Model(words, companions(host).CRF(3)(features)[:3]))
    table, *parameters = model.get_weights()
    samples = [1, 3]
    tags, _, lengths = model.predict(WORDS[samples], verbose=0)
    if drops_mask and not host.keras_3:  # Addons got no mask there, and so took any padding.
        _, best = crf_oracle.layer(parameters, table[WORDS], TAGS, LIVE | True)
        assert_close(model.predict(WORDS, verbose=0)[0], best)
        assert lengths.tolist() == [4, 4]
        return
    _, best = crf_oracle.layer(parameters, table[WORDS], TAGS, LIVE)
    assert_close(tags, np.maximum(best[samples], 0))
    assert lengths.tolist() == [4, 3]
    with rejects('padding on the right only.*Pass `padding=.?"post.?"`'):
        model.predict(WORDS, verbose=0)


@pytest.mark.thorough
def test_under_xla_left_padding_gives_the_right_tags_and_no_likelihood(host):
    layer = built_layer(host)

    def step(mask):
        with tf.GradientTape() as tape:
            tags, scores, lengths, moves = layer(tf.constant(FEATURES), mask=mask)
            likelihood, _ = safelosses.crf_log_likelihood(scores, TAGS, lengths, moves)
        return tags, likelihood, tape.gradient(likelihood, layer.trainable_weights)

    tags, likelihood, gradients = run(xla(step), tf.constant(LIVE))
    _, best = crf_oracle.layer(layer.get_weights(), FEATURES, TAGS, LIVE)
    assert_close(tags, np.maximum(best, 0))
    assert np.isnan(likelihood).all()
    assert not any(map(np.any, gradients))


def dropping_the_mask(host):
    """A layer that changes nothing else."""
    return host.keras.layers.Lambda(lambda features: features + 0)


def wrapper(host, subclass=lambda base: base, drops_mask=False, **options):
    host.needs("train_step")
    host.needs("the patch's CRFModelWrapper")
    keras = host.keras
    words = keras.Input((None,), dtype="int32")
    decay = keras.regularizers.l2(DECAY)
    embedding = keras.layers.Embedding(5, 2, embeddings_regularizer=decay, mask_zero=True)
    features = dropping_the_mask(host)(embedding(words)) if drops_mask else embedding(words)
    base = with_fixed_weights(keras.Model(words, features))
    model = subclass(companions(host).CRFModelWrapper)(base, 3)
    model(tf.constant(WORDS[1:2]))
    with_fixed_weights(model.crf_layer)
    model.compile(host.sgd(1.0), **options)
    return model


def weights_of(model):
    return model.base_model.get_weights() + model.crf_layer.get_weights()


def oracle(table, *parameters, weights=1, live=LIVE):
    """The logs, and the tags."""
    losses, best = crf_oracle.layer(parameters, table[WORDS], TAGS, live)
    crf_loss = np.mean(losses * weights)
    return {"crf_loss": crf_loss, "loss": crf_loss + DECAY * np.sum(table**2)}, best


@pytest.mark.parametrize("drops_mask", [thorough(False), True])
def test_the_wrapper_evaluates_the_whole_set_with_any_padding(host, drops_mask):
    model = wrapper(host, drops_mask=drops_mask, metrics=["accuracy"], weighted_metrics=["acc"])
    weights = np.float32([1, 2, 0.5, 0, 3])
    live = LIVE | (drops_mask and not host.keras_3)  # On Keras 2, the mask that Addons got.
    expected, best = oracle(*weights_of(model), weights=weights, live=live)
    by_step = weights[:, None] * live
    expected["accuracy"] = np.mean((best == TAGS)[live])
    expected["acc"] = np.sum((best == TAGS) * by_step) / by_step.sum()
    assert 0 < expected["accuracy"] != expected["acc"]

    options = {"batch_size": 2, "verbose": 0, "return_dict": True}
    model.evaluate(WORDS, 0 * TAGS, sample_weight=weights, **options)  # The next starts afresh.
    logs = model.evaluate(WORDS, TAGS, sample_weight=weights, **options)
    assert logs == pytest.approx(expected, 1e-5)
    listed = model.evaluate(WORDS, TAGS, sample_weight=weights, batch_size=2, verbose=0)
    assert_close(sorted(listed), sorted(expected.values()))
    assert_close(model.predict(WORDS, verbose=0), np.maximum(best, 0))


@pytest.mark.parametrize("way", ["one device", thorough("xla"), thorough("replicas")])
def test_the_wrapper_steps_and_logs_as_the_oracle(host, way):
    """The replicas get three sequences and two."""
    if way != "one device":
        host.needs("XLA in compile" if way == "xla" else "replicas")
    if way == "replicas" and host.keras_3:
        host.needs("cross_replica")  # Up to Keras 3.4, replicas do not add up their gradients.
    strategy = host.two_replicas() if way == "replicas" else tf.distribute.get_strategy()
    with strategy.scope():
        model = wrapper(
            host, metrics=["accuracy"], **({"jit_compile": True} if way == "xla" else {})
        )
    before = weights_of(model)

    def restart(batch, logs=None):
        model.base_model.set_weights(before[:1])
        model.crf_layer.set_weights(before[1:])
        model.reset_metrics()

    # Keras 3 cannot split its first batch unevenly, so a batch of six goes first, and is undone.
    samples = [0] * 6 * (way == "replicas") + list(range(5))
    callbacks = [host.keras.callbacks.Callback()]
    callbacks[0].on_train_batch_begin = restart
    history = model.fit(
        WORDS[samples], TAGS[samples], batch_size=6, shuffle=False, verbose=0, callbacks=callbacks
    ).history
    for name, value in oracle(*before)[0].items():
        assert_close(history[name], [value])
    for index, (old, new) in enumerate(zip(before, weights_of(model))):

        def loss(weight, index=index):
            return oracle(*before[:index], weight, *before[index + 1 :])[0]["loss"]

        assert_close(old - new, numeric_gradient(loss, old, 1e-5), 1e-4)


@pytest.mark.thorough
def test_a_programs_own_code_never_gets_lengths_that_mislead(host):
    def with_own_call(base):
        class Own(base):
            def call(self, inputs, training=None, mask=None, return_crf_internal=False):
                return super().call(inputs, training, mask, return_crf_internal)

        return Own

    model = wrapper(host, with_own_call)
    with pytest.raises(NotImplementedError, match="`mask` must be padding on the right"):
        model(tf.constant(WORDS), return_crf_internal=True)
    with rejects("`mask` must be padding on the right"):
        model.evaluate(WORDS, TAGS, verbose=0)


def test_the_wrapper_refuses_padding_whose_mask_a_subclass_drops(host):
    host.needs("eager execution")
    host.needs("the patch's CRFModelWrapper")
    wrap = companions(host).CRFModelWrapper

    class Features(host.keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = host.keras.layers.Embedding(5, 2, mask_zero=True)
            self.drop = dropping_the_mask(host)

        def call(self, words, training=None):
            return self.drop(self.embed(words))

    model, words = wrap(Features(), 3), tf.constant(WORDS[:4])
    assert model(words).shape == (4, 4)
    model.compile("sgd")
    assert model.test_step((words, tf.constant(np.arange(16).reshape(4, 4) % 3)))["loss"] > 0
    batch = words, tf.constant(TAGS[:4])
    if not host.keras_3:  # As Addons.
        assert model.test_step(batch)["loss"] > 0
        return
    with rejects("`base_model` must be a model that passes on its mask"):
        model.test_step(batch)


def test_a_programs_own_step_keeps_its_logs(host):
    def with_own_step(base):
        class Own(base):
            def test_step(self, data):
                return {"loss": tf.constant(2.0), "crf_loss": tf.constant(1.0)}

        return Own

    logs = wrapper(host, with_own_step).evaluate(WORDS, TAGS, verbose=0, return_dict=True)
    assert {name: float(value) for name, value in logs.items()} == {"loss": 2, "crf_loss": 1}


def test_a_compiled_wrapper_loads_with_its_accuracy(host, tmp_path):
    host.needs(".keras files")
    model = wrapper(host, metrics=["accuracy"])
    model.train_on_batch(WORDS, TAGS)
    model.save(str(tmp_path / "model.keras"))
    loaded = host.keras.models.load_model(
        str(tmp_path / "model.keras"), custom_objects(type(model))
    )
    expected, best = oracle(*weights_of(model))
    expected["accuracy"] = np.mean((best == TAGS)[LIVE])
    assert loaded.evaluate(WORDS, TAGS, verbose=0, return_dict=True) == pytest.approx(
        expected, 1e-5
    )
