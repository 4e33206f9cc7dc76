"""Tagging schemes, ignored steps and marginals, against a listing of every path."""

import itertools
import json
import re

import numpy as np
import pytest
import tensorflow as tf

import safelosses as sl
from tests.support import crf_oracle
from tests.support.running import assert_close, numeric_gradient, rejects, run, run_in

pytestmark = pytest.mark.usefixtures("op_by_op")

NAMES, IGNORED, PADDING = ["O", "B-X", "I-X", "E-X", "S-X"], -100, -7.0
ALLOWED = sl.tagging_scheme(NAMES, "BIOES")
# Steps are masked by the model (-1) or by their label, at either end and in the middle.
Y = np.array(
    [
        [1, 2, 3, 0],
        [-1, 1, -1, 3],
        [IGNORED, 1, 3, IGNORED],
        [4, IGNORED, 0, -1],
        [IGNORED, 4, -1, -1],
        [IGNORED, IGNORED, -1, -1],
    ]
)
UNMASKED, KEPT = Y != -1, Y >= 0
RANDOM = np.random.RandomState(0)
X = np.float32(np.where(UNMASKED[:, :, None], 2 * RANDOM.normal(size=(*Y.shape, 2)), PADDING))
START = [np.float32(RANDOM.normal(size=shape)) for shape in [(5, 5), 5, 5, (2, 5), 5]]


def oracle(parameters, kept=KEPT):
    """Scores and transitions: boundaries at the ends of the mask, and bars at those of `kept`."""
    scores, transitions = crf_oracle.layer_scores(parameters, X, UNMASKED)
    bars = np.where(ALLOWED, 0, -np.inf)
    for row, steps in enumerate(map(np.flatnonzero, kept)):
        scores[row, steps[:1]] += bars[-1, :-1]
        scores[row, steps[-1:]] += bars[:-1, -1]
    return scores, transitions + bars[:-1, :-1]


def losses_and_tags(parameters, kept=KEPT):
    scores, transitions = oracle(parameters, kept)
    losses, best = np.zeros(len(Y)), np.full(Y.shape, -1)
    for row, live in enumerate(kept):
        paths, totals = crf_oracle.listing(scores[row, live], transitions)
        gold = crf_oracle.score(scores[row, live], transitions, np.maximum(Y[row, live], 0))
        losses[row], best[row, live] = np.logaddexp.reduce(totals) - gold, paths[totals.argmax()]
    return losses, best


def output():
    """What the layer gives for START, in its documented layout."""
    scores, transitions = oracle(START, UNMASKED)
    steps = np.where(UNMASKED[:, :, None], np.dstack([scores, np.ones(Y.shape)]), 0)
    moves = np.broadcast_to(np.c_[transitions, -np.ones(5)], (len(Y), 5, 6))
    return np.float32(np.concatenate([steps, moves], 1))


@pytest.mark.parametrize(
    ("scheme", "letters", "grammar"),
    [
        ("BIO", "BI", r"(O|Bx(Ix)*|By(Iy)*)*"),
        ("IOB2", "BI", r"(O|Bx(Ix)*|By(Iy)*)*"),
        ("IOB1", "BI", r"(O|Ix(Ix|Bx)*|Iy(Iy|By)*)*"),
        ("BIOES", "BIES", r"(O|S.|Bx(Ix)*Ex|By(Iy)*Ey)*"),
        ("IOBES", "BIES", r"(O|S.|Bx(Ix)*Ex|By(Iy)*Ey)*"),
        ("BILOU", "BILU", r"(O|U.|Bx(Ix)*Lx|By(Iy)*Ly)*"),
        ("BMES", "BMES", r"(O|S.|Bx(Mx)*Ex|By(My)*Ey)*"),
    ],
)
def test_a_scheme_allows_just_the_sequences_of_its_grammar(scheme, letters, grammar):
    names = [None, *(f"{letter}-{kind}" for kind in "xy" for letter in letters), "O"]
    allowed = sl.tagging_scheme(np.array(names), scheme)
    for length in (1, 2, 3):
        for path in itertools.product(range(len(names)), repeat=length):
            text = "".join(str(names[tag]) for tag in path).replace("-", "")
            assert allowed[(-1, *path), (*path, -1)].all() == bool(re.fullmatch(grammar, text))


