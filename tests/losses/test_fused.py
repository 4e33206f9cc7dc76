"""The fused projection gives the plain loss and its gradients, and never builds the logits."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import SequenceLoss
from tests.support import oracles
from tests.support.curvature import assert_right_curvature, assert_right_forward_mode
from tests.support.graphs import ops_behind
from tests.support.hosts import needs
from tests.support.running import (
    assert_close,
    gradient_of,
    needs_eager,
    numeric_gradient,
    rejects,
    run,
    run_in,
)

RANDOM = np.random.RandomState(0)
WORDS = np.array([[1, 2, 3, 0], [4, 1, 0, 0], [2, 2, 6, 5], [3, 0, 0, 0]])
IDS = RANDOM.randint(7, size=WORDS.shape)
TABLE, KERNEL, BIAS = (np.float32(RANDOM.normal(size=shape)) for shape in [(7, 3), (3, 7), 7])
RATE = 0.01


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr("safelosses._losses.fused.BLOCK_STEPS", 4)


def oracle(hidden, kernel, bias, weights, smoothing=0.0, after=None):
    targets, logits = (
        np.eye(7)[IDS] * (1 - smoothing) + smoothing / 7,
        np.dot(hidden, kernel) + bias,
    )
    return oracles.sequence(targets, after(logits) if after else logits, weights)


WEIGHTS = (WORDS != 0) * RANDOM.uniform(1, 2, WORDS.shape)
ARGUMENTS = [TABLE[WORDS], KERNEL, BIAS, np.float32(WEIGHTS), np.float32(0.2)]
FLAT = np.concatenate([np.ravel(each) for each in ARGUMENTS])


def arguments_in(flat, reshape):
    ends = np.cumsum([np.size(each) for each in ARGUMENTS])
    return [reshape(flat[end - x.size : end], x.shape) for x, end in zip(ARGUMENTS, ends)]


def ours_of_all(flat):
    hidden, kernel, bias, weights, share = arguments_in(flat, tf.reshape)
    hidden += np.where(WORDS[..., None], 0, np.nan)
    ids, weights = np.where(WORDS, IDS, -5), weights * np.float64(WORDS != 0)
    options = {"bias": bias, "label_smoothing": share}
    return safelosses.fused_sequence_loss(hidden, kernel, ids, weights, **options)


def oracle_of_all(flat):
    hidden, kernel, bias, weights, share = arguments_in(flat, np.reshape)
    return oracle(hidden, kernel, bias, weights * (WORDS != 0), share)


@pytest.mark.parametrize("mode", ["default", pytest.param("xla", marks=pytest.mark.thorough)])
def test_the_function_has_every_gradient(mode):
    value, gradient = run_in(mode, lambda flat: gradient_of(ours_of_all, flat), FLAT)
    assert_close(value, oracle_of_all(FLAT))
    assert_close(gradient, numeric_gradient(oracle_of_all, FLAT), 1e-4)


@pytest.mark.parametrize(
    "mode",
    [
        "unknown sizes",
        *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("default", "session", "xla")),
    ],
)
def test_a_gradient_penalty(mode):
    assert_right_curvature(ours_of_all, oracle_of_all, FLAT, mode)


@needs("second derivatives and forward mode")
@pytest.mark.slow
def test_forward_mode_in_a_graph():
    assert_right_forward_mode(ours_of_all, oracle_of_all, FLAT)

    def taped(flat):
        with tf.GradientTape() as tape:
            tape.watch(flat)
            value = ours_of_all(flat)
        return tape.gradient(value, flat)

    with pytest.raises(NotImplementedError, match="Use a `GradientTape` in its place"):
        assert_right_forward_mode(taped, None, FLAT)


def test_no_step_that_counts_gives_zero():
    for size in (0, 4):
        arguments = TABLE[WORDS[:size]], KERNEL, 0 * IDS[:size]
        assert run(safelosses.fused_sequence_loss, *arguments, ignore_class=0) == 0


def language_model(host, head, steps=4, mask_zero=True):
    layers = host.keras.layers
    source, embedding = (
        layers.Input((steps,), dtype="int32"),
        layers.Embedding(7, 3, mask_zero=mask_zero),
    )
    model = host.keras.Model(source, head(layers, embedding)(embedding(source)))
    model.set_weights([TABLE, KERNEL, BIAS][: len(model.weights)])
    return model


def tied(layers, embedding, project=lambda x, table: tf.matmul(x, table, transpose_b=True)):
    class Tied(layers.Layer):
        def call(self, hidden):
            return project(hidden, tf.convert_to_tensor(embedding.embeddings))

        def compute_mask(self, inputs, mask=None):
            return mask

        def compute_output_shape(self, shape):
            return (*tuple(shape)[:2], 7)

    return Tied()


HEADS = {
    "dense": lambda layers, _: layers.Dense(7),
    "softmax without bias": lambda layers, _: layers.Dense(7, activation="softmax", use_bias=False),
    "time distributed": lambda layers, _: layers.TimeDistributed(layers.Dense(7)),
    "tied": tied,
}


def assert_takes_the_plain_step(model, tolerance=1e-3, copies=1, smoothing=0.0, after=None):
    def objective(weights):
        table, kernel, bias = [*weights, *[weights[0].T, 0][len(weights) - 1 :]]
        return oracle(table[WORDS], kernel, bias, WORDS != 0, smoothing, after=after)

    start = model.get_weights()
    data = (np.concatenate([each] * copies) for each in (WORDS, IDS[..., None]))
    history = model.fit(*data, batch_size=4 * copies, shuffle=False, verbose=0).history
    assert_close(history["loss"][0], objective(start), tolerance)
    for index, learned in enumerate(model.get_weights()):
        slope = numeric_gradient(
            lambda x, i=index: objective([*start[:i], x, *start[i + 1 :]]), start[index]
        )
        assert_close((start[index] - learned) / RATE, slope, tolerance)


@pytest.mark.filterwarnings("ignore:SequenceLoss wants logits")
@pytest.mark.parametrize(
    ("head", "steps"), [*((name, 4) for name in HEADS), ("dense", None), ("time distributed", None)]
)
def test_fit_takes_the_plain_step(host, head, steps):
    model = language_model(host, HEADS[head], steps)
    model.compile(host.sgd(RATE), SequenceLoss(fuse_projection=True, label_smoothing=0.1))
    assert_takes_the_plain_step(model, smoothing=0.1)


def as_in_gemma(hidden, table):
    return tf.tanh(tf.matmul(hidden, tf.transpose(table)) / 1.5) * 1.5


def as_in_gpt_2(hidden, table):
    """transformers passes a layer's list of weights, which becomes a kernel [1, V, H]."""
    return tf.matmul(hidden, [table], transpose_b=True)


