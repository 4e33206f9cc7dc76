"""The CRF functions of `tfa.text`.

Their arguments are scores [B, T, K] for each tag at each step, tag ids [B, T], lengths [B] and
`transition_params` [K, K], the score of moving from the row's tag to the column's. Steps beyond
a sequence's length may hold anything, and a score of -inf bars a tag or a move.
"""

import math
from typing import Any, List, Tuple

import tensorflow as tf

from safelosses._compat.symbolic import entry_point
from safelosses._core import checks
from safelosses._core.arguments import invalid
from safelosses._core.tensors import as_floats, float_type, in_type_of
from safelosses._crf import inputs as read
from safelosses._crf import paths, viterbi
from safelosses._crf.normalizer import log_normalizer


@entry_point
def crf_log_likelihood(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any = None
) -> Tuple[tf.Tensor, Any]:
    """The log-probability [B] of the tags, and the transitions that were used.

    It is `crf_sequence_score - crf_log_norm` (Lafferty, McCallum and Pereira, 2001): 0 for an
    empty sequence, and -inf for a barred one.

    Args:
        inputs: scores [B, T, K]. Steps beyond a sequence's length may hold anything.
        tag_indices: ids [B, T] or [B, T, 1], or one-hot rows [B, T, K].
        sequence_lengths: [B], each from 0 to T.
        transition_params: [K, K], from the row's tag to the column's. None makes a new variable.
    """
    scores, tags, live = _read_tagged(inputs, tag_indices, sequence_lengths)
    if transition_params is None:
        transition_params = _new_transitions(scores)
    transitions = read.read_transitions(transition_params, scores)
    if not (tf.is_tensor(transition_params) or hasattr(transition_params, "assign")):
        transition_params = as_floats(transition_params, "transition_params", float_type(inputs))
    likelihood = paths.log_likelihood(scores, tags, live, transitions)
    return in_type_of(inputs, likelihood), transition_params


@entry_point
def crf_log_norm(inputs: Any, sequence_lengths: Any, transition_params: Any) -> tf.Tensor:
    """The log of the summed `exp(score)` of all paths [B]. Arguments as `crf_log_likelihood`."""
    scores = read.read_scores(inputs, "inputs")
    live = read.read_lengths(sequence_lengths, "sequence_lengths", scores)
    transitions = read.read_transitions(transition_params, scores)
    return in_type_of(inputs, log_normalizer(scores, live, transitions))


@entry_point
def crf_sequence_score(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any
) -> tf.Tensor:
    """The unary plus the binary score of the tags [B]. Arguments as `crf_log_likelihood`."""
    scores, tags, live = _read_tagged(inputs, tag_indices, sequence_lengths)
    transitions = read.read_transitions(transition_params, scores)
    return in_type_of(inputs, paths.path_score(scores, tags, live, transitions))


@entry_point
def crf_unary_score(tag_indices: Any, sequence_lengths: Any, inputs: Any) -> tf.Tensor:
    """The sum of the tags' own scores [B]. Arguments as `crf_log_likelihood`."""
    scores, tags, live = _read_tagged(inputs, tag_indices, sequence_lengths)
    return in_type_of(inputs, paths.unary_score(scores, tags, live))


@entry_point
def crf_binary_score(tag_indices: Any, sequence_lengths: Any, transition_params: Any) -> tf.Tensor:
    """The sum of the scores of the moves between tag ids [B, T], as [B]."""
    transitions = read.read_transitions(transition_params)
    ids = read.read_tag_ids(tag_indices, "tag_indices")
    live = read.read_lengths(sequence_lengths, "sequence_lengths", ids)
    tags = read.checked_ids(ids, "tag_indices", tf.shape(transitions)[0], live)
    return in_type_of(transition_params, paths.binary_score(transitions, tags, live))


@entry_point
def crf_decode(
    potentials: Any, transition_params: Any, sequence_length: Any
) -> Tuple[tf.Tensor, tf.Tensor]:
    """The best tags as int32 [B, T], with 0 beyond each length, and their score [B].

    Args:
        potentials: scores [B, T, K].
        transition_params: [K, K], from the row's tag to the column's.
        sequence_length: [B], each from 0 to T.
    """
    scores = read.read_scores(potentials, "potentials")
    live = read.read_lengths(sequence_length, "sequence_length", scores)
    tags, score = viterbi.best_paths(scores, live, read.read_transitions(transition_params, scores))
    return tags, in_type_of(potentials, score)


@entry_point
def viterbi_decode(score: Any, transition_params: Any) -> Tuple[List[int], Any]:
    """The best tags for one sequence's scores [T, K], as a list, and their score. In NumPy."""
    scores, scalar = read.read_matrix_in_numpy(score, "score", "[T, K] with at least one tag")
    wanted = [scores.shape[1]] * 2
    expected = f"{wanted}, to match `score`"
    transitions, _ = read.read_matrix_in_numpy(transition_params, "transition_params", expected)
    if list(transitions.shape) != wanted:
        raise ValueError(invalid("transition_params", expected, f"shape {list(transitions.shape)}"))
    tags, best = viterbi.best_path_in_numpy(scores, transitions)
    return tags, scalar(best)


def _read_tagged(inputs: Any, tag_indices: Any, sequence_lengths: Any) -> Tuple[tf.Tensor, ...]:
    scores = read.read_scores(inputs, "inputs")
    live = read.read_lengths(sequence_lengths, "sequence_lengths", scores)
    return scores, read.read_tags(tag_indices, "tag_indices", scores, live), live


def _new_transitions(scores: tf.Tensor) -> tf.Variable:
    tag_count = scores.shape.as_list()[2]
    if tag_count is None:
        expected = "[B, T, K] with K known while tracing, when `transition_params` is None"
        raise checks.shape_error("inputs", expected, scores)
    limit = math.sqrt(3 / tag_count)  # Glorot's, for a square matrix.
    shape = [tag_count, tag_count]
    return tf.Variable(
        lambda: tf.random.uniform(shape, -limit, limit, scores.dtype), name="transitions"
    )
