"""Seeded inputs for the benchmarks, as `(y_true, y_pred)`."""

import numpy as np

random = np.random.RandomState(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def embeddings(rows, classes=None):
    """Unit vectors of 128 dimensions, in shuffled classes of 4 rows unless a number is given."""
    points = normal(rows, 128)
    labels = random.permutation(rows) % (classes or rows // 4)
    return labels, points / np.linalg.norm(points, axis=1, keepdims=True)


def one_hot(rows, classes):
    return np.eye(classes, dtype=np.float32)[random.randint(classes, size=rows)]


def probabilities(rows, classes):
    return one_hot(rows, classes), random.dirichlet(np.ones(classes), rows).astype(np.float32)


def boxes(rows):
    corners = np.tile(random.uniform(0, 1, (2, rows, 2)), 2)
    corners[..., 2:] += random.uniform(0.3, 1, (2, rows, 2))
    return tuple(corners.astype(np.float32))


def sequences(padding):
    """The targets are ids and weights. On average, that share of each sequence is padding."""
    lengths = np.linspace(64, 64 * (1 - 2 * padding), 32)
    weights = (np.arange(64) < lengths[:, None]).astype(np.float32)
    return (random.randint(8000, size=(32, 64)), weights), normal(32, 64, 8000)
