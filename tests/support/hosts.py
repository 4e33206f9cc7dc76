"""The real Keras packages of this process, behind one small interface, and their limits."""

import contextlib
import functools
import importlib
import importlib.util
import re

import pytest
import tensorflow as tf

TF = tuple(int(part) for part in tf.__version__.split(".")[:2])
CPUS = ["/cpu:0", "/cpu:1"]

# The first release of TensorFlow with each feature. `Host.features` has those of each Keras.
SINCE = {
    "eager execution by default": (2, 0),
    "enable_check_numerics": (2, 1),
    "XLA": (2, 3),
    "gathering across replicas": (2, 4),
    "jit_compile": (2, 5),
    "NumPy behaviour": (2, 5),
    "freeing a graph": (2, 15),
    "ignore_class in Keras' own losses": (2, 15),
    "second derivatives and forward mode": (2, 15),
}


def needs(feature):
    """Marks a test that this TensorFlow may be too old for."""
    return pytest.mark.skipif(SINCE[feature] > TF, reason=f"this TensorFlow lacks {feature}")


def split_the_cpu():
    config = tf.config.experimental
    cpu = config.list_physical_devices("CPU")[0]
    config.set_virtual_device_configuration(cpu, [config.VirtualDeviceConfiguration()] * 2)


@functools.lru_cache(maxsize=None)
def available():
    """Found without the help of safelosses, so that a host that it misses is still tested."""
    found = [Host("tf.keras", tf.keras)] if TF < (2, 16) else []
    # From TF 2.4 to 2.15, an installed `keras` is a dependency of tf.keras, not a second host.
    # TF 2.16 has tf_keras for the sake of Addons; as a host, it is tested on the newest release.
    names = () if (2, 4) <= TF < (2, 16) else ("keras",) if TF == (2, 16) else ("keras", "tf_keras")
    for name in names:
        if importlib.util.find_spec(name):
            found.append(Host(name, importlib.import_module(name)))
    # Keras 3 cannot fit with eager disabled, whatever the loss.
    return [host for host in found if tf.executing_eagerly() or not host.keras_3]


class Host:
    def __init__(self, name, keras):
        self.keras = keras
        self.keras_3 = name == "keras" and TF >= (2, 16)
        self.standalone = name == "keras" and TF < (2, 16)
        self.graph = not tf.executing_eagerly()
        self.old_loop = self.standalone or self.graph or TF < (2, 2)
        self.version = "" if name == "tf.keras" else keras.__version__
        self.name = name + ("-graph" if self.graph and TF >= (2, 0) else "")
        self.title = f"{self.name.replace('-graph', ' (eager off)')} {self.version}".strip()

    def __str__(self):
        return self.name

    def reset(self):
        self.keras.backend.clear_session()
        if self.graph:
            session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"CPU": 2}))
            self._session_backend().set_session(session)

    def _session_backend(self):
        if self.standalone:
            return (
                self.keras.backend.tensorflow_backend if TF < (2, 0) else tf.compat.v1.keras.backend
            )
        if TF >= (2, 16):
            return importlib.import_module("tf_keras.src.backend")
        return tf.compat.v1.keras.backend

    def features(self):
        """What it can do at all, with any loss."""
        return {
            "weights beside a user's function that gives a scalar": self.standalone
            or not self.old_loop,
            "masks in a SavedModel": TF >= (2, 2),
            "tf.data": not self.standalone,
            "replicas": not self.standalone and not re.match(r"3\.[0-4]\.", self.version),
            "cross_replica": TF >= (2, 4) and not re.match(r"3\.[0-4]\.", self.version),
            "mixed precision": not self.standalone and TF >= (2, 1),
            "XLA in compile": not self.old_loop and TF >= (2, 8),
            "eager losses": not self.standalone and not self.graph,
            "learning rate schedules": not self.standalone,
            "train_step": not self.old_loop,
            "compute_loss": not self.old_loop and TF >= (2, 8),
            "eager execution": not self.graph,
            "subclassed models": not self.standalone,
            "ops between layers": not self.standalone,
            "metric objects": self.version != "2.2.4",
            "MultiHeadAttention": hasattr(self.keras.layers, "MultiHeadAttention"),
            "layers that drop a mask": not self.standalone and TF >= (1, 15),
            "ragged outputs in fit": not (self.old_loop or self.keras_3) and TF >= (2, 8),
            "fit without targets": self.keras_3,
            "model.add_loss": not self.keras_3,
            "add_loss on KerasTensors": not (self.keras_3 or self.old_loop),
            "a log for each output's loss": not re.match(r"3\.[0-4]\.", self.version),
            "averaging a layer's loss over replicas": not self.old_loop
            and not re.match(r"3\.[0-7]\.", self.version),
            ".keras files": ".keras" in self.formats(),
            "keras.Variable": self.keras_3,
            "keras.optimizers.LossScaleOptimizer": self.keras_3,
            "freeing a trained model": TF >= (2, 15) and not self.graph,
            "loading the h5 files of TF 2.1": not self.standalone and TF >= (2, 1),
            "the patch's metrics and CRF layer": not self.standalone,
            "the patch's CRFModelWrapper": not self.standalone and TF >= (2, 4),
            "the patch's optimizers": not self.standalone and TF >= (2, 13),
            "loading a loss class": self.version != "2.2.4" and TF >= (1, 15),
        }

    def lacks(self, feature):
        return not self.features()[feature]

    def needs(self, feature):
        if self.lacks(feature):
            pytest.skip(f"{self.title} lacks {feature}")

    def sgd(self, rate):
        optimizers = self.keras.optimizers
        # The newer ones need eager, and start slowly; but TF 2.13 and 2.14 load no other.
        if not self.keras_3 and TF >= (2, 11) and TF not in [(2, 13), (2, 14)]:
            optimizers = optimizers.legacy
        return optimizers.SGD(rate)

    def fit_generator(self, model, generator, steps):
        fit = model.fit_generator if self.standalone or TF < (2, 1) else model.fit
        return fit(generator, steps_per_epoch=steps, verbose=0)

    def formats(self, whole=False):
        """The endings of the files that it saves a compiled model in; "" is a SavedModel.

        With `whole`, only those that keep masks and `add_loss`.
        """
        if self.keras_3:
            return [".h5", ".keras"]
        if self.standalone or self.graph or (whole and self.lacks("masks in a SavedModel")):
            return [".h5"]
        return [".h5", ""] + [".keras"] * (TF >= (2, 13))

    @contextlib.contextmanager
    def policy(self, name):
        if name == "float32":
            yield
            return
        precision = self.keras.mixed_precision
        set_policy = getattr(precision, "set_global_policy", None)
        set_policy = set_policy or precision.experimental.set_policy
        set_policy(name)
        try:
            yield
        finally:
            set_policy("float32")

    def two_replicas(self):
        return tf.distribute.MirroredStrategy(CPUS, tf.distribute.ReductionToOneDevice())
