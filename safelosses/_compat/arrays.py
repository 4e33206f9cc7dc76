"""Gets NumPy results from TensorFlow code, with or without eager execution."""

from typing import Callable, List, Sequence

import numpy as np
import tensorflow as tf


def apply_to_arrays(
    function: Callable[[tf.Tensor], tf.Tensor], batches: Sequence[np.ndarray]
) -> List[np.ndarray]:
    """`function` of each batch. They differ in their first axis at most."""
    if tf.executing_eagerly():
        return [function(tf.convert_to_tensor(batch)).numpy() for batch in batches]
    # TF 1.x, or eager off. A graph of our own keeps the caller's from growing with each call.
    with tf.Graph().as_default():
        source = tf.compat.v1.placeholder(batches[0].dtype, [None, *batches[0].shape[1:]])
        result = function(source)
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})) as run:
            return [run.run(result, {source: batch}) for batch in batches]
