"""The best tags, and their accuracy, from the output of a `CRF` layer."""

from typing import Any

import numpy as np
import tensorflow as tf

from safelosses._compat.arrays import apply_to_arrays
from safelosses._compat.hosts import register
from safelosses._compat.ops import where
from safelosses._compat.symbolic import entry_point
from safelosses._crf.inputs import read_tags
from safelosses._crf.packing import Chain, LiveFirst, pad_packed, unpack
from safelosses._crf.viterbi import best_paths

_NO_TAG = -1
# A step takes K * K numbers for each sequence, and `predict` may have returned millions.
_SEQUENCES_AT_ONCE = 256


@register
@entry_point
def crf_tags(y_pred: Any) -> Any:
    """The best tag sequences as int32 [B, T], from the output of a `CRF` layer.

    Masked steps get -1, as does a sequence whose scores hold NaN or bar every path. An array,
    such as `model.predict(x)`, gives an array on every TensorFlow; a tensor gives a tensor.
    """
    if isinstance(y_pred, tf.RaggedTensor) and tf.executing_eagerly():
        y_pred = pad_packed(y_pred)  # `predict` gives one if its batches differ in length.
    if not isinstance(y_pred, np.ndarray) or y_pred.ndim != 3:
        return _best_tags(unpack(y_pred, "y_pred"))
    parts = np.split(y_pred, range(_SEQUENCES_AT_ONCE, len(y_pred), _SEQUENCES_AT_ONCE))
    return np.concatenate(apply_to_arrays(crf_tags, parts))


@register
@entry_point
def crf_accuracy(y_true: Any, y_pred: Any) -> tf.Tensor:
    """For `metrics`: 1 or 0 for each unmasked step, as `crf_tags` is right or wrong there.

    The result is flat, so the mean that Keras takes counts every tag alike.
    """
    chain = unpack(y_pred, "y_pred")
    right = tf.equal(_best_tags(chain), read_tags(y_true, "y_true", chain.scores, chain.live))
    return tf.boolean_mask(
        tf.reshape(tf.cast(right, tf.float32), [-1]), tf.reshape(chain.live, [-1])
    )


def _best_tags(chain: Chain) -> tf.Tensor:
    order = LiveFirst(chain.live)
    tags, score = best_paths(order.apply(chain.scores), order.live, chain.transitions)
    return where(chain.live & (score > -np.inf)[:, None], order.undo(tags), _NO_TAG)
