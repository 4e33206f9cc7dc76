"""On a Keras that we never tested, we check once that we read it rightly, and otherwise keep out.

Each future is the installed Keras, with one of its methods refactored as upstream might do.
"""

import inspect
import re
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._compat.reading import probe
from tests.support import oracles
from tests.support.models import compiled, fit
from tests.support.running import assert_close, rejects

Y, E = np.array([0, 0, 1, 1]), np.float32([[0], [1], [0.5], [2]])
WEIGHTS = np.float32([1, 1, 0, 1])
WORDS = np.array([[1, 2, 0, 0], [2, 1, 1, 0]])


@pytest.fixture
def keras(host, monkeypatch):
    """The installed Keras 3, of which safelosses now believes that it was never tested."""
    if not host.keras_3:
        pytest.skip("Keras 2 is frozen")
    monkeypatch.setattr(probe, "NEWEST_TESTED", (2, 15))
    probe._checked.cache_clear()
    yield host.keras
    probe._checked.cache_clear()


def refactor(monkeypatch, cls, method, pattern, replacement):
    owner = next((base for base in cls.__mro__ if method in vars(base)), None)
    source = "" if owner is None else textwrap.dedent(inspect.getsource(vars(owner)[method]))
    changed, count = re.subn(pattern, replacement, source)
    if not count:
        pytest.skip("this Keras spells that method otherwise")
    made = {}
    exec(changed, vars(sys.modules[owner.__module__]), made)
    monkeypatch.setattr(owner, method, *made.values())


def tagger_loss(keras, mask_zero):
    """What one step logs, and the logits, of a tagger whose sum of two ops drops any mask."""
    words = keras.Input([4], dtype="int32")
    embedded = keras.layers.Embedding(3, 3, mask_zero=mask_zero)(words)
    model = keras.Model(words, embedded + embedded)
    model.set_weights([np.random.RandomState(0).normal(size=[3, 3])])
    logits = model.predict(WORDS, verbose=0)
    model.compile("sgd", safelosses.SequenceLoss())
    return fit(model, WORDS, WORDS).history["loss"][0], logits


HARMLESS = {
    "nothing": lambda keras: (keras.Model, "train_step", "data", "data"),
    "x in train_step": lambda keras: (keras.Model, "train_step", r"\bx\b(?!=)", "inputs"),
    "data in train_step": lambda keras: (keras.Model, "train_step", r"\bdata\b", "batch"),
    "y_pred in Loss": lambda keras: (keras.losses.Loss, "__call__", r"\by_pred\b", "outputs"),
}
HARMFUL = {
    "compute_loss is skipped": lambda keras: (
        keras.Model,
        "_compute_loss",
        r"(?s)(\):\n).*",
        r"\1    return self._compile_loss(y, y_pred, sample_weight)",
    ),
    "train_step is renamed": lambda keras: (
        keras.Model,
        "train_step",
        "def train_step",
        "def step",
    ),
    "the mask is renamed": lambda keras: (keras.losses.Loss, "__call__", "in_mask", "given_mask"),
    "the weights are normalised": lambda keras: (
        keras.losses.Loss,
        "__call__",
        "sample_weight=sample_weight,",
        "sample_weight=sample_weight if sample_weight is None else sample_weight / 2,",
    ),
}


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.lengthy
def test_a_keras_that_we_still_read_is_served_in_full(host, keras, monkeypatch, change):
    refactor(monkeypatch, *HARMLESS[change](keras))
    model = compiled(host, safelosses.triplet_hard_loss, E)
    assert_close(fit(model, E, Y, sample_weight=WEIGHTS).history["loss"], [1 / 3])
    assert probe._checked.cache_info().misses == 1
    logged, logits = tagger_loss(keras, mask_zero=True)
    assert_close(logged, oracles.sequence(WORDS, logits, np.float32(WORDS > 0)))


@pytest.mark.parametrize("change", HARMFUL)
@pytest.mark.lengthy
def test_on_one_that_we_misread_classes_are_plain_and_functions_raise(
    host, keras, monkeypatch, change
):
    refactor(monkeypatch, *HARMFUL[change](keras))
    with rejects("the class TripletHardLoss"):
        fit(compiled(host, safelosses.triplet_hard_loss, E), E, Y, sample_weight=WEIGHTS)
    assert_close(
        fit(compiled(host, safelosses.triplet_hard_loss, E), E, Y).history["loss"], [1.625]
    )
    model = compiled(host, safelosses.TripletHardLoss(), E)
    assert_close(fit(model, E, Y, sample_weight=WEIGHTS).history["loss"], [1 / 3])
    logged, logits = tagger_loss(keras, mask_zero=True)
    assert_close(logged, oracles.sequence(WORDS, logits, np.ones(WORDS.shape)))


def test_the_check_shifts_no_seed_and_no_name(host, keras):
    def after_a_step():
        host.reset()
        keras.utils.set_random_seed(0)
        fit(compiled(host, safelosses.TripletHardLoss(), E), E, Y)
        layer = keras.layers.Embedding(2, 2)
        return layer.name, layer(np.arange(2)).numpy().tolist(), float(tf.random.uniform([]))

    with_the_check, without = after_a_step(), after_a_step()
    assert with_the_check == without


def test_the_check_runs_on_replicas(host, keras):
    host.needs("cross_replica")
    with host.two_replicas().scope():
        model = compiled(host, safelosses.triplet_hard_loss, E)
    assert_close(fit(model, E, Y).history["loss"], [1.625])