# Each head, and what it does to the plain product.
REAL_HEADS = {
    "Gemma": (as_in_gemma, lambda x: 1.5 * np.tanh(x / 1.5)),
    "GPT-2": (as_in_gpt_2, None),
    "BART": (lambda *inputs: as_in_gpt_2(*inputs) + BIAS[None], lambda x: x + BIAS),
    "scaled": (lambda *inputs: 0.25 * (as_in_gpt_2(*inputs) + BIAS), lambda x: (x + BIAS) / 4),
}


@pytest.mark.parametrize("name", REAL_HEADS)
def test_fit_takes_the_plain_step_with_the_heads_of_pretrained_models(host, name):
    project, after = REAL_HEADS[name]
    model = language_model(host, lambda *parts: tied(*parts, project), None)
    model.compile(host.sgd(RATE), SequenceLoss(fuse_projection=True, label_smoothing=0.1))
    assert_takes_the_plain_step(model, smoothing=0.1, after=after)


@pytest.mark.slow
def test_a_soft_cap_in_mixed_precision_and_under_xla(host):
    host.needs("XLA in compile")
    with host.policy("mixed_bfloat16"):
        model = language_model(
            host, lambda *parts: tied(*parts, lambda x, w: as_in_gemma(x, tf.cast(w, x.dtype)))
        )
    model.compile(host.sgd(RATE), SequenceLoss(fuse_projection=True), jit_compile=True)
    assert_takes_the_plain_step(model, 1e-2, after=REAL_HEADS["Gemma"][1])


