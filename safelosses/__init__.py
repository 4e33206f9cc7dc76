"""The TensorFlow Addons losses, correct and fast, on every TensorFlow since 1.14.

Each loss is a class for `compile` and a function for your own code. Those of Addons keep its names,
and the order and defaults of its arguments, with one exception: the focal class gives the mean,
where Addons' gave a value for each sample.

Inputs may be lists, arrays, pandas columns or tensors. B is the batch size. For every loss:

- Finite input gives a finite value and gradient, unless the true value overflows. NaN in a
  prediction that counts stays NaN.
- An empty batch gives 0. So does a batch of embeddings with nothing to compare, and its gradient
  is 0.
- The labels of embeddings may be integers, floats, booleans or strings. A missing one is an error.
  Keras 3's `fit` refuses strings: `balanced_batches` numbers them, or use `np.unique`.
- Targets may miss their valid values by up to 1e-5, as they do after resizing a mask.
- float16 and bfloat16 are computed in float32, and float64 stays float64. Functions return the
  prediction's type; classes return at least float32.
- A numeric setting such as `margin` may be a variable, to follow a schedule (not kappa's).

The examples assume these imports, and show numbers rounded to four places:

    import numpy as np
    import tensorflow as tf

    import safelosses
"""

import importlib
import sys
from types import ModuleType
from typing import Any, List

from safelosses import _compat, custom  # First, as it explains a missing TensorFlow.
from safelosses._chunked.layer import Chunked
from safelosses._crf.accuracy import CRFAccuracy, crf_accuracy
from safelosses._crf.functions import (
    crf_binary_score,
    crf_decode,
    crf_log_likelihood,
    crf_log_norm,
    crf_sequence_score,
    crf_unary_score,
    viterbi_decode,
)
from safelosses._crf.layer import CRF, tagging_scheme
from safelosses._crf.loss import CRFLoss
from safelosses._crf.tagging import crf_marginals, crf_tags
from safelosses._losses.by_cosine import (
    CircleLoss,
    MultiSimilarityLoss,
    SupConLoss,
    circle_loss,
    multi_similarity_loss,
    supcon_loss,
)
from safelosses._losses.by_distance import (
    LiftedStructLoss,
    TripletHardLoss,
    TripletSemiHardLoss,
    lifted_struct_loss,
    triplet_hard_loss,
    triplet_semihard_loss,
)
from safelosses._losses.centres import (
    ArcFaceLoss,
    CosFaceLoss,
    CosineHead,
    ProxyAnchorLoss,
    arcface_loss,
    cosface_loss,
    proxy_anchor_loss,
)
from safelosses._losses.contrastive import ContrastiveLoss, contrastive_loss
from safelosses._losses.ctc import CTCLoss, ctc_loss
from safelosses._losses.distances import angular_distance, pairwise_distance
from safelosses._losses.focal import SigmoidFocalCrossEntropy, sigmoid_focal_crossentropy
from safelosses._losses.giou import GIoULoss, giou_loss
from safelosses._losses.kappa import WeightedKappaLoss, weighted_kappa_loss
from safelosses._losses.npairs import (
    NpairsLoss,
    NpairsMultilabelLoss,
    npairs_loss,
    npairs_multilabel_loss,
)
from safelosses._losses.pinball import PinballLoss, pinball_loss
from safelosses._losses.sequence import SequenceLoss, fused_sequence_loss, sequence_loss
from safelosses._losses.sparsemax import (
    SparsemaxLoss,
    sparsemax,
    sparsemax_loss,
    sparsemax_loss_from_logits,
)
from safelosses._losses.temperature import LearnedTemperature
from safelosses._losses.tuples import (
    InfoNCELoss,
    TripletMarginLoss,
    infonce_loss,
    triplet_margin_loss,
)
from safelosses._metrics import ActiveTriplets, RecallAtK
from safelosses._retrieval.callback import RetrievalCallback
from safelosses._retrieval.evaluation import evaluate_retrieval
from safelosses._sampling.batches import balanced_batches

__version__ = "0.4.0"

# Training needs none of these, so they load on first use.
_LAZY = {
    "diagnose": "_diagnosis.diagnose",
    "patch_addons": "_addons.patch",
    "unpatch_addons": "_addons.patch",
}
_OURS = (
    name for name, value in list(vars().items()) if "safelosses" in getattr(value, "__module__", "")
)
__all__ = sorted([*_OURS, *_LAZY])


class _Package(ModuleType):  # Python 3.6 has no `__getattr__` for a plain module.
    def __getattr__(self, name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__(self) -> List[str]:
        return [*super().__dir__(), *_LAZY]


sys.modules[__name__].__class__ = _Package
RetrievalCallback.__module__ = __name__  # The other classes get theirs as Keras learns of them.
