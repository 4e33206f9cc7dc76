"""The patch's loss classes: ours in `fit`, and Addons' shape, type and scale when called."""

import numpy as np
import pytest
import tensorflow as tf

from safelosses._addons.faces import LATEST, faces_of
from tests.support import oracles
from tests.support.cases import CASES, ROWS
from tests.support.hosts import TF
from tests.support.models import RATE, assert_trained, build, compiled, fit, objective
from tests.support.running import assert_close, needs_eager, numeric_gradient, rejects, run

pytestmark = pytest.mark.lengthy

FACES = faces_of(LATEST)
Focal = FACES["SigmoidFocalCrossEntropy"]
# Those whose `reduction` reads "none" by default.
UNREDUCED = [
    case
    for case in CASES
    if str(case) in FACES and FACES[str(case)](**case.settings).reduction == "none"
]
(FOCAL,) = (case for case in UNREDUCED if case.cls is Focal._native)
Y, E = np.int32([0, 0, 1, 1]), np.float32([[0], [1], [0.5], [2]])


@pytest.mark.thorough(also=(2, 1))  # The old training loop scales for replicas in its own way.
def test_two_replicas_step_and_log_as_one_device(host):
    """One model has a head for each class, and both replicas get the same rows."""
    host.needs("replicas")
    assert len(UNREDUCED) == 8
    data = [case.data() for case in UNREDUCED]
    with host.two_replicas().scope():
        sources, outputs = zip(*(build(host, x) for _, x in data))
        model = host.keras.Model(list(sources), list(outputs))
        model.compile(host.sgd(RATE), [FACES[str(case)](**case.settings) for case in UNREDUCED])
    y_twice, x_twice = ([np.concatenate([each] * 2) for each in side] for side in zip(*data))
    history = fit(model, x_twice, y_twice, batch_size=2 * ROWS).history

    expected = sum(case.oracle(*batch) for case, batch in zip(UNREDUCED, data))
    assert_close(history["loss"], [expected], 1e-4)
    for case, (y, x), learned in zip(UNREDUCED, data, model.get_weights()):
        start = np.eye(len(learned))
        slope = numeric_gradient(objective(case.oracle, y, x), start)
        assert_close((start - learned) / RATE, slope * (2 * ROWS if case is FOCAL else 1), 1e-3)


@needs_eager
def test_a_custom_loop_keeps_addons_scale_on_replicas(host):
    host.needs("replicas")
    host.needs("eager execution")
    strategy, (y, x) = host.two_replicas(), FOCAL.data()
    on_replicas = getattr(strategy, "run", None) or strategy.experimental_run_v2
    scalar, rows = on_replicas(lambda: (FACES["TripletHardLoss"]()(Y, E), Focal()(y, x)))
    assert_close(scalar.values[0], oracles.triplet_hard(Y, E))
    assert_close(np.sum(rows.values[0]), ROWS * oracles.focal(y, x))


def test_focal_steps_on_the_sum_and_logs_the_mean_beside_a_regularizer_and_a_second_head(host):
    y, x = FOCAL.data()
    source, output = build(host, x, regularizer=host.keras.regularizers.l2(0.25))
    column = host.keras.layers.Lambda(lambda rows: rows[:, 0])(output)  # [B] is B rows.
    model = host.keras.Model(source, [output, column])
    model.compile(host.sgd(RATE), [Focal(), Focal()])
    history = fit(model, x, [y, np.float32(y == 0)]).history

    def total(kernel, rows):
        first_class = oracles.focal(np.float32(y == 0)[:, None], x.dot(kernel)[:, :1])
        return rows * (oracles.focal(y, x.dot(kernel)) + first_class) + 0.25 * np.sum(kernel**2)

    start = np.eye(x.shape[1])
    slope = numeric_gradient(lambda kernel: total(kernel, ROWS), start)
    assert_close((start - model.get_weights()[0]) / RATE, slope, 1e-3)
    assert_close(history["loss"], [total(start, 1)], 1e-4)


