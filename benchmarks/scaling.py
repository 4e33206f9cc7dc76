"""Time and peak memory against batch size, printed and drawn in docs/scaling.png. Linux only."""

import multiprocessing
import pathlib
import time

import matplotlib.pyplot as plt
import tensorflow_addons as tfa
from batches import embeddings
from resident import mebibytes
from timing import milliseconds, print_table, training_step

import safelosses

SIZES = [128, 256, 512, 1024, 2048, 4096, 8192, 16384]
PICTURE = pathlib.Path(__file__).parents[1] / "docs" / "scaling.png"
# The title, the colour, the loss, the number of classes, and the largest batch worth trying.
SERIES = [
    ("hard", "C0", safelosses.TripletHardLoss, None, 16384),
    ("semi-hard", "C1", safelosses.TripletSemiHardLoss, None, 16384),
    ("semi-hard, 2 classes", "C3", safelosses.TripletSemiHardLoss, 2, 4096),
    ("lifted", "C2", safelosses.LiftedStructLoss, None, 16384),
    ("Addons hard", "C0", tfa.losses.TripletHardLoss, None, 4096),
    ("Addons semi-hard", "C1", tfa.losses.TripletSemiHardLoss, None, 512),
    ("Addons lifted", "C2", tfa.losses.LiftedStructLoss, None, 512),
]


def measure(loss, classes, largest):
    """Rows of batch size, milliseconds and MiB added. A process's peak only rises, as do SIZES."""
    at_rest, rows = mebibytes("VmRSS"), []
    for size in (size for size in SIZES if size <= largest):
        step = training_step(loss(), *embeddings(size, classes))
        start = time.perf_counter()
        step()
        taken = time.perf_counter() - start
        if taken < 10:  # Beside a longer step, tracing is noise and repeats not worth the wait.
            taken = milliseconds(step, rounds=1, warm_up=0)[0] / 1000
        rows.append((size, 1000 * taken, mebibytes("VmHWM") - at_rest))
    return rows


def main():
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    table = []
    for title, colour, *arguments in SERIES:
        with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
            rows = fresh_process.apply(measure, arguments)
        sizes, *columns = zip(*rows)
        for panel, values in zip(panels, columns):
            style = "x--" if "Addons" in title else "o-"
            panel.loglog(sizes, values, style, color=colour, label=title, markersize=4)
        (size, taken, memory), before = rows[-1], rows[-2][1]
        table.append((title, str(size), taken / before, memory))

    for panel, title in zip(panels, ["Forward plus backward, ms", "Peak memory added, MiB"]):
        panel.set(title=title, xlabel="batch size")
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(PICTURE, dpi=100)
    print_table(["Loss", "Batch", "Time over half the batch", "MiB added"], table)


if __name__ == "__main__":
    main()
