"""Whole programs: the founding reports, the command line, and the examples in the docs."""

import importlib.util
import re

import pytest
import tensorflow as tf

from tests.support import hosts
from tests.support.hosts import TF
from tests.support.scripts import ROOT, python


@pytest.mark.skipif((2, 0) != TF < (2, 22), reason="for the reported release and the newest")
@pytest.mark.lengthy
def test_a_masked_softmax_model_learns_with_sequence_loss():
    assert "accuracy 100%" in python("compat/reports/masked_sequence_softmax.py")


@pytest.mark.skipif(TF != (2, 1), reason="reported on TF 2.1 with standalone Keras 2.3.1")
@pytest.mark.parametrize("flags", [[], ["--graph"]], ids=["eager", "graph"])
def test_a_convolutional_model_trains_through_fit_generator(flags):
    printed = python("compat/reports/triplet_fit_generator.py", *flags)
    assert f"Keras 2.3.1, eager {not flags}" in printed


def on(release, script, faults):
    elsewhere = pytest.mark.skipif(release != TF, reason=f"reported on TF {release}")
    return pytest.param(script, faults, marks=elsewhere, id=script)


@pytest.mark.parametrize(
    ("script", "faults"),
    [
        on((1, 14), "autoencoder_none_gradient.py", ["gradient-cut", "unused-branch"]),
        on((2, 1), "disconnected_triplet_loss.py", ["loss-is-a-tensor", "loss-ignores-output"]),
        on((2, 2), "ctc_empty_weights.py", ["empty-weights"]),
    ],
)
def test_a_report_fails_is_diagnosed_and_trains_with_the_remedy(script, faults):
    printed = python(f"compat/reports/{script}")
    assert re.findall(r"^As reported: .*\n(.*)", printed, re.M) == faults
    assert "With the remedy" in printed


@pytest.mark.lengthy
def test_the_command_names_the_release_and_every_host():
    printed = python("-m", "safelosses")
    assert re.search(rf"^TensorFlow +{tf.__version__}$", printed, re.M)
    for host in hosts.available():
        assert re.search(rf"^{host.name} +{host.version}", printed, re.M)


@pytest.mark.skipif(
    TF < (2, 16) or not importlib.util.find_spec("jax"), reason="needs JAX beside Keras 3"
)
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


newest_only = pytest.mark.skipif(TF < (2, 22), reason="the examples are for the newest release")
SET_UP = """
from tests.support.hosts import split_the_cpu
from tests.support.running import assert_close

split_the_cpu()
"""
PAGES = [
    "tutorial",
    "custom-losses",
    "recipes",
    "retrieval",
    "keras",
    "masks",
    "crf",
    "batches-and-metrics",
    "troubleshooting",
]


@newest_only
@pytest.mark.slow
def test_the_tagger_finds_more_entities_with_a_crf_and_makes_no_illegal_move():
    pytest.importorskip("seqeval")
    printed = python("examples/tagger.py")
    plain, crf = re.findall(r"entity F1 ([\d.]+)%, (\d+) illegal", printed)
    assert float(crf[0]) > float(plain[0]) > 60
    assert int(crf[1]) == 0 < int(plain[1])
    confidence, right = re.search(r"in a tag: ([\d.]+)%; right: ([\d.]+)%", printed).groups()
    assert abs(float(confidence) - float(right)) < 5


@newest_only
@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_examples_in_the_docs(page, tmp_path):
    """Runs a page's examples in order, and checks its output and each `expression  # number`."""
    text = (ROOT / page).read_text("utf-8")
    program = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    assert program
    claim = re.compile(r"^(\S.*?)  # (-?\d[\d.]*|\[[-\d., \[\]]+\])$", re.M)
    # In a process of its own: there, no earlier strategy has used the keys of a collective op.
    printed = python("-c", SET_UP + claim.sub(r"assert_close(\1, \2, 1e-3)", program), cwd=tmp_path)
    assert all(shown in printed for shown in re.findall(r"```text\n(.*?)```", text, re.S))
