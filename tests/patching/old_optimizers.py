"""Programs that use Keras' optimizers as they were up to TF 2.10, or as they are from 2.11.

tests/fixtures/write_optimizer_files.py ran them with no patch, and under `run` of safelosses 0.3.0.
Nothing here names a class of Keras until it is called, as the tests switch those names.
"""

import numpy as np
import tensorflow as tf

from tests.patching.scenarios import CLASSES, ROWS, plain, with_fixed_weights


def new_model(optimizer):
    layers = [tf.keras.layers.Dense(3, "tanh", input_shape=(4,)), tf.keras.layers.Dense(3)]
    model = with_fixed_weights(tf.keras.Sequential(layers))
    model.compile(optimizer, "mse", run_eagerly=True)  # Tracing would take most of the time.
    return model


def trained(model, steps=3):
    """All its weights in one list, after these steps."""
    for _ in range(steps):
        model.train_on_batch(ROWS, CLASSES)
    return plain(np.concatenate([weight.ravel() for weight in model.get_weights()]))


def bert_class():
    class AdamWeightDecay(tf.keras.optimizers.Adam):
        def __init__(self, rate, beta_1=0.9, beta_2=0.999, epsilon=1e-7, amsgrad=False, **kwargs):
            super().__init__(rate, beta_1, beta_2, epsilon, amsgrad, "AdamWeightDecay", **kwargs)

        def _resource_apply_dense(self, grad, var, apply_state=None):
            with tf.control_dependencies([var.assign_sub(0.05 * var)]):
                return super()._resource_apply_dense(grad, var, apply_state)

    return AdamWeightDecay


def a_subclass_of_adam(tfa):
    return trained(new_model(bert_class()(0.1)))


def a_subclass_of_optimizer(tfa):
    class SignDescent(tf.keras.optimizers.Optimizer):
        def __init__(self):
            super().__init__("SignDescent")
            self._set_hyper("learning_rate", 0.1)

        def _resource_apply_dense(self, grad, var):
            return var.assign_sub(self._decayed_lr(var.dtype) * tf.sign(grad))

    return trained(new_model(SignDescent()))


def a_schedule_read_by_decayed_lr(tfa):
    model = new_model(tf.keras.optimizers.SGD(tf.keras.optimizers.schedules.CosineDecay(0.5, 9)))
    return [*trained(model), plain(model.optimizer._decayed_lr(tf.float32))]


def one_optimizer_for_two_models(tfa):
    optimizer = tf.keras.optimizers.Adam(0.1)
    return trained(new_model(optimizer)) + trained(new_model(optimizer))


def an_optimizer_by_name(tfa):
    model = new_model("rmsprop")
    return trained(model) + trained(new_model(model.optimizer))


def lookahead(tfa):
    return trained(new_model(tfa.optimizers.Lookahead(tf.keras.optimizers.Adam(0.1), 2)), 5)


def lookahead_by_name(tfa):
    return trained(new_model(tfa.optimizers.Lookahead("sgd", 2)), 5)


def _averaged(optimizer):
    model = new_model(optimizer)
    last = trained(model, 5)
    optimizer.assign_average_vars(model.variables)
    return last + trained(model, 0)


def swa(tfa):
    return _averaged(tfa.optimizers.SWA(tf.keras.optimizers.SGD(0.1, 0.9), 1, 2))


def moving_average(tfa):
    return _averaged(tfa.optimizers.MovingAverage(tf.keras.optimizers.Adam(0.1), average_decay=0.5))


def extended_with_decay(tfa):
    extended = tfa.optimizers.extend_with_decoupled_weight_decay(tf.keras.optimizers.SGD)
    return trained(new_model(extended(0.05, learning_rate=0.1, momentum=0.9)))


ON_KERAS = [
    a_subclass_of_adam,
    a_subclass_of_optimizer,
    a_schedule_read_by_decayed_lr,
    one_optimizer_for_two_models,
    an_optimizer_by_name,
]
ON_ADDONS = [lookahead, lookahead_by_name, swa, moving_average, extended_with_decay]


def plain_subclass():
    class Mine(tf.keras.optimizers.Adam):
        pass

    return Mine


def checkpoint_of(model):
    return tf.train.Checkpoint(model=model, optimizer=model.optimizer)


def save_in_every_format(model, folder):
    """Saves after three steps, and returns the weights after three more."""
    trained(model)
    checkpoint_of(model).write(f"{folder}/checkpoint")
    for name in ("weights", "model.weights.h5"):
        model.save_weights(f"{folder}/{name}")
    for name in ("model.h5", "model.keras"):
        model.save(f"{folder}/{name}")
    return trained(model)
