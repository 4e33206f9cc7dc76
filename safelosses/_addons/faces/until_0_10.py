"""In Addons 0.10, "L2" is the squared distance and "L1" the Euclidean. One name is misspelt."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._addons.faces import latest
from safelosses._addons.faces.base import face
from safelosses._core.reduction import DEFAULT
from safelosses._pairs.spaces import Metric

__all__ = [
    "ContrastiveLoss",
    "TripletHardLoss",
    "TripletSemiHardLoss",
    "triplet_hard_loss",
    "triplet_semihard_loss",
]


def _later_name(metric: Metric) -> Metric:
    renamed = {"L1": "L2", "L2": "squared-L2"}
    return renamed.get(metric, metric) if isinstance(metric, str) else metric


@face
def triplet_hard_loss(
    y_true: Any, y_pred: Any, margin: Any = 1.0, soft: bool = False, distance_metric: Metric = "L2"
) -> tf.Tensor:
    """`safelosses.triplet_hard_loss`, where "L2" is squared and "L1" is Euclidean."""
    return latest.triplet_hard_loss(y_true, y_pred, margin, soft, _later_name(distance_metric))


@face
def triplet_semihard_loss(
    y_true: Any, y_pred: Any, margin: Any = 1.0, distance_metric: Metric = "L2"
) -> tf.Tensor:
    """`safelosses.triplet_semihard_loss`, where "L2" is squared and "L1" is Euclidean."""
    return latest.triplet_semihard_loss(y_true, y_pred, margin, _later_name(distance_metric))


class TripletHardLoss(latest.TripletHardLoss):
    """`safelosses.TripletHardLoss`, where "L2" is squared and "L1" is Euclidean."""

    def _native_metric(self) -> Metric:
        return _later_name(self.distance_metric)


class TripletSemiHardLoss(latest.TripletSemiHardLoss):
    """`safelosses.TripletSemiHardLoss`, where "L2" is squared and "L1" is Euclidean."""

    def _native_metric(self) -> Metric:
        return _later_name(self.distance_metric)


class ContrastiveLoss(latest.ContrastiveLoss):
    """`safelosses.ContrastiveLoss`."""

    def __init__(
        self, margin: Any = 1.0, reduction: str = DEFAULT, name: Optional[str] = "contrasitve_loss"
    ) -> None:
        super().__init__(margin, reduction, name)
