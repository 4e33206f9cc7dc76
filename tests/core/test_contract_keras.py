"""Every loss inside every Keras: what `fit` logs and how it steps, against the oracles.

Tracing takes most of the time, so a test covers several features with one model.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.support.cases import CASES, ROWS, USERS_OWN, for_cases
from tests.support.models import PADDING, RATE, assert_trained, build, compiled, fit, objective
from tests.support.running import assert_close

(PINBALL,) = (case for case in CASES if str(case) == "PinballLoss")


def reloaded(host, model, folder, ending):
    path = str(folder / f"model{ending}")
    model.save(path)
    return host.keras.models.load_model(path)


@functools.lru_cache(maxsize=None)
def square_up(host):
    class SquareUp(host.keras.layers.Layer):
        def call(self, similarities):
            return similarities[:, : tf.shape(similarities)[0]]

        def compute_output_shape(self, input_shape):
            return (input_shape[0], None)

    host.keras.utils.get_custom_objects()["SquareUp"] = SquareUp
    return SquareUp


@functools.lru_cache(maxsize=None)
def counts_masked_rows(host):
    """Whether the host's own losses divide by all rows, or only by the unmasked ones."""
    if host.lacks("metric objects"):  # It has no loss classes either, so we follow tf.keras.
        return True
    x = np.float32([[1], [PADDING]])
    model = compiled(host, host.keras.losses.MeanAbsoluteError(), x, masking=True)
    return {0.5: True, 1: False}[round(float(model.evaluate(x, np.zeros_like(x), verbose=0)), 3)]


def masked_oracle(host, case, mask):
    """Independent rows are masked as the host's own losses are."""
    if case.kind != "rows" or mask.all() or counts_masked_rows(host):
        return case.oracle
    return lambda *batch: case.oracle(*batch) / float(mask.reshape(len(mask), -1).min(1).mean())


def pad_the_end(host, x):
    """Masks the last row or step of `x`, and returns the mask."""
    mask = np.ones(x.shape[:-1], np.float32)
    mask.flat[-1] = 0
    x[mask == 0] = PADDING
    return mask


@for_cases(slow=True)
@pytest.mark.lengthy
def test_arrays_with_a_last_batch_of_one_then_save_load_and_evaluate(host, case, tmp_path):
    y, x = (np.concatenate([array, array[:1]]) for array in case.data())
    source, output = build(host, x)
    oracle = case.oracle
    if case.kind == "similarities":  # They are square, however many rows the batch has.
        output = square_up(host)()(output)
        oracle = lambda y, x, weights: case.oracle(y, x[:, : len(x)], weights)  # noqa: E731
    model = host.keras.Model(source, output)
    model.compile(host.sgd(RATE), case.loss())
    history = fit(model, x, y)
    whole, last = slice(ROWS), slice(ROWS, None)
    assert np.isfinite(history.history["loss"][0])
    assert_trained(model, history, [objective(oracle, y[s], x[s]) for s in (whole, last)])

    expected = case.oracle(y[whole], x[whole].dot(model.get_weights()[0]))
    for ending in [] if host.lacks("loading a loss class") else host.formats():
        loaded = reloaded(host, model, tmp_path, ending)
        assert type(loaded.loss) is case.cls
        assert loaded.loss.get_config() == case.loss().get_config()
    model = model if host.lacks("loading a loss class") else loaded
    assert_close(model.evaluate(x[whole], y[whole], verbose=0), expected)


@for_cases("TripletSemiHardLoss", "LiftedStructLoss", "SupConLoss", "InfoNCELoss")
@pytest.mark.lengthy
def test_a_batch_of_several_blocks(host, case, monkeypatch):
    """On TF 2.0 to 2.6, `fit` takes another backward pass than a user's own function does."""
    monkeypatch.setattr("safelosses._pairs.blocks.BLOCK_ENTRIES", 3 * 7)
    y, x = case.data(rows=7)
    model = compiled(host, case.loss(), x)
    assert_trained(model, fit(model, x, y, batch_size=7), [objective(case.oracle, y, x)])


@for_cases()
@pytest.mark.lengthy
def test_generator_with_a_mask_and_weights(host, case):
    y, x = case.data()
    mask = pad_the_end(host, x)
    weights, options = (np.ones_like(mask).T * case.weights(x)).T, {}
    given = weights
    if mask.ndim == 2 and host.old_loop:  # It takes weights by step only beside targets by step.
        if y.shape == mask.shape:
            options, y = {"sample_weight_mode": "temporal"}, y[:, :, None]
        else:
            given = case.weights(x)

    model = compiled(host, case.loss(), x, masking=True, rows=ROWS, **options)
    history = host.fit_generator(model, ((x, y, given) for _ in range(50)), steps=1)
    oracle = masked_oracle(host, case, mask)
    assert_trained(model, history, [objective(oracle, y, x * mask[..., None], weights * mask)])


