"""Whole programs: the founding reports, the command line, and the examples in the docs."""

import importlib.util
import re

import pytest
import tensorflow as tf

from tests.support import hosts
from tests.support.hosts import TF
from tests.support.running import assert_close
from tests.support.scripts import ROOT, python


@pytest.mark.skipif((2, 0) != TF < (2, 22), reason="for the reported release and the newest")
def test_a_masked_softmax_model_learns_with_sequence_loss():
    assert "accuracy 100%" in python("compat/reports/masked_sequence_softmax.py")


@pytest.mark.skipif(TF != (2, 1), reason="reported on TF 2.1 with standalone Keras 2.3.1")
@pytest.mark.parametrize("flags", [[], ["--graph"]], ids=["eager", "graph"])
def test_a_convolutional_model_trains_through_fit_generator(flags):
    printed = python("compat/reports/triplet_fit_generator.py", *flags)
    assert f"Keras 2.3.1, eager {not flags}" in printed


def test_the_command_names_the_release_and_every_host():
    printed = python("-m", "safelosses")
    assert re.search(rf"^TensorFlow +{tf.__version__}$", printed, re.M)
    for host in hosts.available():
        assert re.search(rf"^{host.name} +{host.version}", printed, re.M)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX beside Keras 3")
def test_keras_on_another_backend_gets_a_clear_error():
    program = """if True:
        import keras, numpy, safelosses
        model = keras.Sequential([keras.layers.Dense(2)])
        model.compile("sgd", safelosses.TripletHardLoss())
        try:
            model.fit(numpy.eye(4), numpy.arange(4), verbose=0)
        except TypeError as error:
            print(error)
    """
    assert "its backend is 'jax'" in python("-c", program, KERAS_BACKEND="jax")


@pytest.mark.skipif(TF < (2, 15), reason="the examples are written for current releases")
@pytest.mark.parametrize("page", ["README.md", "docs/losses.md", "docs/keras.md"])
def test_examples_in_the_docs(page, tmp_path, monkeypatch):
    """Runs a page's examples in order. A line `expression  # number` is checked as well."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert blocks
    check = r"assert_close(\1, \2, 1e-3)"
    names = {"assert_close": assert_close}
    for block in blocks:
        exec(
            re.sub(r"^(\S.*?)  # (-?\d[\d.]*|\[[-\d., \[\]]+\])$", check, block, flags=re.M), names
        )
