"""A linear-chain CRF, by listing every path. All is float64."""

import itertools

import numpy as np


def score(scores, transitions, path):
    unary = sum(scores[step, tag] for step, tag in enumerate(path))
    return unary + sum(transitions[move] for move in zip(path, path[1:]))


def use(scores, path):
    """How often the path takes each entry of the scores and of the transitions."""
    tags, moves = np.zeros(scores.shape), np.zeros([scores.shape[1]] * 2)
    for step, tag in enumerate(path):
        tags[step, tag] = 1
    for move in zip(path, path[1:]):
        moves[move] += 1
    return tags, moves


def listing(scores, transitions):
    """Every path through scores [T, K], and the score of each."""
    paths = list(itertools.product(range(scores.shape[1]), repeat=len(scores)))
    return paths, np.array([score(scores, transitions, path) for path in paths], np.float64)


def batch(scores, tags, lengths, transitions, weights):
    """All that the functions compute. The gradients are those of `weights . likelihood`."""
    scores, transitions = np.asarray(scores, np.float64), np.asarray(transitions, np.float64)
    rows = []
    for_scores, for_transitions = np.zeros_like(scores), np.zeros_like(transitions)
    for row, length in enumerate(lengths):
        live, gold = scores[row, :length], [int(tag) for tag in tags[row, :length]]
        paths, totals = listing(live, transitions)
        norm = np.logaddexp.reduce(totals)
        for path, share in [(gold, 1), *zip(paths, -np.exp(totals - norm))]:
            tags_used, moves_used = use(live, path)
            for_scores[row, :length] += weights[row] * share * tags_used
            for_transitions += weights[row] * share * moves_used
        rows.append(
            {
                "likelihood": score(live, transitions, gold) - norm,
                "norm": norm,
                "score": score(live, transitions, gold),
                "unary": score(live, np.zeros_like(transitions), gold),
                "binary": score(np.zeros_like(live), transitions, gold),
                "best tags": list(paths[totals.argmax()]) + [0] * (scores.shape[1] - length),
                "best score": totals.max(),
            }
        )
    results = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return {**results, "for scores": for_scores, "for transitions": for_transitions}


def layer(parameters, features, tags, mask):
    """Each sequence's negative log-likelihood [B] and best tags [B, T] under a CRF layer."""
    transitions, start, end, kernel, bias = (np.asarray(p, np.float64) for p in parameters)
    losses, best = np.zeros(len(features)), np.full(mask.shape, -1)
    for row, live in enumerate(mask.astype(bool)):
        if live.any():
            scores = features[row, live].dot(kernel) + bias
            scores[0] += start
            scores[-1] += end
            paths, totals = listing(scores, transitions)
            losses[row] = np.logaddexp.reduce(totals) - score(scores, transitions, tags[row, live])
            best[row, live] = paths[totals.argmax()]
    return losses, best
