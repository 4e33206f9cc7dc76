"""With `cross_replica=True`, a step on several replicas is a step on the whole batch."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses._pairs.batch import read_labelled
from tests.support import hosts
from tests.support.cases import CASES, ROWS, for_cases
from tests.support.hosts import TF, needs
from tests.support.models import assert_trained, compiled, fit, objective
from tests.support.running import assert_close, numeric_gradient
from tests.support.scripts import python

pytestmark = pytest.mark.usefixtures("op_by_op")

needs_gather = needs("gathering across replicas")


@for_cases("TripletHardLoss", "LiftedStructLoss", "SupConLoss", "InfoNCELoss", slow=True)
@pytest.mark.lengthy
def test_fit_with_weights_and_a_short_last_batch(host, case):
    host.needs("cross_replica")
    y, x = case.data(rows=2 * ROWS + 5)
    y %= 2
    weights = case.weights(x)
    with host.two_replicas().scope():
        model = compiled(host, case.loss(cross_replica=True), x)
    history = fit(model, x, y, sample_weight=weights, batch_size=2 * ROWS)
    steps = slice(2 * ROWS), slice(2 * ROWS, None)
    assert_trained(model, history, [objective(case.oracle, y[s], x[s], weights[s]) for s in steps])

    rows, kernel = steps[0], model.get_weights()[0]
    history = fit(model, x[rows], y[rows], sample_weight=weights[rows], batch_size=2 * ROWS)
    assert_close(history.history["loss"][0], case.oracle(y[rows], x[rows] @ kernel, weights[rows]))


@needs_gather
@for_cases("pairs", "towers", slow=True)
@pytest.mark.parametrize(("reduction", "scale"), [("mean", 1), ("sum", ROWS)])
@pytest.mark.thorough
@pytest.mark.lengthy
def test_shares_add_up_on_uneven_and_empty_shards(case, reduction, scale):
    y, x = case.data()
    strategy = hosts.available()[0].two_replicas()
    loss = case.loss(cross_replica=True, reduction=reduction)

    def step(y, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            share = loss(y, x)
        return share, tape.gradient(share, x)

    expected = scale * numeric_gradient(lambda x: case.oracle(y, x), x)
    for split in (4, ROWS):
        shards = [
            (tf.constant(y[s]), tf.constant(x[s])) for s in (slice(split), slice(split, None))
        ]
        inputs = strategy.experimental_distribute_values_from_function(
            lambda context, shards=shards: shards[context.replica_id_in_sync_group]
        )
        shares, gradients = map(strategy.experimental_local_results, strategy.run(step, inputs))
        assert_close(sum(shares), scale * case.oracle(y, x))
        assert_close(np.concatenate(gradients), expected, 1e-4)


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


@needs_gather
@pytest.mark.slow
def test_two_worker_processes():
    cluster = {"worker": free_addresses(2)}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return python("-m", "tests.support.worker", 3, 4, ROWS, TF_CONFIG=config)

    with ThreadPoolExecutor(2) as pool:
        steps = [
            json.loads(line) for text in pool.map(worker, [0, 1]) for line in text.splitlines()
        ]
    assert len(steps) == 6
    for case in (case for case in CASES[:3]):
        whole = objective(case.oracle, *case.data())
        for value, gradient in (step[str(case)] for step in steps):
            assert_close(value, whole(np.eye(3)))
            assert_close(gradient, numeric_gradient(whole, np.eye(3)), 1e-4)


@needs_gather
def test_an_empty_shard_of_label_rows_keeps_their_width():
    specs = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None])]
    read = tf.function(
        lambda y, x: read_labelled(y, x, None)[0], input_signature=specs, autograph=False
    )
    assert read(tf.zeros([0, 5], tf.int32), tf.zeros([0, 3])).shape == (0, 5)


@needs_gather
@for_cases("pairs")
def test_one_device_is_unaffected_and_the_setting_is_saved(case):
    loss = case.cls.from_config(case.loss(cross_replica=True).get_config())
    assert loss.cross_replica is True
    assert_close(loss(*case.data()), case.oracle(*case.data()))


@needs_gather
def test_rows_cannot_be_had_across_replicas():
    with pytest.raises(ValueError, match="`reduction` must be a mean or 'sum'"):
        safelosses.TripletHardLoss(cross_replica=True, reduction="none")


@pytest.mark.skipif(TF >= (2, 4), reason="for releases that cannot gather")
def test_an_old_tensorflow_says_what_it_needs():
    with pytest.raises(ValueError, match=r"`cross_replica` needs TensorFlow 2\.4"):
        safelosses.LiftedStructLoss(cross_replica=True)
