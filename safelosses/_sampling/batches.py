"""The sampler: draws each epoch's batches, and serves them as a Keras sequence or a dataset."""

import copy
import itertools
import weakref
from typing import Any, Callable, Iterator, List, MutableMapping, Optional, Sequence, Set, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.reading.keras_call import keras_call
from safelosses._compat.sequence import FIT_ANNOUNCES_EPOCHS, HostSequence, with_length
from safelosses._core.arguments import count, flag, invalid
from safelosses._core.arrays import id_key
from safelosses._core.compiled import trains_on_class_ids
from safelosses._sampling.samples import (
    Targets,
    is_uneven,
    read_inputs,
    read_targets,
    sample_lengths,
    varies_in_length,
)

# The `class_names` of the batches that each model was last trained on.
_TRAINED_ON: MutableMapping[Any, Optional[List[Any]]] = weakref.WeakKeyDictionary()
# `as_dataset` leaves this on its result: whether an epoch holds a sample more than once.
REPEATS_MARK = "_repeats_samples"


def balanced_batches(
    x: Any,
    y: Any,
    classes_per_batch: int,
    samples_per_class: int,
    seed: Optional[int] = None,
    *,
    by: Optional[str] = None,
    initial_epoch: int = 0,
    class_names: Optional[Sequence[Any]] = None,
    reshuffle: bool = True,
) -> "BalancedBatches":
    """Batches `(x, y)` of P classes by K samples, drawn anew each epoch, for `fit`.

    An epoch holds each class's samples, repeating some to reach a multiple of K. Only a class that
    is too large to fit with K samples in every batch has samples left out.

    Args:
        x: an array or a list, such as of file paths, texts or token lists; for several inputs, a
            dict or list of arrays. Uneven samples come out as an array of objects, to pad in `map`.
        y: ids [N] or [N, 1] of any type, or one-hot vectors [N, C]. For a model with several heads,
            a dict of targets, all numeric but the one that `by` names. Most versions of Keras
            refuse strings, so those come out as numbers from 0: in the order of the categories of
            a pandas `Categorical`, and otherwise in sorted order.
        classes_per_batch: P, from 2 to the number of classes.
        samples_per_class: K, at least 2.
        seed: fixes the batches of every epoch.
        by: the key of a dict `y` whose classes are balanced. By default, the first.
        initial_epoch: the epoch to start at, as in `fit`, to resume a run that had this seed.
        class_names: the labels in the order in which to number them. Give the validation batches
            those of the training batches, if it lacks a class and the loss reads class ids.
        reshuffle: whether each epoch is drawn anew. Pass False for validation, so that its loss
            changes only with the model: every epoch is then the first one.

    Returns:
        A Keras sequence. Its `map(function)` gives the same batches after `function(x, y)`, which
        gets arrays and returns `(x, y)` or `(x, y, weights)`. Its `as_dataset()` gives one epoch as
        a `tf.data` set, with the next epoch on each pass. Its `class_names` gives the label of each
        number, and is None if the labels come out as they were given.

    Examples:
        >>> batches = safelosses.balanced_batches(np.zeros((24, 5)), np.arange(24) % 6, 3, 2)
        >>> x, y = batches[0]
        >>> len(batches), x.shape, len(set(y))
        (4, (6, 5), 3)
    """
    classes = count("classes_per_batch", classes_per_batch, low=2)
    per_class = count("samples_per_class", samples_per_class, low=2)
    random = np.random.RandomState(None if seed is None else count("seed", seed, low=0))
    skipped = count("initial_epoch", initial_epoch, low=0)
    reshuffle = flag("reshuffle", reshuffle)
    targets = read_targets(y, by, class_names)
    ids = targets.ids
    inputs = read_inputs(x, len(ids))
    found = int(ids.max()) + 1
    if found < classes:
        expected = f"at most the number of classes in `y`, which is {found}"
        raise ValueError(invalid("classes_per_batch", expected, classes))
    if found == len(ids):
        raise ValueError(invalid("y", "labels that some samples share", f"{found} different ones"))
    # Each epoch follows from the generator's state after the last.
    for _ in range(skipped if reshuffle else 0):
        _draw_epoch(ids, classes, per_class, random)
    return BalancedBatches(inputs, targets, (classes, per_class), random, reshuffle)


