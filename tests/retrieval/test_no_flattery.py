"""However a score is asked for, noise gets chance, perfection 1, and a collapse no first hit."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import ActiveTriplets, RecallAtK, RetrievalCallback, balanced_batches
from safelosses import evaluate_retrieval as evaluate
from tests.support.running import assert_close, needs_eager, prepared

CLASSES, WIDTH, K = 40, 48, 5
DISTANCES = ["L2", "cosine", "dot"]
SEEDS = range(3)


class Identity:
    """Stands where the callback takes a model. Keras' own are in the other files."""

    def predict(self, x, **options):
        return np.asarray(x)

    predict_on_batch = predict


def by_callback(*sets, **options):
    logs = {}
    RetrievalCallback(*sets, embedder=Identity(), prefix="", **options).on_epoch_end(0, logs)
    return logs


def sampled(x, y):
    return balanced_batches(x, y, 4, 6, seed=0)


def sets_of(y, gallery_labels):
    return [set(np.flatnonzero(gallery_labels == label)) for label in y]


def halves(x, y):
    """Each class has samples in both."""
    order = np.argsort(y, kind="mergesort")
    return x[order[::2]], y[order[::2]], x[order[1::2]], y[order[1::2]]


def judged(x, y, gallery, labels):
    return x, sets_of(y, labels), gallery, range(len(labels))


WAYS = {
    "one set": (evaluate, lambda x, y: (x, y)),
    "one set twice": (evaluate, lambda x, y: (x, y, x.copy(), y)),
    "in another order": (evaluate, lambda x, y: (x[::-1], y[::-1], x, y)),
    "a part": (evaluate, lambda x, y: (x[:70], y[:70], x, y)),
    "a part, by vectors": (
        evaluate,
        lambda x, y: (x[:70], np.eye(CLASSES)[y[:70]], x, np.eye(CLASSES)[y]),
    ),
    "a part, by sets": (evaluate, lambda x, y: judged(x[:70], y[:70], x, y)),
    "two sets": (evaluate, halves),
    "two sets, by sets": (evaluate, lambda x, y: judged(*halves(x, y))),
    "callback": (by_callback, lambda x, y: (x, y)),
    "callback on a part": (by_callback, lambda x, y: (x[:70], y[:70], x, y)),
    "sampler": (by_callback, lambda x, y: (sampled(x, y),)),
    "sampler after map": (by_callback, lambda x, y: (sampled(-x, y).map(lambda x, y: (-x, y)),)),
    "two samplers": (by_callback, lambda x, y: (sampled(x, y), None, sampled(x, y))),
    "sampler and arrays": (by_callback, lambda x, y: (sampled(x[:70], y[:70]), None, x, y)),
}


