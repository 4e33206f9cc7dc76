"""A gradient penalty through each custom gradient of the pair losses and the cross-entropy."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._pairs import blocks, mining, positives
from tests.support import oracles
from tests.support.curvature import assert_right_forward_mode
from tests.support.hosts import needs
from tests.support.running import assert_close, gradient_of, numeric_gradient, run_in

pytestmark = needs("second derivatives and forward mode")

RANDOM = np.random.RandomState(0)
MIXER, X = np.float32(RANDOM.normal(size=(7, 7))), np.float32(RANDOM.normal(size=(7, 2)))
TWINS = np.float32([*X[:6], X[0] + 0.01])  # Their product cancels.
TUPLES, LOGITS = np.float32(RANDOM.normal(size=(2, 7, 2, 2)))
DISTANCES = (
    lambda _, x: tf.reduce_sum(safelosses.pairwise_distance(x) * MIXER),
    lambda _, x: np.sum(oracles.distances(x) * MIXER),
)
CASES = {
    "distances": (*DISTANCES, np.arange(7), X),
    "near-duplicates": (*DISTANCES, np.arange(7), TWINS),
    "supcon": (safelosses.supcon_loss, oracles.supcon, np.arange(7) // 3, X),
    "infonce": (safelosses.infonce_loss, oracles.infonce, np.arange(7), TUPLES),
    "sequence": (safelosses.SequenceLoss(), oracles.sequence, np.eye(7, 2, dtype=int), LOGITS),
    "lifted": (safelosses.lifted_struct_loss, oracles.lifted, np.arange(7) // 5, X),
}
QUICK = [("near-duplicates", "unknown sizes"), ("supcon", "default")]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(name, mode, marks=[pytest.mark.slow] * ((name, mode) not in QUICK))
        for name in CASES
        for mode in ("default", "unknown sizes")
        if (name, mode) != ("lifted", "unknown sizes")  # That takes minutes to trace.
    ],
)
def test_a_gradient_penalty_over_several_blocks(name, mode, monkeypatch):
    monkeypatch.setattr("safelosses._core.tracing.functions_run_eagerly", lambda: True)
    monkeypatch.setattr(blocks, "BLOCK_ENTRIES", 3 * 7)
    monkeypatch.setattr(positives, "_SMALL_BATCH", 0)
    for module in (mining, positives):
        monkeypatch.setattr(module, "MOST_LISTED", 4)
    loss, oracle, y, x = CASES[name]

    def penalty(y, x):
        return tf.reduce_sum(tf.square(gradient_of(lambda x: loss(y, x), x)[1])) / 2

    def slopes(x):
        return numeric_gradient(lambda x: oracle(y, x), x)

    step = 1e-5 * slopes(x) / np.abs(slopes(x)).max()
    right = (slopes(x + step) - slopes(x - step)) / 2e-5 * np.abs(slopes(x)).max()
    ours = run_in(mode, lambda y, x: gradient_of(lambda x: penalty(y, x), x)[1], y, x)
    assert_close(ours / np.abs(right).max(), right / np.abs(right).max(), 2e-3)


def test_forward_mode_through_the_distances_in_a_graph():
    assert_right_forward_mode(
        lambda x: safelosses.pairwise_distance(x) * np.float64(MIXER),
        lambda x: oracles.distances(x) * MIXER,
        X,
    )
