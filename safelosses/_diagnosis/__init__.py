"""Runs one batch through a model and its losses, and says why it would not learn."""
