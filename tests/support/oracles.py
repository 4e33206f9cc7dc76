"""Each loss as slow, obvious float64 loops. Nothing here imports TensorFlow or safelosses."""

import numpy as np


def distance(a, b, metric="L2"):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if metric == "angular":
        return 1 - a.dot(b) / np.sqrt(a.dot(a) * b.dot(b))
    squared = (a - b).dot(a - b)
    return squared if metric == "squared-L2" else np.sqrt(squared)


def distances(rows, metric="L2"):
    return np.array([[distance(a, b, metric) for b in rows] for a in rows])


def shared_labels(a, b):
    return float(a == b) if np.size(a) == 1 else float(np.dot(a, b))


def anchors(labels, weights):
    """For each row of non-zero weight: its index, its weight, its positives and its negatives."""
    labels = [row.item() if row.size == 1 else row for row in map(np.asarray, labels)]
    weights = np.ones(len(labels)) if weights is None else weights
    live = [row for row in range(len(labels)) if weights[row] != 0]
    for a in live:
        positives = [p for p in live if p != a and shared_labels(labels[a], labels[p])]
        negatives = [n for n in live if n != a and n not in positives]
        yield a, weights[a], positives, negatives


def mean(terms):
    return float(np.mean(terms)) if len(terms) else 0.0


def triplet_hard(
    labels, rows, weights=None, margin=1.0, soft=False, distance_metric="L2", skip_singletons=False
):
    d = distances(rows, distance_metric)
    terms = []
    for a, weight, positives, negatives in anchors(labels, weights):
        if negatives and (positives or not skip_singletons):
            gap = max([0] + [d[a, p] for p in positives]) - min(d[a, n] for n in negatives)
            terms.append(weight * (np.logaddexp(0, gap) if soft else max(gap + margin, 0)))
    return mean(terms)


def triplet_semihard(labels, rows, weights=None, margin=1.0, distance_metric="L2"):
    d = distances(rows, distance_metric)
    terms = []
    for a, weight, positives, negatives in anchors(labels, weights):
        for p in positives if negatives else []:
            beyond = [d[a, n] for n in negatives if d[a, n] > d[a, p]]
            to_negative = min(beyond) if beyond else max(d[a, n] for n in negatives)
            terms.append(weight * max(d[a, p] - to_negative + margin, 0))
    return mean(terms)


def cross_entropy(target, logits):
    """For one id, or one row of probabilities."""
    logits = np.asarray(logits, np.float64)
    surprise = np.logaddexp.reduce(logits) - logits
    if np.size(target) == 1:
        return surprise[int(np.asarray(target).item())]
    return sum(share * cost for share, cost in zip(target, surprise) if share)


def sequence_steps(targets, logits, weights=None):
    """The weighted steps [B, T], and their weights [B, T]."""
    batch, time = np.shape(logits)[:2]
    weights = np.ones((batch, time)) * (1 if weights is None else np.reshape(weights, (batch, -1)))
    steps = np.zeros((batch, time))
    for b, t in zip(*np.nonzero(weights)):
        steps[b, t] = weights[b, t] * cross_entropy(targets[b][t], logits[b][t])
    return steps, weights


def sequence(targets, logits, weights=None):
    steps, weights = sequence_steps(targets, logits, weights)
    return steps.sum() / max(np.count_nonzero(weights), 1)
