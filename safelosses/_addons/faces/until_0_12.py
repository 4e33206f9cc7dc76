"""Up to Addons 0.12, kappa takes a `dtype` before its `reduction`."""

from typing import Any, Optional

import tensorflow as tf

from safelosses._addons.faces import latest

__all__ = ["WeightedKappaLoss"]


class WeightedKappaLoss(latest.WeightedKappaLoss):
    """`safelosses.WeightedKappaLoss`. It computes in the prediction's type, whatever `dtype`."""

    def __init__(
        self,
        num_classes: int,
        weightage: str = "quadratic",
        name: Optional[str] = "cohen_kappa_loss",
        epsilon: Optional[float] = 1e-6,
        dtype: Any = tf.float32,
        reduction: str = "none",
    ) -> None:
        super().__init__(num_classes, weightage, name, epsilon, reduction)
