"""A callback is refused only if it watches one of our scores, by that score's whole name."""

import numpy as np
import pytest

import safelosses

X, Y = np.float32([[0, 1], [0, 2], [5, 0], [6, 0]]), np.array([0, 0, 1, 1])


def fit(host, monitor, mode, outputs):
    host.needs("metric objects")
    source = host.keras.Input((2,))
    model = host.keras.Model(source, [host.keras.layers.Dense(1, name=x)(source) for x in outputs])
    model.compile("sgd", ["mse"] * len(outputs), metrics={outputs[0]: [safelosses.RecallAtK()]})
    stopping, y = (
        host.keras.callbacks.EarlyStopping(monitor, mode=mode),
        [Y[:, None]] * len(outputs),
    )

    class Complement(host.keras.callbacks.Callback):
        _supports_tf_logs = True

        def on_epoch_end(self, epoch, logs):
            logs[monitor] = 0.25

    model.fit(X, y, callbacks=[Complement(), stopping], verbose=0)
    return stopping


@pytest.fixture(autouse=True)
def numpy_of_old_keras(monkeypatch):
    monkeypatch.setattr(np, "Inf", np.inf, raising=False)


def test_a_name_that_only_ends_as_a_score_may_be_minimised(host):
    assert fit(host, "one_minus_recall_at_1", "min", ["a"]).monitor_op(0.0, 1.0)


def test_the_score_of_a_named_output_is_still_guarded(host):
    if host.keras_3:
        pytest.skip("Keras 3 asks the metric, or refuses the name itself")
    with pytest.raises(ValueError, match='Pass `mode="max"`'):
        fit(host, "val_a_recall_at_1", "auto", ["a", "b"])
