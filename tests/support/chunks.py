"""The oracle for `Chunked`: the same chunks under one tape."""

import numpy as np
import tensorflow as tf

import safelosses
from tests.support.running import assert_close


def under_one_tape(layer, size):
    def call(inputs, **options):
        starts = range(0, max(tf.nest.flatten(inputs)[0].shape[0], 1), size)
        chunks = (tf.nest.map_structure(lambda x, i=i: x[i : i + size], inputs) for i in starts)
        return tf.concat([layer(chunk, **options) for chunk in chunks], 0)

    return call


def mixes_all(output):
    """A loss whose gradient for each sample depends on every other."""
    output = tf.cast(output, tf.float32)
    return tf.sin(tf.reduce_sum(output)) + tf.reduce_sum(tf.sin(output))


def step_of(call, layer, loss=mixes_all):
    """A function from inputs to the output, and the gradients of the weights and float inputs."""

    def step(inputs):
        floats = [x for x in tf.nest.flatten(inputs) if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            output = call(inputs, training=True)
            value = loss(output)
        gradients = tape.gradient(value, [*layer.trainable_weights, *floats])
        return [output, *(None if g is None else tf.convert_to_tensor(g) for g in gradients)]

    return step


def in_mode(mode, step, inputs):
    if mode == "eager":
        return step
    unknown = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), inputs)
    specs = [unknown] if "unknown" in mode else None
    return tf.function(step, specs, autograph=False, jit_compile="xla" in mode)


def results_and_state(step, layer, batches):
    """What `step` gives for each batch, and the variables after. Those are then put back."""
    before = [variable.numpy() for variable in layer.variables]
    results = [each for batch in batches for each in step(batch)]
    results += [variable.numpy() for variable in layer.variables]
    for variable, value in zip(layer.variables, before):
        variable.assign(value)
    return results


def assert_all_close(actual, expected, tolerance=1e-4):
    assert [each is None for each in actual] == [each is None for each in expected]
    for have, want in zip(actual, expected):
        if want is not None:
            assert have.dtype == want.dtype
            assert_close(np.asarray(have), np.asarray(want).astype(np.float64), tolerance)


def assert_as_under_one_tape(layer, batches, mode, size=3, loss=mixes_all, tolerance=1e-4):
    """Outputs, gradients and seeds, over one step for each batch. Returns what was expected."""
    batches = [tf.nest.map_structure(tf.constant, batch) for batch in batches]
    layer(batches[0])
    oracle = step_of(under_one_tape(layer, size), layer, loss)
    if "xla" in mode:  # It draws other numbers from the same seeds.
        oracle = in_mode("xla", oracle, batches[0])
    expected = results_and_state(oracle, layer, batches)
    step = in_mode(mode, step_of(safelosses.Chunked(layer, size), layer, loss), batches[0])
    assert_all_close(results_and_state(step, layer, batches), expected, tolerance)
    return expected
