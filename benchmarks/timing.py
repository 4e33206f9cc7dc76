"""Times training steps against each other in one process."""

import os
import statistics
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf


def training_step(loss, y_true, y_pred, eager=False):
    """A function that runs `loss(y_true, y_pred)` and its gradient for `y_pred`."""
    y_true, y_pred = tf.nest.map_structure(tf.constant, (y_true, y_pred))

    def step(y_true, y_pred):
        with tf.GradientTape() as tape:
            tape.watch(y_pred)
            value = loss(y_true, y_pred)
        return value, tape.gradient(value, y_pred)

    run = step if eager else tf.function(step)
    return lambda: run(y_true, y_pred)


def milliseconds(*steps, rounds=5, seconds=0.2):
    """Each step's median time. They take turns, so that a busy spell slows them all."""
    times = [[] for _ in steps]
    for step in steps * 2:  # Tracing and graph optimisation are not timed.
        step()
    for _ in range(rounds):
        for step, taken in zip(steps, times):
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                start = time.perf_counter()
                step()
                taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken) for taken in times]