@pytest.mark.thorough
def test_a_gradient_penalty_through_a_bias_and_a_soft_cap():
    def ours(flat):
        hidden, kernel, bias = arguments_in(flat, tf.reshape)[:3]
        # In float64, `tf.tanh` may have a custom gradient, and no such op is fused.
        logits = 3 * tf.raw_ops.Tanh(x=(tf.tensordot(hidden, kernel, 1) + bias) / 2)
        value = SequenceLoss(fuse_projection=True)(IDS, logits, WEIGHTS)
        assert not logits.consumers()
        return value

    def expected(flat):
        parts = arguments_in(flat, np.reshape)[:3]
        return oracle(*parts, WEIGHTS, after=lambda x: 3 * np.tanh(x / 2))

    assert_right_curvature(ours, expected, FLAT, "unknown sizes")


def test_mixed_precision_and_xla_then_save_and_load(host, tmp_path):
    with host.policy("float32" if host.lacks("mixed precision") else "mixed_float16"):
        model = language_model(host, HEADS["dense"])
    model = host.keras.Model(model.inputs[0], model.outputs[0])  # With no loss scale.
    options = {} if host.lacks("XLA in compile") else {"jit_compile": True}
    model.compile(host.sgd(RATE), SequenceLoss(fuse_projection=True), **options)
    assert_takes_the_plain_step(model, 1e-2)
    host.needs("loading a loss class")
    path = str(tmp_path / f"model{list(filter(None, host.formats()))[-1]}")
    model.save(path)
    loaded, (table, kernel, bias) = host.keras.models.load_model(path), model.get_weights()
    assert loaded.loss.fuse_projection
    value = loaded.evaluate(WORDS, IDS[..., None], verbose=0)
    assert_close(value, oracle(table[WORDS], kernel, bias, WORDS != 0), 1e-2)


def test_two_replicas(host):
    host.needs("replicas")
    host.needs("eager execution")  # To set the weights of replicas.
    with host.two_replicas().scope():
        model = language_model(host, HEADS["dense"])
        model.compile(host.sgd(RATE), SequenceLoss(fuse_projection=True))
    assert_takes_the_plain_step(model, copies=2)


@pytest.mark.parametrize("steps", [4, None])
@pytest.mark.parametrize("head", ["dense", "time distributed"])
@pytest.mark.thorough
def test_the_loss_does_not_depend_on_the_logits(host, head, steps):
    """So TensorFlow prunes them. The mask is lost in Keras 3, and made again from their shape."""
    depends = []

    class Watching(SequenceLoss):
        def __call__(self, y_true, y_pred, sample_weight=None):
            loss = super().__call__(y_true, y_pred, sample_weight)
            depends.append(any("MatMul" in op.type for op in ops_behind(loss)))
            return loss

    for fuse in (False, True):
        model = language_model(host, HEADS[head], steps)
        model.compile("sgd", Watching(fuse_projection=fuse))
        model.train_on_batch(WORDS, IDS[..., None])
        assert depends[-1] != fuse


