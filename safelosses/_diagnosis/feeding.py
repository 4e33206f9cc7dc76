"""What `fit` would feed to the model and to each loss, and what each loss expects to get."""

import inspect
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

import numpy as np
import tensorflow as tf

from safelosses._compat import fitting
from safelosses._compat.loss import HostLoss
from safelosses._core.arguments import invalid
from safelosses._core.compiled import declared_by
from safelosses._diagnosis.models import declared_inputs, is_from_keras, layers_of, package_of

_LARGEST_BATCH = 256  # Arrays with more samples are a data set.
_FIT_BATCH_SIZE = 32
_FORMS = "(x, y), (x, y, weights), or a generator, Keras sequence or `tf.data` set of those"

_SETTINGS = (
    "from_logits softmax_loss_function ignore_class use_labels document_ids margin distance_metric"
)

# Our losses declare what they expect. Those of Keras and Addons can be known only by name.
_BY_NAME = {
    "triplethardloss": "embeddings",
    "tripletsemihardloss": "embeddings",
    "liftedstructloss": "embeddings",
    "npairsloss": "similarities",
    "npairsmultilabelloss": "similarities",
    "contrastiveloss": "distances",
    "sequenceloss": "logits",
    "sparsemaxloss": "logits",
    "binarycrossentropy": "probabilities",
    "categoricalcrossentropy": "probabilities",
    "sparsecategoricalcrossentropy": "probabilities",
    "kldivergence": "probabilities",
    "kullbackleiblerdivergence": "probabilities",
    "weightedkappaloss": "probabilities",
}


class Batch(NamedTuple):
    """Each of its three parts is None, an array, or a list or dict of arrays."""

    x: Any
    y: Any
    weights: Any
    came_as_a_list: bool
    came_with_empty_weights: bool


def read_batch(keras: Any, model: Any, data: Any, wants_targets: bool, any_parts: bool) -> Batch:
    """The batch as it was meant, even where `fit` would misread it.

    `any_parts` is for a model's own step, which may unpack a tuple of any length.
    """
    in_memory = isinstance(data, (tuple, list, dict)) or hasattr(data, "shape")
    given = data if in_memory else _first_of(keras, data)
    is_a_list = wants_targets and _is_a_batch_in_a_list(model, given)
    parts = tuple(given) if is_a_list or isinstance(given, tuple) else (given,)
    parts = (parts,) if any_parts and len(parts) > 3 else parts
    if not 1 <= len(parts) <= 3:
        raise ValueError(invalid("data", _FORMS, f"a batch of {len(parts)} parts"))

    arrays = [*map(_as_arrays, parts), None, None][:3]
    x, y, weights = (None if _is_empty(part) else part for part in arrays)
    if x is None:
        raise ValueError(invalid("data", _FORMS, "a batch with no inputs"))
    if in_memory:
        x, y, weights = _one_batch_of([x, y, weights], _fixed_batch_size(keras, model))
    has_empty_weights = weights is None and arrays[2] is not None
    x, y, weights = _preprocessed(keras, model, [x, y, weights])
    return Batch(x, y, weights, is_a_list, has_empty_weights)


def _first_of(keras: Any, data: Any) -> Any:
    if isinstance(data, tf.compat.v2.data.Dataset) and not tf.executing_eagerly():
        return _first_in_session(keras, data)
    if hasattr(data, "on_epoch_end"):
        return data[0]
    if not isinstance(data, (Iterator, tf.compat.v2.data.Dataset)):
        raise TypeError(invalid("data", _FORMS, type(data).__name__))
    for batch in data:
        return batch
    raise ValueError(invalid("data", _FORMS, "one that is empty or used up"))


def _first_in_session(keras: Any, dataset: tf.data.Dataset) -> Any:
    """The first element of a dataset, in TF 1 or with eager off."""
    iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    element = iterator.get_next()
    with tf.control_dependencies([iterator.initializer]):
        ready = tf.constant(True)
    keras.backend.batch_get_value([ready])  # Not every host shows its session.
    values = keras.backend.batch_get_value(tf.nest.flatten(element))
    return tf.nest.pack_sequence_as(element, values)


def _is_a_batch_in_a_list(model: Any, given: Any) -> bool:
    """Whether it is [x, y], and not the several inputs of a batch with no targets."""
    if not isinstance(given, list) or len(given) not in (2, 3) or isinstance(given[0], str):
        return False
    return len(tf.nest.flatten(given)) != len(declared_inputs(model))


def _preprocessed(keras: Any, model: Any, parts: List[Any]) -> List[Any]:
    """In `fit`, a KerasHub task tokenizes texts or scales images, and may add the targets."""
    if not hasattr(model, "preprocess_samples") or getattr(model, "preprocessor", None) is None:
        return parts
    if isinstance(parts[0], dict) and all(x.name in parts[0] for x in declared_inputs(model)):
        return parts  # That has been done.
    tensors = tf.nest.map_structure(
        lambda x: tf.constant(x) if isinstance(x, np.ndarray) else x, parts
    )
    batch = model.preprocess_samples(*tensors)
    return list(map(_as_arrays, keras.utils.unpack_x_y_sample_weight(batch)))


