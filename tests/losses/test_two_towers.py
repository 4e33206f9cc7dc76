"""A learned temperature, dot products and document ids."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import InfoNCELoss, LearnedTemperature, SupConLoss
from tests.support import hosts, oracles
from tests.support.running import (
    assert_close,
    needs_eager,
    numeric_gradient,
    rejects,
    run,
    value_and_gradient,
)

TUPLES = np.float32(np.random.RandomState(0).normal(size=(6, 3, 2)))
Y, E = np.array([0, 0, 1, 1, 2, 0]), TUPLES[:, 0]
LOSSES = {
    "InfoNCE": (InfoNCELoss, oracles.infonce, TUPLES),
    "SupCon": (SupConLoss, oracles.supcon, E),
}


def tempered(host, x, *settings):
    source = host.keras.Input(x.shape[1:])
    return host.keras.Model(source, LearnedTemperature(*settings, keras=host.keras)(source))


def test_supcon_without_a_temperature_takes_dot_products():
    value, gradient = value_and_gradient(SupConLoss(None), Y, E)
    assert_close(value, oracles.supcon(Y, E, None, None))
    assert_close(gradient, numeric_gradient(lambda x: oracles.supcon(Y, x, None, None), E), 1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_the_temperature_learns_saves_and_resumes(host, name, tmp_path):
    cls, oracle, x = LOSSES[name]
    model = tempered(host, x, 0.5)
    model.compile(host.sgd(0.1), cls(None))
    assert_close(model.train_on_batch(x, Y), oracle(Y, x, None, 0.5))
    slope = numeric_gradient(lambda log: oracle(Y, x, None, np.exp(log)), np.log(0.5))
    assert_close(model.get_weights()[0], [np.log(0.5) - 0.1 * slope], 1e-4)

    host.needs("loading a loss class")
    path = str(tmp_path / f"model{list(filter(None, host.formats()))[-1]}")
    model.save(path)
    loaded = host.keras.models.load_model(path)
    for each in (model, loaded):
        each.train_on_batch(x, Y)
    assert_close(loaded.get_weights(), model.get_weights(), 0)


def test_the_temperature_never_falls_below_its_minimum(host):
    model = tempered(host, E, 0.5, 0.25)
    model.set_weights([np.log([0.25 / 4])])
    assert_close(np.linalg.norm(model.predict(E, verbose=0), axis=1), np.ones(6))
    with pytest.raises(ValueError, match=r"`initial` must be a finite number of at least 0\.01"):
        LearnedTemperature(0.001)


@pytest.mark.parametrize("name", LOSSES)
def test_a_fixed_temperature_after_a_learned_one_is_an_error(host, name):
    cls, _, x = LOSSES[name]
    with rejects("`temperature` must be None after `LearnedTemperature`"):
        model = tempered(host, x)
        model.compile("sgd", cls())
        model.train_on_batch(x, Y)


@needs_eager
def test_it_is_seen_through_a_stack_unless_it_is_frozen():
    layer = LearnedTemperature()

    def stacked():
        return tf.stack([layer(E), layer(TUPLES[:, 1])], 1)

    stacked()
    with rejects("`temperature` must be None"):
        tf.function(lambda: safelosses.infonce_loss(None, stacked()), autograph=False)()
    layer.trainable = False
    assert_close(SupConLoss(0.5)(Y, layer(E)), oracles.supcon(Y, E, None, 0.5))


SLICED = r"`y_pred` must be whole embeddings after `LearnedTemperature`.* 2 of their 4"
WIDE = np.float32(np.random.RandomState(1).normal(size=(6, 3, 4)))


@pytest.mark.parametrize("name", ["InfoNCE", pytest.param("SupCon", marks=pytest.mark.slow)])
def test_matryoshka_slices_come_before_the_layer(host, name):
    (cls, oracle, narrow), keras = LOSSES[name], host.keras
    x = WIDE if narrow.ndim == 3 else WIDE[:, 0]
    with rejects(SLICED):
        model = tempered(host, x, 0.5)
        model.compile("sgd", lambda y, x: cls(None)(y, x) + cls(None)(y, x[..., :2]))
        model.train_on_batch(x, Y)

    source, layer = keras.Input(x.shape[1:]), LearnedTemperature(0.5, keras=keras)
    start = keras.layers.Lambda(lambda x: x[..., :2])(source)
    model = keras.Model(source, [layer(source), layer(start)])
    model.compile("sgd", cls(None))
    right = oracle(Y, x, None, 0.5) + oracle(Y, x[..., :2], None, 0.5)
    assert_close(np.ravel(model.train_on_batch(x, [Y, Y]))[0], right)


@needs_eager
@pytest.mark.usefixtures("op_by_op")
@pytest.mark.parametrize("in_a_graph", [False, True])
def test_only_a_cut_through_the_embeddings_is_refused(in_a_graph):
    layer = LearnedTemperature(0.5, trainable=False)
    layer(WIDE)

    def loss(tuples):
        def step():
            return safelosses.infonce_loss(None, tuples(), None)

        return tf.function(step, autograph=False)() if in_a_graph else step()

    for tuples in [
        lambda: layer(WIDE)[..., :2],
        lambda: tf.split(layer(WIDE), 2, -1)[0],
        lambda: tf.gather(layer(WIDE), [0, 1], axis=2),
        lambda: tf.stack([layer(WIDE[:, member])[:, :2] for member in (0, 1)], 1),
    ]:
        with rejects(SLICED):
            loss(tuples)
    assert_close(loss(lambda: layer(WIDE)[1:, :2]), oracles.infonce(None, WIDE[1:, :2], None, 0.5))
    assert_close(loss(lambda: tf.constant(TUPLES)), oracles.infonce(None, TUPLES, None, None))


@pytest.mark.parametrize("kind", [int, str, np.float32])
def test_a_querys_own_document_never_counts_against_it(kind):
    ids = np.array([[0, 1], [1, 0], [2, 2], [0, 3], [4, 5], [6, 4]])
    loss = InfoNCELoss(0.5, document_ids=True)
    expected = oracles.infonce(ids, TUPLES, None, 0.5, document_ids=True)
    assert_close(run(loss, ids.astype(kind), TUPLES), expected)
    assert abs(expected - oracles.infonce(None, TUPLES, None, 0.5)) > 0.05


def test_document_ids_of_the_wrong_width_are_refused():
    with rejects(r"`y_true` must be the ids \[B, N - 1\]"):
        run(InfoNCELoss(document_ids=True), Y, TUPLES)
    with pytest.raises(ValueError, match="`use_labels` must be False"):
        InfoNCELoss(use_labels=True, document_ids=True)


def test_two_outputs_are_told_to_stack(host):
    sources = [host.keras.Input((2,)) for _ in range(2)]
    model = host.keras.Model(sources, [host.keras.layers.Dense(2)(x) for x in sources])
    with rejects(r"tf.stack\(towers, axis=1\)"):
        model.compile("sgd", InfoNCELoss())
        model.train_on_batch([E, E], [Y, Y])


@needs_eager
def test_string_labels_cross_replicas():
    host = hosts.available()[0]
    host.needs("cross_replica")
    strategy, loss = host.two_replicas(), SupConLoss(0.5, cross_replica=True)
    shares = strategy.experimental_local_results(strategy.run(lambda: loss(Y.astype(str), E)))
    assert_close(sum(shares), oracles.supcon(np.tile(Y, 2), np.tile(E, [2, 1]), None, 0.5))


def test_mixed_labels_at_a_scale_where_one_class_takes_all():
    y, x = np.float32([[0.75, 0.25, 0]]), np.float32([[0.9, -0.5, 0.1]])
    value, gradient = value_and_gradient(safelosses.CosFaceLoss(), y, x)
    assert_close(value, oracles.cosface(y, x))
    assert_close(gradient, numeric_gradient(lambda x: oracles.cosface(y, x), x), 1e-4)
