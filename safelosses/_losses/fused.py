"""Cross-entropy straight from hidden states, a block of steps at a time, with no logits kept."""

from typing import Any, List, NamedTuple, Optional

import tensorflow as tf

from safelosses._compat.ops import (
    faster_gradient,
    hidden_from_tapes,
    keeps_custom_gradients,
    shown_to_tapes,
    where,
)
from safelosses._core.softmax import cross_entropy_with_ids
from safelosses._core.targets import zero_rows_unless, zero_unless
from safelosses._pairs.blocks import fold

BLOCK_STEPS = 512


class _Slopes(NamedTuple):
    """The gradients of the total. That for a bias or a smoothing of None is 0."""

    hidden: tf.Tensor
    weights: tf.Tensor  # Each step's loss.
    kernel: tf.Tensor  # [V, H], which is the faster way round.
    bias: tf.Tensor
    smoothing: tf.Tensor


def fused_cross_entropy(
    hidden: tf.Tensor,
    kernel: tf.Tensor,
    bias: Optional[tf.Tensor],
    cap: Optional[tf.Tensor],
    ids: tf.Tensor,
    weights: tf.Tensor,
    smoothing: Optional[tf.Tensor],
) -> tf.Tensor:
    """The weighted sum of the cross-entropies of `hidden @ kernel + bias` against `ids`.

    `hidden` is [N, H], `kernel` [H, V], and `ids` and `weights` [N]. Steps of weight 0 are skipped.
    With a constant `cap`, the logits are `cap * tanh` of those.
    """
    live = tf.not_equal(weights, 0)
    hidden = zero_rows_unless(hidden, live)
    if bias is not None:
        lowest = tf.constant(-1e30, bias.dtype)  # Times a weight of 0, -inf would give NaN.
        bias = where(bias < lowest, lowest, bias)
    if not keeps_custom_gradients():
        logits = _projected(hidden, kernel, bias)
        logits = logits if cap is None else cap * tf.tanh(logits)
        return tf.reduce_sum(cross_entropy_with_ids(logits, ids, live, smoothing) * weights)

    size = tf.size(ids)
    block = tf.clip_by_value(size, 1, BLOCK_STEPS)
    blocks = tf.maximum((size + block - 1) // block, 1)
    # The live steps go first, so that the loop can stop before the padding.
    is_live = tf.cast(live, tf.int32)
    places = where(live, tf.cumsum(is_live) - 1, -1)
    needed = (tf.reduce_sum(is_live) + block - 1) // block

    def in_blocks(values: tf.Tensor) -> tf.Tensor:
        packed = tf.math.unsorted_segment_sum(values, places, blocks * block)
        return tf.reshape(packed, tf.concat([[blocks, block], tf.shape(values)[1:]], 0))

    def slopes(ids: Any, hidden: Any, weights: Any, kernel: Any, offset: Any, share: Any) -> Any:
        offset, share = None if bias is None else offset, None if smoothing is None else share
        return _of_block(ids, hidden, weights, kernel, offset, share, cap)

    def as_one_block(hidden: tf.Tensor, weights: tf.Tensor, *shared: tf.Tensor) -> Any:
        """For a second derivative, which needs all the logits anyway."""
        states = tf.reshape(hidden, [blocks * block, -1])
        flat = tf.reshape(block_ids, [-1]), states, tf.reshape(weights, [-1])
        of_hidden, steps, *others = slopes(*flat, *shared)
        return [tf.reshape(of_hidden, tf.shape(hidden)), tf.reshape(steps, [blocks, -1]), *others]

    # Each block's gradients are taken while its logits exist, so none is computed twice.
    @faster_gradient
    def total(hidden: tf.Tensor, weights: tf.Tensor, kernel: tf.Tensor, *more: tf.Tensor) -> Any:
        def add_block(index: tf.Tensor, sums: _Slopes) -> _Slopes:
            targets, states, counts = (tf.gather(x, index) for x in (block_ids, hidden, weights))
            part = slopes(targets, states, counts, kernel, *more)
            return _Slopes(
                tf.tensor_scatter_nd_update(sums.hidden, [[index]], part.hidden[None]),
                tf.tensor_scatter_nd_update(sums.weights, [[index]], part.weights[None]),
                sums.kernel + part.kernel,
                sums.bias + part.bias,
                sums.smoothing + part.smoothing,
            )

        with hidden_from_tapes():
            by_class = tf.zeros(tf.reverse(tf.shape(kernel), [0]), kernel.dtype)
            zeros = _Slopes(
                tf.zeros_like(hidden), tf.zeros_like(weights), by_class, *map(tf.zeros_like, more)
            )
            sums = fold(add_block, 0, needed, zeros)

        def gradient(upstream: tf.Tensor) -> List[tf.Tensor]:
            shown = _Slopes(*shown_to_tapes(sums, as_one_block, hidden, weights, kernel, *more))
            gradients = shown._replace(kernel=tf.transpose(shown.kernel))
            return [tf.math.multiply_no_nan(each, upstream) for each in gradients]

        return tf.reduce_sum(sums.weights * weights), gradient

    block_ids = in_blocks(zero_unless(ids, live))
    more = (tf.convert_to_tensor(0 if x is None else x, hidden.dtype) for x in (bias, smoothing))
    return total(in_blocks(hidden), in_blocks(weights), kernel, *more)


def _projected(hidden: tf.Tensor, kernel: tf.Tensor, bias: Optional[tf.Tensor]) -> tf.Tensor:
    product = tf.matmul(hidden, kernel)
    return product if bias is None else tf.nn.bias_add(product, bias)


def _of_block(
    ids: tf.Tensor,
    hidden: tf.Tensor,
    weights: tf.Tensor,
    kernel: tf.Tensor,
    bias: Optional[tf.Tensor],
    share: Optional[tf.Tensor],
    cap: Optional[tf.Tensor],
) -> _Slopes:
    """What one block of steps adds. `share` is the smoothing."""
    logits, zero = _projected(hidden, kernel, bias), tf.zeros([], hidden.dtype)
    if cap is not None:
        squashed = tf.tanh(logits)
        logits = cap * squashed
    targets = tf.stack([tf.range(tf.size(ids)), ids], 1)
    peak, on_id = tf.reduce_max(logits, 1), tf.gather_nd(logits, targets)
    lead = zero if share is None else on_id - tf.reduce_mean(logits, 1)
    with tf.control_dependencies([on_id, lead]):  # Then the odds can take the logits' memory.
        odds = tf.exp(logits - peak[:, None])
    sums = tf.reduce_sum(odds, 1)
    steps = tf.math.log(sums) + (peak - on_id)

    # The gradient for the projection is `errors * scale`. The scale goes on the smaller matrices.
    errors, scale, on_target = odds, (weights / sums)[:, None], sums
    if share is not None:
        errors -= (share * sums / tf.cast(tf.shape(kernel)[1], sums.dtype))[:, None]
        steps, on_target = steps + share * lead, (1 - share) * sums
    errors = tf.tensor_scatter_nd_sub(errors, targets, on_target)
    if cap is not None:
        errors, scale = tf.raw_ops.TanhGrad(y=squashed, dy=errors), cap * scale
    of_hidden = tf.matmul(errors, kernel, transpose_b=True) * scale
    of_kernel = tf.matmul(errors, hidden * scale, transpose_a=True)
    of_bias = zero if bias is None else tf.matmul(scale, errors, transpose_a=True)[0]
    return _Slopes(of_hidden, steps, of_kernel, of_bias, tf.reduce_sum(lead * weights))
