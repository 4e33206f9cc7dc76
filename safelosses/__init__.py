"""The TensorFlow Addons losses, correct and fast, on every TensorFlow since 1.14."""

from safelosses import _compat  # noqa: F401  (first: it explains a missing TensorFlow)
from safelosses._losses.distances import angular_distance, pairwise_distance
from safelosses._losses.sequence import SequenceLoss, sequence_loss
from safelosses._losses.triplet import (
    TripletHardLoss,
    TripletSemiHardLoss,
    triplet_hard_loss,
    triplet_semihard_loss,
)

__version__ = "0.1.0"

__all__ = [
    "SequenceLoss",
    "TripletHardLoss",
    "TripletSemiHardLoss",
    "angular_distance",
    "pairwise_distance",
    "sequence_loss",
    "triplet_hard_loss",
    "triplet_semihard_loss",
]
