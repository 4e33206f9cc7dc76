"""The CRF layer, loss and metric inside every Keras, against a listing of every path.

The change of the weights under plain SGD is the gradient that the host really applied. Tracing
takes most of the time, so a test covers several features with one model.
"""

import json

import numpy as np
import pytest
import tensorflow as tf

import safelosses as sl
from tests.support import crf_oracle, hosts
from tests.support.addons import needs_addons
from tests.support.running import assert_close, needs_eager, numeric_gradient, rejects, run
from tests.support.scripts import ROOT

pytestmark = pytest.mark.usefixtures("op_by_op")

RATE, PADDING, TAGS, FEATURES = 0.01, -7.0, 3, 2
# No padding; on the right; on the left; on both sides; in the middle; nothing but padding.
MASK = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)
WEIGHTS = np.float32([2, 0, 1, 0.5, 3, 1])

_random = np.random.RandomState(0)
_shapes = [(TAGS, TAGS), (TAGS,), (TAGS,), (FEATURES, TAGS), (TAGS,)]
START = [np.float32(_random.normal(size=shape)) for shape in _shapes]
# Half precision holds these features exactly.
X = np.where(MASK[:, :, None], _random.randint(-16, 16, (*MASK.shape, FEATURES)) / 8, PADDING)
X = np.float32(X)
Y = np.where(MASK, _random.randint(TAGS, size=MASK.shape), -1)

# What the first release saved must open in every later one.
FIXTURES = ROOT / "tests" / "fixtures"
# Two steps and two tags, the second step masked, and then the transitions.
SAVED_OUTPUT = np.float32([[[0.5, 2, 1], [0, 0, 0], [1, 3, -1], [2, 4, -1]]])


def functional(host, shape=(None, None, FEATURES)):
    source = host.keras.layers.Input(batch_shape=shape)
    return source, sl.CRF(TAGS, keras=host.keras)(host.keras.layers.Masking(PADDING)(source))


def crf_of(model):
    return next(layer for layer in model.layers if isinstance(layer, sl.CRF))


def compiled(host, model, loss=None, **options):
    crf_of(model).set_weights(START)
    model.compile(host.sgd(RATE), loss or sl.CRFLoss(), **options)
    return model


def mean_loss(rows=slice(None), weights=1):
    return lambda parameters: np.mean(
        crf_oracle.layer(parameters, X[rows], Y[rows], MASK[rows])[0] * weights
    )


def accuracy(parameters):
    return np.mean((crf_oracle.layer(parameters, X, Y, MASK)[1] == Y)[MASK])


def assert_trained(model, history, objectives):
    """`objectives` gives each step's loss as a function of the layer's weights."""

    def flat(parameters):
        return np.concatenate([np.ravel(part) for part in parameters]).astype(np.float64)

    def parts(point):
        cuts = np.cumsum([part.size for part in START])[:-1]
        return [part.reshape(shape) for part, shape in zip(np.split(point, cuts), _shapes)]

    point = flat(START)
    for objective in objectives:
        point = point - RATE * numeric_gradient(lambda p, f=objective: f(parts(p)), point)
    steps = (flat(START) - point) / RATE
    assert min(np.abs(part).max() for part in parts(steps)) > 0.01, "the data teaches too little"
    assert_close((flat(START) - flat(crf_of(model).get_weights())) / RATE, steps, 1e-4)
    if len(objectives) == 1:
        assert_close(history.history["loss"][0], objectives[0](START))


def logged_accuracy(history):
    (values,) = (values for name, values in history.history.items() if "crf_accuracy" in name)
    return values[0]


@pytest.mark.lengthy
def test_generator_with_weights_and_two_lengths_then_save_load_evaluate_and_tag(host, tmp_path):
    masking = host.keras.layers.Masking(PADDING, input_shape=(None, FEATURES))
    model = host.keras.Sequential([masking, sl.CRF(TAGS, keras=host.keras)])
    compiled(host, model, metrics=[sl.crf_accuracy])
    weights = WEIGHTS
    one_hot = np.eye(TAGS, dtype=np.float32)[Y] * MASK[:, :, None]
    # The second batch is one sequence, cut shorter than those of the first.
    batches = [(X, one_hot, weights), (X[3:4, :2], one_hot[3:4, :2], weights[3:4])]
    history = host.fit_generator(model, (batch for batch in batches * 25), steps=2)
    objectives = [mean_loss(weights=weights), mean_loss(slice(3, 4), weights[3])]
    assert_trained(model, history, objectives)

    learned, config = model.get_weights(), model.layers[-1].get_config()
    whole = not host.lacks("loading a loss class")
    for ending in host.formats() if whole else [".h5"]:
        path = str(tmp_path / f"model{ending}")
        model.save(path)
        if not ending and host.lacks("masks in a SavedModel"):
            continue
        loaded = host.keras.models.load_model(path, compile=whole)
        assert not whole or type(loaded.loss) is sl.CRFLoss
        assert crf_of(loaded).get_config() == config
        for ours, theirs in zip(learned, loaded.get_weights()):
            assert_close(theirs, ours)

    loss, share = (loaded if whole else model).evaluate(X, Y, batch_size=3, verbose=0)[:2]
    assert_close(loss, mean_loss()(learned))
    tags = sl.crf_tags(loaded.predict(X, verbose=0))
    assert tags.dtype == np.int32
    assert tags.tolist() == crf_oracle.layer(learned, X, Y, MASK)[1].tolist()
    assert 0 < accuracy(learned) < 1
    if host.version != "2.2.4":  # It averages the batches, however many tags each has.
        assert_close(share, accuracy(learned))


