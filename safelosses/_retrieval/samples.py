"""Reads the queries and the gallery, and tells which of their samples match."""

from collections import abc
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from safelosses._core.arguments import ShapeError, invalid
from safelosses._core.arrays import as_array, id_key, require_complete

QUERY_NAMES = ("queries", "query_labels", "query_groups")
GALLERY_NAMES = ("gallery", "gallery_labels", "gallery_groups")


class Samples(NamedTuple):
    """The queries or the gallery, with a number from 0 in place of each id."""

    points: np.ndarray  # [N, D] in float64.
    labels: Any  # Integers [N], booleans [N, C], or a list with each query's relevant ids.
    groups: Optional[np.ndarray]  # Integers [N].


def is_match(label: np.ndarray, gallery_labels: np.ndarray) -> np.ndarray:
    """Booleans [G], for one query's id, 0/1 vector or relevant ids."""
    if gallery_labels.ndim == 2:
        return gallery_labels[:, label].any(1)
    if label.ndim == 0:
        return gallery_labels == label
    is_relevant = np.zeros(len(gallery_labels), bool)  # Its ids are numbered below G.
    is_relevant[label] = True
    return is_relevant.take(gallery_labels)


def check_labels(queries: Tuple[Any, Any], gallery: Optional[Tuple[Any, Any]]) -> None:
    """Raises as `evaluate_retrieval` would for these labels and groups, with no embedding yet."""

    def with_points(labels: Any, groups: Any) -> Tuple[Any, ...]:
        return np.zeros([1 if labels is None else len(labels), 1]), labels, groups

    read_both(with_points(*queries), with_points(*gallery) if gallery else (None,) * 3)


def are_judgements(labels: Any) -> bool:
    """Whether they are meant as each query's relevant ids.

    Only the type tells, as the list [0, 1] could be two ids or a 0/1 vector. Dicts of grades count
    too, so that they get an error that asks for sets.
    """
    holds_objects = getattr(getattr(labels, "dtype", None), "kind", "") == "O" and np.ndim(labels)
    if not (isinstance(labels, (list, tuple)) or holds_objects):
        return False
    return any(issubclass(kind, (abc.Set, abc.Mapping)) for kind in set(map(type, labels)))


def read_both(queries: Tuple[Any, ...], gallery: Tuple[Any, ...]) -> Tuple[Samples, Samples]:
    """The queries and the gallery, each from its embeddings, labels and groups.

    With no gallery, the two are one object.
    """
    label_numbers: Dict[Any, int] = {}  # Shared, so that equal ids get equal numbers in both.
    group_numbers: Dict[Any, int] = {}
    judged = are_judgements(queries[1])

    def read(given: Tuple[Any, ...], names: Tuple[str, ...]) -> Samples:
        points, labels, groups = _read_points(given[0], names[0]), given[1], given[2]
        if judged and names is QUERY_NAMES:
            labels = _read_judgements(labels, len(points), label_numbers)
        else:
            labels = _read_labels(labels, names[1], len(points), label_numbers, not judged)
        if groups is not None:
            groups = _read_labels(groups, names[2], len(points), group_numbers, False)
        return Samples(points, labels, groups)

    if gallery[0] is None:
        if judged or any(part is not None for part in gallery):
            reason = "for sets of relevant ids" if judged else "with its labels or groups"
            raise ValueError(invalid("gallery", f"given {reason}", None))
        asking = read(queries, QUERY_NAMES)
        return asking, asking
    known = read(gallery, GALLERY_NAMES)  # First, as relevant ids must be among its labels.
    asking = read(queries, QUERY_NAMES)

    if known.points.shape[1] != asking.points.shape[1]:
        expected = f"embeddings [G, {asking.points.shape[1]}], as for the queries"
        raise ValueError(invalid("gallery", expected, f"shape {list(known.points.shape)}"))
    if not judged and known.labels.shape[1:] != asking.labels.shape[1:]:
        expected = f"of the same form as `query_labels`, with shape {list(asking.labels.shape)}"
        expected += " (relevant ids go in a `set` for each query)"
        raise ValueError(invalid("gallery_labels", expected, f"shape {list(known.labels.shape)}"))
    if (asking.groups is None) != (known.groups is None):
        name = "query_groups" if asking.groups is None else "gallery_groups"
        raise ValueError(invalid(name, "given, as the other set has groups", None))
    return asking, known


def _read_points(given: Any, name: str) -> np.ndarray:
    points = as_array(given, name)
    if points.ndim != 2 or not points.size or points.dtype.kind in "OSUc":
        found = f"shape {list(points.shape)} of {points.dtype}"
        raise ValueError(invalid(name, "embeddings [N, D]", found))
    points = points.astype(np.float64)
    spoilt = np.flatnonzero(~np.isfinite(points).all(1))
    if spoilt.size:
        raise ValueError(invalid(name, "finite", f"NaN or infinity in sample {spoilt[0]}"))
    return points


def _read_labels(
    given: Any, name: str, size: int, numbers: Dict[Any, int], may_be_vectors: bool
) -> np.ndarray:
    expected = f"ids [{size}]" + f" or 0/1 vectors [{size}, C]" * may_be_vectors
    if name == "query_labels":
        expected += ", or a list with a `set` of relevant gallery ids for each query"
    if given is None or are_judgements(given):
        raise ValueError(invalid(name, expected, None if given is None else "sets or dicts"))
    try:
        labels = as_array(given, name)
    except ShapeError:
        raise ShapeError(invalid(name, expected, "lists of different lengths")) from None
    are_ids = labels.size == size
    if labels.shape[:1] != (size,) or labels.ndim > 2 or not (are_ids or may_be_vectors):
        raise ValueError(invalid(name, expected, f"shape {list(labels.shape)}"))
    require_complete(labels, name)
    if are_ids:
        # As given: `as_array` may make strings of one set's ids, and not of the other's.
        ids = np.array(given, object).flat if labels.dtype == object else labels.ravel().tolist()
        return np.array([numbers.setdefault(id_key(id_), len(numbers)) for id_ in ids])
    if not np.all((labels == 0) | (labels == 1)):
        raise ValueError(invalid(name, expected, "vectors with other values"))
    return np.asfortranarray(labels == 1)  # Each query reads a few columns.


def _read_judgements(given: Any, size: int, numbers: Dict[Any, int]) -> List[np.ndarray]:
    """For each query, the `numbers` of its relevant ids."""
    expected = f"a `set` of relevant gallery ids for each of the {size} queries"
    if len(given) != size:
        raise ValueError(invalid("query_labels", expected, f"{len(given)} of them"))
    judgements = []
    for query, ids in enumerate(given):
        if not isinstance(ids, abc.Set):
            found = f"{type(ids).__name__!r} as the type for query {query}"
            raise TypeError(invalid("query_labels", expected, found))
        # To drop these would raise the scores, and hide a slip such as "7" for 7.
        lacking = [id_ for id_ in ids if id_key(id_) not in numbers]
        if lacking:
            expected = "sets of ids that are all in `gallery_labels`"
            raise ValueError(invalid("query_labels", expected, f"{lacking[:8]} for query {query}"))
        judgements.append(np.array([numbers[id_key(id_)] for id_ in ids], int))
    return judgements
