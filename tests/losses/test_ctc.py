"""CTC against a listing of every path. The contract tests run it in every Keras."""

import json

import numpy as np
import pytest
import tensorflow as tf

from safelosses import CTCLoss, ctc_loss
from tests.support import oracles
from tests.support.curvature import assert_right_curvature, assert_right_forward_mode
from tests.support.hosts import needs
from tests.support.running import (
    assert_close,
    needs_eager,
    numeric_gradient,
    rejects,
    run,
    value_and_gradient,
)
from tests.support.scripts import ROOT

pytestmark = pytest.mark.usefixtures("op_by_op")

FIXTURES = ROOT / "tests" / "fixtures"
LOGITS = np.float32([[[0, 2, 0], [2, 0, 0], [0, 0, 1]]])
LONGER = np.float32(np.random.RandomState(0).normal(size=(4, 5, 3)))
MODES = ["default", pytest.param("xla, unknown batch", marks=pytest.mark.thorough)]


@pytest.mark.parametrize("label", [[1, -1], [1, 0], [0, 1, -100], [1], 1, [1.0, -1.0]], ids=str)
def test_padding_is_any_negative_id_or_the_blank(label):
    assert_close(run(ctc_loss, np.array([label]), LOGITS), 1.66406)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("blank", [0, 1, -1])
def test_repeats_empty_labels_and_frames_masked_anywhere(blank, mode):
    a, b = (letter for letter in range(3) if letter != blank % 3)
    labels = np.array([[a, a, b], [-1, -1, -1], [b, -1, a], [a, -1, -1]])
    weights = np.float32([[2] * 5, [1, 1, 0, 1, 0], [0, 0, 3, 0, 3], [0] * 5])
    spoilt = np.where(weights[..., None] == 0, np.float32("nan"), LONGER)
    value, gradient = value_and_gradient(CTCLoss(blank), labels, spoilt, weights, mode=mode)
    assert_close(value, oracles.ctc(labels, LONGER, weights, blank))
    expected = numeric_gradient(lambda x: oracles.ctc(labels, x, weights, blank), LONGER)
    assert_close(gradient, expected, 1e-4)


@pytest.mark.parametrize(
    "mode",
    [
        "default",
        pytest.param("unknown sizes", marks=pytest.mark.thorough),
        pytest.param("session", marks=pytest.mark.slow),
        pytest.param("xla", marks=pytest.mark.slow),
    ],
)
def test_a_gradient_penalty(mode):
    """Even logits tie every pair of ways into a state."""
    labels, x = np.array([[1, 1, 2], [2, 1, -1]]), LONGER[:2, :4] * [[[1]], [[0]]]
    weights = np.float64([[2, 2, 2, 2], [1, 0, 1, 1]])
    assert_right_curvature(
        lambda x: CTCLoss()(labels, x, weights),
        lambda x: oracles.ctc(labels, x, weights),
        x,
        mode,
    )


@needs("second derivatives and forward mode")
@pytest.mark.slow
def test_a_jacobian_while_functions_run_eagerly():
    labels, x = np.array([[1, 2], [2, -1]]), tf.constant(LONGER[:2, :3])
    tf.config.run_functions_eagerly(True)
    try:
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = ctc_loss(labels, x)
        jacobian = tape.jacobian(value, x)
    finally:
        tf.config.run_functions_eagerly(False)
    assert_close(jacobian, numeric_gradient(lambda x: oracles.ctc(labels, x), x.numpy()), 1e-4)


@needs("second derivatives and forward mode")
@pytest.mark.slow
def test_forward_mode_in_a_graph():
    labels, x = np.array([[1, 2], [2, -1]]), LONGER[:2, :3]
    assert_right_forward_mode(lambda x: ctc_loss(labels, x), lambda x: oracles.ctc(labels, x), x)