@pytest.mark.lengthy
def test_dataset_two_outputs_a_regularizer_and_mixed_precision_under_xla(host):
    def build():
        source, output = functional(host, X.shape)
        copy = host.keras.layers.Dense(
            FEATURES,
            use_bias=False,
            kernel_initializer="identity",
            kernel_regularizer=host.keras.regularizers.l2(0.25),
            dtype="float32",
        )
        return host.keras.Model(source, [output, copy(source)])

    if host.lacks("mixed precision"):
        model = build()
    else:
        with host.policy("mixed_float16"):
            model = build()
    assert tf.as_dtype(model.outputs[0].dtype) == tf.float32
    options = {}
    if not host.lacks("XLA in compile"):
        options = {"jit_compile": True, "metrics": {model.output_names[0]: sl.crf_accuracy}}
    compiled(host, model, [sl.CRFLoss(), "mse"], loss_weights=[2.0, 1.0], **options)

    if host.lacks("tf.data"):
        history = model.fit(X, [Y, X + 1], verbose=0)
    else:
        dataset = tf.data.Dataset.from_tensors((X, (Y[:, :, None], X + 1))).repeat()
        history = model.fit(dataset, steps_per_epoch=1, verbose=0)
    others = 1 + 0.25 * FEATURES  # The squared error and the regularizer.
    assert_trained(model, history, [lambda parameters: 2 * mean_loss()(parameters) + others])
    if options:
        assert_close(logged_accuracy(history), accuracy(START))


@pytest.mark.thorough
@pytest.mark.lengthy
def test_two_replicas_with_the_same_batch_act_as_one_device(host):
    host.needs("replicas")
    with host.two_replicas().scope():
        model = host.keras.Model(*functional(host))
        model.compile(host.sgd(RATE), sl.CRFLoss())
    twice = [np.concatenate([array, array]) for array in (X, Y)]

    def fit():
        return model.fit(*twice, batch_size=2 * len(X), shuffle=False, verbose=0)

    if host.graph:  # The first `fit` opens a new session, which loses any weights set before.
        fit()
    model.set_weights(START)
    assert_trained(model, fit(), [mean_loss()])


def test_saved_configs_still_load(host):
    configs = json.loads((FIXTURES / "crf-configs-format-1.json").read_text())
    saved, loss = configs["CRF"], configs["CRFLoss"]
    cls = host.keras.utils.get_custom_objects()["safelosses>CRF"]
    layer = cls.from_config(saved)
    assert isinstance(layer, host.keras.layers.Layer)
    layer.build((None, None, TAGS))
    assert [weight.tolist() for weight in layer.get_weights()] == [np.ones((3, 3)).tolist()]
    assert set(saved) - {"dtype"} <= set(layer.get_config())  # Keras 2.2.4 drops the type.
    assert loss.items() <= sl.CRFLoss.from_config(loss).get_config().items()
    with rejects("`safelosses_format` must be 1"):
        cls.from_config({**saved, "safelosses_format": 2})


@pytest.mark.lengthy
def test_models_saved_in_format_1_open(host):
    """Both hold the weights START. TF 2.1 wrote the first, and Keras 3.3 the second."""
    host.needs("loading the h5 files of TF 2.1")
    for ending in [".h5", ".keras"] if host.keras_3 else [".h5"]:
        path = str(FIXTURES / f"crf-model-format-1{ending}")
        # The old loop would trace the loss at once, which is slow.
        model = host.keras.models.load_model(path, compile=not host.old_loop)
        assert host.old_loop or type(model.loss) is sl.CRFLoss
        names = ["chain_kernel", "left_boundary", "right_boundary", "kernel", "bias"]
        for name, expected in zip(names, START):
            weight = getattr(model.layers[-1], name)
            value = weight.numpy() if host.keras_3 else host.keras.backend.get_value(weight)
            assert value.tolist() == expected.tolist(), name
        if not host.old_loop:
            assert_close(np.ravel(model.evaluate(X, Y, verbose=0))[0], mean_loss()(START))