class BalancedBatches(HostSequence):
    """What `balanced_batches` returns: `len` batches an epoch, by index or by iteration."""

    def __init__(
        self,
        inputs: Any,
        targets: Targets,
        layout: Tuple[int, int],
        random: np.random.RandomState,
        reshuffle: bool,
    ) -> None:
        super().__init__()
        self.class_names: Optional[List[Any]] = targets.class_names
        self._arrays, self._ids, self._head = (inputs, targets.given), targets.ids, targets.head
        self._layout, self._random, self._reshuffle = layout, random, reshuffle
        self._functions: Tuple[Callable[..., Any], ...] = ()
        self._epoch = _draw_epoch(self._ids, *layout, random)
        self._served: Set[int] = set()

    def __len__(self) -> int:
        self._require_one_numbering()  # `fit` and `evaluate` ask this before their first step.
        return len(self._epoch)

    def __getitem__(self, index: int) -> Any:
        if self._functions and keras_call().takes_shapes_from(self):
            return self._batch(self._extreme_samples(index))
        if not FIT_ANNOUNCES_EPOCHS and len(self._served) == len(self):
            self.on_epoch_end()
        samples = self._epoch[index]
        self._served.add(index % len(self))
        return self._batch(samples)

    def __iter__(self) -> Iterator[Any]:
        yield from map(self._batch, self._epoch)
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        """Moves to the next epoch. `fit` and a finished iteration do so by themselves."""
        self._epoch, self._served = self._next_epoch(), set()

    def map(self, function: Callable[..., Any]) -> "BalancedBatches":
        """These batches after `function(x, y)`, which gets arrays and returns the new batch."""
        if not callable(function):
            raise TypeError(invalid("function", "a function of `x` and `y`", repr(function)))
        mapped = copy.copy(self)
        mapped._random, mapped._served = copy.deepcopy(self._random), set()
        mapped._functions = (*self._functions, function)
        return mapped

    def as_dataset(self) -> tf.data.Dataset:
        """One epoch as a `tf.data` set, with the next on each pass. The data stays in Python."""

        def epoch() -> Iterator[Any]:
            return (_without_lists(self._batch(samples)) for samples in self._next_epoch())

        first = tf.nest.map_structure(np.asarray, _without_lists(self._batch(self._epoch[0])))
        if any(map(is_uneven, tf.nest.flatten(first))):
            expected = "samples of one length in a dataset (pad them in `map` first)"
            raise ValueError(invalid("x", expected, "samples of different lengths"))
        # Padding gives each batch its own length.
        padded = any(map(varies_in_length, tf.nest.flatten(self._arrays)))
        shapes = tf.nest.map_structure(lambda array: _tensor_shape(array, padded), first)
        types = tf.nest.map_structure(_tensor_type, first)
        dataset = with_length(tf.data.Dataset.from_generator(epoch, types, shapes), len(self))
        setattr(dataset, REPEATS_MARK, len(np.unique(self._epoch)) < self._epoch.size)
        return dataset

    def _each_sample_once(self) -> Iterator[Any]:
        """Batches of all samples in their given order, after `map`. The last may be short."""
        samples, size = np.arange(len(self._ids)), self._epoch.shape[1]
        return (self._batch(samples[start : start + size]) for start in samples[::size])

    def _require_one_numbering(self) -> None:
        """Raises if a model is being judged on other class numbers than it was trained on."""
        call = keras_call()
        running = call.fit or call.evaluate
        if running is None:
            return
        model, given = running.owner, running.variables
        held_out = data = given.get("x", given.get("generator"))
        if call.fit is not None:
            _TRAINED_ON[model], held_out = class_names_of(data), given.get("validation_data")
        name = first_renumbered(class_names_of(held_out), _TRAINED_ON.get(model))
        if name is not None and trains_on_class_ids(model, self._head):
            raise ValueError(
                f"The held-out batches number the class {name!r} otherwise than the training "
                "batches, and the loss reads class ids. Give both samplers the same "
                "`class_names`, such as the training batches' attribute of that name."
            )

    def _extreme_samples(self, index: int) -> np.ndarray:
        """A batch with the longest samples, or only the shortest, so that Keras fixes no length."""
        samples = self._epoch[index].copy()
        lengths = [x for x in map(sample_lengths, tf.nest.flatten(self._arrays)) if x is not None]
        if lengths and index == 0:
            longest = [column.argmax() for column in lengths][: len(samples)]
            samples[: len(longest)] = longest
        elif lengths:
            samples[:] = np.argmin(sum(lengths))
        return samples

    def _next_epoch(self) -> np.ndarray:
        if not self._reshuffle:
            return self._epoch
        return _draw_epoch(self._ids, *self._layout, self._random)

    def _batch(self, samples: np.ndarray) -> Any:
        batch = tf.nest.map_structure(lambda array: array[samples], self._arrays)
        for function in self._functions:
            batch = function(*batch)
            if not isinstance(batch, tuple) or len(batch) not in (2, 3):
                expected = "one that returns a tuple (x, y) or (x, y, weights)"
                raise TypeError(invalid("function", expected, f"a {type(batch).__name__} from it"))
        return batch


