"""The score of a given path, and the sums over all paths by the forward-backward algorithm.

Scores are [B, T, K], tags are [B, T], and each sequence's `live` steps [B, T] come first.
"""

import math
from typing import Any, NamedTuple, Tuple

import tensorflow as tf

from safelosses._compat.ops import (
    compiling_with_xla,
    faster_gradient,
    hidden_from_tapes,
    shown_to_tapes,
    where,
)
from safelosses._core.scan import scan
from safelosses._core.targets import zero_unless
from safelosses._crf.chain import BARRED, barred_as_minus_inf, is_barred

_ODDS_TYPE = tf.float64
# The lowest odds of a move. Their square must not underflow, and on a TPU float64 has only the
# range of float32.
_FLOOR, _FLOOR_IN_FLOAT32_RANGE = 1e-140, 1e-15
_NEGLIGIBLE_USE = 1e-13


class PathSums(NamedTuple):
    log_norm: tf.Tensor  # [B] in float64. If every path is barred, -inf, and the rest is junk.
    tags: tf.Tensor  # [B, T, K]: each tag's probability at each step.
    moves: tf.Tensor  # [B, K, K]: how often each move is expected.


def step_scores(scores: tf.Tensor, tags: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """[B, T]: each tag's own score, and 0 in the padding."""
    return zero_unless(_pick(scores, *_places_in(tags), tags), live)


def move_scores(transitions: tf.Tensor, tags: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """[B, T - 1]: the score of each move, and 0 in the padding."""
    return zero_unless(_pick(transitions, tags[:, :-1], tags[:, 1:]), live[:, 1:])


def unary_score(scores: tf.Tensor, tags: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    """[B] in float64, as the likelihood is the small difference of two large sums."""
    return tf.reduce_sum(tf.cast(step_scores(scores, tags, live), tf.float64), 1)


def binary_score(transitions: tf.Tensor, tags: tf.Tensor, live: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(move_scores(transitions, tags, live), tf.float64), 1)


def path_score(
    scores: tf.Tensor, tags: tf.Tensor, live: tf.Tensor, transitions: tf.Tensor
) -> tf.Tensor:
    return unary_score(scores, tags, live) + binary_score(transitions, tags, live)


def log_likelihood(
    scores: tf.Tensor, tags: tf.Tensor, live: tf.Tensor, transitions: tf.Tensor
) -> tf.Tensor:
    """[B] in float64. A barred path stays barred, even if all others are barred too."""
    normalizer = log_normalizer(scores, live, transitions)
    # Not with `~is_barred`, which the graph optimiser turns into a comparison that NaN fails.
    normalizer = where(is_barred(normalizer), tf.zeros([], normalizer.dtype), normalizer)
    return path_score(scores, tags, live, transitions) - normalizer


def log_normalizer(scores: tf.Tensor, live: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """The `log_norm` of `sum_over_paths`. The expected tags and moves are its gradient."""

    def expected_use(scores: tf.Tensor, transitions: tf.Tensor) -> Any:
        return sum_over_paths(scores, live, transitions, may_branch=False)[1:]

    @faster_gradient
    def log_norm(scores: tf.Tensor, transitions: tf.Tensor) -> Any:
        with hidden_from_tapes():
            sums = sum_over_paths(scores, live, transitions)

        def gradient(upstream: tf.Tensor) -> Any:
            upstream = where(is_barred(sums.log_norm), tf.zeros([], upstream.dtype), upstream)
            weights = tf.cast(upstream, scores.dtype)[:, None, None]
            tags, moves = shown_to_tapes(sums[1:], expected_use, scores, transitions)
            return tags * weights, tf.reduce_sum(moves * weights, 0)

        return sums.log_norm, gradient

    return log_norm(scores, transitions)


def sum_over_paths(
    scores: tf.Tensor, live: tf.Tensor, transitions: tf.Tensor, may_branch: bool = True
) -> PathSums:
    """Without `may_branch` it is slower, but XLA can differentiate it."""
    by_step, lengths = steps_first(_at_least_barred(scores), live)
    sums = _sums_the_quickest_way if may_branch else _sums_in_log_space
    log_norm, tags, moves = sums(by_step, lengths, _at_least_barred(transitions))
    log_norm.set_shape(scores.shape[:1])
    tags = tf.reshape(tf.transpose(tags[:-1], [1, 0, 2]), tf.shape(scores))
    tags.set_shape(scores.shape)
    moves.set_shape(scores.shape[:1].concatenate(transitions.shape))
    return PathSums(barred_as_minus_inf(log_norm), tags, moves)


def _sums_the_quickest_way(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> Any:
    """With rescaled odds where that is exact, and otherwise in log space."""

    def give_up() -> Any:
        zeros = tf.zeros_like(scores)
        moves = zeros[0, :, :, None] + tf.zeros_like(transitions)
        return (tf.zeros_like(lengths, tf.float64), zeros, moves), tf.constant(True)

    # If a move is below the floor, and a score is high enough to make up for that, do not even try.
    spread = tf.reduce_max(transitions) - tf.reduce_min(transitions)
    hopeless = tf.minimum(spread, tf.reduce_max(scores)) > -math.log(_FLOOR)
    quick, inexact = tf.cond(hopeless, give_up, lambda: _sums_of_odds(scores, lengths, transitions))
    return tf.cond(inexact, lambda: _sums_in_log_space(scores, lengths, transitions), lambda: quick)


def _sums_of_odds(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> Any:
    """What `_sums_in_log_space` gives, at one matrix product a step, and whether it is inexact.

    So that no path is lost to underflow, the odds of each move are raised to a floor. The result is
    exact if the raised moves then turn out to be unused.
    """
    left, dtype = steps_left(scores, lengths), scores.dtype
    emissions, peaks = _relative_odds(scores, [2])
    odds, best_move = _relative_odds(transitions, [0, 1])
    # The best odds are 1. The product is 0 on a device that cannot hold `_FLOOR`.
    floor = _FLOOR * tf.stop_gradient(tf.reduce_max(odds))
    floor = where(floor > 0, floor, tf.constant(_FLOOR_IN_FLOAT32_RANGE, _ODDS_TYPE))
    raised = odds < floor
    floored = where(raised, floor, odds)

    # The backward pass is the forward pass of the reversed chain, so one loop runs both.
    steps, sequences = _places_in(left[:, :, 0])
    mirrored = where(steps < lengths, lengths - 1 - steps, steps)
    both_odds = tf.stack([floored, tf.transpose(floored)])
    both_emissions = _pick(emissions, tf.stack([steps, mirrored], 1), tf.stack([sequences] * 2, 1))

    def step(arriving: tf.Tensor, emission: tf.Tensor) -> Any:
        mass = arriving * emission
        scale = tf.math.reciprocal(tf.reduce_sum(mass, 2, keepdims=True))
        return [tf.matmul(mass * scale, both_odds)], [arriving]

    _, (arriving,) = scan(step, [tf.ones_like(both_emissions[0])], [both_emissions], [_ODDS_TYPE])
    arriving, forward = arriving.stack(), tf.zeros_like(steps)
    from_start = _pick(arriving, steps, forward, sequences)
    from_end = _pick(arriving, mirrored, forward + 1, sequences)

    mass = from_start * emissions
    growth = tf.reduce_sum(mass, 2, keepdims=True)
    log_growth = tf.math.log(growth) + peaks + zero_unless(best_move, left > 1)
    log_norm = tf.reduce_sum(zero_unless(log_growth, left > 0), [0, 2])

    through = mass * from_end
    all_paths = where(left > 0, tf.reduce_sum(through, 2, keepdims=True), tf.ones([], _ODDS_TYPE))
    tags = through * zero_unless(1 / all_paths, left > 0)
    sources, goals = (mass * (1 / growth))[:-1], (tags / from_start)[1:]
    sources, goals = (tf.transpose(x, [1, 0, 2]) for x in (sources, goals))
    use_by_odds = tf.matmul(sources, goals, transpose_a=True)
    moves = use_by_odds * zero_unless(odds, ~raised)

    raised_use = tf.reduce_sum(use_by_odds * zero_unless(floored, raised), [1, 2])
    inexact = tf.reduce_any(raised_use > _NEGLIGIBLE_USE)
    return (tf.cast(log_norm, tf.float64), tf.cast(tags, dtype), tf.cast(moves, dtype)), inexact


def _sums_in_log_space(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> Any:
    """The float64 log-normalizer [B], and the expected use of tags [T, B, K] and moves [B, K, K].

    It is always exact, at K * K exponentials a step. The scores are those of `steps_first`.
    """
    left, dtype = steps_left(scores, lengths), scores.dtype
    # XLA would set aside room for all [T, B, K, K] odds, even for batches that never come here.
    keep_odds = not compiling_with_xla()
    into = tf.transpose(transitions)

    def odds_of_moves(here: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
        """Each move's odds [B, to, from] against the best into its tag, and that score [B, to]."""
        moves = tf.expand_dims(here, 1) + into
        best = tf.stop_gradient(tf.reduce_max(moves, 2))
        return tf.exp(moves - tf.expand_dims(best, 2)), best

    def advance(arriving: tf.Tensor, score: tf.Tensor) -> Any:
        here, _ = below_peak(arriving + score)
        odds, best = odds_of_moves(here)
        total = tf.reduce_sum(odds, 2)
        return [best + tf.math.log(total)], [arriving, total, odds if keep_odds else here]

    def retreat(
        later: tf.Tensor, used: tf.Tensor, ending: tf.Tensor, total: tf.Tensor, kept: tf.Tensor
    ) -> Any:
        odds = kept if keep_odds else odds_of_moves(kept)[0]
        moves = odds * tf.expand_dims(later / total, 2)
        tags = tf.reduce_sum(moves, 1) + ending
        return [tags, used + moves], [tags]

    zeros = tf.zeros_like(scores[0])
    _, (arriving, totals, kept) = scan(advance, [zeros], [scores], [dtype] * 3)
    here, peaks = below_peak(arriving.stack() + scores)
    mass = tf.exp(here)
    total = tf.reduce_sum(mass, 2, keepdims=True)
    gains = zero_unless(tf.cast(peaks, tf.float64), left > 0)
    gains += zero_unless(tf.math.log(tf.cast(total, tf.float64)), tf.equal(left, 1))

    endings = mass * zero_unless(1 / total, tf.equal(left, 1))
    start = [zeros, zeros[:, :, None] + zeros[:, None, :]]
    (_, moves), (tags,) = scan(retreat, start, [endings, totals, kept], [dtype], reverse=True)
    moves = tf.transpose(moves, [0, 2, 1])
    return tf.reduce_sum(gains, [0, 2]), tf.reverse(tags.stack(), [0]), moves


def below_peak(scores: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """Scores [..., K] less their peak, and that peak. Sums then stay small and precise."""
    peak = tf.stop_gradient(tf.reduce_max(scores, -1, keepdims=True))
    return scores - peak, peak


def steps_first(scores: tf.Tensor, live: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """Scores [T + 1, B, K] with the padding cleared, and the lengths [B].

    The added step is padding. With it no loop is empty, and each live step has a successor.
    """
    scores = tf.transpose(zero_unless(scores, tf.expand_dims(live, 2)), [1, 0, 2])
    return tf.pad(scores, [[0, 1], [0, 0], [0, 0]]), tf.reduce_sum(tf.cast(live, tf.int32), 1)


def steps_left(scores: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """[T, B, 1] for scores [T, B, K]: 1 at a sequence's last step, and less in its padding."""
    return tf.expand_dims(lengths - tf.expand_dims(tf.range(tf.shape(scores)[0]), 1), 2)


def _relative_odds(scores: tf.Tensor, axes: Any) -> Tuple[tf.Tensor, tf.Tensor]:
    """The odds against the best score along `axes`, and that score."""
    best = tf.cast(tf.stop_gradient(tf.reduce_max(scores, axes, keepdims=True)), _ODDS_TYPE)
    return tf.exp(tf.cast(scores, _ODDS_TYPE) - best), best


def _at_least_barred(scores: tf.Tensor) -> tf.Tensor:
    """`BARRED` for anything lower. NaN stays, which `tf.maximum` does not promise."""
    return where(scores < BARRED, tf.constant(BARRED, scores.dtype), scores)


def _places_in(ids: tf.Tensor) -> Tuple[tf.Tensor, tf.Tensor]:
    """The row and the column of each entry of an int32 matrix."""
    zeros, shape = tf.zeros_like(ids), tf.shape(ids)
    return zeros + tf.expand_dims(tf.range(shape[0]), 1), zeros + tf.range(shape[1])


def _pick(table: tf.Tensor, *indices: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(table, tf.stack(indices, -1))
