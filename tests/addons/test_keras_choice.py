"""Which Keras `run` and `patch_addons(keras=)` give a program. Each choice needs a new process."""

import importlib.util
import os
import subprocess
import sys

import pytest

import safelosses
from tests.support.hosts import TF
from tests.support.scripts import ROOT, python

HAS_BOTH = TF >= (2, 16) and importlib.util.find_spec("tf_keras") is not None
needs_both = pytest.mark.skipif(not HAS_BOTH, reason="needs tf_keras beside Keras 3")


@pytest.mark.slow
@needs_both
@pytest.mark.parametrize(
    ("options", "variable", "major"),
    [(["--keras", "3"], "", 3), ([], "0", 3), (["--keras=2"], "0", 2)],
)
def test_the_option_and_the_variable_override_the_choice(options, variable, major, tmp_path):
    program = (
        "import keras, tensorflow as tf; print(keras.__version__, keras.Model is tf.keras.Model)"
    )
    (tmp_path / "a.py").write_text(program)
    finished = subprocess.run(
        [sys.executable, "-m", "safelosses", "run", *options, str(tmp_path / "a.py")],
        cwd=str(ROOT),
        env={**os.environ, "TF_USE_LEGACY_KERAS": variable},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )
    version, is_one_keras = finished.stdout.split()
    assert (version[0], is_one_keras) == (str(major), "True")
    assert finished.stderr.count(f"safelosses: The program gets Keras {major}") == 1


@needs_both
def test_a_first_cell_chooses_keras_2_and_leaves_numpy_alone():
    program = """if True:
        import numpy, tensorflow as tf, safelosses
        safelosses.patch_addons()
        safelosses.patch_addons(keras=2)
        safelosses.patch_addons(keras=2)
        import keras, tf_keras, tensorflow_addons as tfa
        from tensorflow.keras.optimizers import Adam
        assert keras.Model is tf.keras.Model is tf_keras.Model
        assert isinstance(tfa.metrics.F1Score(2), keras.metrics.Metric)
        print(Adam(lr=0.5).learning_rate.numpy())
        print("float" in vars(numpy), hasattr(tfa.image, "rotate"))
    """
    has_addons = importlib.util.find_spec("tensorflow_addons") is not None
    assert python("-c", program).split() == ["0.5", "False", str(has_addons)]


@pytest.mark.slow
@needs_both
@pytest.mark.parametrize("cell", ["from keras import layers", "tf.keras.layers.Dense"])
def test_it_is_too_late_once_keras_3_is_in_use(cell):
    program = f"""if True:
        import os, sys, tensorflow as tf, safelosses
        {cell}
        try:
            safelosses.patch_addons(keras=2)
        except RuntimeError as error:
            print(error, os.getenv("TF_USE_LEGACY_KERAS"), "tensorflow_addons" in sys.modules)
    """
    printed = python("-c", program)
    assert printed.startswith("It is too late")
    assert printed.endswith("first. None False\n")


@pytest.mark.skipif(HAS_BOTH, reason="needs an environment with only one Keras")
def test_a_keras_that_is_not_there_is_refused():
    major, advice = (2, "safelosses install") if TF >= (2, 16) else (3, "TensorFlow 2.16")
    with pytest.raises(RuntimeError, match=advice):
        safelosses.patch_addons(keras=major)


@pytest.mark.slow
@pytest.mark.skipif(not HAS_BOTH and not (2, 11) <= TF < (2, 16), reason="needs two kinds")
def test_the_kind_of_optimizer_reaches_a_child_process(tmp_path):
    (tmp_path / "a.py").write_text(
        """if True:
        import subprocess, sys, tensorflow as tf
        print(tf.keras.optimizers.Adam is tf.keras.optimizers.experimental.Adam, flush=True)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, __file__, "child"])
        """
    )
    printed = python("-m", "safelosses", "run", "--optimizers", "new", tmp_path / "a.py")
    assert printed.split() == ["True", "True"]


@pytest.mark.skipif(TF >= (2, 11), reason="needs a Keras with one kind of optimizer")
def test_a_kind_of_optimizer_that_is_not_there_is_refused():
    with pytest.raises(RuntimeError, match=r"need TensorFlow 2\.11"):
        safelosses.patch_addons(keras=2, optimizers="new")


def test_a_bad_kind_of_optimizer_is_refused():
    with pytest.raises(ValueError, match=r"`optimizers` must be .legacy., .new. or None, but got"):
        safelosses.patch_addons(keras=2, optimizers="old")
    with pytest.raises(ValueError, match="`keras` must be 2 to choose"):
        safelosses.patch_addons(optimizers="new")


@pytest.mark.parametrize("keras", ["2", 2.0, True, 4])
def test_a_bad_choice_is_refused(keras):
    with pytest.raises(ValueError, match="`keras` must be 2, 3 or None, but got"):
        safelosses.patch_addons(keras=keras)
