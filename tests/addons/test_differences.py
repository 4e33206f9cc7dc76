"""Runs each row of docs/differences.md. Its values come from arithmetic, oracles and Addons."""

import json
import re
import tempfile

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._addons.faces import LATEST, faces_of
from tests.support.addons import addons_names, needs_addons
from tests.support.hosts import TF, available
from tests.support.running import gradient_of, run
from tests.support.scripts import ROOT

PAGE = ROOT / "docs" / "differences.md"
ROWS = re.findall(r"^\|[^|]*\| `([^`]+)` \| ([^|]+) \| ([^|]+) \|$", PAGE.read_text("utf-8"), re.M)
NUMBERS = {"nan": np.nan, "inf": np.inf}


def maker(dtype):
    return lambda value: tf.cast(value if tf.is_tensor(value) else np.float64(value), dtype)


def grad(function, y_true, y_pred, *args, **kwargs):
    return tf.reshape(gradient_of(lambda x: function(y_true, x, *args, **kwargs), y_pred)[1], [-1])


def again(loss):
    return type(loss).from_config(json.loads(json.dumps(loss.get_config())))


def fit(loss, y, x, weights=None, mask=None, activation=None, replicas=1):
    """The model picks the rows of a kernel that holds `x`, so a step of rate 1 is the gradient."""
    x, keras = np.float32(x), tf.keras
    picks = np.diag(np.float32(mask or [1] * len(x)))
    strategy = available()[0].two_replicas() if replicas == 2 else tf.distribute.get_strategy()
    with strategy.scope():
        dense = keras.layers.Dense(x.shape[1], activation, use_bias=False)
        masking = [keras.layers.Masking()] if mask else []
        model = keras.Sequential([keras.Input([len(x)]), *masking, dense])
        model.set_weights([x])
        model.compile(keras.optimizers.SGD(1.0), loss)
    data = [np.concatenate([array] * replicas) for array in (picks, y)]
    history = model.fit(*data, sample_weight=weights, shuffle=False, verbose=0).history
    return [history["loss"][0], (x - model.get_weights()[0])[-1, -1]]


def saved(loss):
    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    model.compile("sgd", loss)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.keras")
        return tf.keras.models.load_model(f"{folder}/model.keras").loss


def evaluate(call, library):
    if call.startswith(("fit(", "saved(")) and (2, 15) != TF < (2, 22):
        pytest.skip("slow, and the contract tests cover it on every Keras")
    types = {
        "f16": "float16",
        "bf16": "bfloat16",
        "f32": "float32",
        "f64": "float64",
        "i32": "int32",
    }
    names = {name: maker(dtype) for name, dtype in types.items()}
    names.update(
        NUMBERS, grad=grad, again=again, fit=fit, saved=saved, int64=np.int64, Y=[0, 0, 1, 1]
    )
    names.update(eye=lambda n: np.eye(n, dtype="f"), ones=lambda shape: np.ones(shape, "f"))

    def compute():
        names["E"] = tf.constant([[0], [1], [0.5], [2]])
        names["L"] = tf.constant([[[2.0, 0], [0, 1]]])
        names["P"] = 0.1 + 0.7 * names["eye"](3)
        return tf.cast(eval(call, {**library, **names}), tf.float64)

    return run(compute)


def assert_gives(call, library, expected):
    tolerance, expected = 1e-2 if "about" in expected else 1e-4, expected.replace("about ", "")
    actual, expected = evaluate(call, library), np.array(eval(expected, dict(NUMBERS)), float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=3e-7)


def test_every_row_of_every_table_is_found():
    lines = [line for line in PAGE.read_text("utf-8").splitlines() if line.startswith("|")]
    rows = [line for line in lines if not line.startswith(("| Case |", "|---"))]
    assert len(ROWS) == len(rows) > 100


@pytest.mark.parametrize(("call", "expected"), [(row[0], row[2]) for row in ROWS])
@pytest.mark.thorough(also=(1, 14))
@pytest.mark.lengthy
def test_ours(call, expected):
    if expected != "error":
        assert_gives(call, vars(safelosses), expected)
        return
    with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError)) as caught:
        evaluate(call, vars(safelosses))
    assert re.search(r"`\w+` must be .*, but got|unexpected keyword", str(caught.value))


@needs_addons
@pytest.mark.parametrize(("call", "expected"), [row[:2] for row in ROWS])
def test_addons(call, expected):
    if expected != "error":
        assert_gives(call, addons_names(), expected)
        return
    with pytest.raises((AttributeError, TypeError, ValueError, tf.errors.OpError)):
        evaluate(call, addons_names())


@needs_addons
def test_the_patch_page_names_each_finite_number_that_the_patch_changes():
    page = " ".join((PAGE.parent / "patch.md").read_text("utf-8").split())
    patched = {**faces_of(LATEST), "sparsemax": safelosses.sparsemax}
    titled = re.findall(
        r"^\|([^|]*)\| `([^`]+)` \| ([^|]+) \| ([^|]+) \|$", PAGE.read_text("utf-8"), re.M
    )
    title, changed = "", set()
    for heading, call, theirs, ours in titled:
        title = heading.strip() or title
        if theirs != ours and not re.search("error|nan|inf", theirs):
            try:
                assert_gives(call, patched, theirs)
            except (AssertionError, TypeError, ValueError, tf.errors.InvalidArgumentError):
                changed.add(title)
    assert len(changed) > 25
    assert [title for title in changed if title not in page] == []
