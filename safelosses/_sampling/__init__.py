"""Batches of P classes by K rows."""
