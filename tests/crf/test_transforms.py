"""The CRF under XLA, `vectorized_map` and SavedModel, and on an accelerator's terms."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import safelosses as sl
from safelosses._crf import paths
from tests.support import crf_oracle
from tests.support.curvature import assert_right_curvature, assert_right_forward_mode
from tests.support.hosts import TF, needs
from tests.support.running import assert_close, needs_eager, numeric_gradient, xla

RANDOM = np.random.RandomState(0)
SCORES, TRANSITIONS = (np.float32(RANDOM.normal(size=shape)) for shape in [(2, 3, 3), (3, 3)])
TAGS, LENGTHS = np.int32([[0, 2, 2], [1, 1, -1]]), np.int32([3, 2])
TRANSITIONS[0, 1] = -np.inf
# The best tag at each step would take the barred move, which sends the batch to log space.
EXTREME = SCORES + np.float32(900 * np.eye(3))
LIVE = TAGS >= 0


def packed(scores, transitions, mark=-1.0):
    steps = tf.concat([scores, np.float32(LIVE[:, :, None])], 2)
    return tf.concat([steps, [tf.concat([transitions, tf.fill([3, 1], mark)], 1)] * 2], 1)


def every_function(scores, transitions, tags, lengths, mark):
    """Each result, and the gradients of the sum of those that are trained."""
    with tf.GradientTape() as tape:
        tape.watch([scores, transitions])
        output = packed(scores, transitions, mark)
        best_tags, best_score = sl.crf_decode(scores, transitions, lengths)
        results = {
            "likelihood": sl.crf_log_likelihood(scores, tags, lengths, transitions)[0],
            "norm": sl.crf_log_norm(scores, lengths, transitions),
            "score": sl.crf_sequence_score(scores, tags, lengths, transitions),
            "unary": sl.crf_unary_score(tags, lengths, scores),
            "binary": sl.crf_binary_score(tags, lengths, transitions),
            "best score": best_score,
            "loss": sl.CRFLoss(reduction="none")(tags, output),
        }
        total = sum(results.values())
    results["gradients"] = tape.gradient(total, [scores, transitions])
    results.update({"best tags": best_tags, "tags": sl.crf_tags(output)})
    results["marginals"] = sl.crf_marginals(output)
    results["accuracy"] = tf.reduce_mean(sl.crf_accuracy(tags, output))
    return results


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.parametrize("traced_outside", [True, False])
def test_xla_gives_the_right_values_and_nan_without_a_gradient_for_bad_ones(traced_outside):
    def compute(scores=SCORES, tags=TAGS, lengths=LENGTHS, mark=-1.0):
        arguments = map(tf.constant, (scores, TRANSITIONS, tags, lengths, mark))
        return tf.nest.map_structure(np.asarray, function(*arguments))

    function = every_function
    if traced_outside:
        function = tf.function(every_function, autograph=False)
        compute()
    function = xla(lambda *arguments, inner=function: inner(*arguments))

    for scores in (SCORES, EXTREME):
        results = compute(scores)
        expected = crf_oracle.batch(scores, TAGS, LENGTHS, TRANSITIONS, [1, 1])
        for key in set(expected) & set(results):
            assert_close(results[key], expected[key])
        assert_close(results["loss"], -expected["likelihood"])
        assert_close(results["tags"], np.where(LIVE, expected["best tags"], -1))
        assert_close(results["accuracy"], np.mean((expected["best tags"] == TAGS)[LIVE]))
        assert_close(results["marginals"], crf_oracle.marginals(scores, TRANSITIONS, LIVE))
        assert all(np.abs(gradient).max() > 0.1 for gradient in results["gradients"])

    def spoiled(**change):
        results = compute(**change)
        nan = {key for key in set(results) - {"gradients"} if np.isnan(results[key]).all()}
        untagged = {key for key in ("tags", "best tags") if (results[key] == -1).all()}
        return nan | untagged, results["gradients"]

    with_tags = {"likelihood", "score", "unary", "binary"}
    assert spoiled(tags=TAGS + 1)[0] == {*with_tags, "loss", "accuracy"}
    assert spoiled(lengths=LENGTHS + 1)[0] == {*with_tags, "norm", "best score", "best tags"}
    assert spoiled(mark=0.5)[0] == {"loss", "accuracy", "tags", "marginals"}
    names, gradients = spoiled(tags=np.int32([[0, 1, 1]] * 2), lengths=-LENGTHS)
    assert "loss" in names  # For the barred move.
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.thorough
def test_a_persistent_tape_differentiates_the_marginals_under_xla():
    def step(scores):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(scores)
            marginals = sl.crf_marginals(packed(scores, TRANSITIONS))
            of_first_tag = marginals[:, :, 0]
        return marginals, tape.gradient(of_first_tag, scores)

    def expected(scores):
        return crf_oracle.marginals(scores, TRANSITIONS, LIVE)

    marginals, gradient = xla(step)(tf.constant(SCORES))
    assert_close(marginals, expected(SCORES))
    assert_close(gradient, numeric_gradient(lambda x: expected(x)[:, :, 0], SCORES))


def likelihood(scores, transitions):
    return sl.crf_log_likelihood(scores, TAGS, LENGTHS, transitions)[0]


def loss(scores, transitions):
    return -sl.CRFLoss(reduction="none")(TAGS, packed(scores, transitions))


@pytest.mark.parametrize(
    "mode",
    [
        "unknown sizes",
        *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("default", "session", "xla")),
    ],
)
@pytest.mark.thorough
@pytest.mark.usefixtures("op_by_op")
def test_a_gradient_penalty(mode):
    """The point is both batches of scores, and then the transitions."""
    bars = np.where(np.isinf(TRANSITIONS), -np.inf, 0)

    def expected(point):
        return crf_oracle.batch(point[:2], TAGS, LENGTHS, point[2] + bars, [1, 1])["likelihood"]

    point = np.concatenate([SCORES, [np.where(bars, 0, TRANSITIONS)]])
    assert_right_curvature(lambda x: likelihood(x[:2], x[2] + bars), expected, point, mode)


@needs("second derivatives and forward mode")
@pytest.mark.slow
def test_forward_mode_in_a_graph():
    assert_right_forward_mode(
        lambda x: likelihood(x, np.float64(TRANSITIONS)),
        lambda x: crf_oracle.batch(x, TAGS, LENGTHS, TRANSITIONS, [1, 1])["likelihood"],
        SCORES,
    )


def assert_right_gradients(function, scores):
    """`function(scores, transitions)` is the likelihood of one batch, or of a stack of them."""
    sources = tf.constant(scores), tf.constant(TRANSITIONS)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = function(*sources)
    for_scores, for_transitions = tape.gradient(value, sources)
    batches = np.reshape(scores, (-1, *SCORES.shape))
    each = [crf_oracle.batch(batch, TAGS, LENGTHS, TRANSITIONS, [1, 1]) for batch in batches]
    assert_close(np.reshape(value, (-1, 2)), [one["likelihood"] for one in each])
    assert_close(np.reshape(for_scores, batches.shape), [one["for scores"] for one in each], 1e-4)
    assert_close(for_transitions, sum(one["for transitions"] for one in each), 1e-4)


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.parametrize("function", [likelihood, loss])
def test_a_tape_around_vectorized_map_gives_the_gradient_of_a_loop(function):
    def mapped(stack, transitions):
        return tf.vectorized_map(lambda scores: function(scores, transitions), stack)

    assert_right_gradients(mapped, np.stack([SCORES, EXTREME, 2 * SCORES]))


@pytest.mark.skipif(
    TF not in [(2, 1), (2, 5), (2, 6), (2, 15)], reason="for old loaders and one new"
)
def test_a_reloaded_saved_model_can_be_differentiated(tmp_path):
    module = tf.Module()
    specs = [tf.TensorSpec(array.shape) for array in (SCORES, TRANSITIONS)]
    module.likelihood = tf.function(likelihood, specs, autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for scores in (SCORES, EXTREME):
        assert_right_gradients(loaded.likelihood, scores)


@pytest.mark.thorough
def test_a_trained_model_is_freed(host):
    host.needs("freeing a trained model")

    def train():
        model = host.keras.Sequential([host.keras.Input((3, 3)), sl.CRF(3, keras=host.keras)])
        model.compile(host.sgd(0.1), sl.CRFLoss())
        model.fit(SCORES, np.abs(TAGS), verbose=0)
        return weakref.ref(model), weakref.ref(model.optimizer)

    references = train()
    host.reset()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.thorough
@needs_eager
@pytest.mark.parametrize("deficit", [0, 20, 60, 200])
def test_a_float64_with_the_range_of_float32_serves(monkeypatch, deficit):
    """As on a TPU. The legal paths lie `deficit` behind one that takes the barred move."""
    monkeypatch.setattr(paths, "_ODDS_TYPE", tf.float32)
    scores = SCORES + np.float32(deficit * np.eye(3))
    expected = crf_oracle.batch(scores, TAGS, LENGTHS, TRANSITIONS, [1, 1])
    sums = paths.sum_over_paths(*map(tf.constant, (scores, LIVE, TRANSITIONS)))
    assert_close(sums.log_norm, expected["norm"])
    assert_close(sums.tags, crf_oracle.marginals(scores, TRANSITIONS, LIVE))


@pytest.mark.thorough
def test_a_loop_waits_for_no_device():
    """A GPU would work out a `LogicalAnd` in a loop's condition, and the host wait for it."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        scores, report = v1.placeholder(tf.float32, [None, None, 3]), v1.RunMetadata()
        results = likelihood(scores, TRANSITIONS), sl.crf_decode(scores, TRANSITIONS, LENGTHS)
        session.run(results, {scores: SCORES}, v1.RunOptions(output_partition_graphs=True), report)
    nodes = {node.name: node for graph in report.partition_graphs for node in graph.node}

    def source(node):
        inner = nodes[node.input[0].split(":")[0]]
        return source(inner) if inner.op in ("Identity", "Snapshot") else inner.op

    conditions = [source(node) for node in nodes.values() if node.op == "LoopCond"]
    assert conditions
    assert set(conditions) <= {"Less"}


@pytest.mark.thorough
def test_no_turn_of_decoding_makes_a_tensor_of_all_steps():
    """That would take time that is quadratic in the length."""
    steps = 1000
    decode = tf.function(
        lambda scores: sl.crf_decode(scores, TRANSITIONS, LENGTHS), autograph=False
    )
    graph = decode.get_concrete_function(tf.TensorSpec([2, steps, 3])).graph
    bodies = [op._body_graph for op in graph.get_operations() if op.type.endswith("While")]
    made = [op for body in bodies for op in body.get_operations() if op.inputs]
    sizes = [t.shape.num_elements() for op in made if op.type != "Identity" for t in op.outputs]
    assert 0 < max(filter(None, sizes)) < steps