@pytest.mark.parametrize(
    ("logits", "fuses"),
    [
        (lambda h: tf.einsum("bth,vh->btv", h, KERNEL.T) + BIAS, True),
        (
            lambda h: (tf.tensordot(tf.pad(h, [[0, 0], [1, 0], [0, 0]]), KERNEL, 1) + BIAS)[:, 1:],
            True,
        ),
        (lambda h: tf.tensordot(h, KERNEL, 1)[..., ::-1], False),
        (lambda h: (tf.tensordot(h, 2 * KERNEL, 1) / tf.sqrt(4.0)) + BIAS[None, None], True),
        (lambda h: tf.tensordot(h, KERNEL, 1) / tf.reduce_max(h), False),
        (lambda h: tf.tensordot(h, KERNEL, 1) * BIAS, False),
        (lambda h: 2 / tf.tensordot(h, KERNEL, 1), False),
        (lambda h: tf.tanh(tf.tensordot(h, KERNEL, 1)) + BIAS, False),
        (lambda h: tf.tanh(tf.tanh(tf.tensordot(h, KERNEL, 1))), False),
        (lambda h: tf.matmul(h, np.stack([KERNEL] * 4)), False),
        (lambda h: tf.stack([t * tf.tanh(tf.matmul(h[:, t], KERNEL)) for t in range(4)], 1), False),
        (lambda h: tf.tensordot(h, KERNEL, 1) + np.float32(np.ones([4, 7])), False),
        (lambda h: tf.stack([tf.matmul(h[:, t], t * KERNEL) for t in range(4)], 1), False),
    ],
    ids=[
        "einsum",
        "later steps",
        "classes reversed",
        "scaled before its bias",
        "scaled by data",
        "scaled by class",
        "inverted",
        "a bias after the cap",
        "two caps",
        "a kernel by sequence",
        "a cap by step",
        "a bias by step",
        "a kernel by step",
    ],
)
@pytest.mark.thorough
def test_only_a_true_projection_is_fused(logits, fuses):
    def loss(hidden):
        hidden.set_shape([4, 4, 3])
        return SequenceLoss(fuse_projection=True)(IDS, logits(hidden))

    if fuses:
        assert_close(
            run_in("session", loss, TABLE[WORDS]), oracle(TABLE[WORDS], KERNEL, BIAS, None)
        )
    else:
        with rejects("`y_pred` must be the output of a `Dense`"):
            run_in("session", loss, TABLE[WORDS])


def test_what_it_cannot_serve_is_named():
    for options in [
        {"reduction": "none"},
        {"sum_over_batch": False},
        {"softmax_loss_function": max},
    ]:
        with pytest.raises(ValueError, match="`fuse_projection` must be False unless"):
            SequenceLoss(fuse_projection=True, **options)
    for kernel, ids, words in [
        (KERNEL, IDS + 7, "`targets` must be whole class ids"),
        (KERNEL, np.eye(7)[IDS], "`targets` must be ids, as the projection is fused"),
        (KERNEL.T, IDS, r"`kernel` must be a matrix \[H, V\]"),
    ]:
        with rejects(words):
            run(safelosses.fused_sequence_loss, TABLE[WORDS], kernel, ids)


@needs_eager
def test_eagerly_it_is_the_plain_loss():
    logits = np.dot(TABLE[WORDS], KERNEL)
    assert_close(SequenceLoss(fuse_projection=True)(IDS, logits), oracles.sequence(IDS, logits))


def test_a_class_that_the_bias_bars():
    bias, weights = np.float32([*BIAS[:6], -np.inf]), WORDS != 0
    value = run(safelosses.fused_sequence_loss, TABLE[WORDS], KERNEL, IDS % 6, weights, bias=bias)
    assert_close(value, oracles.sequence(IDS % 6, np.dot(TABLE[WORDS], KERNEL) + bias, weights))


@needs_eager
def test_ragged_targets_are_fused_too():
    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])], autograph=False)
    def loss(hidden):
        logits = tf.tensordot(hidden, KERNEL, 1)
        value = SequenceLoss(fuse_projection=True)(
            tf.RaggedTensor.from_tensor(IDS, [3, 2, 4, 1]), logits
        )
        assert not logits.consumers()
        return value

    assert_close(loss(TABLE[WORDS]), oracle(TABLE[WORDS], KERNEL, 0, WORDS != 0))
