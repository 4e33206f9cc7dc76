"""What holds for every loss, metric and distance under XLA, `vectorized_map` and saving."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support import oracles
from tests.support.cases import CASES, ROWS, for_cases
from tests.support.hosts import TF, needs
from tests.support.models import assert_trained, compiled, fit, objective
from tests.support.running import assert_close, gradient_of, numeric_gradient, rejects, xla

pytestmark = needs("eager execution by default")

METRICS = [safelosses.RecallAtK, safelosses.ActiveTriplets]
DISTANCES = {"L2": safelosses.pairwise_distance, "angular": safelosses.angular_distance}
MIXER = np.float32(np.random.RandomState(0).normal(size=(ROWS, ROWS)))


def step_of(loss):
    return lambda y, x: gradient_of(lambda x: loss(y, x), x)


def spoilt(case):
    """The case's data with one target that cannot be. Floats, as a mask or NaN makes them."""
    y, x = case.data()
    y = np.float32(y)
    takes_negatives = case.kind in ("pairs", "towers", "similarities") or str(case) == "CTCLoss"
    y.flat[0] = np.nan if takes_negatives else -100  # To those, -100 is a class or padding.
    return tf.constant(y), tf.constant(x)


@for_cases(slow=True)
@pytest.mark.thorough
@pytest.mark.lengthy
def test_traced_outside_xla_it_runs_inside_where_a_bad_value_gives_nan_and_no_gradient(case):
    y, x = case.data()
    step = tf.function(step_of(case.loss()), autograph=False)
    healthy = tf.constant(np.float32(y)), tf.constant(x)
    inside = xla(lambda y, x: step(y, x))
    for value, gradient in (step(*healthy), inside(*healthy)):
        assert_close(value, case.oracle(y, x))
        assert_close(gradient, numeric_gradient(lambda x: case.oracle(y, x), x), 1e-4)

    if not case.checks_targets:  # Any number is a target, so only NaN can show.
        assert np.isnan(inside(healthy[0], healthy[1] * np.nan)[0])
        return
    with rejects("must be"):
        step(*spoilt(case))
    for run in (inside, xla(step_of(case.loss()))):
        value, gradient = run(*spoilt(case))
        assert np.isnan(value)
        assert_close(gradient, np.zeros_like(x), 0)


