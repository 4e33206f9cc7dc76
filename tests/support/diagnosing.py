"""Small models and data for the tests of `diagnose`, and checks on its reports."""

import re

import numpy as np
import tensorflow as tf

import safelosses

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(8, 3)).astype(np.float32)
Y = RANDOM.normal(size=(8, 2)).astype(np.float32)
IDS = np.arange(8) % 2
WORDS = np.array([[1, 2, 3, 0], [2, 1, 0, 0]])
TAGS = np.array([[0, 1, 2, 0], [1, 2, 0, 0]])


def chain(host, *steps, shape=(3,)):
    """A model of the given layers. A function becomes a layer named "step"."""
    layers = host.keras.layers
    source = output = layers.Input(shape)
    for step in steps:
        if not isinstance(step, layers.Layer):
            step = layers.Lambda(step, output_shape=lambda shape: shape, name="step")
        output = step(output)
    return host.keras.Model(source, output)


def dense(host, name="head", units=2, **options):
    kernel = host.keras.initializers.RandomNormal(stddev=1.0, seed=1)
    return host.keras.layers.Dense(units, name=name, **{"kernel_initializer": kernel, **options})


def lifted_struct_loss(y_true, y_pred, margin=1.0):
    """A stand-in that is quick to build. `diagnose` knows a loss by such a name."""
    same = tf.cast(tf.equal(y_true, tf.transpose(y_true)), tf.float32)
    return tf.reduce_sum((2 * same - 1) * tf.reduce_sum((y_pred[:, None] - y_pred) ** 2, 2), 1)


def only(report, kind):
    """The report's one finding, which must be of this kind and be documented."""
    assert [finding.kind for finding in report.findings] == [kind], report
    assert not report.ok
    assert f"`{kind}`" in safelosses.diagnose.__doc__
    (finding,) = report.findings
    assert (
        " ".join(str(finding).split()) == f"{kind} Cause: {finding.cause} Remedy: {finding.remedy}"
    )
    assert str(report).startswith(str(finding))
    return finding


def assert_named(report, kind, words):
    finding = only(report, kind)
    assert words in f"{finding.cause} {finding.remedy}"


def assert_healthy(report):
    assert report.ok and not report.findings, report
    assert "the check failed" not in " ".join(report.unchecked.values()), report


def variables_in(finding):
    return set(re.findall(r"(\w+)/(kernel|bias)", finding.cause))


def both_of(layer):
    return {(layer, "kernel"), (layer, "bias")}
