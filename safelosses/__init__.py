"""The TensorFlow Addons losses, correct and fast, on every TensorFlow since 1.14."""

from safelosses import _compat  # noqa: F401  (first: it explains a missing TensorFlow)
from safelosses._losses.contrastive import ContrastiveLoss, contrastive_loss
from safelosses._losses.distances import angular_distance, pairwise_distance
from safelosses._losses.focal import SigmoidFocalCrossEntropy, sigmoid_focal_crossentropy
from safelosses._losses.giou import GIoULoss, giou_loss
from safelosses._losses.kappa import WeightedKappaLoss, weighted_kappa_loss
from safelosses._losses.lifted import LiftedStructLoss, lifted_struct_loss
from safelosses._losses.npairs import (
    NpairsLoss,
    NpairsMultilabelLoss,
    npairs_loss,
    npairs_multilabel_loss,
)
from safelosses._losses.pinball import PinballLoss, pinball_loss
from safelosses._losses.sequence import SequenceLoss, sequence_loss
from safelosses._losses.sparsemax import (
    SparsemaxLoss,
    sparsemax,
    sparsemax_loss,
    sparsemax_loss_from_logits,
)
from safelosses._losses.triplet import (
    TripletHardLoss,
    TripletSemiHardLoss,
    triplet_hard_loss,
    triplet_semihard_loss,
)

__version__ = "0.1.0"

__all__ = [
    "ContrastiveLoss",
    "GIoULoss",
    "LiftedStructLoss",
    "NpairsLoss",
    "NpairsMultilabelLoss",
    "PinballLoss",
    "SequenceLoss",
    "SigmoidFocalCrossEntropy",
    "SparsemaxLoss",
    "TripletHardLoss",
    "TripletSemiHardLoss",
    "WeightedKappaLoss",
    "angular_distance",
    "contrastive_loss",
    "giou_loss",
    "lifted_struct_loss",
    "npairs_loss",
    "npairs_multilabel_loss",
    "pairwise_distance",
    "pinball_loss",
    "sequence_loss",
    "sigmoid_focal_crossentropy",
    "sparsemax",
    "sparsemax_loss",
    "sparsemax_loss_from_logits",
    "triplet_hard_loss",
    "triplet_semihard_loss",
    "weighted_kappa_loss",
]
