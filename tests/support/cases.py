"""One case for each loss. The contract tests run every case in CASES."""

import functools

import numpy as np
import pytest

import safelosses
from tests.support import oracles

ROWS = 6


class Case:
    """A loss with settings other than its defaults, its oracle, and healthy data for it.

    `oracle(y_true, y_pred, weights, **settings)` gives the default reduction, and
    `draw(random, rows)` gives `y_true` and `y_pred`.
    """

    def __init__(self, cls, function, oracle, draw, kind, **settings):
        self.cls, self.function, self.kind, self.settings = cls, function, kind, settings
        self.default_oracle = oracle
        self.oracle = functools.partial(oracle, **settings)
        self._draw = draw

    def __str__(self):
        return self.cls.__name__

    def loss(self, **more):
        return self.cls(**{**self.settings, **more})

    def data(self, seed=0, rows=ROWS):
        y_true, y_pred = self._draw(np.random.RandomState(seed), rows)
        return y_true, y_pred.astype(np.float32)

    def weights(self, y_pred):
        """Uneven weights for the rows, with the second one dead."""
        return np.resize(np.float32([2, 0, 1, 0.5, 1, 3]), len(y_pred))


def embeddings(random, rows):
    return random.permutation(rows) % max(rows // 3, 1), random.normal(size=(rows, 3))


def sequences(random, rows):
    return random.randint(4, size=(rows, 2)), random.normal(size=(rows, 2, 4))


def sequence_loss_for_compile(y_true, y_pred):
    """`sequence_loss` takes its logits first, so `compile` needs this much around it."""
    return safelosses.sequence_loss(y_pred, y_true, None)


CASES = [
    Case(
        safelosses.TripletHardLoss,
        safelosses.triplet_hard_loss,
        oracles.triplet_hard,
        embeddings,
        "batch",
        margin=0.7,
    ),
    Case(
        safelosses.TripletSemiHardLoss,
        safelosses.triplet_semihard_loss,
        oracles.triplet_semihard,
        embeddings,
        "batch",
        margin=1.5,
    ),
    Case(safelosses.SequenceLoss, sequence_loss_for_compile, oracles.sequence, sequences, "steps"),
]


def for_cases(*kinds):
    """Runs a test on every case, or on those of the given kinds."""
    chosen = [case for case in CASES if not kinds or case.kind in kinds]
    return pytest.mark.parametrize("case", chosen, ids=str)
