"""The guard against a second softmax judges the whole batch, wherever its padding lies."""

import numpy as np
import pytest

import safelosses
from tests.support.running import assert_close, rejects, run_in

BATCH, STEPS = 16, 8
IDS = np.zeros((BATCH, STEPS), np.int32)
MODES = ["default", pytest.param("xla, unknown batch", marks=pytest.mark.slow)]


def softmax(logits):
    return np.float32(np.exp(logits) / np.exp(logits).sum(-1, keepdims=True))


def cross_entropy(logits):
    return -np.log(softmax(logits)[..., 0])


@pytest.mark.parametrize("padding", [0, 0.25, [1, 0, 0, 0]], ids=["zeros", "even", "one-hot"])
def test_probabilities_are_seen_behind_left_padding(padding):
    scores = softmax(0.01 * np.random.RandomState(0).randn(BATCH, STEPS, 4))
    scores[:, :-1] = padding
    with rejects("probabilities that sum to 1"):
        run_in("default", safelosses.SequenceLoss(), IDS, scores)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("spread", [0.01, 3])
def test_logits_pass_though_each_first_step_sums_to_one(spread, mode):
    logits = np.float32(spread * np.random.RandomState(0).rand(BATCH, STEPS, 2))
    logits[:, 0] = [0.875, 0.125]
    assert_close(run_in(mode, safelosses.SequenceLoss(), IDS, logits), cross_entropy(logits).mean())


def test_steps_that_do_not_count_neither_hide_a_softmax_nor_make_one():
    weights = np.float32(np.arange(STEPS) > 5) * np.ones((BATCH, 1), np.float32)
    logits = np.float32(np.random.RandomState(0).randn(BATCH, STEPS, 4))
    live = weights[..., None] > 0
    with rejects("probabilities that sum to 1"):
        scores = np.where(live, softmax(logits), logits)
        run_in("default", safelosses.SequenceLoss(), IDS, scores, weights)
    scores = np.where(live, np.float32(0), softmax(logits))
    assert_close(run_in("default", safelosses.SequenceLoss(), IDS, scores, weights), np.log(4))
