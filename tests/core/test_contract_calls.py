"""What holds for every loss when it is called directly."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.cases import ROWS, for_cases
from tests.support.hosts import CPUS, TF, needs
from tests.support.running import (
    assert_close,
    gradient_of,
    needs_eager,
    numeric_gradient,
    rejects,
    run,
    run_in,
    value_and_gradient,
)


@for_cases(slow=True)
@pytest.mark.parametrize("mode", ["unknown rank", "xla, unknown batch"])
@pytest.mark.thorough
@pytest.mark.lengthy
def test_value_and_gradient_with_unknown_shapes(case, mode):
    y, x = case.data()
    weights = case.weights(x)
    value, gradient = value_and_gradient(case.loss(), y, x, weights, mode=mode)
    assert_close(value, case.oracle(y, x, weights))
    assert_close(gradient, numeric_gradient(lambda x: case.oracle(y, x, weights), x), 1e-4)


@for_cases(slow=True)
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_reductions(case):
    y, x = case.data()
    names = ["sum_over_batch_size", "auto", "mean", "mean_with_sample_weight", "sum", "none", None]
    *means, total, rows, same_rows = run(lambda: [case.loss(reduction=n)(y, x) for n in names])
    assert_close(means, [case.oracle(y, x)] * 4)
    assert rows.shape[:1] == (() if case.kind == "batch" else (ROWS,))
    assert_close(rows.mean(), case.oracle(y, x))
    assert_close(rows.sum(), total)
    assert_close(rows, same_rows)
    assert [case.loss(reduction=name).reduction for name in names] == [*names[:-1], "none"]


@for_cases(slow=True)
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_weights_of_ones_change_nothing_and_a_scalar_multiplies(case):
    y, x = case.data()
    weights = [np.ones(ROWS, bool), np.ones((ROWS, 1), int), 2.5]
    expected = case.oracle(y, x) * np.array([1, 1, 2.5])
    assert_close(run(lambda: [case.loss()(y, x, weight) for weight in weights]), expected)


@for_cases()
@pytest.mark.usefixtures("op_by_op")
def test_a_dead_row_may_hold_anything(case):
    y, x = case.data()
    weights = case.weights(x)
    expected = case.oracle(y, x, weights)
    y[1], x[1] = -1, np.nan
    value, gradient = value_and_gradient(case.loss(), y, x, weights)
    assert_close(value, expected)
    assert np.isfinite(gradient).all() and not gradient[1].any()


@for_cases()
@pytest.mark.usefixtures("op_by_op")
def test_nan_in_a_live_prediction_shows(case):
    y, x = case.data()
    x.flat[-1] = np.nan
    assert np.isnan(run(case.loss(), y, x))


@for_cases()
@pytest.mark.usefixtures("op_by_op")
def test_an_empty_batch_gives_zero(case):
    value, gradient = value_and_gradient(case.loss(), *case.subset(*case.data(), slice(0)))
    assert value == 0 and gradient.size == 0


@for_cases()
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_types(case):
    y, x = case.data()
    x = np.round(x * 64) / 64  # Exact in each of these.

    def results(dtype):
        halved = tf.cast(x, dtype)
        loss = case.loss()(y, halved)
        assert loss.dtype == tf.float32
        assert case.function(y, halved).dtype == dtype
        return loss

    values = run(
        lambda: [results(tf.float16), results(tf.bfloat16), case.loss()(y.tolist(), x.tolist())]
    )
    assert_close(values[:2], [case.oracle(y, x)] * 2, 2e-2)
    assert_close(values[::2], [case.oracle(y, x)] * 2)


@for_cases()
def test_bad_input_is_named(case):
    y, x = case.data()
    with pytest.raises(TypeError, match="margn"):
        case.loss(margn=1)
    with pytest.raises(ValueError, match=r"`reduction` must be one of .* but got 'average'"):
        case.loss(reduction="average")
    with pytest.raises(TypeError, match="`y_pred` must be real numbers"):
        run(case.loss(), y, x.astype(str))
    if case.reads_targets:
        with pytest.raises(ValueError, match=r"`(y_true|targets)` must be .* but got shape \[5"):
            run(case.loss(), y[1:], x)
    with pytest.raises(ValueError, match=r"weights?` must be .* but got shape \[5\]"):
        run(case.loss(), y, x, np.ones(5))


@for_cases()
def test_copies_and_pickles(case):
    loss = case.loss(name="mine")
    for other in (copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert other.get_config() == loss.get_config()
    assert all(getattr(loss, key) == value for key, value in case.settings.items())


@needs_eager
@for_cases(slow=True)
@pytest.mark.thorough
def test_an_eager_loop_follows_its_settings(case):
    loss = case.loss()
    for seed in range(3):
        y, x = case.data(seed)
        weights = case.weights(x)
        value, gradient = value_and_gradient(loss, tf.constant(y), x, tf.constant(weights))
        assert_close(value, case.oracle(y, x, weights))
        assert_close(gradient, numeric_gradient(partial(case.oracle, y, weights=weights), x), 1e-4)
    if "margin" in case.settings:
        loss.margin = 1.25
        value = loss(*map(tf.constant, (y, x, weights)))
        assert_close(value, case.oracle(y, x, weights, margin=1.25))


@needs_eager
@for_cases(slow=True)
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_a_subclass_may_override_call(case):
    class Doubled(case.cls):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    y, x = case.data()
    assert_close(run(Doubled(**case.settings), y, x, np.ones(ROWS)), 2 * case.oracle(y, x))
    if case.kind != "rows":  # Weights come too late for a scalar, and must not be dropped.
        with rejects("`sample_weight` must be all ones"):
            run(Doubled(**case.settings), y, x, case.weights(x))


@needs_eager
@for_cases()
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
@pytest.mark.lengthy
def test_in_a_custom_loop_the_replicas_results_add_up_to_the_loss(case):
    y, x = case.data()
    strategy = tf.distribute.MirroredStrategy(CPUS)
    on_replicas = strategy.run if TF >= (2, 2) else strategy.experimental_run_v2
    shares = strategy.experimental_local_results(on_replicas(lambda: case.loss()(y, x)))
    assert_close(shares, [case.oracle(y, x) / 2] * 2)


@pytest.mark.thorough
@needs("second derivatives and forward mode")
@for_cases(but=["CircleLoss"], slow=True)  # Its gradient is not that of its value.
def test_second_derivatives(case):
    y, x = case.data()
    x, direction = np.float64(x), np.random.RandomState(0).normal(size=x.shape)

    def slope(point):
        return tf.reduce_sum(
            gradient_of(lambda p: case.loss()(y, p), point)[1] * direction
        ) + 0 * tf.reduce_sum(point)

    def oracle_gradient(point):
        return numeric_gradient(lambda p: case.oracle(y, p), point, 1e-4)

    expected = (
        oracle_gradient(x + 1e-4 * direction) - oracle_gradient(x - 1e-4 * direction)
    ) / 2e-4
    step = tf.function(lambda point: gradient_of(slope, point)[1], autograph=False)
    assert_close(run_in("default", step, tf.constant(x)), expected, 1e-3)


@needs("second derivatives and forward mode")
@pytest.mark.slow
@for_cases("TripletSemiHardLoss", "LiftedStructLoss", "SupConLoss", "SequenceLoss")
def test_forward_mode(case):
    y, x = case.data()
    point, direction = tf.constant(x), np.float32(np.random.RandomState(0).normal(size=x.shape))
    with tf.autodiff.ForwardAccumulator(point, tf.constant(direction)) as accumulator:
        value = case.loss()(y, point)
    slope = numeric_gradient(lambda x: case.oracle(y, x), x)
    assert_close(accumulator.jvp(value), np.sum(slope * direction), 1e-4)


@needs_eager
def test_two_instances_of_a_subclass_share_nothing():
    class Scaled(safelosses.PinballLoss):
        def call(self, y_true, y_pred):
            return self.scale * super().call(y_true, y_pred)

    one, two = Scaled(), Scaled()
    one.scale, two.scale = 1, 2
    y, x = tf.ones([2, 1]), tf.zeros([2, 1])
    assert_close([[one(y, x), two(y, x)] for _ in range(40)], [[0.5, 1]] * 40)


@for_cases("rows", "SequenceLoss")
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_a_dead_row_of_valid_numbers_gives_its_weight_a_gradient(case):
    y, x = case.data()
    weights = case.weights(x)
    _, gradient = run(gradient_of, lambda w: case.loss(reduction="sum")(y, x, w), weights)
    steps = x.shape[1] if case.kind == "steps" else 1
    assert_close(gradient, [steps * case.oracle(y[[row]], x[[row]]) for row in range(ROWS)])
