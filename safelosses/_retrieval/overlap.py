"""Finds the queries in the gallery, so that none is scored for finding itself."""

from typing import Dict, List

import numpy as np

from safelosses._retrieval.samples import Samples, is_match

# In a batch of another size, a model may round an embedding otherwise. So two are one sample if
_OF_LENGTH = 3e-5  # they differ by less than this share of their length,
_OF_GAP = 1e-2  # and by less than this share of the usual distance to the nearest other label.
_SKETCH_WIDTH = 8
_LOOKED_AT = 16  # Queries, to find that usual distance.


def own_places(asking: Samples, known: Samples) -> Dict[int, int]:
    """Where the gallery holds each query. It is empty unless every query is there.

    It is empty too if no query has a match but itself: those are pairs whose embeddings agree.
    """

    def has_other_match(query: int) -> bool:
        matches = is_match(asking.labels[query], known.labels)
        return np.count_nonzero(matches) > matches[places[query]]

    places = {query: query for query in range(len(asking.points))}
    if asking is known:
        return places
    if _in_one_order(asking, known):
        return places if any(map(has_other_match, places)) else {}
    places = _find(asking, known)
    if not any(map(has_other_match, places)):
        return {}
    # A query with one match may be such a pair. If it has collapsed with others, that must count.
    keys = (known.points * np.random.RandomState(0).rand(known.points.shape[1])).sum(1)
    _, points, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_shared = counts[points] > 1
    return {q: place for q, place in places.items() if not is_shared[place] or has_other_match(q)}


def _in_one_order(asking: Samples, known: Samples) -> bool:
    judged = isinstance(asking.labels, list)
    same_labels = judged or np.array_equal(asking.labels, known.labels)
    same_groups = np.array_equal(asking.groups, known.groups)
    return same_labels and same_groups and np.array_equal(asking.points, known.points)


def _find(asking: Samples, known: Samples) -> Dict[int, int]:
    """For each query, a sample with its labels, group and embedding. Empty if one has none."""
    # A few random axes tell samples apart as well as all do, at a fraction of the cost.
    axes = np.random.RandomState(0).normal(size=(known.points.shape[1], _SKETCH_WIDTH))
    axes /= np.sqrt(_SKETCH_WIDTH)
    sketches, own_sketches = known.points @ axes, asking.points @ axes

    def gaps(query: int, among: np.ndarray) -> np.ndarray:
        return np.linalg.norm(sketches[among] - own_sketches[query], axis=1)

    places, misses = {}, []
    for query, point in enumerate(asking.points):
        for among in _candidates(asking, known, query):
            place = among[gaps(query, among).argmin()]
            miss = np.linalg.norm(known.points[place] - point)
            if miss <= _OF_LENGTH * np.linalg.norm(point):
                break
        else:
            return {}
        places[query] = place
        misses.append(miss)

    if not any(misses):
        return places
    to_others = []
    for query in range(0, len(places), max(len(places) // _LOOKED_AT, 1)):
        others = ~is_match(asking.labels[query], known.labels)
        others[places[query]] = False
        to_others.append(gaps(query, others).min() if others.any() else 0)
    return places if max(misses) <= _OF_GAP * np.percentile(to_others, 90) else {}


def _candidates(asking: Samples, known: Samples, query: int) -> List[np.ndarray]:
    """The places where a query may be, in sets of which none is empty, the likeliest first."""
    labels = asking.labels[query]
    if isinstance(asking.labels, list):  # A query need not list itself as relevant.
        relevant = is_match(labels, known.labels)
        choices = [relevant, ~relevant]
    else:
        choices = [(known.labels == labels).reshape(len(known.labels), -1).all(1)]
    if asking.groups is not None:
        choices = [each & (known.groups == asking.groups[query]) for each in choices]
    return [np.flatnonzero(each) for each in choices if each.any()]
