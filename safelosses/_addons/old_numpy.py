"""The aliases that NumPy 1.24 and 2.0 removed, and that programs of Addons' time use.

It imports nothing of ours, as a worker may load it without TensorFlow.
"""

import numpy as np

_BUILTINS = (bool, complex, float, int, object, str)
_RENAMED = {
    "Inf": "inf",
    "Infinity": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "PINF": "inf",
    "alltrue": "all",
    "complex_": "complex128",
    "cumproduct": "cumprod",
    "float_": "float64",
    "infty": "inf",
    "product": "prod",
    "round_": "round",
    "row_stack": "vstack",
    "sometrue": "any",
    "string_": "bytes_",
    "unicode_": "str_",
}


def restore_aliases() -> None:
    aliases = {old: getattr(np, new) for old, new in _RENAMED.items()}
    aliases.update({kind.__name__: kind for kind in _BUILTINS}, NINF=-np.inf)
    for name, value in aliases.items():
        vars(np).setdefault(name, value)
