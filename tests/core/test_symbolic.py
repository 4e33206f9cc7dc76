"""A variable in a symbolic call is never saved as a constant."""

import numpy as np
import pytest

import safelosses
from tests.support.running import assert_close

X = np.float32([[0, 0], [3, 4]])


def distances_to(host, other):
    """A model that measures from its `Dense`'s output to `other(dense)`."""
    host.needs("eager losses")
    source, dense = host.keras.Input((2,)), host.keras.layers.Dense(2)
    hidden = dense(source)
    dense.set_weights([np.eye(2), np.zeros(2)])
    return host.keras.Model(source, safelosses.pairwise_distance(hidden, other=other(dense)))


def test_a_model_that_passes_a_variable_is_not_saved(host, tmp_path):
    model = distances_to(host, lambda dense: dense.kernel)
    for ending in filter(None, host.formats()):
        with pytest.raises(ValueError, match=r"the variable '.*kernel.*' to `pairwise_distance`"):
            model.save(str(tmp_path / f"model{ending}"))

    path = str(tmp_path / ("model.weights.h5" if host.keras_3 else "checkpoint"))
    model.save_weights(path)
    model.set_weights([2 * weight for weight in model.get_weights()])
    model.load_weights(path)
    assert_close(model(X), np.sqrt([[1, 1], [20, 18]]))


def test_a_model_that_passes_its_value_is(host, tmp_path):
    path = str(tmp_path / f"model{list(filter(None, host.formats()))[-1]}")
    distances_to(host, lambda dense: dense.get_weights()[0]).save(path)
    assert_close(host.keras.models.load_model(path, compile=False)(X), np.sqrt([[1, 1], [20, 18]]))
