"""`diagnose` on towers, with and without `Chunked`."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import diagnose
from tests.support.diagnosing import assert_healthy, assert_named, only

RANDOM = np.random.RandomState(0)
PAIRS = [{"a": RANDOM.normal(size=(8, 4)), "b": RANDOM.normal(size=(8, 4))} for _ in range(2)]


def towers(keras, *layers, kind=None, **settings):
    """They are fed a list of dicts."""
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 7):
        pytest.skip("early releases of Keras 3 refuse a model whose inputs are nested")
    inputs = [{key: keras.Input([4]) for key in "ab"} for _ in range(2)]
    joined = keras.layers.Lambda(lambda x: x["a"] + x["b"])
    own = {key: keras.Input([4]) for key in "ab"}
    output = keras.layers.Dense(4, name="first")(joined(own))
    for layer in layers:
        output = layer(output)
    encoder = safelosses.Chunked(keras.Model(own, output), 3, name="tower")
    model = (kind or keras.Model)(inputs, keras.ops.stack([encoder(x) for x in inputs], axis=1))
    model.compile("sgd", safelosses.InfoNCELoss(**settings))
    return model


@pytest.mark.slow
def test_healthy_towers_are_left_as_they_were(keras):
    model = towers(keras, keras.layers.Dropout(0.2))
    before = [variable.numpy() for variable in model.variables]
    assert_healthy(diagnose(model, PAIRS))
    assert_healthy(diagnose(model, tf.data.Dataset.from_tensors((tuple(PAIRS), np.zeros(8)))))
    for variable, value in zip(model.variables, before):
        np.testing.assert_array_equal(variable.numpy(), value)
    only(
        diagnose(model, [PAIRS, np.arange(8)], safelosses.InfoNCELoss(use_labels=True)),
        "list-batch",
    )


@pytest.mark.slow
def test_a_step_of_the_model_s_own(keras):
    class Own(keras.Model):
        def train_step(self, data):
            return super().train_step(data)

    assert_healthy(diagnose(towers(keras, kind=Own), (PAIRS, np.zeros(8))))


def test_a_cut_is_found_inside(keras):
    model = towers(keras, keras.layers.Lambda(tf.round, name="step"), keras.layers.Dense(4))
    assert_named(diagnose(model, PAIRS), "gradient-cut", "round in the layer 'step'")


def test_a_refusal_is_quoted(keras):
    model = towers(keras, keras.layers.BatchNormalization())
    assert_named(diagnose(model, PAIRS), "model-error", "runs each chunk twice")


def test_document_ids_need_targets(keras):
    model = towers(keras, document_ids=True)
    only(diagnose(model, PAIRS), "no-targets")
    assert_healthy(diagnose(model, (PAIRS, np.arange(8))))


@pytest.mark.parametrize("shifts", [(1e5, 1e5), (1e5, -1e5), (300, 300)], ids=str)
def test_towers_that_have_collapsed(keras, shifts):
    """Shifted by 300, the cosines pass 0.9999, as an untrained network's do, and it can learn."""
    inputs = [keras.Input([4]), keras.Input([4])]
    biases = [keras.initializers.Constant(shift) for shift in shifts]
    members = [keras.layers.Dense(4, bias_initializer=b)(x) for b, x in zip(biases, inputs)]
    model = keras.Model(inputs, keras.ops.stack(members, axis=1))
    report = diagnose(model, [pair["a"] for pair in PAIRS], safelosses.InfoNCELoss())
    if shifts == (300, 300):
        assert_healthy(report)
    else:
        assert_named(report, "collapsed-embeddings", "All queries point one way")