def embeddings(kind, seed, sizes=(2, 6)):
    random = np.random.RandomState(seed)
    y = random.permutation(np.repeat(np.arange(CLASSES), random.randint(*sizes, size=CLASSES)))
    noise = random.normal(size=(len(y), WIDTH))
    codes = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0]
    x = {
        "noise": noise,
        "clusters": codes[y] + 0.01 * noise,
        "codes": codes[y],
        "origin": 0 * noise,
        "one point": codes[0 * y],
        "shared points": codes[y // 2],
    }[kind]
    return np.float32(x), y


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("way", WAYS)
def test_scores_of_a_whole_set(way, distance):
    score, arrange = WAYS[way]

    def scores(kind, seed):
        return score(*arrange(*embeddings(kind, seed)), ks=[1, K], distance_metric=distance)

    # By chance, a match is among the first 5 of 70 or more samples about one time in eight.
    of_noise = [scores("noise", seed) for seed in SEEDS]
    means = {name: np.mean([each[name] for each in of_noise]) for name in of_noise[0]}
    assert 0.05 < means[f"recall_at_{K}"] < 0.2 and means["recall_at_1"] < 0.07
    assert max(means.values()) < 0.2
    for seed in SEEDS:
        for kind in ("clusters", "codes"):
            perfect = scores(kind, seed)
            del perfect["trec_recall_at_1"]  # One sample cannot be all of several matches.
            assert perfect == pytest.approx(dict.fromkeys(perfect, 1))
        for kind in ("origin", "one point", "shared points"):
            assert {x for name, x in scores(kind, seed).items() if name.endswith("_at_1")} == {0}


def pooled(metric, mode="unknown sizes"):
    """A function from batches `(x, y)` to the metric's result over them all."""

    def sums(y, x):
        values, weights = metric._values(y, x, None)
        return tf.reduce_sum(values * weights), tf.reduce_sum(weights)

    step = prepared(mode, sums, np.zeros(1, np.int64), np.zeros([1, 1], np.float32))
    return lambda *batches: np.divide(
        *np.sum([step(np.int64(y), np.float32(x)) for x, y in batches], 0)
    )


@pytest.mark.parametrize("distance", ["L2", "cosine", pytest.param("dot", marks=pytest.mark.slow)])
def test_recall_within_batches(distance):
    recall = pooled(RecallAtK(1, distance))
    for seed in SEEDS:
        # With sizes from 1, many batches of 2 classes hold nothing but repeats.
        for sizes, classes, per_class in [((2, 6), 8, 4), ((1, 3), 2, 4), ((1, 4), 4, 6)]:
            batches = balanced_batches(*embeddings("noise", seed, sizes), classes, per_class, seed)
            assert recall(*batches, *batches) < 2 / classes - 0.1
        for kind, right in [("clusters", 1), ("codes", 1), ("origin", 0), ("one point", 0)]:
            x, y = embeddings(kind, seed)
            assert recall((x, y)) == recall(*sampled(x, y)) == right
        assert recall(embeddings("shared points", seed)) == 0
    assert 0 < recall(*(embeddings("noise", seed) for seed in SEEDS)) < 0.07

    y = np.arange(32) // 4
    for spread in (0, 0.01):
        x = (np.eye(8)[y] + spread * np.random.RandomState(0).rand(32, 8)) * (y == 0)[:, None]
        assert recall((x, y)) == 0.125
        assert recall((x, y), (np.eye(8)[y] + np.linspace(0, 0.1, 32)[:, None], y)) == 36 / 64


def test_under_cosines_a_direction_is_a_point():
    recall, random = pooled(RecallAtK(1, "cosine")), np.random.RandomState(0)
    assert recall(([[1, 0], [9, 0], [1, 1], [9, 9]], [0, 0, 1, 1])) == 1
    assert recall((random.rand(64, 1) * random.rand(3), np.arange(64) % 2)) == 0


@pytest.mark.parametrize("distance", ["L2", pytest.param("dot", marks=pytest.mark.slow)])
def test_active_triplets_with_no_margin(distance):
    active = pooled(ActiveTriplets(0.0, distance))
    assert active(*balanced_batches(*embeddings("noise", 0, (1, 3)), 4, 4, 0)) > 0.6
    assert [active(embeddings(kind, 0)) for kind in ("clusters", "codes")] == [0, 0]
    assert [active(embeddings(kind, 0)) for kind in ("origin", "shared points")] == [1, 1]


@needs_eager
@pytest.mark.usefixtures("op_by_op")
def test_recall_by_dot_products_and_by_a_function():
    y, x = [0, 0, 1, 1], np.float32([[1, 0.2], [3, 3], [0, -2], [1, -0.3]])
    assert_close([RecallAtK(1, distance)(y, x) for distance in ("dot", "cosine")], [0.75, 0.5])
    collapsed = np.float32([[1], [1.1], [0], [0], [0], [0]]), np.arange(6) // 2
    assert_close(RecallAtK(1, safelosses.pairwise_distance)(*collapsed[::-1]), 1 / 3)


def test_the_callback_reads_each_of_the_samplers_samples_once():
    x, y = embeddings("noise", 0)
    y[y < 20] = 0  # A class so large that an epoch leaves some of it out.
    groups, names = np.arange(len(y)) % 3, [f"class {label}" for label in y]
    right = evaluate(x, y, query_groups=groups)
    assert by_callback(sampled(x, y), query_groups=groups, distance_metric="L2") == right
    assert by_callback(sampled(x, names), names, query_groups=groups, distance_metric="L2") == right


def test_the_samplers_dataset_is_refused_if_it_repeats_samples():
    x, y = embeddings("noise", 0, (2, 3))
    with pytest.raises(ValueError, match=r"`queries` must be .* `as_dataset\(\)`, which repeats"):
        RetrievalCallback(sampled(x, y).as_dataset().prefetch(1))
    whole = balanced_batches(x, y, 4, 2, seed=0).as_dataset().prefetch(1)
    assert by_callback(whole, distance_metric="L2") == pytest.approx(evaluate(x, y))


def test_samplers_of_queries_and_gallery_must_number_the_classes_alike():
    x, y = embeddings("clusters", 0)
    names = np.array([f"class {label}" for label in y])
    gallery, some = sampled(x, names), (x[y > 0] + 1e-3, names[y > 0], 4, 2)
    with pytest.raises(ValueError, match="`queries` must be batches with the same `class_names`"):
        RetrievalCallback(balanced_batches(*some), gallery=gallery)
    queries = balanced_batches(*some, class_names=gallery.class_names)
    assert by_callback(queries, None, gallery, distance_metric="L2")["map"] == 1
