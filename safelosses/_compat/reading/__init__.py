"""Reads what Keras is doing around a call, by types and positions. It changes nothing."""
