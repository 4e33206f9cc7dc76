"""What the patch of Addons must know about each TensorFlow and Keras."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.hosts import HOSTS, is_keras_3
from safelosses._compat.runtime import TF_RELEASE, release

# Before this, `tf.keras` is always Keras 2.
NEEDS_TF_KERAS = TF_RELEASE >= (2, 16)

# From 2.13, each Keras keeps its code below this, and has only the public names above it.
KERAS_SOURCE = "keras.src"
# The folder of each Keras from which `import tensorflow.keras` reads.
KERAS_API = "api"
# The package of Keras 2 that Addons imports, and that Keras 3 lacks.
KERAS_ENGINE = f"{KERAS_SOURCE}.engine"
# The constructor and the pickles of Keras 3's `Loss` import this by name.
NEEDED_BY_KERAS_3_LOSS = f"{KERAS_SOURCE}.dtype_policies"

# The modules that Keras 2.9 to 2.11 moved, and where their contents are now.
MOVED_MODULES = {
    "keras.layers.advanced_activations": "keras.layers",
    "keras.layers.embeddings": "keras.layers",
    "keras.layers.merge": "keras.layers",
    "keras.layers.noise": "keras.layers",
    "keras.layers.recurrent": "keras.layers",
    "keras.layers.wrappers": "keras.layers",
    "keras.optimizer_v2": "keras.optimizers.legacy",
    "keras.optimizers.optimizer_v2": "keras.optimizers.legacy",
}
# The modules that they emptied in part, and where the rest is now.
THINNED_MODULES = {
    "keras.layers.normalization": "keras.layers",
    "keras.utils.generic_utils": "keras.utils",
}

# The Addons whose ops were compiled for each TensorFlow. There was none for TensorFlow 1.
_ADDONS_FOR: Dict[Tuple[int, ...], str] = {
    (2, 0): "0.6.0",
    (2, 1): "0.9.1",
    (2, 2): "0.10.0",
    (2, 3): "0.11.2",
    (2, 4): "0.12.1",
    (2, 5): "0.13.0",
    (2, 6): "0.14.0",
    (2, 7): "0.15.0",
    (2, 8): "0.16.1",
    (2, 9): "0.17.1",
    (2, 10): "0.18.0",
    (2, 11): "0.19.0",
    (2, 12): "0.20.0",
    (2, 13): "0.21.0",
    (2, 14): "0.22.0",
    (2, 15): "0.23.0",
}


def suitable_addons() -> Optional[str]:
    return _ADDONS_FOR.get(min(TF_RELEASE, max(_ADDONS_FOR)))


def missing_tf_keras() -> Optional[str]:
    """The versions to install, as pip spells them, unless this TensorFlow has its Keras 2."""
    if not NEEDS_TF_KERAS:
        return None
    if "tf_keras" in HOSTS and release(HOSTS["tf_keras"].__version__) == TF_RELEASE:
        return None
    return "=={}.{}.*".format(*TF_RELEASE)


def suits_typeguard(version: Optional[str]) -> bool:
    """Addons' annotations fail the checks of typeguard 3. Where we import it, it gets none."""
    return version is not None and (NEEDS_TF_KERAS or (2, 7) <= release(version) < (3, 0))


def is_typeguard_2(typeguard: Any) -> bool:
    """The module has no version, but typeguard 3 added this class."""
    return not hasattr(typeguard, "TypeCheckError")


def suitable_tensorboard() -> str:
    """Its versions, as pip spells them. TensorFlow required it up to 2.20."""
    return f"<{TF_RELEASE[0]}.{TF_RELEASE[1] + 1}"


def optimizers_to_extend(keras: Any) -> Tuple[Optional[int], Any]:
    """The major version of Keras and the module of its `Adam` and `SGD`, or None before TF 2.13."""
    if is_keras_3(keras):
        return 3, keras.optimizers
    # Addons extended the legacy kind, so only that loads the state in its files.
    return (2, keras.optimizers.legacy) if TF_RELEASE >= (2, 13) else (None, None)


def accuracy_ignores_masks(keras: Any) -> bool:
    """Whether `keras.metrics.Accuracy` may, as it does in the early releases of Keras 3."""
    return is_keras_3(keras)


def scaled_loss(keras: Any, optimizer: Any, loss: tf.Tensor) -> tf.Tensor:
    """The loss to differentiate. In half precision, Keras 3 divides the gradients by its scale."""
    return optimizer.scale_loss(loss) if is_keras_3(keras) else loss


def as_one_update(keras: Any, updates: List[Any]) -> Optional[tf.Tensor]:
    """What `update_state` returns: before Keras 3, a session may run that and nothing else."""
    return None if is_keras_3(keras) else tf.stack(updates)


def zero_variables(keras: Any, variables: List[Any]) -> None:
    """Keras 2 resets a metric by assigning scalars, whatever the shape, and maybe in a session."""
    if is_keras_3(keras):
        for variable in variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))
    else:
        keras.backend.batch_set_value([(v, np.zeros(v.shape.as_list())) for v in variables])
