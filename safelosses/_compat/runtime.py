"""TensorFlow itself: whether it is there, and which release it is."""

import re
from typing import Tuple

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "safelosses needs TensorFlow 1.14 or later, and leaves the choice of build to you. "
        'Install one with `pip install tensorflow "numpy<2.6"`, or with tensorflow-cpu.',
        name="tensorflow",
    ) from None


def release(version: str) -> Tuple[int, ...]:
    """The major and minor numbers of a version string: "2.16.0rc1" gives (2, 16)."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


TF_RELEASE = release(tf.__version__)

if TF_RELEASE < (1, 14):
    raise ImportError(f"safelosses needs TensorFlow 1.14 or later, but found {tf.__version__}.")