@pytest.mark.parametrize("way", ["sum", "a program's function", "mean", "function", "our class"])
def test_focal_keeps_the_scale_that_a_program_asks_for(host, way):
    (y, x), rows = FOCAL.data(), Focal()
    loss, scale = {
        "sum": (Focal(reduction="sum"), ROWS),
        "a program's function": (lambda y, x: tf.reduce_sum(rows(y, x), 0), ROWS),
        "mean": (Focal(reduction="sum_over_batch_size"), 1),
        "function": (FACES["sigmoid_focal_crossentropy"], 1),
        "our class": (Focal._native(), 1),
    }[way]
    model = compiled(host, loss, x)
    assert_trained(model, fit(model, x, y), [lambda k: scale * oracles.focal(y, x.dot(k))])


def real_addons(host):
    if host.standalone or not (2, 2) <= TF < (2, 16):
        pytest.skip("the peer is Addons in tf.keras, from TF 2.2 to 2.15")
    return pytest.importorskip("tensorflow_addons", reason="only some releases have it beside them")


def trained(host, loss, layers, x, y, **options):
    """The log and the weights of a seeded model, after some steps with a short last batch."""
    model = host.keras.Sequential([host.keras.Input(x.shape[1:]), *layers(host.keras.layers)])
    random = np.random.RandomState(0)
    model.set_weights([random.normal(size=each.shape) / 2 for each in model.get_weights()])
    model.compile(host.sgd(RATE), loss)
    first = model.train_on_batch(x[:8], y[:8])
    fit(model, x, y, batch_size=8, **options)
    return [first, *model.get_weights()]


def segmenter(layers):
    return [layers.Conv2D(4, 3, padding="same", activation="relu"), layers.Conv2D(1, 1)]


def tagger(layers):
    return [layers.Embedding(5, 3, mask_zero=True), layers.Dense(2)]


def tagger_that_drops_the_mask(layers):
    return [layers.Embedding(5, 3, mask_zero=True), layers.Conv1D(2, 3, padding="same")]


def embedder(layers):
    return [layers.Flatten(), layers.Dense(3)]


RANDOM = np.random.RandomState(0)
PIXELS = np.float32(RANDOM.rand(20, 4, 4, 1))
WORDS = np.float32(RANDOM.randint(1, 5, [20, 6]) * (np.arange(6) < RANDOM.randint(2, 6, [20, 1])))
TAGS = np.eye(2, dtype="f")[np.int32(WORDS > 2)]
LOGITS = {"from_logits": True}


@pytest.mark.parametrize(
    ("name", "settings", "layers", "x", "y"),
    [
        ("SigmoidFocalCrossEntropy", LOGITS, segmenter, PIXELS, np.round(PIXELS)),
        ("SigmoidFocalCrossEntropy", LOGITS, tagger, WORDS, TAGS),
        ("SigmoidFocalCrossEntropy", LOGITS, tagger_that_drops_the_mask, WORDS, TAGS),
        ("TripletSemiHardLoss", {"soft": False}, embedder, PIXELS, np.arange(20) % 2),
        ("TripletHardLoss", {"reduction": "sum"}, embedder, PIXELS, np.arange(20) % 2),
    ],
    ids=["pixels", "masked", "dropped mask", "soft=False", "reduction=SUM"],
)
def test_a_program_takes_the_steps_of_real_addons(host, name, settings, layers, x, y):
    tfa = real_addons(host)
    release = tuple(map(int, tfa.__version__.split(".")[:2]))  # Up to 0.10, distances are squared.
    real, face = getattr(tfa.losses, name), faces_of(release)[name]
    if host.graph:
        pytest.skip("with eager off, Keras cannot log Addons' focal on a short last batch")
    expected = trained(host, real(**settings), layers, x, y)
    for ours, theirs in zip(trained(host, face(**settings), layers, x, y), expected):
        assert_close(ours, theirs, 1e-4)


