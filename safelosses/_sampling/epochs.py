"""Decides which rows form each batch of an epoch. A group is K rows of one class."""

import numpy as np


def draw_epoch(
    ids: np.ndarray, classes: int, samples: int, random: np.random.RandomState
) -> np.ndarray:
    """Row numbers [batches, classes * samples], from class ids [N] that count from 0."""
    sizes = np.bincount(ids)
    wanted = _divide_up(sizes, samples)
    batches = int(_divide_up(wanted.sum(), classes))  # Enough to hold every row once.
    quotas = _quotas(wanted, batches, classes, random)

    order = random.permutation(len(sizes))
    owners = np.repeat(order, quotas[order])  # The class of each group.
    turns = np.arange(len(owners)) - np.repeat(_starts(quotas[order]), quotas[order])

    # Each class reads its shuffled rows in a circle, so none repeats before all have been used.
    by_class = _sorted_by_class(random.permutation(len(ids)), ids)
    places = (turns[:, None] * samples + np.arange(samples)) % sizes[owners, None]
    groups = by_class[_starts(sizes)[owners, None] + places]
    return groups[_deal(owners, batches, random)].reshape(batches, classes * samples)


def _sorted_by_class(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """A stable sort by 16 bits at a time, which NumPy does in linear time from 1.17."""
    for shift in range(0, int(ids.max()).bit_length(), 16):
        rows = rows[np.argsort((ids[rows] >> shift).astype(np.uint16), kind="mergesort")]
    return rows


def _quotas(
    wanted: np.ndarray, batches: int, classes: int, random: np.random.RandomState
) -> np.ndarray:
    """How many groups each class gives: at most one a batch, and together enough to fill all."""
    quotas = np.minimum(wanted, batches)
    while quotas.sum() < batches * classes:
        missing = batches * classes - quotas.sum()
        with_room = random.permutation(np.flatnonzero(quotas < batches))[:missing]
        quotas[with_room] = np.minimum(quotas[with_room] + missing // len(with_room), batches)
    return quotas


def _deal(owners: np.ndarray, batches: int, random: np.random.RandomState) -> np.ndarray:
    """Group numbers [batches, classes], with no class twice in a batch.

    Each round hands every batch one group. `owners` keeps each class together, so only the
    first class of a round can have been in the round before, and it is placed first.
    """
    rounds = np.arange(len(owners)).reshape(-1, batches)
    dealt = np.empty_like(rounds)
    previous = np.full(batches, -1)
    for groups, hands in zip(rounds, dealt):
        first = owners[groups[0]]
        size = np.count_nonzero(owners[groups] == first)
        free = random.permutation(np.flatnonzero(previous != first))
        others = np.concatenate([free[size:], np.flatnonzero(previous == first)])
        hands[np.concatenate([free[:size], random.permutation(others)])] = groups
        previous = owners[hands]
    return dealt.T


def _divide_up(numerator: np.ndarray, denominator: int) -> np.ndarray:
    return -(-numerator // denominator)


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
