"""The patch's `AdamW` and `SGDW`. The values are arithmetic, and Keras 2 shares each test."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tests.support.companions import companions, custom_objects
from tests.support.running import assert_close

pytestmark = pytest.mark.lengthy

X, Y = np.float32([[3, 0], [0, 4]]), np.zeros((2, 1), "f")


@pytest.fixture
def tfa(host):
    host.needs("eager execution")
    host.needs("the patch's optimizers")
    return companions(host)


def dense(host, name=None):
    return host.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name=name)


def mean_output(y_true, y_pred):
    """For the kernel of one dense layer on `X`, its gradient is [1.5, 2]."""
    return tf.cast(y_pred[:, 0], tf.float32)


def compiled(host, optimizer, loss=mean_output):
    model = host.keras.Sequential([host.keras.Input((2,)), dense(host)])
    model.compile(optimizer, loss)
    return model


def kernel_after_a_step(model):
    model.fit(X, Y, shuffle=False, verbose=0)
    return model.get_weights()[0][:, 0]


@pytest.mark.parametrize("kind", ["function", "variable"])
def test_rates_and_state_survive_saving(host, tfa, tmp_path, kind):
    given = tf.Variable if kind == "variable" else lambda rate: lambda: rate
    model = compiled(host, tfa.AdamW(given(0.1), given(0.05)), "mse")
    kernel_after_a_step(model)
    # The format in which it keeps this optimizer's state.
    path = str(tmp_path / ("model.keras" if host.keras_3 else "model.h5"))
    model.save(path)
    loaded = host.keras.models.load_model(path, custom_objects(tfa.AdamW))
    assert_close(loaded.optimizer.get_config()["weight_decay"], 0.1)
    assert int(loaded.optimizer.iterations.numpy()) == 1
    assert_close(kernel_after_a_step(loaded), kernel_after_a_step(model))


@pytest.mark.parametrize("of_keras", [False, True], ids=["tf.Variable", "keras.Variable"])
def test_variables_can_be_assigned_through_the_optimizer(host, tfa, of_keras):
    if of_keras:
        host.needs("keras.Variable")
    decay, rate, momentum = map(host.keras.Variable if of_keras else tf.Variable, [0.0, 0.0, 0.9])
    model = compiled(host, tfa.SGDW(decay, rate, momentum))
    assert_close(kernel_after_a_step(model), [1, 1])
    model.optimizer.weight_decay.assign(0.5)
    model.optimizer.learning_rate.assign(0.1)
    assert_close(kernel_after_a_step(model), [0.5 - 0.15, 0.5 - 0.2])

    model.optimizer.weight_decay, model.optimizer.lr = 0.0, 0.0
    momentum.assign(0.5)
    assert (float(decay.numpy()), float(rate.numpy())) == (0, 0)
    assert_close(kernel_after_a_step(model), [0.35 - 0.075, 0.3 - 0.1])
    assert json.loads(json.dumps(model.optimizer.get_config(), default=float))["momentum"] == 0.5


def test_a_beta_follows_its_variable(host, tfa):
    """With no memory left, Adam's step is its rate, against the gradient."""
    betas = [tf.Variable(0.9), tf.Variable(0.999)]
    model = compiled(host, tfa.AdamW(0.0, 0.75, *betas), "mse")
    assert_close(kernel_after_a_step(model), [0.25, 0.25], 1e-4)
    for beta in betas:
        beta.assign(0.0)
    assert_close(kernel_after_a_step(model), [-0.5, -0.5], 1e-4)


def test_sgdw_decays_the_rows_of_an_embedding_that_it_uses(tfa):
    table, optimizer = tf.Variable([8.0, 8.0, 8.0]), tfa.SGDW(0.25, 1.0)
    optimizer.minimize(lambda: tf.reduce_sum(tf.gather(table, [0, 0, 1])), [table])
    assert_close(table.numpy(), [6 - 2, 6 - 1, 8])


@pytest.mark.parametrize(
    ("clipping", "step"),
    [
        ({"clipnorm": 1.0}, [0.6, 0.8]),
        ({"global_clipnorm": 1.0}, [0.6, 0.8]),
        ({"clipvalue": 1.75}, [1.5, 1.75]),
        ({"clipvalue": 1.0, "clipnorm": 1.0}, [0.5**0.5] * 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_whole_gradient_is_clipped_by_value_and_then_by_norm(
    host, tfa, clipping, step, replicas
):
    if replicas == 2:
        host.needs("cross_replica")  # Up to Keras 3.4, replicas do not add up their gradients.
    strategy = host.two_replicas() if replicas == 2 else tf.distribute.get_strategy()
    with strategy.scope():
        optimizer = tfa.SGDW.from_config(tfa.SGDW(0.0, 1.0, **clipping).get_config())
        kernel = tf.Variable([1.0, 1.0])

    def own_step():
        row = tf.distribute.get_replica_context().replica_id_in_sync_group
        gradient = tf.gather(X / 2, row) if replicas == 2 else tf.constant(X.mean(0))
        optimizer.apply_gradients([(gradient, kernel)])

    tf.function(lambda: strategy.run(own_step), autograph=False)()
    for copy in strategy.experimental_local_results(kernel):
        assert_close(1 - copy.numpy(), step)


@pytest.mark.parametrize("name", [None, "net"])
@pytest.mark.parametrize("pattern", ["^out/", "^out/kernel:0$", "out"])
def test_a_pattern_finds_a_layer_of_a_sequential_model(host, tfa, name, pattern):
    layers = [host.keras.Input((2,)), dense(host, "hidden"), dense(host, "out")]
    model = host.keras.Sequential(layers, name=name)
    model.compile(tfa.SGDW(0.5, 0.0, exclude_from_weight_decay=[pattern]), mean_output)
    assert_close(kernel_after_a_step(model), [0.5, 0.5])
    assert_close(model.get_weights()[1], [[1]])


def test_a_callback_reaches_the_optimizer_under_mixed_precision(host, tfa, tmp_path):
    class Halve(host.keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.optimizer.weight_decay = 0.5
            self.model.optimizer.lr = 0.0

    def small(y_true, y_pred):  # So that the scaled gradient fits in float16.
        return mean_output(y_true, y_pred) / 8

    with host.policy("mixed_float16"):
        model = compiled(host, tfa.SGDW(0.0, 1.0), small)
    model.fit(X, Y, epochs=2, callbacks=[Halve()], verbose=0)
    assert_close(model.get_weights()[0][:, 0], (1 - X.mean(0) / 8) / 2)
    assert model.optimizer.weight_decay.numpy() == 0.5
    config = json.loads(json.dumps(model.optimizer.get_config(), default=float))
    again = type(model.optimizer).from_config(config, custom_objects(tfa.SGDW))
    assert again.weight_decay.numpy() == 0.5


def test_the_wrapper_of_another_optimizer_is_left_alone(host, tfa):
    host.needs("keras.optimizers.LossScaleOptimizer")
    tfa.SGDW(0.1)
    wrapper = host.keras.optimizers.LossScaleOptimizer(host.keras.optimizers.SGD(weight_decay=0.1))
    assert wrapper.weight_decay is None
    assert not hasattr(wrapper, "lr")
    wrapper.weight_decay = 0.5
    assert (wrapper.weight_decay, wrapper.inner_optimizer.weight_decay) == (0.5, 0.1)