@needs("second derivatives and forward mode")
@pytest.mark.slow
def test_eager_calls_that_share_a_trace_serve_a_penalty(monkeypatch):
    monkeypatch.undo()  # Of `op_by_op`.
    labels, x = np.array([[1, 2], [2, -1]]), LONGER[:2, :3]
    assert_right_curvature(
        lambda x: ctc_loss(labels, x), lambda x: oracles.ctc(labels, x), x, "default"
    )


@needs("eager execution by default")
def test_eager_calls_serve_a_persistent_tape(monkeypatch):
    monkeypatch.undo()  # Of `op_by_op`.
    barred = tf.constant([[[0, -70, -np.inf]]])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(barred)
        value = ctc_loss([[1]], barred)
    assert_close(tape.gradient(value, barred), [[[1, -1, 0]]])


@pytest.mark.parametrize(
    ("label", "blank"), [([1, 0, 2], 0), ([0, 1, 0, 0, 1, -1], 0), ([1, -1, 2, 0], -1)], ids=str
)
def test_a_blank_between_two_letters_is_an_error(label, blank):
    with rejects(rf"(?s)no blank between two letters.*`blank=-1`.*the blank,\W+{blank % 3}"):
        run(CTCLoss(blank), [label], LONGER[:1])


@needs_eager
def test_a_blank_between_letters_is_an_error_in_any_form_of_label():
    listed = [[1], [1, 0, 2]]
    for labels in (listed, tf.ragged.constant(listed), tf.ragged.constant(listed).to_sparse()):
        with rejects("no blank between two letters"):
            ctc_loss(labels, LONGER[:2])


def test_a_blank_may_pad_either_end_and_fill_a_sequence_that_does_not_count():
    labels = [[0, 0, 1, 2], [0, 1, 1, 0], [0, 2, -1, 1], [1, 0, 0, 2]]
    weights = np.float32([1, 1, 1, 0])
    assert_close(run(CTCLoss(), labels, LONGER, weights), oracles.ctc(labels, LONGER, weights))
    assert_close(run(CTCLoss(ignore_class=0), labels, LONGER), oracles.ctc(labels, LONGER))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_labels_padded_with_an_id_past_the_classes(dtype):
    labels = np.array([[0, 1, 99], [99, 99, 99], [99, 1, 1], [0, 99, 0]], dtype)
    expected = oracles.ctc([row[row != 99] for row in labels], LONGER, blank=-1)
    assert_close(run(ctc_loss, labels, LONGER, -1, ignore_class=99), expected)
    with rejects(r"(?s)pass `ignore_class`.*99"):
        run(ctc_loss, labels, LONGER, -1)


@pytest.mark.parametrize("mode", MODES)
def test_skipping_a_label_that_cannot_fit_equals_a_weight_of_zero(mode):
    """The first fits with no frame to spare, and the last would but for its mask."""
    labels = np.array([[1, 1, 1, -1], [1, 1, 2, 2], [2, -1, -1, -1], [1, 1, -1, -1]])
    weights = np.float32([[2] * 5, [1] * 5, [1] * 5, [1, 0, 0, 0, 1]])
    fitting = np.float32([[1], [0], [1], [0]])
    spoilt = np.where(fitting[..., None], LONGER, np.float32("nan"))
    value, gradient = value_and_gradient(
        CTCLoss(skip_unfit=True), labels, spoilt, weights, mode=mode
    )
    assert_close(value, oracles.ctc(labels, LONGER, weights * fitting))
    expected = numeric_gradient(lambda x: oracles.ctc(labels, x, weights * fitting), LONGER)
    assert_close(gradient, expected, 1e-4)


def test_skipping_every_label_gives_zero_and_hides_no_other_fault():
    value, gradient = value_and_gradient(CTCLoss(skip_unfit=True), [[1, 1, 1]], LOGITS)
    assert value == 0
    assert_close(gradient, 0 * LOGITS, 0)
    with rejects("whole class ids"):
        run(ctc_loss, [[1, 1, 3]], LOGITS, skip_unfit=True)


