"""Every loss inside every Keras: what `fit` logs and how it steps, against the oracles.

The model is one Dense layer that starts as the identity, so its output is its input, and the
change of its kernel under plain SGD is the gradient that the host really applied.
"""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.cases import ROWS, for_cases
from tests.support.hosts import TF
from tests.support.running import assert_close, numeric_gradient

RATE = 0.01
PADDING = -7.0


def build(host, x, masking=False, regularizer=None):
    """The input and the output of the model."""
    layers = host.keras.layers
    source = layers.Input(x.shape[1:])
    dense = layers.Dense(
        x.shape[-1], use_bias=False, kernel_initializer="identity", kernel_regularizer=regularizer
    )
    return source, dense(layers.Masking(PADDING)(source) if masking else source)


def compiled(host, loss, x, masking=False, **options):
    model = host.keras.Model(*build(host, x, masking))
    model.compile(host.sgd(RATE), loss, **options)
    return model


def assert_trained(model, history, objectives, tolerance=1e-3):
    """`objectives` gives each step's loss as a function of the kernel."""
    (learned,) = model.get_weights()
    start = kernel = np.eye(len(learned))
    for objective in objectives:
        kernel = kernel - RATE * numeric_gradient(objective, kernel)
    assert np.abs(kernel - start).max() > 10 * RATE * tolerance, "the data teaches too little"
    assert_close((start - learned) / RATE, (start - kernel) / RATE, tolerance)
    if len(objectives) == 1:
        assert_close(history.history["loss"][0], objectives[0](start), tolerance / 10)


def objective(oracle, y, x, weights=None):
    return lambda kernel: oracle(y, x.dot(kernel), weights)


def fit(model, x, y, **options):
    return model.fit(x, y, **{"batch_size": ROWS, "shuffle": False, "verbose": 0, **options})


@for_cases()
def test_arrays_with_a_last_batch_of_one(host, case):
    y, x = case.data(rows=ROWS + 1)
    model = compiled(host, case.loss(), x)
    whole, last = slice(ROWS), slice(ROWS, None)
    assert_close(model.evaluate(x[whole], y[whole], verbose=0), case.oracle(y[whole], x[whole]))
    history = fit(model, x, y)
    assert np.isfinite(history.history["loss"][0])
    assert_trained(model, history, [objective(case.oracle, y[s], x[s]) for s in (whole, last)])


@for_cases()
def test_generator(host, case):
    y, x = case.data()
    model = compiled(host, case.loss(), x)
    history = host.fit_generator(model, ((x, y) for _ in range(50)), steps=1)
    assert_trained(model, history, [objective(case.oracle, y, x)])


@for_cases()
def test_dataset(host, case):
    host.needs("tf.data")
    y, x = case.data()
    model = compiled(host, case.loss(), x)
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(ROWS).repeat()
    history = model.fit(dataset, steps_per_epoch=1, verbose=0)
    assert_trained(model, history, [objective(case.oracle, y, x)])


@for_cases()
@pytest.mark.parametrize("weighted", [False, True], ids=["mask", "mask and weights"])
def test_masks_and_weights(host, case, weighted):
    host.needs("masks and weights")
    y, x = case.data()
    mask = np.ones(x.shape[:-1], np.float32)
    mask.flat[-1] = 0
    x[mask == 0] = PADDING
    weights, options, given = mask, {}, None
    if weighted:
        given = weights = (mask.T * 0 + case.weights(x)).T
        weights = weights * mask
        if mask.ndim == 2 and host.old_loop:  # Its own rules for weights by step.
            options, y = {"sample_weight_mode": "temporal"}, y[:, :, None]

    model = compiled(host, case.loss(), x, masking=True, **options)
    history = fit(model, x, y, sample_weight=given)
    assert_trained(model, history, [objective(case.oracle, y, x * mask[..., None], weights)])


@for_cases()
def test_two_outputs_a_regularizer_and_accuracy(host, case):
    y, x = case.data()
    source, output = build(host, x, regularizer=host.keras.regularizers.l2(0.25))
    second = host.keras.layers.Activation("linear")(output)
    model = host.keras.Model(source, [output, second])
    metrics = [["accuracy"], ["accuracy"]] if host.keras_3 else ["accuracy"]
    model.compile(host.sgd(RATE), [case.loss(), "mse"], loss_weights=[2.0, 1.0], metrics=metrics)
    if y.ndim < x.ndim and host.old_loop:  # Its accuracy needs that axis, with any custom loss.
        y = y[..., None]
    history = fit(model, x, [y, np.zeros_like(x)])

    def total(kernel):
        output = x.dot(kernel)
        return 2 * case.oracle(y, output) + np.mean(output**2) + 0.25 * np.sum(kernel**2)

    assert_trained(model, history, [total])
    assert sum("acc" in name for name in history.history) == 2


@for_cases()
def test_mixed_precision(host, case):
    host.needs("mixed precision")
    y, x = case.data()
    x = x.astype(np.float16).astype(np.float32)
    with host.policy("mixed_float16"):
        model = host.keras.Model(*build(host, x))
    assert tf.as_dtype(model.output.dtype) == tf.float16
    model.compile(host.sgd(RATE), case.loss())
    assert_trained(model, fit(model, x, y), [objective(case.oracle, y, x)], tolerance=4e-3)


@for_cases()
def test_xla(host, case):
    host.needs("XLA in compile")
    y, x = case.data()
    model = compiled(host, case.loss(), x, jit_compile=True)
    assert_trained(model, fit(model, x, y), [objective(case.oracle, y, x)])


@for_cases()
def test_two_replicas_with_the_same_batch_act_as_one_device(host, case):
    host.needs("replicas")
    y, x = case.data()
    with host.two_replicas().scope():
        model = compiled(host, case.loss(), x)
    twice = [np.concatenate([array, array]) for array in (x, y)]
    history = fit(model, *twice, batch_size=2 * ROWS)
    assert_trained(model, history, [objective(case.oracle, y, x)])


@for_cases()
def test_save_and_load(host, case, tmp_path):
    host.needs("loading a loss class")
    y, x = case.data()
    model = compiled(host, case.loss(), x)
    if TF >= (2, 2):  # It saves only a loss that has been used.
        model.evaluate(x, y, verbose=0)
    for ending in host.formats():
        path = str(tmp_path / f"model{ending}")
        model.save(path)
        loaded = host.keras.models.load_model(path)
        assert type(loaded.loss) is case.cls
        assert loaded.loss.get_config() == case.loss().get_config()
    assert_close(loaded.evaluate(x, y, verbose=0), case.oracle(y, x))


@for_cases()
def test_function_form_trains_and_loads(host, case, tmp_path):
    y, x = case.data()
    model = compiled(host, case.function, x)
    assert_trained(model, fit(model, x, y), [objective(case.default_oracle, y, x)])
    if not case.function.__module__.startswith("safelosses"):
        return  # A wrapper that the tests wrote is no business of our registry.
    learned = x.dot(model.get_weights()[0])
    for ending in filter(None, host.formats()):
        path = str(tmp_path / f"model{ending}")
        model.save(path)
        loaded = host.keras.models.load_model(path)
        assert_close(loaded.evaluate(x, y, verbose=0), case.default_oracle(y, learned))