def test_on_keras_2_a_dropped_mask_stays_dropped(host):
    if host.keras_3:
        pytest.skip("Addons never ran on Keras 3")
    host.needs("layers that drop a mask")
    model = host.keras.Sequential(
        [host.keras.layers.InputLayer((6,)), *tagger_that_drops_the_mask(host.keras.layers)]
    )
    model.compile("sgd", Focal(True))
    logits = model.predict(WORDS, verbose=0).reshape(-1, 2)
    expected = oracles.focal(TAGS.reshape(-1, 2), logits, from_logits=True)
    assert_close(model.evaluate(WORDS, TAGS, verbose=0), expected)


def test_a_programs_own_call_gets_the_mask_that_real_addons_got(host):
    host.needs("eager execution")
    tfa = real_addons(host)
    model = host.keras.Sequential(tagger(host.keras.layers))
    logits, ids, ones = model(WORDS), tf.argmax(TAGS, -1), tf.ones(WORDS.shape)
    real = tfa.losses.SigmoidFocalCrossEntropy(True)
    assert_close(Focal(True)(TAGS, logits), real(TAGS, logits))
    real = tfa.seq2seq.SequenceLoss()
    assert_close(FACES["SequenceLoss"]()(ids, logits, ones), real(ids, logits, ones))


@pytest.mark.parametrize("void", [-1, 255])
@pytest.mark.parametrize("name", ["sigmoid_focal_crossentropy", "contrastive_loss", "class"])
def test_a_program_may_drop_its_void_labels_afterwards(host, name, void):
    rows = Focal() if name == "class" else FACES[name]
    y, x = np.float32([[1], [void], [0]]), np.float32([[0.5], [0.3], [0.2]])
    oracle = oracles.contrastive if name == "contrastive_loss" else oracles.focal

    def labelled_only(y_true, y_pred):
        values, kept = (tf.reshape(each, [-1]) for each in (rows(y_true, y_pred), y_true))
        return tf.reduce_mean(tf.boolean_mask(values, tf.not_equal(kept, void)))

    model = compiled(host, labelled_only, x)
    assert_trained(model, fit(model, x, y), [objective(oracle, y[::2], x[::2])], 1e-4)
    with rejects("`y_true` must be from 0 to 1"):
        fit(compiled(host, rows, x), x, y)


def test_a_loss_beyond_float16_is_finite_in_fit(host):
    host.needs("mixed precision")
    x = 200 * E
    with host.policy("mixed_float16"):
        model = host.keras.Model(*build(host, x))
    assert tf.as_dtype(model.outputs[0].dtype) == tf.float16
    loss = FACES["TripletHardLoss"](distance_metric="squared-L2", margin=7e4)
    model.compile(host.sgd(RATE), loss)
    expected = oracles.triplet_hard(Y, x, margin=7e4, distance_metric="squared-L2")
    assert expected > 1e5
    assert_close(model.evaluate(x, Y, verbose=0), expected)
    assert run(loss, Y, np.float16(E)).dtype == np.float16


@pytest.mark.parametrize("release", [(0, 9), LATEST], ids=str)
@pytest.mark.parametrize("name", ["TripletHardLoss", "TripletSemiHardLoss", "LiftedStructLoss"])
def test_a_dropped_keyword_is_an_error_only_if_it_asks_for_something(release, name):
    face = faces_of(release)[name]
    for asking in ({"margn": 5.0}, {"margn": 0}, {"normalize": True}):
        with pytest.raises(TypeError, match=r"unexpected keyword: `\w+`.* It takes `margin`"):
            face(**asking)
    for idle in ({"reduction": "sum"}, {"reduction": None}, {"squared": False}, {"axis": None}):
        assert face(**idle).get_config() == face().get_config()
