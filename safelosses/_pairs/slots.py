"""Lists each anchor's positives, so that work on them costs K a row and not B."""

from typing import NamedTuple, Optional

import tensorflow as tf

from safelosses._compat.ops import compiling_with_xla, where


class Slots(NamedTuple):
    """Some columns of each anchor's row, padded to a common length K of at least 1."""

    columns: tf.Tensor  # [anchors, K]
    filled: tf.Tensor  # [anchors, K], false in the padding


def slots_of(mask: tf.Tensor) -> Slots:
    """The true columns of each row of `mask`."""
    rows, columns = tf.shape(mask)[0], tf.shape(mask)[1]
    if compiling_with_xla():  # No shape may depend on values there, so K is B.
        return Slots(tf.broadcast_to(tf.range(columns), [rows, columns]), mask)
    found = tf.cast(where(tf.reshape(mask, [-1]))[:, 0], tf.int32)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(found), found // columns, rows)
    slots = tf.range(tf.maximum(tf.reduce_max(counts), 1))
    places = tf.minimum(tf.cumsum(counts, exclusive=True)[:, None] + slots, tf.size(found))
    return Slots(tf.gather(tf.concat([found % columns, [0]], 0), places), slots < counts[:, None])


def classmates(ids: tf.Tensor, live: Optional[tf.Tensor], anchors: tf.Tensor) -> Slots:
    """The other live rows with each anchor's id, found by sorting: no pair is compared."""
    size = tf.size(ids)
    classes = tf.unique(ids).idx
    if live is not None:  # A dead row is a class of its own.
        classes = where(live, classes, size + tf.range(size))
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(classes), classes, 2 * size)
    order = tf.math.top_k(-classes, size).indices

    own_class = tf.gather(classes, anchors)[:, None]
    first = tf.gather(tf.cumsum(sizes, exclusive=True), own_class)
    count = tf.gather(sizes, own_class)
    own_place = tf.gather(tf.math.invert_permutation(order), anchors)[:, None]
    steps = tf.range(1, tf.maximum(tf.reduce_max(count), 2))
    # Once round the class, starting after the anchor.
    return Slots(tf.gather(order, first + (own_place - first + steps) % count), steps < count)