@pytest.mark.parametrize(
    ("loss", "y", "x"),
    [
        (safelosses.SequenceLoss(), [[0, -100]], [[[0, 0], [0, 2]]]),
        (safelosses.SigmoidFocalCrossEntropy(from_logits=True), [[255], [0]], [[2], [-1]]),
        (safelosses.SigmoidFocalCrossEntropy(), [[1], [0]], [[np.float32(1e30)], [0.5]]),
        (safelosses.WeightedKappaLoss(2), [0, 1], [[2, -1], [-1, 2]]),
    ],
    ids=["sequence", "focal", "logits for focal", "logits for kappa"],
)
def test_fit_under_xla_logs_nan_for_a_bad_value_and_keeps_its_weights(host, loss, y, x):
    host.needs("XLA in compile")
    x = np.float32(x)
    model = compiled(host, loss, x, jit_compile=True)
    assert np.isnan(fit(model, x, np.array(y)).history["loss"][0])
    assert_close(model.get_weights()[0], np.eye(x.shape[-1]), 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.thorough
def test_a_metric_under_xla_shows_a_bad_label(metric):
    assert np.isnan(xla(metric().__call__)(*spoilt(CASES[0])))


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.thorough
def test_a_distance_under_xla_shows_nan(name):
    x = CASES[0].data()[1]
    step = xla(lambda x: gradient_of(lambda x: DISTANCES[name](x) * MIXER, x))
    value, gradient = step(x)
    assert_close(value, oracles.distances(x, name) * MIXER)
    assert_close(gradient, numeric_gradient(lambda x: oracles.distances(x, name) * MIXER, x), 1e-4)
    x[0, 0] = np.nan
    assert np.isnan(step(x)[0][0, 1:]).all()


def test_our_distance_as_the_metric_trains_under_xla_with_a_short_last_batch(host):
    host.needs("XLA in compile")
    y, x = CASES[0].data(rows=ROWS + 4)
    y %= 2
    loss = safelosses.TripletHardLoss(distance_metric=safelosses.pairwise_distance)
    model = compiled(host, loss, x, jit_compile=True)
    steps = [objective(oracles.triplet_hard, y[s], x[s]) for s in (slice(ROWS), slice(ROWS, None))]
    assert_trained(model, fit(model, x, y), steps)


@pytest.mark.thorough
def test_xla_compiles_once_for_batches_of_one_shape():
    """It would compile for each batch if it needed the embeddings as constants."""
    y, x = CASES[0].data()
    step = xla(step_of(safelosses.TripletSemiHardLoss()))
    program = step.experimental_get_compiler_ir(tf.constant(y), tf.constant(x))()
    assert program.split("ENTRY")[1].count("parameter(") == 2


def test_string_labels_under_xla_say_what_to_do():
    with pytest.raises(TypeError, match=r"`y_true` must be numbers .*`jit_compile=False`"):
        xla(safelosses.triplet_hard_loss)(tf.constant(["a", "a", "b"]), tf.ones([3, 1]))


def test_cross_replica_under_xla_says_what_to_do(host):
    host.needs("cross_replica")
    loss = safelosses.TripletHardLoss(cross_replica=True)
    step = xla(lambda: loss(*CASES[0].data()))
    with pytest.raises(ValueError, match="`jit_compile=False`"):
        host.two_replicas().run(step)


def assert_maps_as_a_loop(function, oracle, batches):
    """`function(y, x)` on each of the batches at once, with the tape outside."""
    ys, xs = map(np.stack, zip(*batches))
    value, gradient = gradient_of(
        lambda xs: tf.vectorized_map(lambda batch: function(*batch), (tf.constant(ys), xs)), xs
    )
    assert_close(value, [oracle(y, x) for y, x in batches])
    slopes = [numeric_gradient(lambda x, y=y: oracle(y, x), x) for y, x in batches]
    assert_close(gradient, slopes, 1e-4)


@for_cases(slow=True)
@pytest.mark.thorough
def test_a_tape_around_vectorized_map_of_a_loss(case):
    assert_maps_as_a_loop(case.loss(), case.oracle, [case.data(seed) for seed in range(2)])


@pytest.mark.slow
@for_cases("TripletSemiHardLoss", "LiftedStructLoss")
def test_a_tape_around_vectorized_map_of_larger_classes(case):
    """Each batch takes its positives in another way."""
    x, loss = case.data(rows=66)[1], case.loss()
    ys, direction = np.arange(66) // [[4], [9], [65]], case.data(1, rows=66)[1]
    values, gradients = gradient_of(
        lambda xs: tf.vectorized_map(lambda batch: loss(*batch), (tf.constant(ys), xs)), [x] * 3
    )
    for y, value, gradient in zip(ys, values, gradients):
        assert_close(value, case.oracle(y, x))
        slope = numeric_gradient(
            lambda t, y=y: case.oracle(y, x + t * np.float64(direction)), 0.0, 1e-7
        )
        assert_close(np.sum(gradient * direction), slope, 1e-4)


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.thorough
def test_a_tape_around_vectorized_map_of_a_distance(name):
    assert_maps_as_a_loop(
        lambda _, x: DISTANCES[name](x) * MIXER,
        lambda _, x: oracles.distances(x, name) * MIXER,
        [CASES[0].data(seed) for seed in range(2)],
    )


@pytest.mark.parametrize(("metric", "shares"), zip(METRICS, [[1, 0], [0, 1]]))
@pytest.mark.thorough
def test_vectorized_map_of_a_metrics_rows(metric, shares):
    apart, mixed = [[0.0], [0.5], [5], [5.5]], [[0.0], [5], [0.5], [5.5]]
    rows = metric()._values  # Its state cannot be mapped, as with Keras' own metrics.
    values, _ = tf.vectorized_map(
        lambda x: rows([0, 0, 1, 1], x, None), tf.constant([apart, mixed])
    )
    assert_close(np.mean(values, 1), shares)


@for_cases("TripletSemiHardLoss", "LiftedStructLoss", "SequenceLoss")
@pytest.mark.skipif(
    TF not in [(2, 1), (2, 5), (2, 6), (2, 7), (2, 22)], reason="for where saving changed"
)
@pytest.mark.lengthy
def test_a_reloaded_saved_model_can_be_differentiated(case, tmp_path):
    y, x = case.data()
    module, loss = tf.Module(), case.loss()
    specs = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in (y, x)]
    module.loss = tf.function(lambda y, x: loss(y, x), specs, autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    value, gradient = step_of(loaded.loss)(tf.constant(y), x)
    assert_close(value, case.oracle(y, x))
    assert_close(gradient, numeric_gradient(lambda x: case.oracle(y, x), x), 1e-4)


@for_cases("TripletSemiHardLoss", "LiftedStructLoss")
@pytest.mark.skipif(TF >= (2, 7), reason="later releases keep custom gradients everywhere")
def test_ones_own_function_with_known_shapes_and_no_custom_gradient(case):
    y, x = np.arange(7) // 5, case.data(rows=7)[1]
    value, gradient = tf.function(step_of(case.loss()), autograph=False)(y, x)
    assert_close(value, case.oracle(y, x))
    assert_close(gradient, numeric_gradient(lambda x: case.oracle(y, x), x), 1e-4)


@for_cases("LiftedStructLoss", "SequenceLoss")
@pytest.mark.thorough
def test_a_model_is_freed_with_its_optimizer(host, case):
    host.needs("train_step")
    y, x = case.data()

    def train():
        model = compiled(host, case.loss(), x, jit_compile=case.kind == "steps")
        fit(model, x, y)
        return weakref.ref(model), weakref.ref(model.optimizer)

    references = train()
    host.reset()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
