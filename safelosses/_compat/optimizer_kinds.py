"""The two kinds of optimizer in Keras 2, and how to tell which one some code was written for.

Keras 2.11 gave the plain names, such as `optimizers.Adam`, to a new kind of optimizer, and moved
the earlier classes to `optimizers.legacy`.
"""

import functools
import importlib
from typing import Any, Callable, Dict, Optional

from safelosses._compat.hosts import is_keras_3
from safelosses._compat.runtime import TF_RELEASE

LEGACY, NEW = "legacy", "new"

# The keywords that only one kind takes.
KEYWORDS = {
    LEGACY: {"decay", "gradient_aggregator", "gradient_transformers"},
    NEW: {
        "ema_momentum",
        "ema_overwrite_frequency",
        "jit_compile",
        "mesh",
        "use_ema",
        "weight_decay",
    },
}
# The methods through which each kind updates a variable.
UPDATE_METHODS = {
    LEGACY: {
        "_create_slots",
        "_prepare_local",
        "_resource_apply_dense",
        "_resource_apply_sparse",
        "_resource_apply_sparse_duplicate_indices",
    },
    NEW: {"_update_step", "update_step"},
}
# More that only one kind calls. A program may use such a name for a helper of its own, though.
OTHER_METHODS = {
    LEGACY: {
        "_aggregate_gradients",
        "_compute_gradients",
        "_create_all_weights",
        "_decayed_lr",
        "_distributed_apply",
        "_get_gradients",
        "_prepare",
        "_transform_gradients",
        "_transform_loss",
        "_transform_unaggregated_gradients",
    },
    NEW: {
        "_apply_weight_decay",
        "_build_learning_rate",
        "_clip_gradients",
        "_internal_apply_gradients",
        "_use_weight_decay",
        "add_variable",
        "add_variable_from_reference",
        "aggregate_gradients",
        "build",
        "compute_gradients",
        "finalize_variable_values",
    },
}


def modules_by_kind(keras: Any) -> Optional[Dict[str, Any]]:
    """The modules whose names always mean one kind, or None if this Keras has only one."""
    if TF_RELEASE < (2, 11) or is_keras_3(keras):
        return None
    return {LEGACY: keras.optimizers.legacy, NEW: keras.optimizers.experimental}


def kind_of(keras: Any, cls: type) -> Optional[str]:
    """None if it is no optimizer."""
    modules = modules_by_kind(keras) or {}
    return next((kind for kind in modules if modules[kind].Optimizer in cls.__mro__), None)


def inner_module(keras: Any, path: str) -> Any:
    """A private module of Keras 2, whose own code looks its functions up there."""
    return importlib.import_module(keras.Model.__module__.replace("engine.training", path))


def read_strings_as(keras: Any, chosen_kind: Callable[[], str]) -> None:
    """Decides what `compile("adam")` builds. A config with any settings states its own kind."""
    module = inner_module(keras, "optimizers")
    deserialize, twins = module.deserialize, [name.lower() for name in dir(keras.optimizers.legacy)]

    @functools.wraps(deserialize)
    def deserialize_as_chosen(config: Dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        if chosen_kind() == LEGACY and config["class_name"].lower() in twins:
            kwargs["use_legacy_optimizer"] = True
        return deserialize(config, *args, **kwargs)

    module.deserialize = deserialize_as_chosen


def build_legacy(optimizer: Any, var_list: Any) -> None:
    """Makes the state of a legacy optimizer ahead of its first step."""
    optimizer._create_all_weights(list(var_list))
