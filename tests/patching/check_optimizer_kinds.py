"""The kind of optimizer that a program gets from `python -m safelosses run`, which starts this."""

import abc
import copy
import importlib
import inspect
import json
import pickle
import warnings
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._addons import installed, old_optimizers
from tests.patching import old_optimizers as programs
from tests.patching.old_optimizers import checkpoint_of, new_model, plain_subclass, trained
from tests.patching.support import patched
from tests.support.hosts import TF
from tests.support.running import assert_close
from tests.support.scripts import ROOT

optimizers = tf.keras.optimizers
CLASSES = {"legacy": optimizers.legacy, "new": optimizers.experimental}
OTHER = {"legacy": "new", "new": "legacy"}
ADDONS, RUN = "addons-0.18.0", "run-0.3.0"

each_kind = pytest.mark.parametrize("kind", list(CLASSES))
needs_addons = pytest.mark.skipif(not installed.location(), reason="needs the real Addons")
needs_keras_files = pytest.mark.skipif(TF < (2, 13), reason="`.keras` is h5 before TF 2.13")
reads_2_15 = pytest.mark.skipif(TF < (2, 15), reason="cannot read the newer formats of TF 2.15")


@pytest.fixture(autouse=True)
def forget_the_choice():
    yield
    old_optimizers._switch()._choice = None
    choose(None)


def choose(kind):
    safelosses.patch_addons(keras=2, optimizers=kind)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimizers")
    for writer in (ADDONS, RUN):
        with zipfile.ZipFile(ROOT / "tests" / "fixtures" / f"optimizers-{writer}.zip") as archive:
            archive.extractall(folder / writer)
    return folder


def recorded(folder, writer, key):
    return json.loads((folder / writer / "record.json").read_text())[key]


def first_steps(optimizer):
    """How far a weight of 1 moves in each of two steps, under a gradient of 1."""
    weight, places = tf.Variable(1.0), [1.0]
    for _ in range(2):
        optimizer.apply_gradients([(tf.constant(1.0), weight)])
        places.append(weight.numpy())
    return -np.diff(places)


def as_param(program):
    marks = [needs_addons] * (program in programs.ON_ADDONS)
    return pytest.param(program, marks=marks, id=program.__name__)


@pytest.mark.parametrize("program", list(map(as_param, programs.ON_KERAS + programs.ON_ADDONS)))
def test_an_old_program_takes_the_steps_of_tf_2_8(folder, program):
    assert_close(program(patched()), recorded(folder, ADDONS, program.__name__))


@each_kind
def test_an_old_subclass_has_its_own_update_whatever_the_choice(folder, kind):
    choose(kind)
    for program in (programs.a_subclass_of_adam, programs.a_subclass_of_optimizer):
        assert_close(program(None), recorded(folder, ADDONS, program.__name__))
    assert programs.bert_class()(0.1).get_config()["name"] == "AdamWeightDecay"


@pytest.mark.parametrize("kind", [None, *CLASSES])
@pytest.mark.parametrize("package", ["keras", "tensorflow.keras", "tf"])
def test_every_spelling_has_the_chosen_kind_and_reads_old_keywords(package, kind):
    choose(kind)
    spelt = tf.optimizers if package == "tf" else importlib.import_module(f"{package}.optimizers")
    assert tf.compat.v1.keras.optimizers.Adam is optimizers.legacy.Adam
    if package == "keras" and TF < (2, 13):  # An inner module, which Keras left as it was.
        assert spelt.Adam is optimizers.legacy.Adam
        return
    assert type(spelt.Adam(0.25)) is spelt.Adam is CLASSES[kind or "legacy"].Adam
    assert type(spelt.get("SGD")) is CLASSES[kind or "legacy"].SGD
    assert "learning_rate" in inspect.signature(spelt.Adam).parameters
    assert_close(first_steps(spelt.Adam(lr=0.5)), [0.5, 0.5], 1e-4)
    assert_close(first_steps(spelt.SGD(0.5, decay=1.0)), [0.5, 0.25])


def test_a_later_patch_keeps_the_choice():
    choose("new")
    choose(None)
    assert optimizers.Adam is optimizers.experimental.Adam


def test_a_new_keyword_gets_the_new_kind():
    sgd = optimizers.SGD(lr=0.5, weight_decay=1.0)
    assert type(sgd) is optimizers.experimental.SGD
    assert_close(first_steps(sgd), [0.5 + 0.5, 0 + 0.5])
    assert type(optimizers.Adam(use_ema=True)) is optimizers.experimental.Adam


def test_a_setting_that_the_legacy_kind_would_never_read_names_the_option():
    with pytest.raises(TypeError, match=r"`weight_decay` belongs to the new .* --optimizers new"):
        optimizers.SGD(0.1).weight_decay = 0.5
    own = type("Own", (optimizers.SGD,), {})(0.1)
    own.weight_decay = 0.5  # A program's own class may well read it.
    choose("new")
    optimizer = optimizers.SGD(0.1)
    optimizer.weight_decay = 0.5
    assert_close(first_steps(optimizer)[0], 0.1 + 0.1 * 0.5)


