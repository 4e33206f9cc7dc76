"""Ranks a gallery for each query, and scores the ranks. All is NumPy, so it needs no session."""

import time
from typing import Any, Dict, Iterator, List, Sequence, Tuple

import numpy as np

from safelosses._compat.hosts import HOSTS
from safelosses._core.arguments import count, invalid
from safelosses._pairs.spaces import metric_name, read_metric_name
from safelosses._retrieval.overlap import own_places
from safelosses._retrieval.samples import Samples, is_match, read_both

_BLOCK_ENTRIES = 2**24  # 128 MiB of float64.
_TIE = 1e-13  # Distances closer than this share of their terms differ by rounding alone.
_COMPARISONS_PER_SORT = 64  # Picking out and sorting one number takes about as long as this many.
_QUIET_SECONDS = 5


def evaluate_retrieval(
    queries: Any,
    query_labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    *,
    ks: Sequence[int] = (1, 5, 10),
    distance_metric: str = "L2",
    query_groups: Any = None,
    gallery_groups: Any = None,
    verbose: bool = True,
) -> Dict[str, float]:
    """Ranks the gallery for each query, and scores how early its matches come.

    Queries with no match are left out, and it is an error if none is left. A tie goes against the
    match, so that collapsed embeddings never look good. It works in blocks, in NumPy.

    Args:
        queries: embeddings [Q, D].
        query_labels: ids [Q] of any type; or 0/1 vectors [Q, C], which match if they have a label
            in common; or a list with a Python `set` for each query, of the `gallery_labels` that
            are relevant to it. An id in such a set that the gallery lacks is an error.
        gallery: embeddings [G, D]. Without it, each query searches all the others. If it holds
            every query, each leaves itself out too.
        gallery_labels: ids [G], or 0/1 vectors [G, C] if the queries have those.
        ks: the values of k for recall, nDCG and MAP.
        distance_metric: "L2", "cosine" or "dot", for the dot product. Use that of your loss.
        query_groups: ids [Q], such as of cameras. A match in the query's own group is removed
            from its ranking, as in re-identification. Other samples of that group stay.
        gallery_groups: those of the gallery.
        verbose: whether to show a progress bar once a run has taken 5 seconds.

    Returns:
        A dict of means over the queries, where a query has R matches and ranks count from 1.
        `recall_at_<k>` is whether a match is among the first k samples. `trec_recall_at_<k>` is
        the fraction of the R matches that are among them, and `r_precision` the same with k = R.
        `mrr` is 1 over the rank of the first match.
        `ndcg_at_<k>` sums `1 / log2(1 + rank)` over the matches among the first k, and divides by
        the most that this could be. `map` is the mean of the precision at each match.
        `map_at_<k>` sums that precision over the matches among the first k, and divides by the
        smaller of k and R. `map_at_r` is the same with k = R.

    Examples:
        >>> embeddings, labels = [[0.0], [1.0], [0.4], [3.0]], ["a", "a", "b", "b"]
        >>> safelosses.evaluate_retrieval(embeddings, labels, ks=[2])["recall_at_2"]
        0.75
        >>> queries, relevant, ids = [[0.1], [2.5]], [{"c", "d"}, {"d"}], ["a", "b", "c", "d"]
        >>> safelosses.evaluate_retrieval(queries, relevant, embeddings, ids)["mrr"]
        0.75
    """
    ks = read_ks(ks)
    metric = metric_name(read_metric_name("distance_metric", distance_metric, dot=True))
    asking, known = read_both(
        (queries, query_labels, query_groups), (gallery, gallery_labels, gallery_groups)
    )
    names, cuts = score_names(ks), np.array([min(k, len(known.points)) for k in ks], int)
    totals, scored, start, bar = np.zeros(len(names)), 0, time.monotonic(), None
    for query, ranks in enumerate(_ranks_of_matches(asking, known, metric)):
        if ranks.size:
            totals += _scores(ranks, cuts)
            scored += 1
        if verbose and time.monotonic() - start > _QUIET_SECONDS:
            bar = bar or next(iter(HOSTS.values())).utils.Progbar(len(asking.points))
            bar.update(query + 1)
    if not scored:
        found = f"{len(asking.points)} queries with none"
        raise ValueError(invalid("query_labels", "labels with a match to find", found))
    return dict(zip(names, (totals / scored).tolist()))


