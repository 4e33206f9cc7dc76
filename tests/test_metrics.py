"""RecallAtK and ActiveTriplets, against loops, alone and inside every Keras."""

import json

import numpy as np
import pytest
import tensorflow as tf

from safelosses import ActiveTriplets, RecallAtK
from tests.support import oracles
from tests.support.hosts import TF
from tests.support.running import assert_close, needs_eager, xla
from tests.support.scripts import ROOT

pytestmark = pytest.mark.usefixtures("op_by_op")

ROWS = 12
PADDING = -7.0

FIXTURES = ROOT / "tests" / "fixtures"
FORMAT_1 = json.loads((FIXTURES / "metric-configs-format-1.json").read_text())

on_two_releases = pytest.mark.skipif(
    TF not in ((2, 8), (2, 15)), reason="slow to trace, and the same arithmetic on every release"
)


def recall_votes(labels, rows, weights=None, k=1, metric="L2"):
    d = oracles.distances(rows, metric)
    for a, weight, positives, negatives in oracles.anchors(labels, weights):
        if positives and negatives:
            nearest = sorted(negatives + positives, key=lambda other: d[a, other])[:k]
            yield any(other in positives for other in nearest), weight


def active_votes(labels, rows, weights=None, margin=1.0, metric="L2"):
    d = oracles.distances(rows, metric)
    for a, weight, positives, negatives in oracles.anchors(labels, weights):
        if positives and negatives:
            yield any(d[a, p] + margin > d[a, n] for p in positives for n in negatives), weight


def share(*batches_of_votes):
    votes, weights = zip(*(vote for votes in batches_of_votes for vote in votes))
    result = np.average(votes, weights=weights)
    assert 0 < result < 1, "the data cannot tell a right metric from a constant"
    return result


def clusters(seed):
    """Overlapping classes, some of them of one row."""
    random = np.random.RandomState(seed)
    labels = random.randint(6, size=ROWS)
    centres = np.random.RandomState(0).normal(size=(6, 3))
    return labels, np.float32(centres[labels] + 0.6 * random.normal(size=(ROWS, 3)))


def measured(metric, *batches):
    for batch in batches:
        metric.update_state(*batch)
    return float(metric.result())


def manhattan(rows):
    return tf.reduce_sum(tf.abs(rows[:, None] - rows), 2)


@needs_eager
def test_blocks_of_anchors_change_nothing(monkeypatch):
    monkeypatch.setattr("safelosses._pairs.blocks.BLOCK_ENTRIES", 5 * ROWS)
    batch = clusters(1)
    assert_close(measured(RecallAtK(), batch), share(recall_votes(*batch)))
    assert_close(measured(ActiveTriplets(0.1), batch), share(active_votes(*batch, margin=0.1)))


@on_two_releases
def test_weighted_batches_are_pooled():
    batches = [(*clusters(seed), np.resize([2, 0, 1, 0.5], ROWS)) for seed in range(4)]
    expected = share(*(recall_votes(*batch, 2, "angular") for batch in batches))
    assert_close(measured(RecallAtK(2, "cosine"), *batches), expected)
    expected = share(*(active_votes(*batch, 0.1, "squared-L2") for batch in batches))
    assert_close(measured(ActiveTriplets(0.1, "squared-L2"), *batches), expected)


@on_two_releases
def test_multi_label_rows_and_a_distance_function():
    labels = np.random.RandomState(0).rand(ROWS, 5) < 0.3
    line = clusters(1)[1][:, :1]  # On a line, the Manhattan distance is the Euclidean one.
    result = measured(RecallAtK(distance_metric=manhattan), (labels, line))
    assert_close(result, share(recall_votes(labels, line)))


@on_two_releases
@pytest.mark.parametrize(
    ("labels", "rows", "recall", "active"),
    [
        ([0, 0, 1, 1], [1, 1, 1, 1], 0, 1),  # Collapsed.
        ([0, 0, 1, 1], [0, 0.5, 2, 2.5], 1, 0),  # Exactly on the margin.
        ([0, 0, 1, 1], [0, 0, 1, 1], 1, 0),  # One point for each class.
        ([0, 0, 0], [0, 1, 2], 0, 0),
        ([0, 1, 2], [0, 1, 2], 0, 0),
        ([], [], 0, 0),
        ([0, 0, 1, 1], [0, np.nan, 1, 1], np.nan, np.nan),
    ],
)
def test_degenerate_batches(labels, rows, recall, active):
    batch = np.int64(labels), np.float32(rows)[:, None]
    results = [measured(metric, batch) for metric in (RecallAtK(), ActiveTriplets())]
    np.testing.assert_array_equal(results, [recall, active])


