"""`Chunked` gives the outputs, the gradients and the seeds of the same chunks under one tape."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.chunks import (
    assert_all_close,
    assert_as_under_one_tape,
    in_mode,
    mixes_all,
    results_and_state,
    step_of,
    under_one_tape,
)
from tests.support.running import assert_close

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(8, 4)).astype(np.float32)
TOKENS = RANDOM.randint(1, 11, (8, 5)) * (np.arange(5) < RANDOM.randint(1, 6, (8, 1)))


def encoder(keras):
    layers = keras.layers
    return keras.Sequential([layers.Dense(6, "tanh"), layers.Dropout(0.5), layers.Dense(3)])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


both = pytest.mark.parametrize("mode", ["eager", slow("unknown batch")])


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [
        ("eager", [8, 6, 3, 2, 0]),
        ("unknown batch", [8, 6, 3, 2, 0]),
        ("xla, unknown batch", [8]),
        slow("known batch", [8, 6, 3, 2, 0]),
        slow("xla", [8, 6, 2]),
        slow("xla, unknown batch", [6, 3, 2, 0]),
    ],
)
def test_dropout_is_repeated_in_full_short_and_empty_chunks(keras, mode, sizes):
    assert_as_under_one_tape(encoder(keras), [X[:size] for size in sizes], mode)


def test_without_dropout_it_equals_the_whole_batch_at_once(keras):
    layer = keras.layers.Dense(3, "tanh")
    chunked = step_of(safelosses.Chunked(layer, 3), layer)(tf.constant(X))
    assert_all_close(chunked, step_of(layer, layer)(tf.constant(X)))


@pytest.mark.parametrize(
    "name",
    "TripletHard TripletSemiHard LiftedStruct SupCon MultiSimilarity Circle Npairs InfoNCE".split(),  # noqa: SIM905
)
def test_a_pair_loss_sees_the_whole_batch(keras, name, op_by_op):
    def loss(output):
        forms = {
            "Npairs": tf.matmul(output, output[::-1], transpose_b=True),
            "InfoNCE": tf.stack([output, output[::-1]], 1),
        }
        return getattr(safelosses, f"{name}Loss")()(np.arange(8) % 4, forms.get(name, output))

    expected = assert_as_under_one_tape(encoder(keras), [X], "eager", loss=loss)
    assert np.any(expected[1])


@both
def test_a_dict_of_inputs_and_unused_weights_and_inputs(keras, mode):
    class Joins(keras.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.dense = keras.layers.Embedding(11, 4), keras.layers.Dense(2)
            self.unused = self.add_weight(shape=[2])

        def call(self, inputs):
            return self.dense(tf.reduce_sum(self.table(inputs["tokens"]), 1) + inputs["x"])

    batch = {"tokens": TOKENS, "x": X, "ignored": X}
    expected = assert_as_under_one_tape(Joins(), [batch], mode)
    assert sum(each is None for each in expected) == 2


def test_an_eager_layer_may_branch_on_its_data(keras):
    class Branches(keras.Layer):
        def call(self, inputs):
            return inputs[0] * inputs[1] if len(inputs[0].numpy()) > 2 else inputs[0]

    assert_as_under_one_tape(Branches(), [[X, 2 * X]], "eager")


@pytest.mark.parametrize("mode", ["eager", slow("unknown batch"), slow("xla, unknown batch")])
def test_seeds_that_are_made_as_a_layer_is_built(keras, mode):
    def attention():
        keras.utils.set_random_seed(0)

        class Attends(keras.Layer):
            def __init__(self):
                super().__init__()
                self.attention = keras.layers.MultiHeadAttention(1, 2, dropout=0.5)

            def call(self, x, training=None):
                return self.attention(x, x)

        return Attends()

    x, fresh, built = tf.constant(X.reshape(8, 2, 2)), attention(), attention()
    step = in_mode(mode, step_of(safelosses.Chunked(fresh, 3), fresh), x)
    built(x)
    step(x)
    for variable, other in zip(fresh.variables, built.variables):
        variable.assign(other)
    oracle = in_mode(
        "xla" if "xla" in mode else "eager", step_of(under_one_tape(built, 3), built), x
    )
    assert_all_close(step(x), oracle(x))


@both
def test_dropout_is_repeated_inside_a_layer_that_takes_no_training_argument(keras, mode):
    class Drops(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = keras.layers.Dropout(0.5)

        def call(self, x):
            return self.dropout(x)

    layer, ones = Drops(), tf.ones([8, 4])
    step = step_of(safelosses.Chunked(layer, 3), layer, tf.reduce_sum)
    output, gradient = in_mode(mode, step, ones)(ones)
    assert set(output.numpy().ravel()) == {0, 2}
    assert_close(gradient, output)


@both
def test_only_the_weights_of_lora_get_a_gradient(keras, mode):
    layer = keras.layers.Dense(3)
    layer.build([None, 4])
    layer.enable_lora(2)
    layer.lora_kernel_b.assign(X[:2, :3])
    assert_as_under_one_tape(layer, [X], mode)
    frozen = [weight.value for weight in layer.non_trainable_weights]
    with tf.GradientTape() as tape:
        value = mixes_all(safelosses.Chunked(layer, 3)(X))
    assert tape.gradient(value, frozen) == [None]


@both
@pytest.mark.parametrize("policy", ["mixed_float16", slow("mixed_bfloat16"), slow("float64")])
def test_precision(keras, mode, policy):
    keras.mixed_precision.set_global_policy(policy)
    try:
        layers = keras.layers
        model = keras.Sequential([layers.Embedding(11, 4), layers.Dropout(0.5), layers.Dense(2)])
        assert_as_under_one_tape(model, [TOKENS], mode, tolerance=1e-3)
    finally:
        keras.mixed_precision.set_global_policy("float32")


def test_an_embedding_s_gradient_is_not_made_dense_for_each_chunk(keras):
    table = keras.layers.Embedding(1001, 4)
    chunked = safelosses.Chunked(table, 3)

    def gradient(tokens):
        with tf.GradientTape() as tape:
            value = mixes_all(chunked(tokens))
        return tape.gradient(value, table.embeddings)

    assert isinstance(gradient(tf.constant(TOKENS)), tf.IndexedSlices)
    graph = tf.function(gradient, autograph=False).get_concrete_function(TOKENS).graph
    functions = graph.as_graph_def().library.function
    in_chunks = {node.op for function in functions for node in function.node_def}
    assert "TensorScatterAdd" in in_chunks and "UnsortedSegmentSum" not in in_chunks


@both
def test_masks_pass_in_and_out(keras, mode):
    table = keras.layers.Embedding(11, 4, mask_zero=True)
    makes = safelosses.Chunked(keras.Sequential([table, keras.layers.Activation("tanh")]), 3)
    takes = safelosses.Chunked(keras.layers.GlobalAveragePooling1D(), 3)

    def run(tokens):
        steps = makes(tokens)
        return steps._keras_mask, takes(steps), takes(steps + 0, mask=tokens != 0)

    mask, implicit, explicit = in_mode(mode, run, tf.constant(TOKENS))(tf.constant(TOKENS))
    live = (TOKENS != 0)[..., None]
    means = np.sum(np.tanh(table.embeddings.numpy()[TOKENS]) * live, 1) / live.sum(1)
    np.testing.assert_array_equal(mask, TOKENS != 0)
    assert_close(implicit, means)
    assert_close(explicit, means)


@pytest.mark.slow
def test_a_tape_around_a_traced_forward_pass(keras):
    layer, x = encoder(keras), tf.constant(X)
    layer(x)
    expected = results_and_state(step_of(under_one_tape(layer, 3), layer), layer, [x])
    traced = tf.function(safelosses.Chunked(layer, 3), autograph=False)
    assert_all_close(results_and_state(step_of(traced, layer), layer, [x]), expected)


@both
def test_stateless_call_uses_the_weights_that_it_is_given(keras, mode):
    chunked = safelosses.Chunked(keras.layers.Dense(4, use_bias=False), 3)
    chunked(X)

    def step(kernel):
        with tf.GradientTape() as tape:
            tape.watch(kernel)
            output, _ = chunked.stateless_call([kernel], [], tf.constant(X))
        return output, tape.gradient(output, kernel)

    output, gradient = (step if mode == "eager" else tf.function(step, autograph=False))(tf.eye(4))
    assert_close(output, X)
    assert_close(gradient, X.T @ np.ones((8, 4)))


@pytest.mark.slow
@both
def test_a_penalty_on_the_gradient(keras, mode):
    layer = encoder(keras)
    layer(X)

    def penalised(call):
        def input_gradient(x, training):
            with tf.GradientTape() as tape:
                tape.watch(x)
                value = mixes_all(call(x, training=training))
            return tape.gradient(value, x)

        return step_of(input_gradient, layer)

    x = tf.constant(X)
    expected = results_and_state(penalised(under_one_tape(layer, 3)), layer, [x])
    step = in_mode(mode, penalised(safelosses.Chunked(layer, 3)), x)
    assert_all_close(results_and_state(step, layer, [x]), expected, 1e-3)


@pytest.mark.slow
def test_a_trace_made_outside_xla_compiles_inside(keras):
    layer, x = keras.layers.Dense(3, "tanh"), tf.constant(X)
    step = in_mode("unknown batch", step_of(safelosses.Chunked(layer, 3), layer), x)
    traced = step.get_concrete_function()
    assert_all_close(in_mode("xla", lambda x: traced(x), x)(x), step_of(layer, layer)(x))


@pytest.mark.slow
def test_the_graph_and_the_layer_are_freed(keras):
    def traced():
        layer = keras.layers.Dense(3)
        step = in_mode("known batch", step_of(safelosses.Chunked(layer, 3), layer), X)
        return weakref.ref(layer), weakref.ref(step.get_concrete_function(tf.constant(X)).graph)

    references = traced()
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