def read_ks(ks: Any) -> List[int]:
    return [count("ks", k, low=1) for k in (ks if np.iterable(ks) else [ks])]


def score_names(ks: Sequence[int]) -> List[str]:
    at_k = [f"{name}_at_{k}" for name in ("recall", "ndcg", "map", "trec_recall") for k in ks]
    return [*at_k, "r_precision", "map_at_r", "map", "mrr"]


def _scores(ranks: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """One query's scores in the order of `score_names`, from the ascending ranks of its matches."""
    r = ranks.size
    best_ranks = np.arange(1, r + 1)
    sums = np.zeros([3, r + 1])  # Column n sums over the first n matches.
    sums[:, 1:] = best_ranks / ranks, 1 / np.log2(1 + ranks), 1 / np.log2(1 + best_ranks)
    precision, gain, best_gain = sums.cumsum(1)
    found, possible = ranks.searchsorted(ks, "right"), np.minimum(ks, r)
    found_in_r = ranks.searchsorted(r, "right")
    at_k = found > 0, gain[found] / best_gain[possible], precision[found] / possible, found / r
    others = found_in_r / r, precision[found_in_r] / r, precision[r] / r, 1 / ranks[0]
    return np.concatenate([*at_k, others])


def _ranks_of_matches(asking: Samples, known: Samples, metric: str) -> Iterator[np.ndarray]:
    """For each query, the ascending ranks of its matches, counted from 1."""
    own = own_places(asking, known)
    for query, (distances, size) in enumerate(_distances(asking.points, known.points, metric)):
        labelled = np.flatnonzero(is_match(asking.labels[query], known.labels))
        matches = labelled[labelled != own[query]] if query in own else labelled
        if asking.groups is not None and known.groups is not None:
            matches = matches[known.groups[matches] != asking.groups[query]]
        limits = np.sort(distances[matches])
        limits += _TIE * (size + np.abs(limits))  # What ties with a match comes before it.
        # Only the samples with other labels are left to count.
        distances[labelled] = np.inf
        if query in own:
            distances[own[query]] = np.inf
        yield _count_up_to(limits, distances) + np.arange(1, limits.size + 1)


def _count_up_to(limits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of the ascending `limits`, how many of the `values` do not exceed it."""
    counted = values <= limits.max(initial=-np.inf)
    total = np.count_nonzero(counted)
    # Sorting is faster if few values count, as after training, or if there are many limits.
    if total * _COMPARISONS_PER_SORT <= limits.size * values.size:
        return np.searchsorted(np.sort(values.compress(counted)), limits, "right")
    return np.array([*(np.count_nonzero(values <= limit) for limit in limits[:-1]), total])


def _distances(queries: np.ndarray, keys: np.ndarray, metric: str) -> Iterator[Tuple[Any, float]]:
    """For each query, values [G] that rise with the distance, and the size of their terms.

    The values lie in a buffer that later queries overwrite.
    """
    by_products = metric in ("angular", "dot")
    if metric == "angular":
        queries, keys = _directions(queries), _directions(keys)
    elif not by_products:  # Far from the origin, the products would round the distances away.
        some_keys = keys[np.random.RandomState(0).permutation(len(keys))[:1000]]
        centre = np.median(some_keys, 0)
        queries, keys = queries - centre, keys - centre
    # With one more column, the product itself gives |key|^2 / 2 - query . key.
    squares, sizes = (np.einsum("nd,nd->n", points, points) for points in (keys, queries))
    if metric == "dot":  # The keys may be far longer than a query.
        sizes = np.sqrt(sizes * squares.max())
    keys = np.column_stack([keys, np.zeros(len(keys)) if by_products else squares / 2])
    # Each block reads the whole gallery, so a large gallery must not make the blocks tiny.
    at_once = max(_BLOCK_ENTRIES // len(keys), min(keys.shape[1], 128))
    buffer = np.empty([min(at_once, len(queries)), len(keys)])
    for start in range(0, len(queries), at_once):
        block = queries[start : start + at_once]
        extended = np.column_stack([-block, np.ones(len(block))])
        products = np.matmul(extended, keys.T, out=buffer[: len(block)])
        yield from zip(products, sizes[start : start + at_once])


def _directions(points: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(lengths > 0, lengths, 1)