def class_names_of(data: Any) -> Optional[List[Any]]:
    return data.class_names if isinstance(data, BalancedBatches) else None


def first_renumbered(names: Optional[List[Any]], others: Optional[List[Any]]) -> Any:
    """The first of the class `names` that has another number, or none, among `others`."""
    pairs = itertools.zip_longest(names, others) if names and others else ()
    return next((a for a, b in pairs if a is not None and id_key(a) != id_key(b)), None)


def _without_lists(batch: Tuple[Any, ...]) -> Tuple[Any, ...]:
    """`tf.data` would stack a list of several inputs into one tensor."""
    return tuple(tuple(part) if isinstance(part, list) else part for part in batch)


def _tensor_type(array: np.ndarray) -> tf.DType:
    return tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)


def _tensor_shape(array: np.ndarray, padded: bool) -> tf.TensorShape:
    """Of padded batches, only the axis after the samples varies."""
    return tf.TensorShape(
        [None if padded and axis == 1 else n for axis, n in enumerate(array.shape)]
    )


def _draw_epoch(
    ids: np.ndarray, classes: int, per_class: int, random: np.random.RandomState
) -> np.ndarray:
    """Sample numbers [batches, classes * per_class], from class ids [N] that count from 0.

    A group is K samples of one class, and each batch gets P groups.
    """
    sizes = np.bincount(ids)
    wanted = _divide_up(sizes, per_class)
    batches = int(_divide_up(wanted.sum(), classes))  # Enough to hold every sample once.
    quotas = _quotas(wanted, batches, classes, random)

    order = random.permutation(len(sizes))
    owners = np.repeat(order, quotas[order])  # The class of each group.
    turns = np.arange(len(owners)) - np.repeat(_starts(quotas[order]), quotas[order])

    # Each class reads its shuffled samples in a circle, so none repeats before all have been used.
    by_class = _sorted_by_class(random.permutation(len(ids)), ids)
    places = (turns[:, None] * per_class + np.arange(per_class)) % sizes[owners, None]
    groups = by_class[_starts(sizes)[owners, None] + places]
    return groups[_deal(owners, batches, random)].reshape(batches, classes * per_class)


def _sorted_by_class(samples: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """A stable sort by 16 bits at a time, which NumPy does in linear time from 1.17."""
    for shift in range(0, int(ids.max()).bit_length(), 16):
        samples = samples[np.argsort((ids[samples] >> shift).astype(np.uint16), kind="mergesort")]
    return samples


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