@for_cases(slow=True)
@pytest.mark.lengthy
def test_dataset_mask_function_form_regularizer_accuracy_mixed_precision_and_xla(host, case):
    """The first output is masked and has the class. The second has the function."""
    y, x = case.data()
    x = x.astype(np.float16).astype(np.float32)
    padded = x.copy()
    mask = pad_the_end(host, padded)
    policy = "float32" if host.lacks("mixed precision") else "mixed_float16"
    with host.policy(policy):
        regularizer = host.keras.regularizers.l2(0.25)
        source, output = build(host, x, masking=True, regularizer=regularizer, rows=ROWS)
        plain = host.keras.layers.Input(batch_shape=x.shape)
        outputs = [output, output._keras_history[0](plain)]
    if host.old_loop:  # It cannot add a function's float16 to a float32.
        outputs[1] = host.keras.layers.Activation("linear", dtype="float32")(outputs[1])
    # Outside the policy, so that no loss scale skips the step.
    model = host.keras.Model([source, plain], outputs)
    assert tf.as_dtype(output.dtype).name in policy

    options = {} if host.lacks("XLA in compile") else {"jit_compile": True}
    scored = "document_ids" not in case.settings  # Keras cannot match those with the output.
    if scored:
        options["metrics"] = [["accuracy"], ["accuracy"]] if host.keras_3 else ["accuracy"]
    model.compile(host.sgd(RATE), [case.loss(), case.function], loss_weights=[2.0, 1.0], **options)

    ids = y[..., None] if y.ndim < x.ndim and host.old_loop else y  # For its accuracy.
    if host.lacks("tf.data"):
        history = fit(model, [padded, x], [ids, ids])
    else:
        dataset = tf.data.Dataset.from_tensors(((padded, x), (ids, ids))).repeat()
        history = model.fit(dataset, steps_per_epoch=1, verbose=0)

    def total(kernel):
        first = masked_oracle(host, case, mask)(y, (x * mask[..., None]).dot(kernel), mask)
        return 2 * first + case.default_oracle(y, x.dot(kernel)) + 0.25 * np.sum(kernel**2)

    assert_trained(model, history, [total], tolerance=1e-3 if policy == "float32" else 1e-2)
    assert sum("acc" in name for name in history.history) == 2 * scored


@for_cases(slow=True)
@pytest.mark.lengthy
def test_two_replicas_act_as_one_device(host, case):
    """A loss that compares samples across replicas gets two halves. Others get one batch twice."""
    host.needs("replicas")
    gathers = hasattr(case.loss(), "cross_replica") and not host.lacks("cross_replica")
    y, x = case.data(rows=ROWS * (1 + gathers))
    with host.two_replicas().scope():
        model = compiled(host, case.loss(), x)
    whole = [np.concatenate([array] * (2 - gathers)) for array in (x, y)]
    history = fit(model, *whole, batch_size=2 * ROWS)
    assert_trained(model, history, [objective(case.oracle, y, x)])


def test_functions_load_with_no_custom_objects(host, tmp_path):
    y, x = PINBALL.data()
    model = compiled(host, PINBALL.function, x)
    fit(model, x, y)
    for ending in filter(None, host.formats()):
        loaded = reloaded(host, model, tmp_path, ending)
        expected = PINBALL.default_oracle(y, x.dot(model.get_weights()[0]))
        assert_close(loaded.evaluate(x, y, verbose=0), expected)
    for function in (
        case.function for case in CASES if case.kind != "steps" and str(case) not in USERS_OWN
    ):
        found = host.keras.losses.deserialize(function.__name__)  # As an h5 file names it.
        assert getattr(found, "func", found) is function


@pytest.mark.parametrize("place", ["function", "layer"])
@pytest.mark.lengthy
def test_a_nested_class_is_scaled_for_replicas_once(host, place):
    host.needs("replicas")
    if place == "layer":
        host.needs("averaging a layer's loss over replicas")
    loss, x = PINBALL.loss(), PINBALL.data()[1]
    y = np.ones(ROWS, "f")

    class AddsLoss(host.keras.layers.Layer):
        def call(self, output):
            self.add_loss(loss(tf.ones_like(output[:, 0]), output))
            return output

    with host.two_replicas().scope():
        source, output = build(host, x)
        model = host.keras.Model(source, AddsLoss()(output) if place == "layer" else output)
        outer = {"function": lambda y, x: loss(y, x), "layer": lambda y, x: 0 * x}[place]
        model.compile(host.sgd(RATE), outer)
    history = fit(model, np.concatenate([x, x]), np.concatenate([y, y]), batch_size=2 * ROWS)
    assert_trained(model, history, [objective(PINBALL.oracle, y, x)])
