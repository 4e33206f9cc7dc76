"""Reads the inputs and labels to sample from. Arrays are used in place, never copied."""

import numbers
import os
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from safelosses._compat.sequence import SeveralInputs
from safelosses._core.arguments import choice, invalid
from safelosses._core.arrays import as_array, id_key, require_complete


def read_inputs(x: Any, size: int) -> Any:
    """One array, or for several inputs a dict, list or tuple of them."""
    if isinstance(x, dict) and x:
        return {key: _column(value, f"x[{key!r}]", size) for key, value in x.items()}
    if isinstance(x, (list, tuple)) and x and getattr(x[0], "shape", ()):
        if len(x) != size:
            return SeveralInputs(_column(value, f"x[{i}]", size) for i, value in enumerate(x))
        if all(len(value) == size for value in x):  # Inputs or samples: there is no telling.
            expected = "one array for each input of the model (`np.stack` joins samples)"
            raise ValueError(invalid("x", expected, f"{size} arrays, one for each label"))
    return _column(x, "x", size)


class Texts:
    """Strings that become an array a batch at a time. In one, each is as wide as the longest."""

    def __init__(self, texts: Sequence[Any]) -> None:
        self._texts = tuple(texts)

    def __iter__(self) -> Any:
        return iter(self._texts)

    def __getitem__(self, samples: np.ndarray) -> np.ndarray:
        return np.array([self._texts[sample] for sample in samples])


def varies_in_length(column: Any) -> bool:
    return isinstance(column, Texts) or is_uneven(column)


def sample_lengths(column: Any) -> Optional[np.ndarray]:
    """[N], if its samples are texts or sequences, which a `map` may pad to any length."""
    holds_text = isinstance(column, np.ndarray) and column.dtype.kind in "OSU" and column.ndim == 1
    if not (varies_in_length(column) or holds_text):
        return None
    return np.array([len(sample) if hasattr(sample, "__len__") else 0 for sample in column])


def is_uneven(column: Any) -> bool:
    """Whether its samples are sequences of their own lengths, which a `map` must pad."""
    holds_objects = isinstance(column, np.ndarray) and column.dtype == object
    return holds_objects and isinstance(column.flat[0], (list, tuple, np.ndarray))


def _column(values: Any, name: str, size: int) -> Any:
    _require_listed(values, name)
    if len(values) != size:
        raise ValueError(invalid(name, f"{size} samples long, as `y` is", f"{len(values)} samples"))
    if hasattr(values, "tolist") and hasattr(values, "isna") and is_uneven(np.asarray(values)):
        values = values.tolist()  # A column of pandas that holds lists.
    if isinstance(values, (list, tuple)):
        if all(isinstance(sample, (str, bytes)) for sample in values):
            return Texts(values)
        if not _are_even(values):
            uneven = np.empty(size, object)
            for place, sample in enumerate(values):
                uneven[place] = sample
            return uneven
    array = np.asarray(values)
    if array.dtype != object or is_uneven(array):
        return array
    if isinstance(array.flat[0], os.PathLike):
        return np.vectorize(os.fspath, otypes=[object])(array)  # TensorFlow reads only strings.
    # Numbers held as objects, as in pandas' nullable columns, are of no use to Keras.
    return (
        np.array(array.tolist()) if all(isinstance(x, numbers.Real) for x in array.flat) else array
    )


def _are_even(samples: Sequence[Any]) -> bool:
    """Whether nested lists or arrays have one length at each depth."""
    if all(isinstance(sample, np.ndarray) for sample in samples):
        return len({sample.shape for sample in samples}) <= 1
    lengths = {len(x) if isinstance(x, (list, tuple, np.ndarray)) else None for x in samples}
    if len(lengths) > 1 or lengths == {None}:
        return len(lengths) == 1
    return _are_even([item for sample in samples for item in sample])


