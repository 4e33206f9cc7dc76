"""Scores retrieval on held-out data after each epoch."""

import collections
import math
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.callback import HostCallback, require_monitors_maximise
from safelosses._compat.sequence import SEQUENCES, batches_of, is_shuffled, steps_of
from safelosses._core.arguments import count, invalid
from safelosses._core.arrays import as_array, id_key
from safelosses._losses.centres import CosineHead
from safelosses._pairs.spaces import read_metric_name
from safelosses._retrieval.distance import distance_for_embedders
from safelosses._retrieval.evaluation import evaluate_retrieval, read_ks, score_names
from safelosses._retrieval.samples import GALLERY_NAMES, QUERY_NAMES, are_judgements, check_labels
from safelosses._sampling.batches import (
    REPEATS_MARK,
    BalancedBatches,
    class_names_of,
    first_renumbered,
)

# What the versions of Keras raise for inputs that do not fit a model.
_MISFITS = (AssertionError, LookupError, TypeError, ValueError, tf.errors.InvalidArgumentError)


class RetrievalCallback(HostCallback):
    """Embeds held-out data after each epoch, and logs `evaluate_retrieval`'s scores of it.

    List it before the callbacks that monitor or write those, and give the monitors `mode="max"`:
    otherwise `fit` raises. If the embeddings are not finite, the scores are NaN.

    Args:
        queries: inputs for `predict`, or a dataset or Keras sequence of batches `(x, y)`. Of
            `balanced_batches`, each sample is read once, in its given order.
        query_labels: their labels, or a `set` of relevant gallery ids for each, as in
            `evaluate_retrieval`. Batches `(x, y)` need none, and may then be shuffled. Inputs alone
            may be shuffled once, if the labels are in that new order.
        gallery: the inputs to search. Without it, each query searches all the others.
        gallery_labels: their labels.
        ks: the values of k for recall, nDCG and MAP.
        distance_metric: "L2", "cosine" or "dot". None is that of the model's loss, or "L2".
        query_groups: ids [Q], such as of cameras, as in `evaluate_retrieval`.
        gallery_groups: those of the gallery.
        embedder: the model that gives embeddings [N, D], if the one being trained gives
            something else, as it does with a `CosineHead` or with two towers.
        gallery_embedder: the model that embeds the gallery, for towers with their own weights.
            By default, the one that embeds the queries.
        batch_size: for `predict`.
        prefix: goes before each name, as in "retrieval_map_at_r".

    Examples:
        >>> y = np.arange(8) % 2
        >>> x = np.eye(2)[y]
        >>> model = tf.keras.Sequential([tf.keras.layers.Dense(4)])
        >>> model.compile("adam", safelosses.TripletHardLoss())
        >>> callback = safelosses.RetrievalCallback(x[4:], y[4:])
        >>> model.fit(x[:4], y[:4], callbacks=[callback], verbose=0).history["retrieval_map"]
        [1.0]
    """

    def __init__(
        self,
        queries: Any,
        query_labels: Any = None,
        gallery: Any = None,
        gallery_labels: Any = None,
        *,
        ks: Sequence[int] = (1, 5, 10),
        distance_metric: Optional[str] = None,
        query_groups: Any = None,
        gallery_groups: Any = None,
        embedder: Any = None,
        gallery_embedder: Any = None,
        batch_size: Optional[int] = None,
        prefix: str = "retrieval_",
    ) -> None:
        super().__init__()
        for name, model in [("embedder", embedder), ("gallery_embedder", gallery_embedder)]:
            if model is not None and not hasattr(model, "predict"):
                raise TypeError(invalid(name, "a Keras model or None", repr(model)))
        if gallery_embedder is not None and gallery is None:
            raise ValueError(invalid("gallery", "given with `gallery_embedder`", None))
        if not isinstance(prefix, str):
            raise TypeError(invalid("prefix", "a string", repr(prefix)))
        self._queries = HeldOut(queries, query_labels, query_groups, (*QUERY_NAMES, "embedder"))
        names = (*GALLERY_NAMES, "gallery_embedder")
        self._gallery = HeldOut(gallery, gallery_labels, gallery_groups, names)
        if not (self._queries.in_batches or self._gallery.in_batches):
            searched = None if gallery is None else (gallery_labels, gallery_groups)
            check_labels((query_labels, query_groups), searched)
        self._require_sound_batches()
        if distance_metric is not None:
            read_metric_name("distance_metric", distance_metric, dot=True)
        self._embedder, self._gallery_embedder, self._prefix = embedder, gallery_embedder, prefix
        self._ks, self._metric = read_ks(ks), distance_metric
        self._ranks_by: Optional[str] = None  # Found once for each `fit`.
        self._batch_size = None if batch_size is None else count("batch_size", batch_size, low=1)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._embedder is None and any(
            isinstance(x, CosineHead) for x in self.model.layers[-1:]
        ):
            expected = "the model up to its `CosineHead`, whose cosines are no embeddings"
            raise ValueError(invalid("embedder", expected, None))
        # These errors should not wait for the end of an epoch.
        self._ranks_by = self._distance_metric()
        if any(map(_looks_unlike_an_embedder, self._embedders())):
            self._embedded()  # Only a trial tells, as a model may have its own `predict_step`.
        require_monitors_maximise([self._prefix + name for name in score_names(self._ks)], self)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        queries, gallery = self._embedded()
        scores: Dict[str, float] = dict.fromkeys(score_names(self._ks), math.nan)
        if all(x is None or np.isfinite(x).all() for x in (queries.inputs, gallery.inputs)):
            scores = evaluate_retrieval(
                queries.inputs,
                queries.labels,
                gallery.inputs,
                gallery.labels,
                ks=self._ks,
                distance_metric=self._ranks_by or self._distance_metric(),
                query_groups=queries.groups,
                gallery_groups=gallery.groups,
                verbose=False,
            )
        if logs is not None:
            logs.update({self._prefix + name: score for name, score in scores.items()})

    def _require_sound_batches(self) -> None:
        """Raises where the sampler's repeats or class numbers would pass for matches."""
        queries, gallery = self._queries, self._gallery
        for each in (queries, gallery):
            is_dataset = isinstance(each.inputs, tf.compat.v2.data.Dataset)
            if is_dataset and any(getattr(x, REPEATS_MARK, False) for x in steps_of(each.inputs)):
                expected = (
                    "the result of `balanced_batches` or of its `map`, to read each sample once"
                )
                found = "its `as_dataset()`, which repeats samples"
                raise ValueError(invalid(each.names[0], expected, found))
        name = first_renumbered(class_names_of(queries.inputs), class_names_of(gallery.inputs))
        if name is not None and queries.labels is None and gallery.labels is None:
            expected = "batches with the same `class_names` as `gallery`"
            raise ValueError(invalid("queries", expected, f"another number for {name!r}"))

    def _embedders(self) -> Tuple[Any, Any]:
        """The models for the queries and for the gallery."""
        model = self.model if self._embedder is None else self._embedder
        return model, model if self._gallery_embedder is None else self._gallery_embedder

    def _embedded(self) -> Tuple["HeldOut", "HeldOut"]:
        """The queries and the gallery, with embeddings in place of their inputs."""
        model, gallery_model = self._embedders()
        queries, gallery = self._queries.embedded(model, self._batch_size), self._gallery
        if gallery.inputs is None:
            return queries, gallery
        is_one_set = gallery.inputs is self._queries.inputs and gallery_model is model
        if is_one_set and gallery.in_batches and not are_judgements(queries.labels):
            # A second pass may come in another order, and would not be seen as the same set.
            return queries, gallery._replace(inputs=None, labels=None, groups=None)
        gallery = gallery.embedded(gallery_model, self._batch_size)
        width = queries.inputs.shape[1]
        if gallery.inputs.shape[1] != width:
            expected = f"a model that gives embeddings [N, {width}], as the queries have"
            raise ValueError(invalid("gallery_embedder", expected, gallery.inputs.shape))
        return queries, gallery

    def _distance_metric(self) -> str:
        metric = self._metric or distance_for_embedders(self.model, self._embedders())
        if callable(metric):
            expected = '"L2", "cosine" or "dot", as the model\'s loss measures by a function'
            raise ValueError(invalid("distance_metric", expected, None))
        return metric


