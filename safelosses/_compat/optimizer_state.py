"""Keeps Keras 2, from 2.11 on, from starting a stored optimizer afresh without a word."""

import functools
import importlib
import warnings
from typing import Any, Callable, List, Optional

import tensorflow as tf

from safelosses._compat.optimizer_kinds import LEGACY, NEW, build_legacy, inner_module, kind_of
from safelosses._compat.runtime import TF_RELEASE

# From an optimizer and the other kind, which a file holds, to what to tell the user.
Complaint = Callable[[Any, str], str]

_OTHER = {LEGACY: NEW, NEW: LEGACY}
_COUNTER = {LEGACY: "iter", NEW: "_iterations"}  # Its name in a checkpoint.
_SUFFIX = {LEGACY: "_legacy", NEW: ""}  # In a `.keras` file. Keras alone ignores the first.


def guard_state(keras: Any, complaint: Complaint) -> None:
    """An h5 model needs nothing, as it holds the state of either kind and says which."""
    _guard_checkpoints(keras, complaint)
    _warn_of_saved_models(keras)
    if TF_RELEASE >= (2, 12):  # The first with the `.keras` and `.weights.h5` formats.
        _save_legacy_state(keras)
        _load_legacy_state(keras, complaint)


def _around(owner: Any, name: str) -> Callable[[Any], None]:
    """Puts the decorated function in the place of one that it gets as its first argument."""
    original = getattr(owner, name)

    def replace(wrapper: Any) -> None:
        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return replace


def _guard_checkpoints(keras: Any, complaint: Complaint) -> None:
    """The kinds name their variables differently, and a checkpoint skips unknown names."""

    restoring = importlib.import_module("tensorflow.python.checkpoint.restore")

    @_around(restoring.CheckpointPosition, "bind_object")
    def bind_object(bind: Any, position: Any, trackable: Any) -> Any:
        kind = kind_of(keras, type(trackable))
        if kind is not None and _stored(position, _COUNTER[_OTHER[kind]]):
            trackable._maybe_initialize_trackable()
            # What `tf.saved_model.load` revives has every name of its checkpoint.
            if trackable._lookup_dependency(_COUNTER[_OTHER[kind]]) is None:
                raise ValueError(complaint(trackable, _OTHER[kind]))
        return bind(position, trackable)


def _stored(position: Any, name: str) -> Optional[Any]:
    """The value of a variable of the object at this position in a checkpoint."""
    checkpoint = position.checkpoint
    for child in position.object_proto.children:
        if child.local_name == name:
            for value in checkpoint.object_graph_proto.nodes[child.node_id].attributes:
                return tf.train.load_variable(checkpoint.save_path_string, value.checkpoint_key)
    return None


def _warn_of_saved_models(keras: Any) -> None:
    """Every Keras 2 drops this state, that of Addons' time too, so we keep its steps."""

    @_around(inner_module(keras, "saving.legacy.saved_model.load"), "load")
    def load(load_model: Any, *args: Any, **kwargs: Any) -> Any:
        model = load_model(*args, **kwargs)
        if getattr(model, "compiled_loss", None) is not None:
            _warn(
                model.optimizer,
                "Keras 2 takes no such state from a SavedModel. To resume, call "
                "`model.load_weights` on the same path",
            )
        return model


def _save_legacy_state(keras: Any) -> None:
    """Keras writes only the state of the new kind."""
    saving = inner_module(keras, "saving.saving_lib")

    @_around(saving, "_is_keras_trackable")
    def is_visited(by_keras: Any, thing: Any) -> bool:
        return by_keras(thing) or kind_of(keras, type(thing)) == LEGACY

    @_around(saving, "_save_state")
    def save(by_keras: Any, thing: Any, weights_store: Any, *args: Any, **kwargs: Any) -> None:
        if kind_of(keras, type(thing)) != LEGACY:
            by_keras(thing, weights_store, *args, **kwargs)
            return
        group = weights_store.make(kwargs["inner_path"] + _SUFFIX[LEGACY])
        for index, value in enumerate(thing.get_weights() or [0]):  # The first counts the steps.
            group[str(index)] = value


def _load_legacy_state(keras: Any, complaint: Complaint) -> None:
    """As with the new kind, only an optimizer that has its variables takes any from the file."""

    @_around(keras.Model, "compile_from_config")
    def compile_and_build(compile_from_config: Any, model: Any, config: Any) -> None:
        compile_from_config(model, config)
        if model.built and kind_of(keras, type(getattr(model, "optimizer", None))) == LEGACY:
            build_legacy(model.optimizer, model.trainable_variables)

    @_around(inner_module(keras, "saving.saving_lib"), "_load_state")
    def load(by_keras: Any, thing: Any, weights_store: Any, *args: Any, **kwargs: Any) -> None:
        kind = kind_of(keras, type(thing))
        if kind is not None:
            groups = {k: weights_store.get(kwargs["inner_path"] + _SUFFIX[k]) for k in _SUFFIX}
            own, other = groups[kind], groups[_OTHER[kind]]
            if len(other) and other["0"][()]:  # The first variable counts the steps.
                if len(thing.variables()) > (kind == NEW):  # The new kind starts with one.
                    raise ValueError(complaint(thing, _OTHER[kind]))
                _warn(thing, "it has no variables yet")
        if kind == LEGACY:
            _restore(thing, [own[str(index)][()] for index in range(len(own))])
        else:
            by_keras(thing, weights_store, *args, **kwargs)


def _restore(optimizer: Any, values: List[Any]) -> None:
    shapes = [tuple(variable.shape) for variable in optimizer.weights]
    if shapes == [value.shape for value in values]:
        optimizer.set_weights(values)
    elif not values or values[0]:  # One that was saved before its first step had no state.
        _warn(optimizer, f"its {len(shapes)} variables do not match the {len(values)} in the file")


def _warn(optimizer: Any, reason: str) -> None:
    name = type(optimizer).__name__
    warnings.warn(f"The state of the optimizer {name} was not loaded: {reason}.", stacklevel=2)
