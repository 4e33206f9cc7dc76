"""Programs that meet Keras and TensorFlow at their odd edges get the right result all the same."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._core.settings import Number
from tests.support import oracles
from tests.support.cases import CASES, for_cases
from tests.support.hosts import TF, needs
from tests.support.models import assert_trained, compiled, fit, objective
from tests.support.running import (
    assert_close,
    gradient_of,
    needs_eager,
    rejects,
    run_in,
    value_and_gradient,
    xla,
)
from tests.support.scripts import ROOT

Y, E = np.array([0, 0, 1, 1]), np.array([[0], [1], [0.5], [2]], np.float32)


def hard(y, x, weights):
    return oracles.triplet_hard(y, x, weights)


def test_diagnose_restores_variables_under_a_function_named_build(host):
    source = host.keras.Input((1,))
    model = host.keras.Model(source, host.keras.layers.BatchNormalization()(source))
    model.compile("sgd", safelosses.TripletHardLoss())
    before = model.get_weights()

    def build():
        safelosses.diagnose(model, E, Y)

    build()
    assert_close(model.get_weights(), before, 0)


@pytest.mark.lengthy
def test_a_users_module_and_function_names_change_nothing():
    namespace = {"__name__": "keras_trainer", "safelosses": safelosses}
    names = "train_step", "compute_loss", "weighted", "_model_loss", "_prepare_total_loss"
    for name in names:
        exec(f"def {name}(y, x): return safelosses.TripletHardLoss()(y, x)", namespace)
        mode = "xla" if TF >= (2, 3) else "default"
        assert_close(run_in(mode, namespace[name], Y.astype(np.float32), E), 1.625)


@needs_eager
def test_a_moved_gradient_registry_costs_nothing_but_memory(monkeypatch):
    def without_registry(op):
        raise AttributeError("_gradient_registry")

    monkeypatch.setattr("safelosses._compat.ops._free_with_its_graph", without_registry)
    x = np.concatenate([E, E**2 + 1], 1)
    value, _ = value_and_gradient(safelosses.SupConLoss(), Y, x, mode="unknown sizes")
    assert_close(value, oracles.supcon(Y, x))


@pytest.mark.lengthy
class TestReplicas:
    def test_one_class_on_each_replica_trains_as_on_one_device(self, host):
        host.needs("cross_replica")
        with host.two_replicas().scope():
            model = compiled(
                host, safelosses.TripletHardLoss(), E, metrics=[safelosses.RecallAtK(2)]
            )
        history = fit(model, E, Y)
        assert_trained(model, history, [objective(hard, Y, E)])
        # With eager off, Keras puts a metric in a function of its own, which cannot gather.
        host.needs("eager execution")
        assert_close(history.history["recall_at_2"], [0.5])

    def test_so_does_the_function(self, host):
        host.needs("cross_replica")
        with host.two_replicas().scope():
            model = compiled(host, safelosses.triplet_hard_loss, E)
        assert_trained(model, fit(model, E, Y), [objective(hard, Y, E)])

    def test_labels_that_a_step_makes_stay_on_their_replica(self, host):
        host.needs("cross_replica")
        inner, x = safelosses.TripletHardLoss(), np.concatenate([E, E + 9])
        with host.two_replicas().scope():
            model = compiled(host, lambda _, x: inner(tf.range(tf.shape(x)[0]) // 2, x), x)
        assert_close(fit(model, x, np.zeros(8), batch_size=8).history["loss"], [1.625])

    def test_configs_keep_their_meaning(self):
        cls = safelosses.TripletHardLoss
        config = cls().get_config()
        assert cls.from_config(config).cross_replica is None
        assert cls.from_config({**config, "cross_replica": False}).cross_replica is False
        assert cls.from_config({"name": None, "reduction": "none"}).cross_replica is False

    def test_keras_whose_copies_drift_is_named(self, host):
        if not (host.keras_3 and host.lacks("cross_replica")):
            pytest.skip("only Keras 3.0 to 3.4 never sums the gradients of replicas")
        with host.two_replicas().scope():
            model = compiled(host, safelosses.TripletHardLoss(), E)
        with pytest.raises(ValueError, match=r"Move to Keras 3\.5"):
            fit(model, E, Y)


BOUNDED = [
    (case, name)
    for case in CASES
    for name, reader in case.cls._declared.items()
    if isinstance(reader, Number) and np.isfinite([reader.low, reader.above]).any()
]


@pytest.mark.parametrize("case, name", BOUNDED, ids=str)
def test_bounds_hold_as_the_step_runs(case, name):
    below = np.full([3] if name == "class_weights" else [], -1, np.float32)
    with rejects(f"`{name}` must be a finite number"):
        run_in("session", lambda value: case.loss(**{name: value})(*case.data()), below)


@needs_eager
def test_a_variable_temperature_below_zero_stops_training():
    temperature, x = tf.Variable(0.5), np.concatenate([E, E**2 + 1], 1)
    loss = safelosses.SupConLoss(temperature)

    def step():
        return gradient_of(lambda x: loss(Y, x), x)

    plain, fused = tf.function(step), xla(step)
    assert_close(plain()[0], oracles.supcon(Y, x, temperature=0.5))
    temperature.assign(-0.5)
    with rejects(r"`temperature` must be a finite number above 0"):
        plain()
    value, gradient = fused()
    assert np.isnan(value)
    assert not np.any(gradient)


class TestInFunctionalModels:
    @pytest.fixture(autouse=True)
    def needs_symbolic_tensors(self, host):
        host.needs("eager execution")

    def reloaded(self, host, model, tmp_path):
        for ending in host.formats(whole=True):
            path = str(tmp_path / f"model{ending}")
            model.save(path)
            yield host.keras.models.load_model(path, compile=False)

    def test_functions_load(self, host, tmp_path):
        source = host.keras.Input((3, 2))
        packed = safelosses.CRF(2, "zeros", use_kernel=False, keras=host.keras)(source)
        outputs = [safelosses.crf_tags(packed), safelosses.sparsemax(source, axis=1)]
        x = np.array([[[3, 0], [0, 2], [2.5, 0]]], np.float32)
        for model in self.reloaded(host, host.keras.Model(source, outputs), tmp_path):
            tags, shares = model.predict(x, verbose=0)
            assert tags.tolist() == [[0, 1, 0]]
            assert_close(shares[0], [[0.75, 0], [0, 1], [0.25, 0]])

    def test_losses_load(self, host, tmp_path):
        y, x = host.keras.Input((1,), dtype="int32"), host.keras.Input((1,))
        margins = np.full([4, 1], 2.0)
        losses = [
            safelosses.TripletHardLoss(2.0)(y, x),
            safelosses.triplet_hard_loss(y, x, margins),
        ]
        model = host.keras.Model([y, x], losses)
        if not (host.keras_3 or host.standalone):
            model.add_loss(losses[0])
        for loaded in self.reloaded(host, model, tmp_path):
            if host.standalone:
                values = loaded.predict_on_batch([Y, E])
            else:
                values = loaded([tf.constant(Y[:, None], tf.int32), tf.constant(E)])
            assert_close(values, [2.625] * 2)
            assert len(loaded.losses) == (not (host.keras_3 or host.standalone))

    @pytest.mark.parametrize("name", ["os.system", "eval", "safelosses:diagnose"])
    def test_a_config_names_no_other_code(self, host, name):
        layer = safelosses.sparsemax(host.keras.Input((2,)))._keras_history[0]
        with pytest.raises(ValueError, match="a public function of safelosses"):
            type(layer).from_config({**layer.get_config(), "function": name})


@pytest.fixture
def checked_numerics():
    tf.debugging.enable_check_numerics()
    yield
    tf.debugging.disable_check_numerics()


@for_cases(slow=True)
@pytest.mark.thorough
@needs("enable_check_numerics")
@pytest.mark.usefixtures("checked_numerics")
@pytest.mark.lengthy
def test_check_numerics_finds_nothing_in_a_healthy_step(case):
    y, x = case.data()
    weights = case.weights(x)
    value, _ = value_and_gradient(case.loss(), y, x, weights, mode="unknown sizes")
    assert_close(value, case.oracle(y, x, weights))


@pytest.mark.thorough
@needs("enable_check_numerics")
@pytest.mark.usefixtures("checked_numerics")
class TestCheckNumerics:
    @pytest.mark.slow
    @pytest.mark.parametrize(("rows", "classes"), [(4, 1), (300, 2)])
    def test_collapsed_embeddings(self, rows, classes):
        y, x = np.arange(rows) % classes, np.zeros([rows, 2], np.float32)
        pairs = 1 < classes < rows
        for loss in (
            safelosses.TripletSemiHardLoss(),
            safelosses.TripletHardLoss(skip_singletons=True),
        ):
            assert_close(value_and_gradient(loss, y, x, mode="unknown sizes")[0], float(pairs))
        assert_close(safelosses.RecallAtK()(y, x), 0)

    def test_a_tagger_with_barred_moves(self):
        allowed = safelosses.tagging_scheme(["O", "B-X", "I-X"])
        layer = safelosses.CRF(3, "zeros", use_kernel=False, allowed=allowed)
        tags, mask = np.array([[1, 2, 0]]), np.array([[True, True, False]])
        x = tf.zeros([1, 3, 3])
        value, _ = gradient_of(lambda x: safelosses.CRFLoss()(tags, layer(x, mask=mask)), x)
        assert_close(value, np.log(5))  # O O, O B, B O, B B and B I.
        assert safelosses.crf_tags(layer(x, mask=mask))[0, 2] == -1


@needs("jit_compile")
def test_the_crf_under_xla_with_a_persistent_tape():
    transitions, tags = tf.zeros([2, 2]), np.array([[0, 1, 0]])

    def step(scores):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(scores)
            likelihood, _ = safelosses.crf_log_likelihood(scores, tags, [3], transitions)
            decoded = safelosses.crf_decode(scores, transitions, [3])[1]
        return tape.gradient(likelihood, scores), decoded

    assert_close(xla(step)(tf.zeros([1, 3, 2]))[0], np.eye(2)[tags] - 0.5)


@needs("NumPy behaviour")
@pytest.mark.thorough
@pytest.mark.lengthy
def test_tensorflows_numpy_behaviour():
    """It cannot be switched off again, so it gets a process of its own."""
    program = """
