"""Works through the anchors a block at a time, so that no [B, B] matrix need exist."""

from typing import Any, Callable, List, Optional, Sequence

import tensorflow as tf

# 16 MiB of float32. A batch of up to 2048 rows is one block.
BLOCK_ENTRIES = 2**22


def fits_one_block(size: Optional[int]) -> bool:
    return size is not None and size * size <= BLOCK_ENTRIES


def _blocks(size: tf.Tensor) -> tf.Tensor:
    """Anchors [blocks, rows], in order. The last one repeats to fill the last block."""
    most = tf.maximum(BLOCK_ENTRIES // size, 1)
    count = (size + most - 1) // most
    rows = (size + count - 1) // count
    return tf.reshape(tf.minimum(tf.range(count * rows), size - 1), [count, rows])


def fold(
    step: Callable[[tf.Tensor, Any], Any], count: tf.Tensor, state: Any, start: int = 0
) -> Any:
    """`state = step(index, state)` for each index in `range(start, count)`."""
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, state: (index + 1, _shaped_as(state, step(index, state))),
        (tf.constant(start), state),
        parallel_iterations=1,  # One step in memory.
    )[1]


def _shaped_as(old: Any, new: Any) -> Any:
    for before, after in zip(tf.nest.flatten(old), tf.nest.flatten(new)):
        after.set_shape(before.shape)
    return new


def _stack(
    function: Callable[[tf.Tensor], tf.Tensor], blocks: tf.Tensor, dtype: tf.DType, start: int = 0
) -> tf.Tensor:
    """[blocks, rows, 2], with zeros for the blocks before `start`."""

    def step(index: tf.Tensor, results: tf.Tensor) -> tf.Tensor:
        return tf.tensor_scatter_nd_update(results, [[index]], [function(tf.gather(blocks, index))])

    results = tf.zeros(tf.concat([tf.shape(blocks), [2]], 0), dtype)
    return tf.stop_gradient(fold(step, tf.shape(blocks)[0], results, start))


def map_anchors(function: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    """`function(rows)`, for a function that gives two integers an anchor."""
    if fits_one_block(rows.shape.as_list()[0]):
        return function(rows)
    size = tf.size(rows)
    return tf.reshape(_stack(function, _blocks(size), tf.int32), [-1, 2])[:size]


def map_anchors_with_gradient(
    function: Callable[..., tf.Tensor], rows: tf.Tensor, sources: Sequence[tf.Tensor]
) -> tf.Tensor:
    """`function(rows, *sources)`, for one that gives two differentiable floats an anchor.

    The backward pass keeps the first block, and computes the others again.
    """
    if fits_one_block(rows.shape.as_list()[0]):
        return function(rows, *sources)
    size = tf.size(rows)
    blocks = _blocks(size)

    # The loops skip the first block but keep its place: XLA compiles even a loop that never runs.
    @tf.custom_gradient
    def later_blocks(*sources: tf.Tensor) -> Any:
        fixed = [tf.stop_gradient(source) for source in sources]

        def gradient(upstream: tf.Tensor) -> List[tf.Tensor]:
            def step(index: tf.Tensor, totals: List[tf.Tensor]) -> List[tf.Tensor]:
                watched = [tf.identity(source) for source in fixed]
                with tf.GradientTape() as tape:
                    tape.watch(watched)
                    result = function(tf.gather(blocks, index), *watched)
                parts = tape.gradient(result, watched, tf.gather(upstream, index))
                return [total + part for total, part in zip(totals, parts)]

            zeros = [tf.zeros_like(source) for source in fixed]
            totals = fold(step, tf.shape(blocks)[0], zeros, start=1)
            return [tf.stop_gradient(total) for total in totals]

        results = _stack(lambda anchors: function(anchors, *fixed), blocks, fixed[0].dtype, start=1)
        return results, gradient

    rest = tf.reshape(later_blocks(*sources), [-1, 2])[tf.shape(blocks)[1] :]
    return tf.concat([function(blocks[0], *sources), rest], 0)[:size]
