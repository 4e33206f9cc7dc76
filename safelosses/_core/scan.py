"""A loop over the steps of a batch of sequences, which every transform can differentiate."""

from typing import Any, Callable, List, Sequence, Tuple

import tensorflow as tf


def scan(
    step: Callable[..., Any],
    state: Sequence[tf.Tensor],
    inputs: Sequence[Any],
    output_types: Sequence[tf.DType],
    reverse: bool = False,
) -> Tuple[List[tf.Tensor], List[tf.TensorArray]]:
    """The last state, and the outputs of each `state, outputs = step(*state, *inputs[t])`.

    The first input is a tensor, and others may be outputs of an earlier scan. Even with `reverse`
    the outputs are in the order of their making, as ONNX can store them in no other.
    """
    length = tf.shape(inputs[0])[0]

    def new_array(dtype: tf.DType) -> tf.TensorArray:
        return tf.TensorArray(dtype, length)

    arrays = [x if isinstance(x, tf.TensorArray) else new_array(x.dtype).unstack(x) for x in inputs]

    def body(count: tf.Tensor, before: Any, written: Any) -> Any:
        time = length - 1 - count if reverse else count
        after, outputs = step(*before, *(array.read(time) for array in arrays))
        for old, new in zip(before, after):
            new.set_shape(old.shape)
        written = [array.write(count, output) for array, output in zip(written, outputs)]
        return count + 1, list(after), written

    # XLA needs `maximum_iterations` to differentiate a loop. It is the only condition, as a GPU
    # would combine two, and the host would wait for the answer at every step.
    start = (0, list(state), [new_array(dtype) for dtype in output_types])
    # Each step waits for the last, so overlapping them would only pass work between threads.
    limits = {"maximum_iterations": length, "parallel_iterations": 1}
    return tf.while_loop(lambda *_: True, body, start, **limits)[1:]