def test_the_layer_names_bad_arguments_and_inputs(host):
    def apply(*shape, **settings):
        return sl.CRF(TAGS, keras=host.keras, **settings)(host.keras.layers.Input(shape))

    with rejects("`units` must be a whole number of at least 1"):
        sl.CRF(0, keras=host.keras)
    with pytest.raises(TypeError, match="`units` must be a whole number"):
        sl.CRF(2.5, keras=host.keras)
    with rejects("`keras` must be the package"):
        sl.CRF(TAGS, keras="keras")
    with rejects("`chain_initializer` must be"):
        apply(4, 2, chain_initializer="diagonal")
    with pytest.raises((TypeError, ValueError), match="use_bias"):
        apply(4, 2, use_bias=False)
    with rejects(r"`inputs` must be \[B, T, D\]"):
        apply(4)
    with rejects(r"`inputs` must be \[B, T, 3\]"):
        apply(4, 2, use_kernel=False)
    for other in hosts.available():
        if other is not host:
            with pytest.raises(TypeError, match=r"Construct it with `keras="):
                sl.CRF(TAGS, keras=other.keras)(host.keras.layers.Input((4, 2)))


def applied(features, mask):
    layer = sl.CRF(TAGS)
    assert isinstance(layer, tf.keras.layers.Layer)
    return layer(tf.constant(features), mask=tf.constant(mask)), layer


@pytest.mark.thorough
@needs_eager
def test_a_custom_loop_with_nan_in_the_padding_and_each_reduction():
    features = np.where(MASK[:, :, None], X, np.float32("nan"))
    with tf.GradientTape() as tape:
        output, layer = applied(features, MASK)
        loss = sl.CRFLoss()(Y, output)
    assert all(np.isfinite(part).all() for part in tape.gradient(loss, layer.trainable_weights))

    losses, best = crf_oracle.layer(layer.get_weights(), X, Y, MASK)
    assert_close(loss, losses.mean())
    assert sl.crf_tags(output).numpy().tolist() == best.tolist()
    assert_close(sl.crf_accuracy(Y, output), (best == Y)[MASK])
    total, junk = np.sum(losses * WEIGHTS), np.where(WEIGHTS[:, None] == 0, 99, Y)
    assert_close(sl.CRFLoss(reduction="none")(junk, output, WEIGHTS), losses * WEIGHTS)
    assert_close(sl.CRFLoss(reduction="sum")(Y, output, WEIGHTS[:, None]), total)
    weighted_mean = sl.CRFLoss(reduction="mean_with_sample_weight")
    assert_close(weighted_mean(Y, output, WEIGHTS), total / WEIGHTS.sum())
    assert_close(sl.CRFLoss()(Y[:0], output[:0]), 0)


def test_the_saved_layout_keeps_its_meaning_and_unusable_scores_give_no_tags():
    assert_close(run(sl.CRFLoss(), [[0, -1]], SAVED_OUTPUT), np.logaddexp(0.5, 2) - 0.5)
    many = np.repeat(SAVED_OUTPUT, 300, 0)
    many[1, 0, 0], many[299, 0, :2] = np.nan, -np.inf
    assert sl.crf_tags(many).tolist() == [[1, -1], [-1, -1], *[[1, -1]] * 297, [-1, -1]]


def test_the_loss_names_bad_input():
    with rejects("`y_true` must be whole class ids"):
        run(sl.CRFLoss(), [[2, 0]], SAVED_OUTPUT)
    with rejects("`y_true` must be ids"):
        run(sl.CRFLoss(), [[0, 0, 0]], SAVED_OUTPUT)
    with rejects("`sample_weight` must be"):
        run(sl.CRFLoss(), [[0, 0]], SAVED_OUTPUT, [[1, 2]])
    with rejects("`y_pred` must be the unchanged output"):
        run(sl.CRFLoss(), [[0, 0]], np.tanh(SAVED_OUTPUT))


@needs_addons
def test_the_weights_of_an_addons_layer_carry_over():
    import tensorflow_addons as addons

    rows, theirs = slice(2), addons.layers.CRF(TAGS, boundary_initializer="random_normal")
    tags, scores, lengths, chain = theirs(tf.constant(X[rows]), mask=tf.constant(MASK[rows]))
    likelihood, _ = addons.text.crf_log_likelihood(scores, np.maximum(Y[rows], 0), lengths, chain)

    _, ours = applied(X[rows], MASK[rows])
    ours.set_weights(theirs.get_weights())
    output = ours(tf.constant(X[rows]), mask=tf.constant(MASK[rows]))
    assert_close(sl.CRFLoss(reduction="none")(Y[rows], output), -likelihood)
    assert_close(sl.crf_tags(output), np.where(MASK[rows], tags, -1))


@needs_eager
def test_tags_of_outputs_of_different_lengths():
    (longer,) = SAVED_OUTPUT
    ragged = tf.RaggedTensor.from_row_lengths(np.concatenate([longer[[0, 2, 3]], longer]), [3, 4])
    assert sl.crf_tags(ragged).tolist() == [[1, -1], [1, -1]]
