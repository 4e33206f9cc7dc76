"""The peak memory that the largest cases add, each in a fresh process. Linux only."""

import multiprocessing

import tensorflow as tf
from batches import embeddings, normal
from resident import mebibytes
from timing import print_table, training_step

import safelosses

ROWS = 16_384
# The loss, and the number of classes if it is not 4 rows a class.
LOSSES = [
    ("LiftedStructLoss", 2),
    *((f"{name}Loss", None) for name in ("SupCon", "MultiSimilarity", "Circle", "InfoNCE")),
]


def added(run):
    """The MiB that one call adds, tracing included."""
    at_rest = mebibytes("VmRSS")
    run()
    return mebibytes("VmHWM") - at_rest


def of_a_step(name, classes, xla):
    labels, points = embeddings(ROWS, classes)
    points = normal(ROWS, 3, 128) if name == "InfoNCELoss" else points
    return added(training_step(getattr(safelosses, name)(), labels, points, xla=xla))


def in_a_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(function, arguments)


def rows():
    for name, classes in LOSSES:
        both = (in_a_fresh_process(of_a_step, name, classes, xla) for xla in (False, True))
        yield (name + f", {classes} classes" * bool(classes), *both)


if __name__ == "__main__":
    print_table([f"TF {tf.__version__}", "MiB added", "Under XLA"], rows())
