"""Reads what Keras is doing around a call, by types and positions. It changes nothing."""

from safelosses._compat.reading import keras_call, probe

keras_call.CHECKS.append(probe.is_readable)