def _as_arrays(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _as_arrays(value) for key, value in part.items()}
    if isinstance(part, (list, tuple)):
        several = any(map(_is_a_part, part))
        return [_as_arrays(item) for item in part] if several else np.asarray(part)
    if part is None or isinstance(part, (tf.RaggedTensor, tf.SparseTensor)):
        return part
    return np.asarray(part)


def _is_a_part(item: Any) -> bool:
    """Whether it is one of several inputs or targets, and no row of an array written as a list."""
    if isinstance(item, (list, tuple)):
        return any(map(_is_a_part, item))
    return item is None or isinstance(item, dict) or getattr(item, "shape", ()) != ()


def _is_empty(part: Any) -> bool:
    return all(item is None or getattr(item, "size", 1) == 0 for item in tf.nest.flatten(part))


def _fixed_batch_size(keras: Any, model: Any) -> Optional[int]:
    """The one number of samples that the model accepts, if it has one."""
    inputs = declared_inputs(model)
    stateful = any(layer.stateful for layer in layers_of(model) if hasattr(layer, "cell"))
    in_a_graph = fitting.runs_in_a_graph(keras)
    # From TF 2.3, a sequential model with no `Input` declares whatever size it saw first.
    by_chance = isinstance(model, keras.Sequential) and not (stateful or in_a_graph)
    return None if by_chance or not inputs else tf.TensorShape(inputs[0].shape).as_list()[0]


def _one_batch_of(parts: List[Any], size: Optional[int]) -> List[Any]:
    """A few samples as they are, and of a whole data set as many as `fit` would take."""
    arrays = [item for item in tf.nest.flatten(parts) if item is not None]
    lengths = sorted({int(array.shape[0]) if len(array.shape) else 0 for array in arrays})
    if len(lengths) > 1:
        raise ValueError(invalid("data", "arrays of one length", f"lengths {lengths}"))
    count = lengths[0]
    size = size or (count if count <= _LARGEST_BATCH else _FIT_BATCH_SIZE)
    if size >= count or not all(isinstance(array, np.ndarray) for array in arrays):
        return parts
    order = np.random.RandomState(0).permutation(count)
    # `fit` would meet a sample with NaN sooner or later, so those come first.
    floats = [array.reshape(count, -1) for array in arrays if array.dtype.kind == "f"]
    finite = np.all([np.ones(count), *(np.isfinite(array).all(1) for array in floats)], 0)
    chosen = order[np.argsort(finite[order], kind="mergesort")][:size]
    return tf.nest.map_structure(lambda item: None if item is None else item[chosen], parts)


def settings_of(loss: Any) -> Dict[str, Any]:
    """What the loss declares, and those of its settings that change how it reads its arguments."""
    if hasattr(loss, "get_config"):
        # Unlike `get_config`, this cannot fail. The wrapper of Keras and Addons has `_fn_kwargs`.
        own = {key: getattr(loss, key) for key in _SETTINGS.split() if hasattr(loss, key)}
        return {**declared_by(loss), **getattr(loss, "_fn_kwargs", {}), **own}
    try:
        defaults = {key: each.default for key, each in inspect.signature(loss).parameters.items()}
    except (TypeError, ValueError):
        defaults = {}
    return {**declared_by(loss), **defaults}


def expected_by(loss: Any) -> Optional[str]:
    """What the loss takes the output for, such as "logits". None if that is not known."""
    settings = settings_of(loss)
    if isinstance(settings.get("from_logits"), (bool, int)):
        return "logits" if settings["from_logits"] else "probabilities"
    known = [settings.get("expects"), *map(_BY_NAME.get, names_of(loss))]
    return next(filter(None, known), "values" if is_from_a_library(loss) else None)


def is_safe_loss(loss: Any) -> bool:
    return bool(declared_by(loss))


def is_from_a_library(loss: Any) -> bool:
    loss = _without_partial(loss)
    return is_safe_loss(loss) or is_from_keras(loss) or package_of(loss) == "tensorflow_addons"


def needs_targets(keras: Any, loss: Any) -> bool:
    """Whether `fit` cannot do without them, for anything that `compile` takes as its loss."""
    return not all(
        fitting.calls_without_targets(keras, each)
        and expected_by(each) == "tuples"
        and not any(map(settings_of(each).get, ("use_labels", "document_ids")))
        for each in losses_in(loss)
    )


def losses_in(loss: Any) -> List[Any]:
    return [each for each in tf.nest.flatten(loss) if each is not None]


def name_of(loss: Any) -> str:
    loss = _without_partial(loss)
    return getattr(loss, "__name__", type(loss).__name__)


def names_of(loss: Any) -> List[str]:
    """Its name and its bases' names, spelled so that a class and its function share one."""
    names = [name_of(loss), *(cls.__name__ for cls in type(loss).__mro__)]
    return [name.lower().replace("_", "") for name in names]


def _without_partial(loss: Any) -> Any:
    return getattr(loss, "func", loss)


