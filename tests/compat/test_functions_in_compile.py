"""A function given to `compile` acts as its class does, though Keras hides the weights from it."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support import oracles
from tests.support.cases import ROWS, USERS_OWN, for_cases
from tests.support.hosts import TF
from tests.support.models import PADDING, assert_trained, compiled, fit, objective
from tests.support.running import assert_close, rejects

Y, E = np.array([0, 0, 1, 1]), np.array([[0], [1], [0.5], [2]], np.float32)
WEIGHTS = np.array([1, 1, 0, 1], np.float32)
# Without the third row the anchors give 0, 1 and 0.
WITHOUT_THIRD = 1 / 3


def evaluate(model, x, y, **options):
    return model.evaluate(x, y, batch_size=len(x), verbose=0, **options)


@pytest.mark.parametrize(
    "loss",
    [
        safelosses.triplet_hard_loss,
        functools.partial(safelosses.triplet_hard_loss, margin=1.0),
        safelosses.TripletHardLoss(),
    ],
    ids=["function", "partial", "class"],
)
def test_a_weight_of_zero_deletes_the_row(host, loss):
    if isinstance(loss, functools.partial):
        loss.__name__ = "partial"  # Older hosts ask for one.
    model = compiled(host, loss, E)
    assert_close(evaluate(model, E, Y, sample_weight=WEIGHTS), WITHOUT_THIRD)


@pytest.mark.parametrize("weights", [None, np.array([1, 2, 1, 1], np.float32)])
def test_a_mask_deletes_the_row(host, weights):
    x = np.where(WEIGHTS[:, None] == 0, PADDING, E).astype(np.float32)
    model = compiled(host, safelosses.triplet_hard_loss, x, masking=True)
    expected = WITHOUT_THIRD * (1 if weights is None else 2)
    assert_close(evaluate(model, x, Y, sample_weight=weights), expected)


@pytest.mark.parametrize("eager", [False, True], ids=["traced", "eager"])
def test_a_mask_survives_the_cast_of_a_float16_output(host, eager):
    host.needs("mixed precision")
    if TF == (2, 11):
        pytest.skip("this Keras cannot apply a float16 mask to any function's float32 result")
    if eager:  # Then no graph leads back from the cast to the mask.
        host.needs("train_step")
    x = np.where(WEIGHTS[:, None] == 0, PADDING, E).astype(np.float32)
    with host.policy("mixed_float16"):
        model = compiled(host, safelosses.triplet_hard_loss, x, masking=True, run_eagerly=eager)
    assert_close(evaluate(model, x, Y), WITHOUT_THIRD, 1e-3)


def test_a_wrapper_that_sums_gets_the_plain_scalar(host):
    if host.standalone:
        pytest.skip("this Keras multiplies any scalar by a weight of 1 for each sample, and sums")
    wrapper = host.keras.losses.MeanSquaredError.__mro__[1]  # Few releases export its name.
    model = compiled(host, wrapper(safelosses.triplet_hard_loss, reduction="sum"), E)
    assert_close(evaluate(model, E, Y), 1.625)


def test_inside_ones_own_function_a_class_that_sees_the_mask_applies_it(host):
    if not host.keras_3:
        pytest.skip("Keras 2 goes on to apply the mask to the scalar, and scales it or fails")
    x, inner = np.where(WEIGHTS[:, None] == 0, PADDING, E), safelosses.TripletHardLoss()
    model = compiled(host, lambda y, x: 2 * inner(y, x), x, masking=True)
    assert_close(evaluate(model, x, Y), 2 * WITHOUT_THIRD)


@for_cases("pairs", "towers", "similarities", "batch", "rows", but=USERS_OWN, slow=True)
@pytest.mark.thorough
def test_each_function_trains_as_its_class(host, case):
    y, x = case.data()
    weights = case.weights(x)
    settings = {key: value for key, value in case.settings.items() if key != "num_classes"}
    function = functools.partial(case.function, **settings)
    function.__name__ = "function"
    model = compiled(host, function, x, rows=ROWS)
    history = fit(model, x, y, sample_weight=weights)
    assert_trained(model, history, [objective(case.oracle, y, x, weights)])


@pytest.mark.parametrize("inner", [safelosses.triplet_hard_loss, safelosses.TripletHardLoss()])
def test_inside_ones_own_function_uneven_weights_name_the_class(host, inner):
    model = compiled(host, lambda y, x: 2 * inner(y, x), E)
    assert_close(evaluate(model, E, Y), 2 * 1.625)
    host.needs("weights beside a user's function that gives a scalar")
    model = compiled(host, lambda y, x: 2 * inner(y, x), E)
    with rejects("the class TripletHardLoss"):
        evaluate(model, E, Y, sample_weight=WEIGHTS)


@pytest.mark.thorough(also=(1, 14))
def test_ones_own_function_may_pick_the_rows_itself(host):
    host.needs("weights beside a user's function that gives a scalar")

    def of_three(y, x):
        return safelosses.triplet_hard_loss(tf.gather(y, [0, 1, 3]), tf.gather(x, [0, 1, 3]))

    kept = 1 if host.version == "2.2.4" else 3 / 4  # Keras multiplies by the weights' mean.
    model = compiled(host, of_three, E)
    assert_close(evaluate(model, E, Y, sample_weight=WEIGHTS), WITHOUT_THIRD * kept)


@pytest.mark.parametrize("metric", [safelosses.triplet_hard_loss, safelosses.TripletHardLoss()])
@pytest.mark.thorough(also=(1, 14))
def test_a_loss_among_the_metrics_honours_the_mask(host, metric):
    x = np.where(WEIGHTS[:, None] == 0, PADDING, E).astype(np.float32)
    model = compiled(host, safelosses.TripletHardLoss(), x, masking=True, metrics=[metric])
    assert_close(evaluate(model, x, Y), [WITHOUT_THIRD] * 2)


@pytest.mark.parametrize("own", [False, True], ids=["function", "own function"])
@pytest.mark.lengthy
def test_two_replicas_take_one_devices_step(host, own):
    host.needs("replicas")
    y, x = np.tile(Y, 2), np.tile(E + 1, [2, 1])
    function = safelosses.triplet_hard_loss
    with host.two_replicas().scope():
        model = compiled(host, (lambda y, x: function(y, x)) if own else function, x)
    history = fit(model, x, y, batch_size=8)
    assert_trained(model, history, [objective(lambda y, x, _: oracles.triplet_hard(y, x), y, x)])


def test_focal_on_pixels_with_a_last_axis_of_one(host):
    random = np.random.RandomState(0)
    y, x = random.randint(2, size=[2, 8, 8]), random.uniform(0.1, 0.9, [2, 8, 8, 1])
    model = compiled(host, safelosses.sigmoid_focal_crossentropy, x)
    assert_close(evaluate(model, x, y), oracles.focal(y.reshape(-1, 1), x.reshape(-1, 1)))


@pytest.mark.parametrize("name", ["focal", "pinball"])
def test_an_output_without_a_last_axis_is_one_row_a_sample(host, name):
    function = {"focal": safelosses.sigmoid_focal_crossentropy, "pinball": safelosses.pinball_loss}
    y, x = np.array([1, 0, 1, 1], np.float32), np.array([[0.2], [0.4], [0.6], [0.9]], np.float32)
    source = host.keras.Input((1,))
    model = host.keras.Model(source, host.keras.layers.Lambda(lambda x: x[:, 0])(source))
    model.compile("sgd", function[name])
    weights = np.array([1, 2, 0, 3], np.float32)
    expected = getattr(oracles, name)(y[:, None], x, weights)
    assert_close(evaluate(model, x, y, sample_weight=weights), expected)


@pytest.mark.parametrize("loss", [safelosses.triplet_hard_loss, safelosses.TripletHardLoss()])
def test_large_ids_are_kept_or_refused(host, loss):
    model = compiled(host, loss, E)
    if host.standalone or not tf.executing_eagerly():  # They are fed as floats.
        with rejects("ids below 16777216"):
            evaluate(model, E, Y + 2**24)
    else:
        assert_close(evaluate(model, E, Y + 2**24), 1.625)


@pytest.mark.parametrize("loss", [safelosses.triplet_hard_loss, safelosses.TripletHardLoss()])
def test_float_ids_under_float16_are_kept_or_refused(host, loss):
    host.needs("mixed precision")
    with host.policy("mixed_float16"):
        model = compiled(host, loss, E)
    if host.graph:
        with rejects("ids below 2048"):
            evaluate(model, E, Y + 2048.0)
    else:
        assert_close(evaluate(model, E, Y + 2048.0), 1.625)