def test_evaluate_pools_an_epoch_then_save_and_load(host, tmp_path):
    batches = [clusters(seed) for seed in (1, 2)]
    y, x = map(np.concatenate, zip(*batches))
    layers, mask = host.keras.layers, np.ones(ROWS)
    source = layers.Input(batch_shape=(ROWS, 3))
    x[ROWS - 1 :: ROWS], mask[-1] = PADDING, 0
    hidden = layers.Masking(PADDING)(source)
    model = host.keras.Model(source, layers.Dense(3, use_bias=False)(hidden))
    model.set_weights([np.eye(3)])
    model.compile(host.sgd(0.0), zero_loss, metrics=[RecallAtK(2), ActiveTriplets(0.1)])

    votes = [
        [list(recall_votes(*batch, mask, k=2)) for batch in batches],
        [list(active_votes(*batch, mask, margin=0.1)) for batch in batches],
    ]
    expected = [share(*each) for each in votes]
    if host.version == "2.2.4":  # It knows no metric with state.
        expected = [np.mean([share(batch) for batch in each]) for each in votes]

    model.evaluate(x[:ROWS], y[:ROWS], batch_size=ROWS, verbose=0)  # This must be forgotten.
    assert_close(model.evaluate(x, y, batch_size=ROWS, verbose=0)[1:], expected)

    if host.standalone:  # It loads no metric object, not even one of its own.
        return
    # The newest format. Up to TF 2.1, a SavedModel drops the masks.
    path = str(tmp_path / f"model{'.h5' if TF < (2, 2) else host.formats()[-1]}")
    model.save(path)
    loaded = host.keras.models.load_model(path, {"zero_loss": zero_loss})
    assert_close(loaded.evaluate(x, y, batch_size=ROWS, verbose=0)[1:], expected)


def zero_loss(y_true, y_pred):
    return 0 * y_pred[:, 0]


def test_fit_logs_by_name_on_two_replicas(host):
    host.needs("replicas")
    if not host.keras_3 and TF != (2, 8):
        pytest.skip("slow to trace, so one release stands for Keras 2")
    y, x = clusters(1)
    with host.two_replicas().scope():
        source = host.keras.layers.Input((3,))
        dense = host.keras.layers.Dense(3, kernel_initializer="identity")
        model = host.keras.Model(source, dense(source))
        model.compile(host.sgd(0.0), zero_loss, metrics=[RecallAtK()])
    data = tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(2 * ROWS, True)
    history = model.fit(data, steps_per_epoch=1, shuffle=False, verbose=0).history
    assert_close(history["recall_at_1"], [share(recall_votes(y, x))])


@pytest.mark.thorough
def test_under_xla():
    batch, metric = clusters(1), RecallAtK()
    xla(lambda: metric(*batch))()
    assert_close(metric.result(), share(recall_votes(*batch)))


@needs_eager
def test_a_margin_variable_is_followed_and_is_not_state():
    margin = tf.Variable(0.5)
    metric = ActiveTriplets(margin)
    batch = np.int64([0, 0, 1, 1]), np.float32([[0], [0], [1], [1]])
    assert measured(metric, batch) == 0
    margin.assign(2.0)
    (getattr(metric, "reset_state", None) or metric.reset_states)()
    assert measured(metric, batch) == 1


@pytest.mark.parametrize("cls", [RecallAtK, ActiveTriplets])
def test_format_1_opens_under_both_names(host, cls):
    config = FORMAT_1[cls.__name__]
    for name in (cls.__name__, f"safelosses>{cls.__name__}"):
        metric = host.keras.metrics.deserialize({"class_name": name, "config": dict(config)})
        assert type(metric) is cls
        assert config.items() <= metric.get_config().items()


def test_a_model_saved_in_format_1_on_tf_2_1_opens(host):
    if not host.keras_3 and (TF != (2, 15) or host.graph):
        pytest.skip("slow to trace, so one release stands for Keras 2")
    path = str(FIXTURES / "metric-model-format-1.h5")
    model = host.keras.models.load_model(path, {"zero_loss": zero_loss})
    y, x = clusters(1)
    expected = [share(recall_votes(y, x, k=2)), share(active_votes(y, x, margin=0.1))]
    assert_close(model.evaluate(x, y, batch_size=ROWS, verbose=0)[1:], expected)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="needs a newer safelosses"):
        RecallAtK.from_config({"safelosses_format": 2})


@pytest.mark.parametrize(
    ("cls", "argument", "value"),
    [
        (RecallAtK, "k", 0),
        (RecallAtK, "k", 1.5),
        (RecallAtK, "distance_metric", "L3"),
        (RecallAtK, "name", 3),
        (ActiveTriplets, "margin", np.nan),
    ],
)
def test_bad_settings_fail_in_the_constructor(cls, argument, value):
    with pytest.raises((TypeError, ValueError), match=f"`{argument}` must be .* but got"):
        cls(**{argument: value})