def test_a_class_with_no_legacy_twin_reads_lr_and_refuses_decay():
    adamw = optimizers.experimental.AdamW
    assert_close(first_steps(adamw(lr=0.5, weight_decay=0.0)), [0.5, 0.5], 1e-4)
    with pytest.raises(ValueError, match="decay"):
        adamw(decay=0.1)
    if TF >= (2, 22):  # Earlier releases may not know this string.
        assert type(optimizers.get("adamw")) is adamw


def test_a_keyword_decides_the_kind_of_a_subclass_that_is_still_free():
    class Decaying(optimizers.SGD):
        def __init__(self):
            super().__init__(0.5, weight_decay=1.0)

    assert_close(first_steps(Decaying()), [1, 0.5])
    in_use = plain_subclass()
    earlier = in_use(lr=0.5)
    with pytest.raises(TypeError, match=r"`use_ema` belongs to the new.*--optimizers new"):
        in_use(use_ema=True)
    assert_close(first_steps(earlier), [0.5, 0.5], 1e-4)

    choose("new")
    assert isinstance(plain_subclass()(lr=0.5), optimizers.experimental.Adam)
    assert_close(first_steps(plain_subclass()(0.5, decay=1.0)), [0.5, 0.25], 1e-4)


@pytest.mark.parametrize("kind", [None, *CLASSES])
def test_a_new_update_gets_the_new_kind(kind):
    choose(kind)

    class Base(optimizers.Optimizer, abc.ABC):
        def __init__(self):
            optimizers.Optimizer.__init__(self, "Base")
            self._learning_rate = self._build_learning_rate(0.25)

    class Descent(Base):
        def update_step(self, gradient, variable):
            variable.assign_sub(self.learning_rate * gradient)

    class Doubling:
        def update_step(self, gradient, variable):
            super().update_step(2 * gradient, variable)

    class Doubled(Doubling, optimizers.SGD):
        pass

    assert_close(first_steps(Descent()), [0.25, 0.25])
    assert_close(first_steps(Doubled(0.25)), [0.5, 0.5])


def test_another_new_method_gets_the_new_kind_unless_the_option_says_otherwise():
    def halving():
        class Halving(optimizers.SGD):
            def _clip_gradients(self, gradients):
                return [gradient / 2 for gradient in gradients]

        return Halving(0.5)

    assert_close(first_steps(halving()), [0.25, 0.25])
    choose("legacy")
    assert isinstance(halving(), optimizers.legacy.SGD)


def test_the_name_of_a_helper_does_not_outweigh_an_update_or_a_named_base():
    class Old(programs.bert_class()):
        def build(self):
            """Its own."""

    class New(optimizers.experimental.Adam):
        def _prepare(self):
            """Its own."""

    assert isinstance(Old(0.1), optimizers.legacy.Adam)
    assert isinstance(New(), optimizers.experimental.Adam)


def test_both_kinds_are_instances_of_optimizer():
    class Mine(optimizers.Optimizer):
        pass

    for optimizer in (optimizers.Adam(), optimizers.experimental.AdamW(), Mine("mine")):
        assert isinstance(optimizer, optimizers.Optimizer)
        assert isinstance(optimizer, Mine) == (type(optimizer) is Mine)
    assert not isinstance("adam", optimizers.Optimizer)
    assert pickle.loads(pickle.dumps(optimizers.Optimizer)) is optimizers.Optimizer


def test_a_program_may_build_a_legacy_optimizer():
    adam = optimizers.Adam()
    adam.build([tf.Variable([1.0, 2.0])])
    assert [each.shape for each in adam.variables()] == [(), (2,), (2,)]


@needs_addons
def test_addons_takes_both_kinds():
    model = new_model("sgd")
    both = [optimizers.SGD(0.1), optimizers.SGD(0.1, use_ema=True)]
    multi = patched().optimizers.MultiOptimizer(list(zip(both, model.layers)))
    model.compile(multi, "mse")
    assert_close(trained(model), trained(new_model(optimizers.experimental.SGD(0.1))))


MAKERS = {
    "adam": lambda: optimizers.Adam(0.1),
    "adam-with-lr": lambda: optimizers.Adam(lr=0.1),
    "subclass": lambda: plain_subclass()(0.1),
}


def restored(path, optimizer):
    model = new_model(optimizer)
    if path.name == "checkpoint":
        checkpoint_of(model).read(str(path))
        return model
    if path.suffix == ".h5":  # Keras gives its state only to an optimizer that is built.
        model.optimizer.build(model.trainable_variables)
    model.load_weights(str(path))
    return model


@pytest.mark.parametrize("name", ["checkpoint", "weights"])
@pytest.mark.parametrize("key", list(MAKERS))
@pytest.mark.parametrize(("writer", "kind"), [(ADDONS, None), (RUN, "new")])
def test_a_checkpoint_resumes_on_the_kind_that_wrote_it(folder, writer, kind, key, name):
    choose(kind)
    model = restored(folder / writer / key / name, MAKERS[key]())
    assert_close(trained(model), recorded(folder, writer, key))