def test_no_frames_and_no_sequences():
    for labels, x in [(np.zeros([1, 2], int), LOGITS[:, :0]), (np.zeros([0, 2], int), LOGITS[:0])]:
        value, gradient = value_and_gradient(CTCLoss(), labels, x)
        assert (value, gradient.shape) == (0, x.shape)


def test_nan_in_a_frame_shows_in_its_own_sequence():
    x = LONGER[:2].copy()
    x[0, 2, 2] = np.nan
    values = run(CTCLoss(reduction="none"), [[1], [1]], x)
    assert np.isnan(values[0])
    assert_close(values[1], oracles.ctc([[1]], x[1:]))


def test_a_batch_of_empty_labels_is_all_blanks():
    assert_close(run(ctc_loss, np.zeros([1, 0], int), LOGITS), oracles.ctc([[]], LOGITS))


def test_a_label_that_cannot_fit_is_an_error_with_both_lengths():
    with rejects(r"(?s)`skip_unfit=True`.*needs\W+5\W+frames in a sequence of\W+3"):
        run(ctc_loss, [[1, 1, 1]], LOGITS)


@pytest.mark.thorough
@pytest.mark.parametrize("label", [[1, 1, 1], [3, -1, -1], [1, 0, 2]])
@pytest.mark.lengthy
def test_under_xla_a_bad_label_gives_nan_and_no_gradient(label):
    value, gradient = value_and_gradient(CTCLoss(), np.array([label]), LOGITS, mode="xla")
    assert np.isnan(value)
    assert_close(gradient, 0 * LOGITS, 0)


def test_bad_input_is_named():
    with rejects("`y_true` must be whole class ids"):
        run(ctc_loss, [[3]], LOGITS)
    with rejects("with the blank 3"):
        run(CTCLoss(3), [[1]], LOGITS)
    with rejects("weighs only whole sequences"):
        run(CTCLoss(), [[1]], LOGITS, [[1, 2, 1]])
    with pytest.raises(ValueError, match="`blank` must be a whole number of at least -1"):
        CTCLoss(-2)


def test_probabilities_need_from_logits_false():
    probabilities = np.exp(LOGITS) / np.exp(LOGITS).sum(2, keepdims=True)
    assert_close(run(CTCLoss(from_logits=False), [[1]], probabilities), 1.66406)
    with rejects("from_logits"):
        run(CTCLoss(), [[1]], probabilities)


@pytest.mark.filterwarnings("ignore:CTCLoss wants logits")
def test_a_softmax_head_behind_masking(host):
    layers, x = host.keras.layers, np.concatenate([LOGITS, np.full([1, 2, 3], -7, "f")], 1)
    source = layers.Input((5, 3))
    model = host.keras.Model(source, layers.Activation("softmax")(layers.Masking(-7)(source)))
    model.compile("sgd", CTCLoss())
    assert_close(model.evaluate(x, np.array([[1, -1]]), verbose=0), 1.66406)


@needs_eager
def test_ragged_sparse_and_listed_labels_and_ragged_frames():
    listed, x = [[0, 1], [], [1], [0]], LONGER
    labels, expected = tf.ragged.constant(listed), oracles.ctc(listed, x, blank=-1)
    for y in (listed, list(map(np.array, listed)), labels, labels.to_sparse()):
        assert_close(CTCLoss(-1)(y, x), expected)
    frames, mask = tf.RaggedTensor.from_tensor(x, [5, 2, 3, 1]), np.arange(5) < [[5], [2], [3], [1]]
    assert_close(CTCLoss(-1)(labels, frames), oracles.ctc(listed, x, mask, blank=-1))


def test_a_pandas_column_of_labels():
    pd = pytest.importorskip("pandas", reason="it is installed on TF 2.15 and the newest")
    for listed in ([[1, 2], [], [2], [1]], [[1, 2], [2, 2], [2, 1], [1, 1]]):
        column = pd.Series(listed, index=[7, 5, 3, 1])
        for labels in (column, column.map(np.array), column.to_numpy()):
            assert_close(run(ctc_loss, labels, LONGER), oracles.ctc(listed, LONGER))


