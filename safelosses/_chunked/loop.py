"""Runs a step on one chunk of a batch after another, eagerly or in a graph."""

from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

import tensorflow as tf

from safelosses._compat.stateless import never_inlined

Tensors = List[Any]  # Each is a tensor or None.


class Result(NamedTuple):
    """What a step gives for a chunk, and the loop for the batch."""

    per_sample: Tensors  # Joined along the first axis.
    summed: List[Any]  # A gradient for each weight, dense or as `tf.IndexedSlices`.
    seeds: List[tf.Tensor]  # Handed to the next chunk.


Step = Callable[[Tensors, List[tf.Tensor]], Result]


def over_chunks(
    step: Step,
    batch: Tensors,
    seeds: List[tf.Tensor],
    size: int,
    weights: Sequence[Any] = (),
    check_graph: Callable[[tf.Graph], None] = lambda graph: None,
) -> Result:
    """`step(chunk, seeds)` for each `size` samples. An empty batch is one empty chunk."""
    if tf.executing_eagerly():
        return _eagerly(step, batch, seeds, size)
    # A loop must know its types beforehand, and one trace then serves the last chunk too.
    known = _first(batch).shape[0]
    rows = None if known is None or (known > size and known % size) else min(known, size)
    specs = _each(lambda x: tf.TensorSpec([rows, *x.shape[1:]], x.dtype), batch)
    traced = never_inlined(step).get_concrete_function(
        specs, [tf.TensorSpec(seed.shape, seed.dtype) for seed in seeds]
    )
    check_graph(traced.graph)
    # Otherwise the backward pass could make activations long before it has their gradient.
    with tf.control_dependencies(list(map(tf.identity, _present(batch)))):
        return _in_a_graph(traced, batch, seeds, size, weights)


def _eagerly(step: Step, batch: Tensors, seeds: List[tf.Tensor], size: int) -> Result:
    count, parts = len(_first(batch)), []
    sums: List[Any] = []
    for start in range(0, max(count, 1), size):
        chunk = [None if x is None else x[start : start + size] for x in batch]
        per_sample, terms, seeds = step(chunk, seeds)
        parts.append(per_sample)
        sums = list(map(_add_eagerly, sums or [None] * len(terms), terms))
    return Result([_concatenated(each, count, size) for each in zip(*parts)], sums, seeds)


def _add_eagerly(total: Any, term: Any) -> Any:
    """Slices are joined, since an eager scatter would copy the whole table."""
    if total is None or term is None:
        return term if total is None else total
    if isinstance(total, tf.IndexedSlices) and isinstance(term, tf.IndexedSlices):
        values = tf.concat([total.values, term.values], 0)
        indices = tf.concat([total.indices, term.indices], 0)
        return tf.IndexedSlices(values, indices, total.dense_shape)
    return _add(tf.convert_to_tensor(total), term)


def _concatenated(parts: Sequence[Any], count: int, size: int) -> Optional[tf.Tensor]:
    """An eager layer may branch on its data, so that an input has a gradient in some chunks."""
    if all(part is None for part in parts):
        return None
    like = _first(parts)
    filled = [
        tf.zeros([min(size, count - place * size), *like.shape[1:]], like.dtype) if x is None else x
        for place, x in enumerate(parts)
    ]
    return tf.concat(filled, 0)


def _in_a_graph(
    step: Any, batch: Tensors, seeds: List[tf.Tensor], chunk_size: int, weights: Sequence[Any]
) -> Result:
    """XLA wants one shape in every turn of a loop, so the last chunk comes after it."""
    known, count = _first(batch).shape[0], tf.shape(_first(batch))[0]
    size = tf.minimum(chunk_size, count)
    turns = tf.maximum(count - 1, 0) // chunk_size
    like = step.structured_outputs
    stores = [tf.TensorArray(x.dtype, turns + 1) for x in _present(like.per_sample)]
    sums = [_zeros(x) for x, term in zip(weights, like.summed) if term is not None]

    def advance(turn: Any, rows: Any, stores: Any, sums: Any, seeds: Any) -> Tuple[Any, ...]:
        samples = turn * chunk_size + tf.range(rows)
        result = step(_each(lambda x: tf.gather(x, samples), batch), seeds)
        parts = (_padded(part, size - rows) for part in _present(result.per_sample))
        stores = [store.write(turn, part) for store, part in zip(stores, parts)]
        return turn + 1, stores, list(map(_add, sums, _present(result.summed))), result.seeds

    def joined(store: tf.TensorArray, part: tf.Tensor) -> tf.Tensor:
        stacked = store.stack()
        whole = tf.reshape(stacked, tf.concat([[(turns + 1) * size], tf.shape(stacked)[2:]], 0))
        return tf.ensure_shape(whole[:count], [known, *part.shape[1:]])

    done, *state = tf.while_loop(
        lambda turn, *_: turn < turns,
        lambda turn, *state: advance(turn, size, *state),
        (0, stores, sums, seeds),
        parallel_iterations=1,
    )
    with tf.control_dependencies([done]):
        _, stores, sums, seeds = advance(turns, count - turns * chunk_size, *state)
    per_sample = list(map(joined, stores, _present(like.per_sample)))
    return Result(_in_place_of(like.per_sample, per_sample), _in_place_of(like.summed, sums), seeds)


def _add(total: tf.Tensor, term: Any) -> tf.Tensor:
    """An embedding's gradient touches only the rows that the chunk has looked up."""
    if isinstance(term, tf.IndexedSlices):
        return tf.tensor_scatter_nd_add(total, term.indices[:, None], term.values)
    return total + term


def _zeros(like: Any) -> tf.Tensor:
    """The graph optimiser would turn `tf.zeros` into a constant, and copy that in every pass."""
    return tf.raw_ops.Empty(shape=like.shape.as_list(), dtype=like.dtype, init=True)


def _padded(tensor: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    zeros = tf.zeros(tf.concat([[rows], tf.shape(tensor)[1:]], 0), tensor.dtype)
    return tf.concat([tensor, zeros], 0)


def _each(function: Callable[[tf.Tensor], Any], tensors: Tensors) -> List[Any]:
    return [None if tensor is None else function(tensor) for tensor in tensors]


def _present(items: Sequence[Any]) -> List[Any]:
    return [item for item in items if item is not None]


def _first(items: Sequence[Any]) -> Any:
    return _present(items)[0]


def _in_place_of(items: Sequence[Any], values: List[Any]) -> List[Any]:
    """`items`, with `values` for those that are not None."""
    remaining = iter(values)
    return _each(lambda _: next(remaining), list(items))
