"""Times the CRF's likelihood and its gradients against Addons 0.23, on TF 2.15."""

import numpy as np
import tensorflow_addons as tfa
from timing import milliseconds, print_table, training_step

import safelosses

BATCH, LENGTH = 32, 128


def negative_log_likelihood(crf):
    def loss(targets, parameters):
        (tags, lengths), (scores, transitions) = targets, parameters
        return -crf.crf_log_likelihood(scores, tags, lengths, transitions)[0]

    return loss


def cases():
    """Yields a title, our step and Addons' step. Scores and transitions both get a gradient."""
    random = np.random.RandomState(0)
    for count, extreme in [(17, False), (64, False), (17, True), (64, True)]:
        title = f"{count} tags"
        scores = np.float32(random.normal(size=(BATCH, LENGTH, count)))
        transitions = np.float32(random.normal(size=(count, count)))
        tags = np.int32(random.randint(count, size=(BATCH, LENGTH)))
        if extreme:  # The worst case: probabilities underflow, so the batch is done in log space.
            title += ", barred moves and scores in the hundreds"
            scores *= 300
            transitions[random.rand(count, count) < 0.8] = -1e4
        batch = (tags, np.full(BATCH, LENGTH, np.int32)), (scores, transitions)
        ours, theirs = (negative_log_likelihood(crf) for crf in (safelosses, tfa.text))
        yield title, training_step(ours, *batch), training_step(theirs, *batch)


if __name__ == "__main__":
    times = ((title, *milliseconds(*steps, warm_up=5)) for title, *steps in cases())
    rows = ((title, ours, theirs, theirs / ours) for title, ours, theirs in times)
    print_table(["CRF likelihood", "Ours, ms", "Addons, ms", "Speed-up"], rows)
