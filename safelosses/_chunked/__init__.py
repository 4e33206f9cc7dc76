"""`Chunked`, which runs an encoder on a batch whose activations would not fit in memory."""