import numpy as np, tensorflow as tf
tf.experimental.numpy.experimental_enable_numpy_behavior()
import safelosses
from tests.support import oracles
from tests.support.running import assert_close, value_and_gradient
y, x = np.arange(12) % 3, np.random.RandomState(0).rand(12, 2).astype(np.float32)
assert_close(value_and_gradient(safelosses.lifted_struct_loss, y, x)[0], oracles.lifted(y, x))
semihard = value_and_gradient(safelosses.triplet_semihard_loss, y, x)[0]
assert_close(semihard, oracles.triplet_semihard(y, x))
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_tensorflow_2_15_beside_keras_3():
    if TF != (2, 15) or not hasattr(tf.keras, "ops"):
        pytest.skip("only the environment keras-3.0 has that pair")
    model = tf.keras.Sequential([tf.keras.layers.Identity()])
    model.compile("sgd", safelosses.triplet_hard_loss, metrics=[safelosses.RecallAtK(2)])
    assert_close(model.evaluate(E, Y, verbose=0), [1.625, 0.5])
    assert isinstance(safelosses.CRF(2), tf.keras.layers.Layer)


@needs_eager
def test_a_traced_step_never_reads_the_stack_again(monkeypatch):
    reads, real = [], sys._getframe

    class Counting:
        @staticmethod
        def _getframe(depth):
            reads.append(depth)
            return real(depth + 1)

    monkeypatch.setattr("safelosses._compat.reading.keras_call.sys", Counting)
    loss = safelosses.TripletHardLoss()
    step = tf.function(lambda: loss(Y, E), autograph=False)
    assert_close(step(), 1.625)
    traced = len(reads)
    assert_close([step(), step()], [1.625] * 2)
    assert 0 < traced == len(reads)
