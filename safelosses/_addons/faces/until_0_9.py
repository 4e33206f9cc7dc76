"""Up to Addons 0.9, the triplet losses have no `distance_metric`, and square the distance."""

from typing import Any, Dict, Optional

import tensorflow as tf

from safelosses._addons.faces import latest
from safelosses._addons.faces.base import face
from safelosses._core.base import SafeLoss

__all__ = ["TripletHardLoss", "TripletSemiHardLoss", "triplet_hard_loss", "triplet_semihard_loss"]

_SQUARED = "squared-L2"


@face
def triplet_hard_loss(y_true: Any, y_pred: Any, margin: Any = 1.0, soft: bool = False) -> tf.Tensor:
    """`safelosses.triplet_hard_loss` on squared distances."""
    return latest.triplet_hard_loss(y_true, y_pred, margin, soft, _SQUARED)


@face
def triplet_semihard_loss(y_true: Any, y_pred: Any, margin: Any = 1.0) -> tf.Tensor:
    """`safelosses.triplet_semihard_loss` on squared distances."""
    return latest.triplet_semihard_loss(y_true, y_pred, margin, _SQUARED)


class _Squared(SafeLoss):
    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> SafeLoss:
        if "distance_metric" in config:  # A later release wrote it, or we did.
            later: Any = next(base for base in cls.__mro__ if not issubclass(base, _Squared))
            return later.from_config(config)
        return cls(**config)


class TripletHardLoss(_Squared, latest.TripletHardLoss):
    """`safelosses.TripletHardLoss` on squared distances, always a scalar."""

    _config_names = ("margin", "soft")

    def __init__(
        self, margin: Any = 1.0, soft: bool = False, name: Optional[str] = None, **kwargs: Any
    ) -> None:
        super().__init__(margin, soft, _SQUARED, name)
        self._ignore(kwargs)


class TripletSemiHardLoss(_Squared, latest.TripletSemiHardLoss):
    """`safelosses.TripletSemiHardLoss` on squared distances, always a scalar."""

    _config_names = ("margin",)

    def __init__(self, margin: Any = 1.0, name: Optional[str] = None, **kwargs: Any) -> None:
        super().__init__(margin, _SQUARED, name)
        self._ignore(kwargs)
