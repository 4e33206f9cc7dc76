"""Imports the real Addons, also on a TensorFlow that came after it."""

import contextlib
import importlib
import sys
import warnings
from types import ModuleType, SimpleNamespace
from typing import Iterator

import numpy as np

from safelosses._addons.keras_choice import variable_asks_for_keras_2, why_no_keras_2
from safelosses._addons.names import PACKAGE
from safelosses._compat.addons import KERAS_ENGINE, KERAS_SOURCE, NEEDS_TF_KERAS, is_typeguard_2
from safelosses._compat.hosts import HOSTS


def import_addons() -> None:
    """Imports the real Addons, or raises whatever stops that."""
    if not NEEDS_TF_KERAS:
        importlib.import_module(PACKAGE)
        return
    if why_no_keras_2() or not variable_asks_for_keras_2():
        # Trying would fail halfway, and would tie `tf.keras` to Keras 3 for good.
        raise ImportError(f"it needs Keras 2, and {why_no_keras_2() or 'Keras 3 is in use'}")
    with warnings.catch_warnings(), _suitable_typeguard():
        # It warns that it has ended, and of this TensorFlow.
        warnings.filterwarnings("ignore", category=UserWarning, module=PACKAGE)
        if "keras" in HOSTS:
            _import_beside_keras_3()
        else:
            importlib.import_module(PACKAGE)
    # Its compiled ops are for TF 2.15, and its beam search reads the `np.Inf` of NumPy 1.
    addons = sys.modules[PACKAGE]
    addons.options.disable_custom_kernel()
    addons.register.register_custom_kernels = lambda: None  # For `register_all`.
    addons.seq2seq.beam_search_decoder.np = SimpleNamespace(**{**vars(np), "Inf": np.inf})


@contextlib.contextmanager
def _suitable_typeguard() -> Iterator[None]:
    """Addons' annotations fail the checks of typeguard 3 and later, so there it gets none."""
    typeguard = importlib.import_module("typeguard")
    if is_typeguard_2(typeguard):
        yield
        return
    sys.modules["typeguard"] = ModuleType("typeguard")
    vars(sys.modules["typeguard"])["typechecked"] = lambda function: function  # All that it uses.
    try:
        yield
    finally:
        sys.modules["typeguard"] = typeguard


def _import_beside_keras_3() -> None:
    """Addons looks for the private modules of Keras 2 inside Keras 3."""
    sys.modules[KERAS_ENGINE] = importlib.import_module(f"tf_{KERAS_ENGINE}")
    try:
        importlib.import_module(PACKAGE)
    finally:
        del sys.modules[KERAS_ENGINE]
    # `MultiOptimizer` has found two of them there by name, but they lack what it calls.
    for module in [each for name, each in sys.modules.items() if name.startswith(f"{PACKAGE}.")]:
        for name, value in list(vars(module).items()):
            if type(value) is ModuleType and value.__name__.startswith(f"{KERAS_SOURCE}."):
                setattr(module, name, importlib.import_module(f"tf_{value.__name__}"))
