"""`Chunked` and `diagnose` on KerasHub's own classes, with tiny random backbones."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.chunks import assert_as_under_one_tape
from tests.support.diagnosing import assert_healthy, assert_named
from tests.support.running import assert_close

WORDS = ["red", "green", "blue", "cat", "dog", "fox", "runs", "sleeps"]
RANDOM = np.random.RandomState(0)
QUERIES, DOCUMENTS = ([" ".join(RANDOM.choice(WORDS, 1 + i % 4)) for i in range(7)] for _ in "qd")


def bert(hub, task, dropout=0.1, **settings):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = hub.models.BertTokenizer(vocabulary)
    backbone = hub.models.BertBackbone(len(vocabulary), 1, 2, 8, 16, dropout, max_sequence_length=6)
    preprocessor = task.preprocessor_cls(tokenizer, sequence_length=6)
    return task(backbone, preprocessor=preprocessor, **settings)


def embedder(hub, dropout=0.1):
    task = bert(hub, hub.models.BertTextEmbedder, dropout)
    task.backbone.pooled_dense.trainable = False
    return task


def towers(task, wrap=lambda task: safelosses.Chunked(task, 3)):
    keras = tf.keras
    inputs = [
        {name: keras.Input([6], dtype=x.dtype) for name, x in task.input.items()} for _ in "qd"
    ]
    model = keras.Model(inputs, keras.ops.stack([wrap(task)(x) for x in inputs], axis=1))
    model.compile(keras.optimizers.SGD(0.01), safelosses.InfoNCELoss())
    return model, [task.preprocessor(QUERIES), task.preprocessor(DOCUMENTS)]


@pytest.mark.parametrize("mode", ["unknown batch", pytest.param("xla", marks=pytest.mark.slow)])
def test_bert_gets_the_gradient_of_its_chunks_and_its_unused_pooler_none(hub, mode):
    task = bert(hub, hub.models.BertTextEmbedder)
    expected = assert_as_under_one_tape(task, [task.preprocessor(QUERIES)], mode, tolerance=1e-3)
    assert sum(each is None for each in expected) == 2


def test_lora(hub):
    task = embedder(hub)
    task.backbone.enable_lora(2)
    assert {weight.name for weight in task.trainable_weights} >= {"lora_kernel_a", "lora_kernel_b"}
    assert_as_under_one_tape(task, [task.preprocessor(QUERIES)], "eager", tolerance=1e-3)


def test_a_compiled_task_logs_the_real_loss_and_stays_shared_in_a_file(hub, tmp_path):
    task = embedder(hub, dropout=0)
    model, pairs = towers(task)
    expected = safelosses.infonce_loss(None, tf.stack([task(x) for x in pairs], 1))
    assert task.compiled and expected > 0.1
    assert_close(model.fit(pairs, verbose=0).history["loss"], [expected], 1e-4)

    model.save(tmp_path / "towers.keras")
    loaded = tf.keras.models.load_model(tmp_path / "towers.keras")
    assert len(loaded.weights) == len(task.weights)
    assert_close(loaded(pairs), model(pairs))


@pytest.mark.parametrize("chunked", [False, True])
def test_diagnose_takes_two_towers_and_sees_them_collapse(hub, chunked):
    task = embedder(hub)
    model, pairs = towers(task) if chunked else towers(task, lambda task: task)
    assert_healthy(safelosses.diagnose(model, pairs))
    last = task.backbone.transformer_layers[-1].weights
    beta = [weight for weight in last if weight.name == "beta"][-1]
    beta.assign(np.arange(8) * 2000.0)
    assert_named(safelosses.diagnose(model, pairs), "collapsed-embeddings", "All queries")


def test_diagnose_gives_a_task_strings_as_fit_does(hub):
    task, labels = bert(hub, hub.models.BertTextClassifier, num_classes=2), np.arange(7) % 2
    dataset = tf.data.Dataset.from_tensor_slices((QUERIES, labels)).batch(7)
    for data in [(QUERIES, labels), dataset, (task.preprocessor(QUERIES), labels)]:
        assert_healthy(safelosses.diagnose(task, data))
    task.optimizer.learning_rate = 0.0
    assert_named(safelosses.diagnose(task, (QUERIES, labels)), "no-learning-rate", "is 0")


def test_diagnose_lets_a_language_model_make_its_targets(hub):
    letters = ["<|endoftext|>", "Ġ", *sorted(set("".join(WORDS)))]
    tokenizer = hub.models.GPT2Tokenizer({x: i for i, x in enumerate([*letters, "re"])}, ["r e"])
    preprocessor = hub.models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=12)
    backbone = hub.models.GPT2Backbone(len(letters) + 1, 1, 2, 8, 16, max_sequence_length=12)
    task = hub.models.GPT2CausalLM(backbone, preprocessor)
    task.compile("adam", safelosses.SequenceLoss(), weighted_metrics=[])
    for texts in (QUERIES, QUERIES[:2]):
        assert_healthy(safelosses.diagnose(task, texts))