@pytest.mark.parametrize("deficit", [70, 2000, 1e9])
def test_a_confidently_wrong_frame_keeps_its_value_and_gradient(deficit):
    x = np.float32([[[0, -deficit, -np.inf]]])
    value, gradient = value_and_gradient(CTCLoss(), np.array([[1]]), x)
    assert_close(value, deficit)
    assert_close(gradient, [[[1, -1, 0]]])


@pytest.mark.parametrize("mode", MODES)
def test_a_long_label_that_the_model_finds_unlikely(mode):
    """Eight letters in eight frames have one path."""
    label, x = np.array([[1, 2] * 4]), np.float32([[[200, 0, 0]] * 8])
    value, gradient = value_and_gradient(CTCLoss(), label, x, mode=mode)
    assert_close(value, 8 * 200)
    assert_close(gradient, np.eye(3)[0] - np.eye(3)[label])


@pytest.mark.parametrize("mode", ["default", pytest.param("xla", marks=pytest.mark.slow)])
def test_sharp_float32_logits_keep_the_shares_of_paths_that_are_close(mode):
    """Every path pays 30,000 for its first frame, which leaves float32 two decimals."""
    labels, x = np.array([[1, -1]] * 4), LONGER.copy()
    x[:, 0] = [0, 0, 3e4]
    value, gradient = value_and_gradient(CTCLoss(), labels, x, mode=mode)
    assert_close(value, oracles.ctc(labels, x))
    assert_close(gradient, numeric_gradient(lambda x: oracles.ctc(labels, x), x, 1e-3))


def test_the_most_extreme_finite_logits_give_a_finite_gradient():
    x = np.float32(3e38 * np.sign(LONGER))
    value, gradient = value_and_gradient(CTCLoss(), np.array([[1, 2, 2]] * 4), x)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_models_saved_in_format_1_open_with_their_numbers(host):
    """safelosses 0.3.0 wrote both, on TF 2.1 and on Keras 3.3, and evaluated them to 5.63099."""
    host.needs("loading the h5 files of TF 2.1")
    labels = np.array([[0, 0, 1], [2, 1, 2], [1, 0, -1], [-1, -1, -1]])
    logits = np.dot(LONGER, [[1, 0.5, 0], [0, -1, 2], [0.25, 0, 1]]) + np.array([0, 0.5, -0.5])
    assert_close(oracles.ctc(labels, logits, blank=-1), 5.63099)
    for ending in [".h5", ".keras"] if host.keras_3 else [".h5"]:
        model = host.keras.models.load_model(str(FIXTURES / f"ctc-model-format-1{ending}"))
        assert_close(model.evaluate(LONGER, labels, verbose=0), 5.63099)


def test_a_saved_config_keeps_its_options():
    config = json.loads((FIXTURES / "ctc-options-format-1.json").read_text())
    loss, labels = CTCLoss.from_config(config), [[0, 99, 99], [1, 1, 1]]
    assert loss.get_config() == config
    assert_close(run(loss, labels, LONGER[:2, :3]), oracles.ctc([[0]], LONGER[:1, :3], blank=-1))


def test_padded_frames_behind_a_layer_that_changes_their_number(host):
    host.needs("layers that drop a mask")
    layers, x = host.keras.layers, np.concatenate([LOGITS, LOGITS, np.full([1, 2, 3], -7, "f")], 1)

    def evaluate(x):
        source = layers.Input(x.shape[1:])
        model = host.keras.Model(
            source, layers.Conv1D(3, 2, 2, name="half")(layers.Masking(-7)(source))
        )
        model.compile("sgd", CTCLoss(ignore_class=99))  # That says nothing of the frames.
        return model.evaluate(x, np.array([[1]]), verbose=0), model.predict(x, verbose=0)

    value, logits = evaluate(x[:, :6])
    assert_close(value, oracles.ctc([[1]], logits))
    with rejects("the layer .?'half.?' drops the mask"):
        evaluate(x)