def test_word_segmentation_has_no_types_and_may_take_its_names_from_the_keys_of_a_dict():
    allowed = sl.tagging_scheme({"B": 0, "M": 1, "E": 2, "S": 3}.keys(), "BMES")
    within, between = [0, 1, 1, 0, 0], [1, 0, 0, 1, 1]
    assert allowed.tolist() == [within, within, between, between, between]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: sl.tagging_scheme(["O"], "IOE"), "`scheme` must be one of"),
        (lambda: sl.tagging_scheme(["<pad>", "O"]), "or None for padding, but got '<pad>'"),
        (lambda: sl.tagging_scheme(["O", "S-X"]), "'I-' in BIO.*but got 'S-X'"),
        (lambda: sl.tagging_scheme(["O", "I-X"]), "'I-X' with no tag to open"),
        (lambda: sl.tagging_scheme(["O", "B-X", "O"]), "'O' twice"),
        (lambda: sl.tagging_scheme({"B-X": 1, "O": 0}), "in the order of their ids"),
        (lambda: sl.CRF(3, allowed=ALLOWED), r"`allowed` must be .*\[3, 3\] or \[4, 4\]"),
        (lambda: sl.CRF(2, allowed=[[0, -1e4], [0, 0]]), "`allowed` must be True or False"),
        (lambda: sl.CRF(2, allowed=np.eye(3)), "`allowed` must be True for some start"),
        (lambda: sl.CRFLoss(ignore_class=0.5), "`ignore_class` must be a whole number"),
        (lambda: sl.crf_tags(output(), mask=KEPT[:2]), r"`mask` must be \[B, T\]"),
    ],
)
def test_bad_arguments_are_named(call, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        call()


def test_a_constrained_tagger_trains_saves_loads_and_predicts(host, tmp_path):
    masking = host.keras.layers.Masking(PADDING, input_shape=X.shape[1:])
    model = host.keras.Sequential([masking, sl.CRF(5, allowed=ALLOWED, keras=host.keras)])
    model.set_weights(START)
    metric = sl.CRFAccuracy(ignore_class=IGNORED)
    model.compile(host.sgd(0.01), sl.CRFLoss(ignore_class=IGNORED), metrics=[metric])
    assert_close(model.predict(X, verbose=0), np.maximum(output(), -1e30))

    history = model.fit(X, Y, verbose=0).history
    losses, best = losses_and_tags(START)
    assert_close(history["loss"][0], losses.mean())
    assert_close(history["crf_accuracy"][0], np.mean((best == Y)[KEPT]))
    for index in (0, 4):  # The transitions and the bias.

        def mean_loss(point, index=index):
            return losses_and_tags([*START[:index], point, *START[index + 1 :]])[0].mean()

        step = (START[index] - model.get_weights()[index]) / 0.01
        assert_close(step, numeric_gradient(mean_loss, START[index]), 1e-4)

    path = str(tmp_path / f"model{list(filter(None, host.formats()))[-1]}")
    model.save(path)
    loaded = host.keras.models.load_model(path, compile=not host.old_loop)
    assert host.old_loop or loaded.loss.ignore_class == IGNORED
    assert loaded.layers[-1].allowed.tolist() == ALLOWED.tolist()
    assert sl.CRFAccuracy.from_config(json.loads(json.dumps(metric.get_config()))).ignore_class


def test_tags_and_marginals_keep_to_the_scheme_with_masks_anywhere():
    for mask, kept in [(KEPT, KEPT), (None, UNMASKED)]:
        assert sl.crf_tags(output(), mask=mask).tolist() == losses_and_tags(START, kept)[1].tolist()
    marginals = sl.crf_marginals(output(), mask=KEPT.tolist())
    expected = crf_oracle.marginals(*oracle(START), KEPT)
    assert isinstance(marginals, np.ndarray)
    assert_close(marginals, expected)
    assert not marginals[expected == 0].any()


@pytest.mark.thorough
def test_marginals_of_a_tensor_and_of_unusable_scores():
    packed = output()
    packed[0, 1, 0], packed[1, 1, :5] = np.nan, -np.inf
    marginals = run(lambda: sl.crf_marginals(tf.constant(packed)))
    assert np.isnan(marginals[:2]).all(2).tolist() == UNMASKED[:2].tolist()
    assert_close(marginals[2:], crf_oracle.marginals(*oracle(START, UNMASKED), UNMASKED)[2:])


@pytest.mark.thorough
@pytest.mark.parametrize("mode", ["default", pytest.param("xla", marks=pytest.mark.slow)])
def test_weights_by_step_are_a_mask_and_one_hot_rows_can_be_ignored(mode):
    losses, best = losses_and_tags(START)
    unreduced, packed = sl.CRFLoss(reduction="none"), output()
    assert_close(run_in(mode, unreduced, Y, packed, np.float32(KEPT)), losses)
    rows = np.where(KEPT[:, :, None], np.eye(5)[Y % 5], IGNORED)
    assert_close(run_in(mode, sl.CRFLoss(ignore_class=IGNORED), rows, packed), losses.mean())
    accuracy = run(sl.crf_accuracy, Y, packed, ignore_class=IGNORED)
    assert_close(accuracy, (best == Y)[KEPT])
    assert_close(run(sl.CRFAccuracy(), Y, packed, KEPT), accuracy.mean())


@pytest.mark.thorough
def test_a_column_of_weights_is_told_from_a_mask_as_the_step_runs():
    spec = tf.TensorSpec([None, None])
    loss, packed = sl.CRFLoss(ignore_class=IGNORED, reduction="none"), output()
    weighted = tf.function(lambda weights: loss(Y, packed, weights), [spec], autograph=False)
    column, losses = np.float32([[2], [0], [1], [0.5], [3], [1]]), losses_and_tags(START)[0]
    assert_close(weighted(column), losses * column[:, 0])
    assert_close(weighted(np.float32(KEPT)), losses)
    with rejects(r"`sample_weight` must be \[B\], or a mask \[B, T\] of 0 and 1"):
        weighted(np.float32(KEPT) / 2)


@pytest.mark.parametrize(
    ("tags", "complaint"),
    [
        ([0, 0, 2, 3], r"a move from tag\W+0\W+to tag\W+2"),
        ([IGNORED, 2, 3, 0], r"starts or ends with tag\W+2"),
        pytest.param([0, 0, 1, IGNORED], r"ends with tag\W+1", marks=pytest.mark.thorough),
        pytest.param([1, 255, 3, 0], r"pass `ignore_class`.*255", marks=pytest.mark.thorough),
    ],
)
def test_gold_tags_that_break_the_scheme_are_named(tags, complaint):
    with rejects(complaint):
        run(sl.CRFLoss(ignore_class=IGNORED), [tags], output()[:1])
