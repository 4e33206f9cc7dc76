"""Metrics, callbacks and the sampler give the right score in `fit`, or say what to change."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._compat.sequence import batches_of
from tests.support.hosts import TF
from tests.support.models import build
from tests.support.running import assert_close, run

# By angle each row is nearest to its classmate, and by length to another class.
Y = np.array([0, 0, 1, 1])
X = np.array([[1, 0], [9, 0.1], [1, 0.5], [9, 4.6]], np.float32)


def frozen(host, loss, x=X, **options):
    model = host.keras.Model(*build(host, x))
    model.compile(host.sgd(0.0), loss, **options)
    return model


def logged(model, *callbacks, x=X, y=Y):
    history = model.fit(x, y, batch_size=len(x), callbacks=list(callbacks), verbose=0).history
    return {name: values[0] for name, values in history.items()}


def monitors(host, tmp_path, monitor, **options):
    callbacks, path = (
        host.keras.callbacks,
        str(tmp_path / ("best.weights.h5" if host.keras_3 else "best.h5")),
    )
    best = {"save_best_only": True, "save_weights_only": True}
    return [
        callbacks.EarlyStopping(monitor=monitor, **options),
        callbacks.ModelCheckpoint(path, monitor=monitor, **best, **options),
        callbacks.ReduceLROnPlateau(monitor=monitor, **options),
    ]


@pytest.fixture(autouse=True)
def numpy_of_old_keras(monkeypatch):
    """The callbacks of early Keras 3 use a name that NumPy 2 dropped."""
    monkeypatch.setattr(np, "Inf", np.inf, raising=False)


def test_monitors_of_a_retrieval_score_must_come_later_and_maximise(host, tmp_path):
    model, retrieval = frozen(host, safelosses.SupConLoss()), safelosses.RetrievalCallback(X, Y)
    for callback in monitors(host, tmp_path, "retrieval_map"):
        with pytest.raises(ValueError, match='Pass `mode="max"`'):
            logged(model, retrieval, callback)
    right = monitors(host, tmp_path, "retrieval_map", mode="max")
    with pytest.raises(ValueError, match="Move RetrievalCallback to the front"):
        logged(model, right[1], retrieval)
    logged(model, retrieval, *right)
    assert list(tmp_path.glob("best*.h5"))


def test_monitors_of_recall_maximise_or_raise(host, tmp_path):
    host.needs("metric objects")

    def model():
        return frozen(host, safelosses.SupConLoss(), metrics=[safelosses.RecallAtK()])

    for callback in monitors(host, tmp_path, "recall_at_1"):
        if callback.monitor_op is None:  # Keras 3 asks the metric.
            logged(model(), callback)
            assert callback.monitor_op(1.0, 0.0)
        else:
            with pytest.raises(ValueError, match='Pass `mode="max"`'):
                logged(model(), callback)
    right = monitors(host, tmp_path, "recall_at_1", mode="max")
    assert logged(model(), *right)["recall_at_1"] == 1


def angular_function():
    function = functools.partial(safelosses.triplet_hard_loss, distance_metric="cosine")
    function.__name__ = "angular"
    return function


@pytest.mark.parametrize(
    "loss, recall",
    [
        (safelosses.SupConLoss(), 1),
        (safelosses.circle_loss, 1),
        (safelosses.TripletHardLoss(distance_metric="angular"), 1),
        (angular_function(), 1),
        (safelosses.TripletHardLoss(), 0),
        (safelosses.LiftedStructLoss(), 0),
    ],
)
@pytest.mark.thorough
@pytest.mark.lengthy
def test_scores_measure_as_the_loss_does(host, loss, recall):
    model = frozen(host, loss, metrics=[safelosses.RecallAtK()])
    logs = logged(model, safelosses.RetrievalCallback(X, Y))
    assert (logs["recall_at_1"], logs["retrieval_recall_at_1"]) == (recall, recall)


def test_a_given_measure_wins(host):
    metrics = [safelosses.RecallAtK(1, "L2"), safelosses.RecallAtK(1, name="as_the_loss")]
    model = frozen(host, safelosses.SupConLoss(), metrics=metrics)
    logs = logged(model, safelosses.RetrievalCallback(X, Y, distance_metric="L2"))
    assert (logs["recall_at_1"], logs["retrieval_recall_at_1"], logs["as_the_loss"]) == (0, 0, 1)


def two_heads(host, as_dict=False):
    source = host.keras.layers.Input((2,))
    heads = {name: host.keras.layers.Activation("linear", name=name)(source) for name in "ba"}
    outputs = {"z": heads["b"], "y": heads["a"]} if as_dict else list(heads.values())
    return host.keras.Model(source, outputs), host.keras.Model(source, heads["a"])


@pytest.mark.parametrize(
    "form", ["names", *(pytest.param(x, marks=pytest.mark.slow) for x in ("list", "dict"))]
)
def test_each_head_is_scored_by_the_distance_of_its_own_loss(host, form):
    if form == "dict" and (host.old_loop or (host.keras_3 and TF == (2, 16))):
        pytest.skip("this Keras knows a dict of outputs only by the names of their layers")
    model, embedder = two_heads(host, form == "dict")
    keys = "zy" if form == "dict" else "ba"
    losses = [safelosses.TripletHardLoss(), safelosses.SupConLoss()]
    metrics = {keys[0]: [safelosses.RecallAtK(name="l2")], keys[1]: [safelosses.RecallAtK()]}
    model.compile(
        host.sgd(0.0), losses if form == "list" else dict(zip(keys, losses)), metrics=metrics
    )
    targets = dict.fromkeys(keys, Y) if form == "dict" else [Y, Y]
    logs = logged(model, safelosses.RetrievalCallback(X, Y, embedder=embedder), y=targets)
    assert [value for name, value in logs.items() if name.endswith("l2")] == [0]
    assert [value for name, value in logs.items() if name.endswith("recall_at_1")][:2] == [1, 1]


def test_an_embedder_that_is_neither_head_needs_a_distance(host):
    model, _ = two_heads(host)
    model.compile("sgd", [safelosses.TripletHardLoss(), safelosses.SupConLoss()])
    callback = safelosses.RetrievalCallback(X, Y, embedder=frozen(host, "mse"))
    callback.set_model(model)
    with pytest.raises(ValueError, match="`distance_metric` must be given"):
        callback.on_train_begin()


@pytest.mark.parametrize("last, recall", [("nothing", 1), ("temperature", 0.5), ("own", 0.5)])
def test_towers_with_no_temperature_are_ranked_as_the_loss_sees_them(host, last, recall):
    if host.graph or TF < (2, 7):
        recall = 0.5  # No model can be made of the last layers alone, so the cosine stays.
    keras, tower = host.keras, host.keras.Model(*build(host, X))
    sources = [keras.layers.Input((2,)) for _ in range(2)]
    tuples = keras.layers.Reshape((2, 2))(keras.layers.Concatenate()([*map(tower, sources)]))
    layer = {
        "nothing": keras.layers.Activation("linear"),
        "temperature": safelosses.LearnedTemperature(keras=keras),
        "own": keras.layers.Lambda(lambda x: 4 * tf.math.l2_normalize(x, -1)),
    }[last]
    model = keras.Model(sources, layer(tuples))
    model.compile("sgd", safelosses.InfoNCELoss(None))
    sets = np.float32([[1, 0.2], [1, -2]]), [1, 0], np.float32([[1, 0], [3, 3]]), [0, 1]
    callback, logs = safelosses.RetrievalCallback(*sets, embedder=tower), {}
    before = repr(model.get_config())
    callback.set_model(model)
    callback.on_epoch_end(0, logs)
    assert logs["retrieval_recall_at_1"] == recall
    assert repr(model.get_config()) == before


@pytest.mark.parametrize("kind", ["subclassed", "second head"])
def test_towers_that_are_normalised_elsewhere_are_ranked_by_cosine(host, kind):
    keras, tower = host.keras, host.keras.Model(*build(host, X))
    if kind == "subclassed":

        class Towers(keras.Model):
            def call(self, inputs):
                return 4 * tf.math.l2_normalize(tf.stack(list(map(tower, inputs)), 1), -1)

        model = Towers()
        model.loss = safelosses.InfoNCELoss(None)  # Old hosts compile such a model only in `fit`.
    else:
        sources = [keras.layers.Input((2,)) for _ in range(2)]
        joined = keras.layers.Concatenate()([*map(tower, sources)])
        tuples = keras.layers.Reshape((2, 2))(joined)
        scaled = keras.layers.Lambda(lambda x: 4 * tf.math.l2_normalize(x, -1))(tuples)
        model = keras.Model(sources, [joined, scaled])
        model.compile("sgd", ["mse", safelosses.InfoNCELoss(None)])
    sets = np.float32([[1, 0.2], [1, -2]]), [1, 0], np.float32([[1, 0], [3, 3]]), [0, 1]
    callback, logs = safelosses.RetrievalCallback(*sets, embedder=tower), {}
    callback.set_model(model)
    callback.on_epoch_end(0, logs)
    assert logs["retrieval_recall_at_1"] == 0.5


@pytest.mark.thorough
def test_recall_beside_a_loss_on_dot_products(host):
    x = np.float32([[1, 0.2], [3, 3], [0, -2], [1, -0.3]])
    model = frozen(host, safelosses.SupConLoss(None), x, metrics=[safelosses.RecallAtK()])
    logs = logged(model, safelosses.RetrievalCallback(x, Y), x=x)
    assert (logs["recall_at_1"], logs["retrieval_recall_at_1"]) == (0.75, 0.75)


def test_a_callback_that_writes_the_logs_must_come_later(host, tmp_path):
    model, retrieval = frozen(host, "mse"), safelosses.RetrievalCallback(X, Y)
    writer = host.keras.callbacks.CSVLogger(str(tmp_path / "log.csv"))
    with pytest.raises(
        ValueError, match=r"CSVLogger writes .* Move RetrievalCallback to the front"
    ):
        logged(model, writer, retrieval, y=X)
    logged(model, retrieval, writer, y=X)
    assert "retrieval_map" in (tmp_path / "log.csv").read_text()


def clusters():
    y = np.arange(24) % 6
    return (10 * np.eye(6)[y] + np.random.RandomState(0).rand(24, 6)).astype(np.float32), y


@pytest.mark.parametrize("labels", ["given", "left out"])
def test_a_shuffled_dataset_brings_its_own_labels(host, labels):
    host.needs("tf.data")
    x, y = clusters()
    data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(24, seed=0).batch(5)
    callback = safelosses.RetrievalCallback(data, y if labels == "given" else None)
    logs = logged(frozen(host, safelosses.TripletHardLoss(), x), callback, x=x, y=y)
    assert logs["retrieval_map"] == 1


def test_shuffled_inputs_alone_are_refused(host):
    host.needs("tf.data")
    x, y = clusters()
    data, model = tf.data.Dataset.from_tensor_slices(x), frozen(host, safelosses.SupConLoss(), x)
    in_order = safelosses.RetrievalCallback(data.batch(5), y)
    assert logged(model, in_order, x=x, y=y)["retrieval_map"] == 1
    with pytest.raises(ValueError, match="`queries` must be in the order of `query_labels`"):
        logged(model, safelosses.RetrievalCallback(data.shuffle(24).batch(5), y), x=x, y=y)


def test_a_dataset_that_is_shuffled_once_keeps_its_order(host):
    host.needs("tf.data")
    x, _ = clusters()
    seed = None if tf.executing_eagerly() else 1
    data = tf.data.Dataset.from_tensor_slices(x).shuffle(24, seed, False).batch(5)
    in_its_order = np.concatenate(list(batches_of(data))).argmax(1)
    callback = safelosses.RetrievalCallback(data, in_its_order)
    assert logged(frozen(host, "mse", x), callback, x=x, y=x)["retrieval_map"] == 1


def test_groups_beside_batches_that_are_shuffled_once_need_labels_in_their_order(host):
    host.needs("tf.data")
    (x, y), groups = clusters(), np.arange(24)
    data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(24, 1, False).batch(5)
    model = frozen(host, "mse", x)
    in_its_order = np.concatenate([labels for _, labels in batches_of(data)])
    callback = safelosses.RetrievalCallback(data, in_its_order, query_groups=groups)
    assert logged(model, callback, x=x, y=x)["retrieval_map"] == 1
    with pytest.raises(ValueError, match="`queries` must be in the order of `query_groups`"):
        logged(model, safelosses.RetrievalCallback(data, query_groups=groups), x=x, y=x)


def test_a_query_never_finds_itself_in_a_gallery_of_the_queries():
    assert safelosses.evaluate_retrieval(X, Y, X.copy(), list(Y))["recall_at_1"] == 0
    assert safelosses.evaluate_retrieval(X, range(4), X, range(4))["recall_at_1"] == 1


@pytest.mark.parametrize("metric", ["L2", "cosine", safelosses.pairwise_distance])
def test_a_copy_of_the_anchor_is_no_neighbour(metric):
    x = np.array([[1, 0], [0, 9], [1, 0.5], [0.5, 9]], np.float32)

    def recall(y, x):
        values, weights = safelosses.RecallAtK(1, metric)._values(y, x, None)
        return tf.reduce_sum(values * weights), tf.reduce_sum(weights)

    assert_close(run(recall, np.tile(Y, 2), np.tile(x, [2, 1])), [0, 8])


NAMES = np.array(["cat", "ant", "bee"] * 4)
ONE_HOT = np.eye(3, dtype=np.float32)[[2, 0, 1] * 4]


def test_strings_are_numbered_in_sorted_order_or_as_given():
    batches = safelosses.balanced_batches(ONE_HOT, NAMES, 3, 2)
    assert batches.class_names == ["ant", "bee", "cat"]
    x, y = batches[0]
    np.testing.assert_array_equal(x.argmax(1), y)
    names = ["dog", "cat", "bee", "ant"]
    x, y = safelosses.balanced_batches(ONE_HOT, NAMES, 3, 2, class_names=names)[0]
    np.testing.assert_array_equal(3 - x.argmax(1), y)
    with pytest.raises(ValueError, match=r"`class_names` must be a list with every.*'ant'"):
        safelosses.balanced_batches(ONE_HOT, NAMES, 3, 2, class_names=names[:3])


@pytest.mark.thorough(also=(2, 1))
def test_two_samplers_must_agree_before_a_loss_on_class_ids(host):
    def validate(loss, **options):
        model, some = frozen(host, loss, ONE_HOT), NAMES != "ant"
        held_out = safelosses.balanced_batches(ONE_HOT[some], NAMES[some], 2, 2, **options)
        fit = model.fit_generator if host.old_loop else model.fit
        return fit(train, validation_data=held_out, verbose=0).history["val_loss"][0]

    train = safelosses.balanced_batches(ONE_HOT, NAMES, 3, 2)
    with pytest.raises(ValueError, match="same `class_names`"):
        validate(safelosses.CosFaceLoss())
    assert_close(validate(safelosses.CosFaceLoss(), class_names=train.class_names), 0)
    assert_close(validate(safelosses.TripletHardLoss()), 0)


def test_evaluate_too_needs_the_numbers_that_the_model_was_trained_on(host):
    model, some = frozen(host, "sparse_categorical_crossentropy", ONE_HOT), NAMES != "ant"
    fit = model.fit_generator if host.old_loop else model.fit
    evaluate = model.evaluate_generator if host.old_loop else model.evaluate
    train = safelosses.balanced_batches(ONE_HOT, NAMES, 3, 2)
    held_out = functools.partial(safelosses.balanced_batches, ONE_HOT[some], NAMES[some], 2, 2)
    fit(train, verbose=0)
    with pytest.raises(ValueError, match="same `class_names`"):
        evaluate(held_out(), verbose=0)
    assert_close(evaluate(held_out(class_names=train.class_names), verbose=0), 0)
    fit(held_out(), verbose=0)  # From now on, these are its numbers.
    assert evaluate(held_out(), verbose=0) > 1


def test_token_lists_padded_in_map_train(host):
    def pad(rows, y):
        longest = max(map(len, rows))
        return np.array([[*row, *[0] * (longest - len(row))] for row in rows]), y

    tokens = [[1, 2]] * 79 + [[1, 2, 3]]
    batches = safelosses.balanced_batches(tokens, np.arange(80) % 4, 2, 2, seed=0).map(pad)
    assert [batches[index][0].shape for index in (0, 1)] == [(4, 2)] * 2
    layers = host.keras.layers
    model = host.keras.Sequential([layers.Embedding(4, 3), layers.GlobalMaxPooling1D()])
    model.compile("sgd", safelosses.TripletHardLoss())
    fit = model.fit_generator if host.old_loop else model.fit
    assert np.isfinite(fit(batches, epochs=2, verbose=0).history["loss"]).all()
