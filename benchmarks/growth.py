"""How time and memory grow when one size is ten times its usual value. Linux only.

A job's growth is that of its arithmetic. The memory that it needs is that of its input, twice if it
has a gradient.
"""

import ctypes
import pathlib

import numpy as np
import tensorflow as tf
from batches import normal, random
from resident import mebibytes
from timing import milliseconds, print_table

import safelosses as sl

SIZES = {"B": "batch", "T": "steps", "C": "classes", "D": "width"}


def labelled(B, D):
    return random.permutation(B) // 4, normal(B, D)


def tuples(B, D):
    return np.zeros(B, int), normal(B, 3, D)


def similarities(B):
    return random.permutation(B) // 4, normal(B, B)


def classes(B, C):
    return random.randint(C, size=B), np.float32(random.rand(B, C))


def values(B, C=4):
    return np.float32(random.rand(B, C)), np.float32(random.rand(B, C))


def steps(B, T, C):
    return random.randint(C, size=(B, T)), normal(B, T, C)


def spelt(B, T, C):
    return 1 + random.randint(C - 1, size=(B, 10)), normal(B, T, C)


def tagged(B, T, C):
    tags, scores = steps(B, T, C)
    return tags, sl.CRF(C, use_kernel=False)(scores).numpy()


def hidden(B, T, C, D):
    return (random.randint(C, size=(B, T)), normal(D, C)), normal(B, T, D)


def in_a_graph(function, gradient=True):
    """One trace for all sizes."""

    def step(y, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(y, x)
        return value, tape.gradient(value, x)

    traces = []

    def prepare(*data):
        data = tf.nest.map_structure(tf.constant, data)
        specs = tf.nest.map_structure(lambda t: tf.TensorSpec([None] * t.ndim, t.dtype), data)
        traces.append(traces[0] if traces else tf.function(step if gradient else function, specs))
        return lambda: traces[0](*data)

    prepare.copies = 1 + gradient
    return prepare


def as_it_is(function):
    def prepare(*data):
        return lambda: function(*data)

    prepare.copies = 1
    return prepare


def decode(_, scores):
    batch, length, tags = tf.unstack(tf.shape(scores))
    return sl.crf_decode(scores, tf.eye(tags), tf.fill([batch], length))


def diagnosed(labels, features):
    model = tf.keras.Sequential([tf.keras.layers.Dense(8)])
    return sl.diagnose(model, iter([(features, labels)]), sl.TripletHardLoss())


PAIRS, ROWS, CHAIN = {"B": 256, "D": 128}, {"B": 1024, "C": 100}, {"B": 32, "T": 64, "C": 17}
ON_EMBEDDINGS = "TripletHard TripletSemiHard LiftedStruct SupCon MultiSimilarity Circle"
ON_CLASSES = "ArcFaceLoss CosFaceLoss ProxyAnchorLoss SigmoidFocalCrossEntropy SparsemaxLoss"


def subjects():
    """A title, the work, its data, the usual sizes, and the sizes in which the job is quadratic."""

    def loss(name, *rest):
        return (name, in_a_graph(getattr(sl, name)()), *rest)

    for name in ON_EMBEDDINGS.split():
        yield loss(f"{name}Loss", labelled, PAIRS, "B")
    yield loss("InfoNCELoss", tuples, PAIRS, "B")
    yield loss("TripletMarginLoss", tuples, PAIRS, "")
    for name in ("NpairsLoss", "NpairsMultilabelLoss"):
        yield loss(name, similarities, {"B": 256}, "B")
    for name in ON_CLASSES.split():
        yield loss(name, classes, ROWS, "")
    yield "WeightedKappaLoss", in_a_graph(sl.weighted_kappa_loss), classes, ROWS, ""
    yield loss("PinballLoss", values, ROWS, "")
    yield loss("ContrastiveLoss", values, {"B": 16384}, "")
    yield loss("GIoULoss", values, {"B": 16384}, "")
    yield loss("SequenceLoss", steps, {**CHAIN, "C": 1000}, "")
    fused = in_a_graph(lambda y, x: sl.fused_sequence_loss(x, y[1], y[0]))
    yield "fused_sequence_loss", fused, hidden, {**CHAIN, "C": 1000, "D": 64}, ""
    yield loss("CTCLoss", spelt, {**CHAIN, "C": 80}, "")
    yield loss("CRFLoss", tagged, CHAIN, "C")
    for name, function in [
        ("crf_tags", lambda _, x: sl.crf_tags(x)),
        ("crf_marginals", lambda _, x: sl.crf_marginals(x)),
        ("CRFAccuracy", sl.CRFAccuracy()),
    ]:
        yield name, in_a_graph(function, False), tagged, CHAIN, "C"
    yield "crf_decode", in_a_graph(decode, False), steps, CHAIN, "C"
    viterbi = as_it_is(lambda _, x: sl.viterbi_decode(x[0], np.eye(x.shape[2])))
    yield "viterbi_decode", viterbi, lambda T, C: steps(1, T, C), {"T": 64, "C": 17}, "C"
    for metric in (sl.RecallAtK, sl.ActiveTriplets):
        yield metric.__name__, in_a_graph(metric(), False), labelled, PAIRS, "B"
    searched = as_it_is(lambda y, x: sl.evaluate_retrieval(x, y, verbose=False))
    yield "evaluate_retrieval", searched, labelled, {**PAIRS, "B": 512}, "B"
    sampled = as_it_is(lambda y, x: [len(b) for b in sl.balanced_batches(x, y, 8, 4)])
    yield "balanced_batches", sampled, labelled, {**PAIRS, "B": 10_000}, ""
    yield "diagnose", as_it_is(diagnosed), labelled, PAIRS, "B"


def memory_added(run):
    ctypes.CDLL(None).malloc_trim(0)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    at_rest = mebibytes("VmRSS")
    run()
    return mebibytes("VmHWM") - at_rest


def rows():
    for title, prepare, draw, usual, quadratic in subjects():
        base = prepare(*draw(**usual))
        base()
        for size in usual:
            data = draw(**{**usual, size: 10 * usual[size]})
            larger = prepare(*data)
            added = memory_added(larger)
            before, after = milliseconds(base, larger, rounds=3, seconds=0.03, warm_up=0)
            needed = prepare.copies * sum(x.nbytes for x in tf.nest.flatten(data)) / 2**20
            grows = 100 if size in quadratic else 10
            yield title, f"{SIZES[size]} {usual[size]}", grows, after / before, needed, added


if __name__ == "__main__":
    headings = ["Time: the job", "Ours", "MiB: the job", "Ours"]
    print_table([f"TF {tf.__version__}", "Ten times this size", *headings], rows())