@pytest.mark.parametrize(
    ("writer", "name", "kind"),
    [
        (ADDONS, "checkpoint", "legacy"),
        (ADDONS, "weights", "legacy"),
        (RUN, "checkpoint", "new"),
        (RUN, "weights", "new"),
        pytest.param(RUN, "model.weights.h5", "new", marks=reads_2_15),
    ],
)
def test_a_checkpoint_of_the_other_kind_names_the_option(folder, writer, name, kind):
    choose(OTHER[kind])
    with pytest.raises(ValueError, match=f"--optimizers {kind}`"):
        restored(folder / writer / "adam" / name, optimizers.Adam(0.1))


@each_kind
def test_so_does_one_with_no_slots_that_is_restored_late_into_a_wrapper(tmp_path, kind):
    sgd, wrap = CLASSES[kind].SGD(), tf.keras.mixed_precision.LossScaleOptimizer
    first_steps(sgd)
    checkpoint = tf.train.Checkpoint()
    checkpoint.read(tf.train.Checkpoint(optimizer=wrap(sgd)).write(str(tmp_path / "a")))
    with pytest.raises(ValueError, match=f"--optimizers {kind}`"):
        checkpoint.optimizer = wrap(CLASSES[OTHER[kind]].SGD())


@each_kind
def test_weights_load_where_no_state_is_at_stake(folder, tmp_path, kind):
    untrained = new_model(CLASSES[OTHER[kind]].Adam())
    untrained.save_weights(str(tmp_path / "weights"))
    restored(tmp_path / "weights", CLASSES[kind].Adam())

    uncompiled = tf.keras.models.clone_model(untrained)
    uncompiled.load_weights(str(folder / (RUN if kind == "legacy" else ADDONS) / "adam/weights"))
    whole = tf.keras.models.load_model(str(folder / ADDONS / "adam/model.h5"), compile=False)
    assert_close(trained(uncompiled, 0), trained(whole, 0))


@each_kind
@pytest.mark.parametrize("key", ["adam", "subclass"])
@pytest.mark.parametrize(
    ("writer", "name"),
    [
        (ADDONS, "model.h5"),
        (RUN, "model.h5"),
        pytest.param(RUN, "model.keras", marks=reads_2_15),
    ],
)
def test_a_model_file_resumes_whatever_the_choice(folder, writer, name, key, kind):
    choose(kind)
    model = tf.keras.models.load_model(
        str(folder / writer / key / name), {"Mine": plain_subclass()}
    )
    model.run_eagerly = True
    assert_close(trained(model), recorded(folder, writer, key))


@needs_keras_files
@pytest.mark.parametrize("wrapped", [False, pytest.param(True, marks=needs_addons)])
def test_the_newer_formats_keep_the_state_of_the_legacy_kind(tmp_path, wrapped):
    def make():
        return patched().optimizers.Lookahead("adam", 2) if wrapped else optimizers.Adam(0.1)

    expected = programs.save_in_every_format(new_model(make()), tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The state of the optimizer")
        loaded = tf.keras.models.load_model(str(tmp_path / "model.keras"))
        loaded.run_eagerly = True
        assert_close(trained(loaded), expected)
        assert_close(trained(restored(tmp_path / "model.weights.h5", make())), expected)
    with pytest.raises(ValueError, match="--optimizers legacy`"):
        restored(tmp_path / "model.weights.h5", optimizers.experimental.Adam())


@pytest.mark.skipif(TF < (2, 12), reason="copies a model in another way")
@pytest.mark.parametrize(("steps", "scaled"), [(0, False), (2, False), (2, True)])
def test_a_copy_of_a_model_goes_on_as_the_original(steps, scaled):
    adam = optimizers.Adam(0.1)
    model = new_model(tf.keras.mixed_precision.LossScaleOptimizer(adam) if scaled else adam)
    trained(model, steps)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The state of the optimizer")
        twin = copy.deepcopy(model)
    twin.run_eagerly = True
    assert_close(trained(twin), trained(model))


@reads_2_15
def test_state_that_keras_never_wrote_or_never_reads_is_not_lost_silently(folder):
    with pytest.warns(UserWarning, match="Adam was not loaded.* the 0 in the file"):
        tf.keras.models.load_model(str(folder / RUN / "adam-with-lr/model.keras"))
    with pytest.warns(UserWarning, match="Adam was not loaded: it has no variables yet"):
        new_model("adam").load_weights(str(folder / RUN / "adam/model.weights.h5"))


@each_kind
def test_a_saved_model_says_how_to_resume(tmp_path, kind):
    model = new_model(CLASSES[kind].Adam(0.1))
    trained(model)
    model.save(str(tmp_path), save_traces=False)
    with pytest.warns(UserWarning, match="call `model.load_weights` on the same path"):
        loaded = tf.keras.models.load_model(str(tmp_path))
    loaded.load_weights(str(tmp_path))
    loaded.run_eagerly = True
    assert_close(trained(loaded), trained(model))