class Objective(NamedTuple):
    """One output of the model, with its loss, its targets and its weights."""

    keras: Any
    place: int  # Among the model's outputs.
    output_name: str
    loss: Any
    targets: np.ndarray
    weights: Optional[np.ndarray]

    def __str__(self) -> str:
        return f"`{name_of(self.loss)}` on the output '{self.output_name}'"

    def value_at(self, output: tf.Tensor, swapped: bool = False) -> tf.Tensor:
        """The loss as a float32 scalar. Its scale may differ from what `fit` logs."""
        return tf.reduce_mean(tf.cast(self.call(output, swapped), tf.float32))

    def call(self, output: tf.Tensor, swapped: bool = False) -> Any:
        """What the loss returns, if it is called as this host would call it."""
        pair, weights = [self._y_true(output), output], self._sample_weight(output)
        options = {} if weights is None else {"sample_weight": weights}
        return self.loss(*(pair[::-1] if swapped else pair), **options)

    def counted(self, array: np.ndarray) -> np.ndarray:
        """The samples of `array` whose weight is not 0, each as one row."""
        rows = array.reshape(len(array), -1)
        if self.weights is None or self.weights.size != len(rows):
            return rows
        return rows[self.weights.ravel() != 0]

    def _y_true(self, output: tf.Tensor) -> tf.Tensor:
        """The targets, in the shape and type that this host would give them."""
        targets, shape = self.targets, output.shape.as_list()
        if isinstance(self.loss, HostLoss):  # Our classes take any shape and type.
            return tf.constant(targets)
        if targets.ndim == len(shape) + 1 and targets.shape[-1] == 1:
            targets = targets[..., 0]
        lacks_an_axis = targets.ndim == len(shape) - 1 and shape[-1] == 1
        lacks_an_axis |= fitting.expands_flat_targets(self.keras) and targets.ndim == 1 < len(shape)
        tensor = tf.constant(targets[..., None] if lacks_an_axis else targets)
        casts = tensor.dtype != tf.string and fitting.casts_integer_targets(self.keras)
        if tensor.dtype.is_floating or casts:
            return tf.cast(tensor, output.dtype if output.dtype.is_floating else tf.float32)
        return tensor

    def _sample_weight(self, output: tf.Tensor) -> Optional[tf.Tensor]:
        """None if the loss would get none, as a function never does."""
        if not hasattr(self.loss, "reduction"):
            return None
        tensor = None if self.weights is None else tf.constant(self.weights.astype(np.float32))
        mask = fitting.mask_of(self.keras, output)
        if mask is None or not fitting.folds_masks_into_weights(self.keras):
            return tensor
        mask = tf.cast(mask, tf.float32)
        return mask if tensor is None else tf.transpose(tf.transpose(mask) * tf.transpose(tensor))


def read_objectives(
    keras: Any, model: Any, outputs: Any, loss: Any, batch: Batch
) -> List[Objective]:
    if not losses_in(loss):
        return []
    names = _output_names(model, outputs)
    losses = _by_output("loss", loss, names)
    wanted = [name for name, each in zip(names, losses) if each is not None]
    y = np.zeros(0) if batch.y is None else batch.y  # Only if no loss needs targets.
    targets = _by_output("y", y, names, wanted)
    weights = _by_output("weights", batch.weights, names, wanted)
    objectives = []
    for place, name in enumerate(names):
        if name not in wanted:
            continue
        if targets[place] is None:
            raise ValueError(invalid("y", f"targets for each of {wanted}", f"none for '{name}'"))
        function = _callable(keras, losses[place])
        objectives.append(Objective(keras, place, name, function, targets[place], weights[place]))
    return objectives


def _output_names(model: Any, outputs: Any) -> List[str]:
    count = len(tf.nest.flatten(outputs))
    if isinstance(outputs, dict) and len(outputs) == count:
        return sorted(outputs)
    names = list(getattr(model, "output_names", None) or ())
    return names if len(names) == count else [f"output_{place + 1}" for place in range(count)]


def _by_output(
    argument: str, given: Any, names: List[str], wanted: Optional[List[str]] = None
) -> List[Any]:
    """One item for each output. A list may leave out the outputs that are not `wanted`."""
    expected = f"one item, or one for each of the outputs {names}"
    if isinstance(given, dict):
        if wanted is None and not set(given) <= set(names):
            raise ValueError(invalid(argument, expected, f"the keys {sorted(given)}"))
        return [given.get(name) for name in names]
    if not isinstance(given, (list, tuple)):
        return [given] * len(names)
    items = tf.nest.flatten(given)
    if len(items) == len(names):
        return items
    if wanted is None or len(items) != len(wanted):
        raise ValueError(invalid(argument, expected, f"{len(items)} items"))
    return _by_output(argument, dict(zip(wanted, items)), names, wanted)


def _callable(keras: Any, loss: Any) -> Any:
    if isinstance(loss, str) or inspect.isclass(loss):
        loss = keras.losses.get(loss)
    if not callable(loss) or inspect.isclass(loss):
        raise TypeError(invalid("loss", "a name, a function or an instance of a loss", repr(loss)))
    return loss
