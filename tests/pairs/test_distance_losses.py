"""The triplet, lifted and n-pairs losses and the distances, beyond the shared contract."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._pairs import blocks, mining, positives
from safelosses._pairs.mining import MOST_LISTED
from tests.support import oracles
from tests.support.cases import BY_DIRECTION, for_cases
from tests.support.hosts import CPUS, TF, needs
from tests.support.running import (
    assert_close,
    gradient_of,
    needs_eager,
    numeric_gradient,
    prepared,
    rejects,
    run,
    run_in,
    value_and_gradient,
)

pytestmark = pytest.mark.usefixtures("op_by_op")


Y = np.array([0, 0, 1, 1])
E = np.float32([[0], [1], [0.5], [2]])
HARD = 1.625  # (1.5 + 1.5 + 2 + 1.5) / 4


def normal(*shape):
    return np.random.RandomState(0).normal(size=shape).astype(np.float32)


def assert_matches(loss, oracle, y, x, mode="default"):
    value, gradient = value_and_gradient(loss, y, x, mode=mode)
    assert_close(value, oracle(y, x))
    assert_close(gradient, numeric_gradient(lambda x: oracle(y, x), x), 1e-4)


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "cat", "dog", "dog"],
        [True, True, False, False],
        [2.0**24, 2.0**24, 2.0**24 + 1, 2.0**24 + 1],
        np.uint8(Y)[:, None],
        np.uint64(2**64 - 1) - np.uint64(Y),
        np.float16(Y / 2),
    ],
    ids=["string", "bool", "Python float", "column", "uint64", "float16"],
)
@pytest.mark.thorough
def test_label_types(labels):
    assert_close(run(safelosses.triplet_hard_loss, labels, E), HARD)


@for_cases("pairs", "similarities")
@pytest.mark.thorough
def test_rows_that_share_a_label_are_positives(case):
    labels = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 1, 1]])
    assert_matches(case.loss(), case.oracle, labels, case.data()[1])


def test_sparse_labels():
    dense, x = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 1]]), normal(3, 3)

    def loss():
        sparse = tf.SparseTensor(np.argwhere(dense)[::-1].copy(), [1] * 4, dense.shape)
        return safelosses.npairs_multilabel_loss(sparse, x)

    assert_close(run(loss), oracles.npairs_multilabel(dense, x))


def test_bad_labels_and_metrics_are_named():
    with rejects("`y_true` must be ids other than NaN, or vectors of 0 and 1"):
        run(safelosses.npairs_loss, [[1, 2], [0, 1]], normal(2, 2))
    with rejects(r"`y_true` must be ids \[B\]"):
        run_in("session", safelosses.npairs_loss, np.arange(4), normal(2, 2))
    with rejects(r"`y_pred` must be a matrix of similarities \[B, B\]"):
        run(safelosses.npairs_loss, Y, normal(4, 3))
    with rejects(r"`embeddings` must be a matrix \[B, D\], but got shape \[4\]"):
        run(safelosses.lifted_struct_loss, Y, E[:, 0])
    with rejects("`distance_metric` must be a function that returns a matrix"):
        run(safelosses.triplet_hard_loss, Y, E, distance_metric=lambda rows: rows)
    with rejects(r"`distance_metric` must be 'L2'.* but got 'L1'"):
        safelosses.TripletHardLoss(distance_metric="L1")
    with pytest.raises(TypeError, match=r"`margin` must be a finite number.* but got 'wide'"):
        safelosses.TripletSemiHardLoss("wide")
    with pytest.raises(TypeError, match="`soft` must be True or False, but got 'angular'"):
        safelosses.TripletHardLoss(1.0, "angular")


@needs("jit_compile")
def test_xla_still_refuses_the_wrong_number_of_labels():
    signature = [tf.TensorSpec([None, 1], tf.int64), tf.TensorSpec([None, None])]
    loss = tf.function(safelosses.npairs_loss, input_signature=signature, jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError):
        loss(Y[:1, None], normal(4, 4))


def test_ids_that_a_float_type_may_have_merged_are_refused():
    assert_close(run(safelosses.npairs_loss, np.float32([0, 1]), np.zeros([2, 2])), np.log(2))
    with rejects("ids below 16777216, as float32 merges"):
        run(safelosses.npairs_loss, np.float32([0, 2**24]), normal(2, 2))


@for_cases("pairs")
@pytest.mark.thorough
def test_nothing_to_learn_gives_zero_with_a_zero_gradient(case):
    no_pair = [] if case.cls is safelosses.TripletHardLoss else [np.arange(4)]
    for labels in [0 * Y, Y[:1], *no_pair]:
        value, gradient = value_and_gradient(case.loss(), labels, E[: len(labels)])
        assert value == 0 and not gradient.any()


@for_cases("pairs", but=BY_DIRECTION)
@pytest.mark.thorough
def test_tight_clusters_far_apart_keep_their_detail(case):
    y = np.arange(12) // 2
    x = normal(12, 3) + np.float32(1000 * (np.arange(12) // 6))[:, None]
    value, gradient = value_and_gradient(case.loss(), y, x)
    assert_close(value, case.oracle(y, x))
    assert_close(gradient, numeric_gradient(lambda x: case.oracle(y, x), x), 1e-3)


@for_cases("pairs", but=BY_DIRECTION)
def test_duplicate_rows_are_zero_apart_with_no_pull(case):
    x = np.tile(normal(1, 128), (4, 1))
    value, gradient = value_and_gradient(case.loss(), Y, x)
    assert_close(value, case.oracle(Y, x))
    assert not gradient.any()


@pytest.mark.parametrize(
    "settings",
    [
        {"soft": True, "distance_metric": "angular"},
        {"skip_singletons": True, "distance_metric": "squared-L2"},
    ],
    ids=str,
)
@pytest.mark.thorough
def test_hard_settings(settings):
    labels = np.array([0, 0, 0, 1, 1, 2, 3])
    loss = safelosses.TripletHardLoss(**settings)
    assert_matches(loss, lambda y, x: oracles.triplet_hard(y, x, **settings), labels, normal(7, 3))


@for_cases("TripletSemiHardLoss", "LiftedStructLoss")
@pytest.mark.parametrize("mode", ["unknown sizes", pytest.param("xla", marks=pytest.mark.slow)])
def test_classes_of_every_size_and_ties(case, mode):
    """Classmates are few, are many, or are too many to list."""
    rows = MOST_LISTED + 5
    x, on_a_grid = normal(rows, 1), np.round(2 * normal(rows, 1))
    step = prepared(
        mode, lambda y, x: gradient_of(lambda x: case.loss()(y, x), x), np.arange(rows), x
    )
    for size in (4, 9, MOST_LISTED + 1, MOST_LISTED + 2):
        y = np.random.RandomState(0).permutation(rows) // size
        value, gradient = step(y, x)
        assert_close(value, case.oracle(y, x))
        direction = np.random.RandomState(1).normal(size=x.shape)
        slope = numeric_gradient(lambda t, y=y, d=direction: case.oracle(y, x + t * d), 0.0, 1e-7)
        assert_close(np.sum(gradient * direction), slope, 1e-4)
        assert_close(step(y, on_a_grid)[0], case.oracle(y, on_a_grid))


def test_ids_that_sort_as_one_are_still_told_apart():
    y, x = np.arange(8) % 4 * 2**32, normal(8, 2)
    assert_close(run(safelosses.triplet_semihard_loss, y, x), oracles.triplet_semihard(y, x))


@pytest.fixture
def rounded(monkeypatch):
    """Makes products keep 10 bits of each factor, as TF32 does, and lists those factors."""
    matmul, rounded = tf.matmul, []

    def in_tf32(*factors, **options):
        if factors[0].dtype == tf.float64:
            return matmul(*factors, **options)
        rounded.append(factors)
        bits = (tf.bitcast(factor, tf.int32) + 2**12 for factor in factors)
        kept = (tf.bitwise.bitwise_and(b, -(2**13)) for b in bits)
        return matmul(*(tf.bitcast(b, tf.float32) for b in kept), **options)

    monkeypatch.setattr(tf, "matmul", in_tf32)
    return rounded


@needs_eager
def test_distances_survive_a_gpus_rounding_of_products(rounded):
    random = np.random.RandomState(0)
    centres = random.normal(size=(16, 128)) / np.sqrt(128)
    x = np.repeat(centres, 4, 0) + 0.08 * random.normal(size=(64, 128)) / np.sqrt(128)
    # At a length of 1, the norms would fit in 10 bits, and their rounding would go untested.
    x = np.float32(1.03 * x / np.linalg.norm(x, axis=1, keepdims=True))
    distances = tf.function(safelosses.pairwise_distance, autograph=False)(x)
    assert rounded
    np.testing.assert_allclose(distances, oracles.distances(x), rtol=0.012)


@needs_eager
@pytest.mark.parametrize("name", ["lifted_struct", "triplet_semihard", "distances"])
def test_the_gradient_of_near_duplicates_survives_that_rounding(name, rounded, monkeypatch):
    monkeypatch.setattr("safelosses._core.tracing.functions_run_eagerly", lambda: True)
    y, mixer = np.arange(8) // 2, normal(8, 8)
    ours, oracle = {
        "lifted_struct": (safelosses.lifted_struct_loss, oracles.lifted),
        "triplet_semihard": (safelosses.triplet_semihard_loss, oracles.triplet_semihard),
        "distances": (
            lambda _, x: safelosses.pairwise_distance(x) * mixer,
            lambda _, x: oracles.distances(x) * mixer,
        ),
    }[name]
    for spread in (1e-1, 1e-3, 1e-5):
        x = np.float32((normal(4, 8)[y] + spread * normal(16, 8)[8:]) / 8)
        right = numeric_gradient(lambda x: oracle(y, x), x, 1e-10)
        error = value_and_gradient(ours, y, x)[1] - right
        assert np.linalg.norm(error) < 0.03 * np.linalg.norm(right)
    assert rounded


def test_duplicates_with_a_negative_zero_have_a_finite_gradient():
    x = np.float32([[-0.0, 1], [-0.0, 1], [-0.0, -1], [0, -1.5]])
    assert np.isfinite(value_and_gradient(safelosses.lifted_struct_loss, Y, x)[1]).all()


def test_semihard_falls_back_on_the_farthest_negative_however_far_the_positive():
    y, x = np.array([0, 0, 1, 2, 3]), np.float32([[0], [1e4], [1], [1.001], [0.5]])
    _, gradient = value_and_gradient(safelosses.triplet_semihard_loss, y, x)
    assert_close(gradient[2:, 0], [0, -0.5, 0.5])


def test_semihard_takes_zeros_of_either_sign_for_a_tie():
    distances = np.float32([[0, -0.0, 0, 3], [-0.0, 0, 0, 3], [0, 0, 0, 3], [3, 3, 3, 0]])
    assert run(safelosses.triplet_semihard_loss, [0, 0, 1, 2], E, 1, lambda _: distances) == 0


def test_hard_with_small_classes_singletons_and_dead_rows():
    y = np.random.RandomState(0).permutation(np.r_[np.arange(90) // 3, 30:40]).astype("d")
    y[np.argmax(y == 0)] = -0.0
    x, weights = normal(100, 2), np.resize(np.float32([1, 2, 1, 0.5, 0]), 100)
    loss = safelosses.TripletHardLoss(skip_singletons=True)
    expected = oracles.triplet_hard(y, x, weights, skip_singletons=True)
    assert_close(run(loss, y, x, weights), expected)
    assert_close(run(safelosses.triplet_hard_loss, y, x), oracles.triplet_hard(y, x))


def test_semihard_mines_among_the_largest_floats():
    distances = np.float32([[0, 1e37, 3e38], [1e37, 0, 3e38], [3e38, 3e38, 0]])
    assert run(safelosses.triplet_semihard_loss, Y[:3], E[:3], 1, lambda _: distances) == 0


@for_cases("pairs")
@pytest.mark.thorough
def test_uneven_classes_with_singletons_dead_rows_and_a_signed_zero(case):
    y = np.array([3, 0.0, 1, 3, -0.0, 2, 3, 1, 0.0, 3, 4, 4])
    x, weights = normal(12, 2), np.resize(np.float32([1, 2, 1, 0, 0.5]), 12)
    assert_close(run(case.loss(), y, x, weights), case.oracle(y, x, weights))


@pytest.mark.parametrize("mode", ["unknown sizes", pytest.param("xla", marks=pytest.mark.slow)])
@for_cases("pairs")
@pytest.mark.lengthy
def test_blocks_of_anchors_change_nothing(case, mode, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ENTRIES", 3 * 7)  # Three blocks, the last one short.
    monkeypatch.setattr(positives, "_SMALL_BATCH", 0)
    for module in (mining, positives):
        monkeypatch.setattr(module, "MOST_LISTED", 4)
    x, uneven = case.data(rows=7)[1], np.arange(1.0, 8.0, dtype="f")

    def weighted(y, x):
        return gradient_of(lambda x: tf.reduce_mean(uneven * case.loss(reduction="none")(y, x)), x)

    step = prepared(mode, weighted, np.arange(7), x)
    for y in (np.arange(7) // size for size in (3, 5, 6)):  # Each way to take the positives.
        value, gradient = step(y, x)
        assert_close(value, case.oracle(y, x, uneven))
        assert_close(gradient, numeric_gradient(lambda x, y=y: case.oracle(y, x, uneven), x), 1e-4)


@for_cases("TripletHardLoss", "TripletSemiHardLoss")
@pytest.mark.thorough
def test_a_function_as_the_metric(case):
    def below_zero(rows):
        return tf.reduce_sum(tf.square(rows[:, None] - rows), 2) - 100

    y, x = case.data()
    weights = case.weights(x)
    assert_matches(
        lambda y, x: case.loss(distance_metric=below_zero)(y, x, weights),
        lambda y, x: case.oracle(y, x, weights, distance_metric="squared-L2"),
        y,
        x,
    )


def test_a_zero_row_has_a_bounded_angular_gradient():
    loss = safelosses.TripletHardLoss(soft=True, distance_metric="COSINE")
    _, gradient = value_and_gradient(loss, Y, [[0, 0], [1, 0], [0, 1], [1, 1]])
    assert not gradient[0].any() and 0 < np.abs(gradient).max() < 1


@needs_eager
def test_a_variable_margin_follows_its_schedule_and_has_a_gradient():
    margin = tf.Variable(1.0)
    loss = safelosses.TripletHardLoss(margin)
    margin.assign(2.0)
    with tf.GradientTape() as tape:
        value = loss(Y, E)
    assert_close([value, tape.gradient(value, margin)], [HARD + 1, 1])


@needs_eager
def test_each_replica_mines_its_own_rows():
    strategy = tf.distribute.MirroredStrategy(CPUS)
    on_replicas = strategy.run if TF >= (2, 2) else strategy.experimental_run_v2
    for labels in (Y, np.array([0, 1, 0, 1])):  # Halves with no negative, and with no positive.

        def step(labels=labels):
            start = 2 * int(tf.distribute.get_replica_context().replica_id_in_sync_group)
            return safelosses.TripletSemiHardLoss()(labels[start : start + 2], E[start : start + 2])

        assert_close(strategy.experimental_local_results(on_replicas(step)), [0, 0])


@pytest.mark.parametrize("metric", ["L2", "squared-L2", "angular"])
@pytest.mark.thorough
def test_distance_matrices(metric):
    function = {
        "L2": safelosses.pairwise_distance,
        "squared-L2": lambda rows: safelosses.pairwise_distance(rows, squared=True),
        "angular": safelosses.angular_distance,
    }[metric]
    x, mixer = normal(5, 4), normal(5, 5)
    matrix, (_, gradient), empty = run(
        lambda: (function(x), gradient_of(lambda x: function(x) * mixer, x), function(x[:0]))
    )
    assert_close(matrix, oracles.distances(x, metric))
    assert (matrix == matrix.T).all() and not matrix.diagonal().any()
    assert_close(
        gradient, numeric_gradient(lambda x: oracles.distances(x, metric) * mixer, x), 1e-4
    )
    assert empty.shape == (0, 0)


def test_nan_shows_even_in_a_row_with_no_label():
    assert np.isnan(run(safelosses.npairs_multilabel_loss, [[1, 0], [0, 0]], [[2, 0], [np.nan, 2]]))


@pytest.mark.parametrize("metric", ["L2", "angular"])
def test_distances_to_a_second_set(metric):
    function = safelosses.pairwise_distance if metric == "L2" else safelosses.angular_distance
    both, mixer = normal(7, 3), normal(3, 4)

    def oracle(both):
        return oracles.distances(both, metric)[:3, 3:] * mixer

    value, gradient = run(gradient_of, lambda x: function(x[:3], other=x[3:]) * mixer, both)
    assert_close(value, oracle(both))
    assert_close(gradient, numeric_gradient(oracle, both), 1e-4)
    assert run(function, both[:2], other=both)[1, 1] == 0
    assert run(function, both, other=both[:0]).shape == (7, 0)
    with rejects(r"`other` must be a matrix \[M, D\], as wide as `feature`"):
        run(function, both, other=mixer)
