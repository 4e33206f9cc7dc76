"""What a program gets from `python -m safelosses run`, which is what starts this file."""

import importlib
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.patching.support import E, Y
from tests.support import oracles
from tests.support.hosts import TF
from tests.support.running import assert_close

keras = importlib.import_module("keras")
on_tf_keras = pytest.mark.skipif(TF < (2, 16), reason="`keras` is Keras 2 itself before TF 2.16")


def test_every_spelling_is_one_keras_2():
    from keras.layers import Dense
    from tensorflow.keras.layers import Dense as TheSame

    assert Dense is TheSame is keras.layers.Dense is tf.keras.layers.Dense
    assert hasattr(Dense, "add_update")  # Keras 3 has dropped it.


@on_tf_keras
@pytest.mark.parametrize(
    ("path", "name", "home"),
    [
        ("utils.vis_utils", "plot_model", "utils"),
        ("utils.np_utils", "to_categorical", "utils"),
        ("utils.generic_utils", "get_custom_objects", "utils"),
        ("engine.base_layer", "Layer", "layers"),
        ("layers.core", "Dense", "layers"),
        ("layers.merge", "concatenate", "layers"),
        ("layers.normalization", "BatchNormalization", "layers"),
        ("preprocessing.sequence", "pad_sequences", "utils"),
    ],
)
def test_old_inner_paths_import(path, name, home):
    found = getattr(importlib.import_module(f"keras.{path}"), name)
    assert found is getattr(getattr(tf.keras, home), name)


@on_tf_keras
def test_what_keras_2_lacks_is_not_taken_from_keras_3():
    assert not hasattr(keras, "ops")
    with pytest.raises(ModuleNotFoundError, match=r"keras\.ops"):
        importlib.import_module("keras.ops")


def test_our_own_classes_serve_that_keras(tmp_path):
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", input_shape=(1,))
    model = keras.Sequential([dense])
    loss = pickle.loads(pickle.dumps(safelosses.TripletHardLoss(dtype="float32")))
    model.compile("sgd", loss, [safelosses.RecallAtK()])
    model.save(str(tmp_path / "model.keras"))
    model = keras.models.load_model(str(tmp_path / "model.keras"))
    assert_close(model.train_on_batch(E, Y)[0], oracles.triplet_hard(Y, E))
    assert isinstance(safelosses.CRF(2), keras.layers.Layer)


def numpy_aliases():
    return np.Inf, np.float("0.5"), bool(np.alltrue([1, 0]))


def state():
    import tensorflow_addons as tfa

    return (
        keras.Model is tf.keras.Model,
        keras.Model.__module__,
        keras.optimizers.Adam.__module__,
        tfa.losses.triplet_hard_loss.__module__,
        numpy_aliases(),
    )


def test_a_spawned_worker_gets_the_same():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        in_the_worker = pool.apply_async(state)
        safelosses.patch_addons()
        assert in_the_worker.get(300) == state()
    assert numpy_aliases() == (float("inf"), 0.5, False)


def test_a_process_with_no_use_for_tensorflow_does_not_load_it():
    program = "import sys, numpy; print(numpy.Inf, 'tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"inf", b"False"]
