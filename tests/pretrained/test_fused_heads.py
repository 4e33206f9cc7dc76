"""`fuse_projection` on KerasHub's language models, with tiny random backbones."""

import numpy as np
import pytest
import tensorflow as tf

from safelosses import SequenceLoss
from tests.support import oracles
from tests.support.graphs import ops_behind
from tests.support.running import assert_close

pytest.importorskip("keras_hub")

CLASSES = 23
WORDS = np.random.RandomState(0).randint(CLASSES, size=(2, 6))
REAL = np.arange(5) < [[5], [3]]
SIZES = {"vocabulary_size": CLASSES, "num_layers": 1, "hidden_dim": 8, "intermediate_dim": 8}


def gemma(models):
    heads = {"num_query_heads": 2, "num_key_value_heads": 1, "head_dim": 4}
    return models.GemmaCausalLM(models.GemmaBackbone(**SIZES, **heads, final_logit_soft_cap=1.5))


def gpt_2(models):
    return models.GPT2CausalLM(models.GPT2Backbone(**SIZES, num_heads=2, dropout=0))


@pytest.mark.parametrize("build", [gemma, gpt_2])
def test_fit_takes_the_step_of_keras_own_loss_and_needs_no_logits(hub, build):
    model, unused = build(hub.models), []
    x, y = {"token_ids": WORDS[:, :-1], "padding_mask": REAL}, WORDS[:, 1:]
    table = model.backbone.token_embedding.embeddings
    table.assign(np.random.RandomState(0).normal(0, 0.5, table.shape))  # So that the cap bites.
    with tf.GradientTape() as tape:
        logits = model(x)
        steps = tf.keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True)
        value = tf.reduce_mean(steps[REAL])
    slopes = map(tf.convert_to_tensor, tape.gradient(value, model.trainable_weights))
    expected = [weight.numpy() - slope for weight, slope in zip(model.trainable_weights, slopes)]

    class Watching(SequenceLoss):
        def __call__(self, y_true, y_pred, sample_weight=None):
            loss = super().__call__(y_true, y_pred, sample_weight)
            unused.append(y_pred.op not in ops_behind(loss))
            return loss

    model.compile(tf.keras.optimizers.SGD(1.0), Watching(fuse_projection=True), weighted_metrics=[])
    history = model.fit(x, y, sample_weight=np.float32(REAL), verbose=0).history
    assert unused[-1]
    assert_close(history["loss"][0], oracles.sequence(y, logits.numpy(), REAL))
    for weight, wanted in zip(model.trainable_weights, expected):
        assert_close(weight.numpy(), wanted, 1e-4)