class HeldOut(NamedTuple):
    """The inputs of the queries or of the gallery, and what the user said of their samples."""

    inputs: Any
    labels: Any
    groups: Any
    names: Tuple[str, ...]  # Of the arguments that give those three, and the embedder.

    @property
    def in_batches(self) -> bool:
        """Whether the inputs come as batches, which may bring their own labels."""
        return isinstance(self.inputs, (tf.compat.v2.data.Dataset, *SEQUENCES))

    def embedded(self, model: Any, batch_size: Optional[int]) -> "HeldOut":
        """This set with embeddings [N, D] as its inputs, and the labels in their order."""
        if not self.in_batches:
            embeddings = self._predict(model.predict, self.inputs, batch_size=batch_size, verbose=0)
            return self._replace(inputs=embeddings)
        parts, labels = [], []
        for batch in self._batches():  # One pass, as the next may come in another order.
            x, y = (*batch, None)[:2] if isinstance(batch, tuple) else (batch, None)
            parts.append(self._predict(model.predict_on_batch, x))
            labels.append(y)
        labelled = not any(y is None or isinstance(y, (dict, tuple)) for y in labels)
        own = np.concatenate(labels) if labelled else None
        return self._replace(inputs=np.concatenate(parts), labels=self._labels_of_samples(own))

    def _predict(self, predict: Callable[..., Any], inputs: Any, **options: Any) -> np.ndarray:
        expected = f"a model from `{self.names[0]}` alone to embeddings [N, D], such as one tower"
        try:
            embeddings = predict(inputs, **options)
        except _MISFITS as error:
            found = f"one that fails on them with {type(error).__name__}: {error}".rstrip(".")
            raise ValueError(invalid(self.names[3], expected, found)) from error
        if not hasattr(embeddings, "shape"):
            raise ValueError(invalid(self.names[3], expected, "one with several outputs"))
        if len(embeddings.shape) != 2:
            found = f"one that gives shape {list(embeddings.shape)}"
            raise ValueError(invalid(self.names[3], expected, found))
        return np.asarray(embeddings)

    def _batches(self) -> Iterator[Any]:
        if isinstance(self.inputs, BalancedBatches):
            return self.inputs._each_sample_once()
        if isinstance(self.inputs, SEQUENCES):
            return (self.inputs[index] for index in range(len(self.inputs)))
        return batches_of(self.inputs)

    def _labels_of_samples(self, own: Optional[np.ndarray]) -> Any:
        """The batches' `own` labels, unless the user gave others that can be kept in order."""
        if are_judgements(self.labels):
            if is_shuffled(self.inputs):
                expected = f"in the order of `{self.names[1]}`"
                raise ValueError(invalid(self.names[0], expected, "shuffled batches"))
            return self.labels
        given = None if self.labels is None else _label_keys(as_array(self.labels, self.names[1]))
        theirs = None if own is None else _label_keys(own)
        same_labels = collections.Counter(given or ()) == collections.Counter(theirs or ())
        # Batches that bring labels show no order for the groups, unless the user's labels agree.
        unvouched = own is not None and self.groups is not None and given != theirs
        reordered = is_shuffled(self.inputs, unvouched) or (same_labels and given != theirs)
        takes_own = own is not None and (given is None or same_labels)
        if reordered and (self.groups is not None or not takes_own):
            name = self.names[2] if takes_own else self.names[1]
            expected = f"in the order of `{name}`, or else batches (x, y) that need no `{name}`"
            raise ValueError(invalid(self.names[0], expected, "shuffled batches"))
        return own if takes_own else self.labels


def _label_keys(labels: np.ndarray) -> list:
    """For each sample, what equal labels share."""
    return [tuple(map(id_key, label)) for label in labels.reshape(len(labels), -1).tolist()]


def _looks_unlike_an_embedder(model: Any) -> bool:
    """Whether it is known to have several inputs or outputs, or an output that is not [N, D]."""
    inputs, outputs = (getattr(model, name, None) or [] for name in ("inputs", "outputs"))
    ranks = [tf.TensorShape(output.shape).ndims for output in outputs]
    return len(inputs) > 1 or ranks not in ([], [2])
