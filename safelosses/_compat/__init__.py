"""The only code that knows a TensorFlow or Keras release. Each shim names those that need it."""

from safelosses._compat import runtime  # noqa: F401  (first: it explains a missing TensorFlow)
from safelosses._compat.reading import keras_call, probe

keras_call.CHECKS.append(probe.is_readable)