def read_labels(y: Any, name: str) -> np.ndarray:
    _require_listed(y, name)
    of_tuples = np.ndim(y) == 1 if hasattr(y, "__array__") else False
    if of_tuples and len(y) and isinstance(next(iter(y)), tuple):  # Each is one id, not a vector.
        y = list(map(repr, y))
    labels = as_array(y, name)
    if labels.ndim > 2 or not labels.size:
        expected = "ids [N] or [N, 1], or one-hot vectors [N, C]"
        raise ValueError(invalid(name, expected, f"shape {labels.shape}"))
    require_complete(labels, name)
    return labels


class Targets(NamedTuple):
    """What the sampler makes of `y`."""

    given: Any  # To hand out.
    ids: np.ndarray  # [N], from 0: the classes to balance.
    class_names: Optional[List[Any]]  # If the labels were numbered for handing out.
    head: Optional[str] = None  # The key of those labels, if `y` is a dict.


def read_targets(y: Any, by: Optional[str], class_names: Any) -> Targets:
    if not isinstance(y, dict):
        if by is not None:
            raise ValueError(invalid("by", "None, as `y` is no dict", repr(by)))
        labels = read_labels(y, "y")
        ids = _number_classes(labels)
        if labels.dtype.kind not in "OSU" and class_names is None:
            return Targets(labels, ids, None)
        # Most hosts refuse strings.
        return _by_name(labels, ids, _categories(y) if class_names is None else class_names)
    by = choice("by", next(iter(y), None) if by is None else by, list(y))
    balanced = read_targets(y[by], None, class_names)
    targets = {key: _column(y[key], f"y[{key!r}]", len(balanced.ids)) for key in y if key != by}
    for key, column in targets.items():
        if isinstance(column, Texts) or (column.dtype.kind in "OSU" and not is_uneven(column)):
            raise TypeError(
                invalid(f"y[{key!r}]", "numbers, with no value missing", "objects or strings")
            )
    return balanced._replace(given={**y, **targets, by: balanced.given}, head=by)


def _categories(y: Any) -> Any:
    """Those of a categorical column of pandas, which keeps them all in any split. Or None."""
    dtype = next(iter(y.dtypes)) if hasattr(y, "columns") else getattr(y, "dtype", None)
    categories = getattr(dtype, "categories", None)
    return categories if hasattr(categories, "__array__") else None  # Polars keeps a handle there.


def _by_name(labels: np.ndarray, ids: np.ndarray, class_names: Any) -> Targets:
    """Numbers each label by its place in `class_names`, or else in sorted order."""
    if labels.size != len(labels):
        raise ValueError(
            invalid("class_names", "None, as `y` holds one-hot vectors", repr(class_names))
        )
    found = labels.ravel()[np.unique(ids, return_index=True)[1]].tolist()
    if class_names is None:
        names = sorted(found, key=id_key)
    else:
        names = read_labels(class_names, "class_names").ravel().tolist()
    places = {id_key(name): place for place, name in enumerate(names)}
    if class_names is not None and len(places) < len(names):
        raise ValueError(invalid("class_names", "all different", "a name twice"))
    unknown = [name for name in found if id_key(name) not in places]
    if unknown:
        raise ValueError(
            invalid("class_names", "a list with every label", f"none of {unknown[:8]}")
        )
    return Targets(np.array([places[id_key(name)] for name in found])[ids], ids, names)


def _number_classes(labels: np.ndarray) -> np.ndarray:
    """Ids [N] that count from 0."""
    if labels.size != len(labels):
        one_hot = ((labels == 1).sum(1) == 1) & ((labels != 0).sum(1) == 1)
        if not one_hot.all():
            sample = int(np.argmin(one_hot))
            expected = "ids or one-hot vectors, with one class a sample"
            found = f"{labels[sample].tolist()} in sample {sample}"
            raise ValueError(invalid("y", expected, found))
        labels = labels.argmax(1)
    ids: Dict[Any, int] = {}  # Unlike `np.unique`, this takes linear time.
    return np.array([ids.setdefault(label, len(ids)) for label in labels.ravel().tolist()])


def _require_listed(values: Any, name: str) -> None:
    # Asking a dataset or a generator for an array could run it to its end.
    if not (
        isinstance(values, (list, tuple, range))
        or (hasattr(values, "__array__") and np.ndim(values))
    ):
        raise TypeError(invalid(name, "an array or a list", type(values).__name__))
