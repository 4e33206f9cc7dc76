# `make reference` writes this file, so that editors show each class's arguments.
from safelosses import custom as custom
from safelosses._metrics import ActiveTriplets as ActiveTriplets
from safelosses._losses.centres import ArcFaceLoss as _ArcFaceLoss
from safelosses._crf.layer import CRF as CRF
from safelosses._crf.accuracy import CRFAccuracy as CRFAccuracy
from safelosses._crf.loss import CRFLoss as _CRFLoss
from safelosses._losses.ctc import CTCLoss as _CTCLoss
from safelosses._chunked.layer import Chunked as Chunked
from safelosses._losses.by_cosine import CircleLoss as _CircleLoss
from safelosses._losses.contrastive import ContrastiveLoss as _ContrastiveLoss
from safelosses._losses.centres import CosFaceLoss as _CosFaceLoss
from safelosses._losses.centres import CosineHead as CosineHead
from safelosses._losses.giou import GIoULoss as _GIoULoss
from safelosses._losses.tuples import InfoNCELoss as _InfoNCELoss
from safelosses._losses.temperature import LearnedTemperature as LearnedTemperature
from safelosses._losses.by_distance import LiftedStructLoss as _LiftedStructLoss
from safelosses._losses.by_cosine import MultiSimilarityLoss as _MultiSimilarityLoss
from safelosses._losses.npairs import NpairsLoss as _NpairsLoss
from safelosses._losses.npairs import NpairsMultilabelLoss as _NpairsMultilabelLoss
from safelosses._losses.pinball import PinballLoss as _PinballLoss
from safelosses._losses.centres import ProxyAnchorLoss as _ProxyAnchorLoss
from safelosses._metrics import RecallAtK as RecallAtK
from safelosses._retrieval.callback import RetrievalCallback as RetrievalCallback
from safelosses._losses.sequence import SequenceLoss as _SequenceLoss
from safelosses._losses.focal import SigmoidFocalCrossEntropy as _SigmoidFocalCrossEntropy
from safelosses._losses.sparsemax import SparsemaxLoss as _SparsemaxLoss
from safelosses._losses.by_cosine import SupConLoss as _SupConLoss
from safelosses._losses.by_distance import TripletHardLoss as _TripletHardLoss
from safelosses._losses.tuples import TripletMarginLoss as _TripletMarginLoss
from safelosses._losses.by_distance import TripletSemiHardLoss as _TripletSemiHardLoss
from safelosses._losses.kappa import WeightedKappaLoss as _WeightedKappaLoss
from safelosses._losses.distances import angular_distance as angular_distance
from safelosses._losses.centres import arcface_loss as arcface_loss
from safelosses._sampling.batches import balanced_batches as balanced_batches
from safelosses._losses.by_cosine import circle_loss as circle_loss
from safelosses._losses.contrastive import contrastive_loss as contrastive_loss
from safelosses._losses.centres import cosface_loss as cosface_loss
from safelosses._crf.accuracy import crf_accuracy as crf_accuracy
from safelosses._crf.functions import crf_binary_score as crf_binary_score
from safelosses._crf.functions import crf_decode as crf_decode
from safelosses._crf.functions import crf_log_likelihood as crf_log_likelihood
from safelosses._crf.functions import crf_log_norm as crf_log_norm
from safelosses._crf.tagging import crf_marginals as crf_marginals
from safelosses._crf.functions import crf_sequence_score as crf_sequence_score
from safelosses._crf.tagging import crf_tags as crf_tags
from safelosses._crf.functions import crf_unary_score as crf_unary_score
from safelosses._losses.ctc import ctc_loss as ctc_loss
from safelosses._diagnosis.diagnose import diagnose as diagnose
from safelosses._retrieval.evaluation import evaluate_retrieval as evaluate_retrieval
from safelosses._losses.sequence import fused_sequence_loss as fused_sequence_loss
from safelosses._losses.giou import giou_loss as giou_loss
from safelosses._losses.tuples import infonce_loss as infonce_loss
from safelosses._losses.by_distance import lifted_struct_loss as lifted_struct_loss
from safelosses._losses.by_cosine import multi_similarity_loss as multi_similarity_loss
from safelosses._losses.npairs import npairs_loss as npairs_loss
from safelosses._losses.npairs import npairs_multilabel_loss as npairs_multilabel_loss
from safelosses._losses.distances import pairwise_distance as pairwise_distance
from safelosses._addons.patch import patch_addons as patch_addons
from safelosses._losses.pinball import pinball_loss as pinball_loss
from safelosses._losses.centres import proxy_anchor_loss as proxy_anchor_loss
from safelosses._losses.sequence import sequence_loss as sequence_loss
from safelosses._losses.focal import sigmoid_focal_crossentropy as sigmoid_focal_crossentropy
from safelosses._losses.sparsemax import sparsemax as sparsemax
from safelosses._losses.sparsemax import sparsemax_loss as sparsemax_loss
from safelosses._losses.sparsemax import sparsemax_loss_from_logits as sparsemax_loss_from_logits
from safelosses._losses.by_cosine import supcon_loss as supcon_loss
from safelosses._crf.layer import tagging_scheme as tagging_scheme
from safelosses._losses.by_distance import triplet_hard_loss as triplet_hard_loss
from safelosses._losses.tuples import triplet_margin_loss as triplet_margin_loss
from safelosses._losses.by_distance import triplet_semihard_loss as triplet_semihard_loss
from safelosses._addons.patch import unpatch_addons as unpatch_addons
from safelosses._crf.functions import viterbi_decode as viterbi_decode
from safelosses._losses.kappa import weighted_kappa_loss as weighted_kappa_loss

__version__: str
class ArcFaceLoss(_ArcFaceLoss):
    def __init__(self, margin=0.5, scale=64.0, *, reduction='sum_over_batch_size', name='arcface_loss', dtype=None): ...
class CRFLoss(_CRFLoss):
    def __init__(self, *, ignore_class=None, reduction='sum_over_batch_size', name=None, dtype=None): ...
class CTCLoss(_CTCLoss):
    def __init__(self, blank=0, from_logits=True, *, ignore_class=None, skip_unfit=False, reduction='sum_over_batch_size', name=None, dtype=None): ...
class CircleLoss(_CircleLoss):
    def __init__(self, margin=0.4, gamma=80.0, *, cross_replica=None, reduction='sum_over_batch_size', name=None, dtype=None): ...
class ContrastiveLoss(_ContrastiveLoss):
    def __init__(self, margin=1.0, reduction='sum_over_batch_size', name='contrastive_loss', *, dtype=None): ...
class CosFaceLoss(_CosFaceLoss):
    def __init__(self, margin=0.35, scale=64.0, *, reduction='sum_over_batch_size', name='cosface_loss', dtype=None): ...
class GIoULoss(_GIoULoss):
    def __init__(self, mode='giou', reduction='auto', name='giou_loss', *, dtype=None): ...
class InfoNCELoss(_InfoNCELoss):
    def __init__(self, temperature=0.05, symmetric=False, *, cross_replica=None, use_labels=False, document_ids=False, reduction='sum_over_batch_size', name='infonce_loss', dtype=None): ...
class LiftedStructLoss(_LiftedStructLoss):
    def __init__(self, margin=1.0, name=None, *, cross_replica=None, reduction='sum_over_batch_size', dtype=None): ...
class MultiSimilarityLoss(_MultiSimilarityLoss):
    def __init__(self, alpha=2.0, beta=50.0, base=0.5, epsilon=0.1, *, cross_replica=None, reduction='sum_over_batch_size', name=None, dtype=None): ...
class NpairsLoss(_NpairsLoss):
    def __init__(self, name='npairs_loss', *, reduction='sum_over_batch_size', dtype=None): ...
class NpairsMultilabelLoss(_NpairsMultilabelLoss):
    def __init__(self, name='npairs_multilabel_loss', *, reduction='sum_over_batch_size', dtype=None): ...
class PinballLoss(_PinballLoss):
    def __init__(self, tau=0.5, reduction='auto', name='pinball_loss', *, dtype=None): ...
class ProxyAnchorLoss(_ProxyAnchorLoss):
    def __init__(self, margin=0.1, alpha=32.0, *, reduction='sum_over_batch_size', name=None, dtype=None): ...
class SequenceLoss(_SequenceLoss):
    def __init__(self, average_across_timesteps=False, average_across_batch=False, sum_over_timesteps=True, sum_over_batch=True, softmax_loss_function=None, name=None, *, from_logits=True, ignore_class=None, label_smoothing=0.0, fuse_projection=False, reduction='sum_over_batch_size', dtype=None): ...
class SigmoidFocalCrossEntropy(_SigmoidFocalCrossEntropy):
    def __init__(self, from_logits=False, alpha=0.25, gamma=2.0, reduction='sum_over_batch_size', name='sigmoid_focal_crossentropy', *, ignore_class=None, label_smoothing=0.0, class_weights=None, dtype=None): ...
class SparsemaxLoss(_SparsemaxLoss):
    def __init__(self, from_logits=True, reduction='sum_over_batch_size', name='sparsemax_loss', *, dtype=None): ...
class SupConLoss(_SupConLoss):
    def __init__(self, temperature=0.1, *, cross_replica=None, reduction='sum_over_batch_size', name='supcon_loss', dtype=None): ...
class TripletHardLoss(_TripletHardLoss):
    def __init__(self, margin=1.0, soft=False, distance_metric='L2', name=None, *, cross_replica=None, skip_singletons=False, reduction='sum_over_batch_size', dtype=None): ...
class TripletMarginLoss(_TripletMarginLoss):
    def __init__(self, margin=1.0, distance_metric='L2', *, reduction='sum_over_batch_size', name=None, dtype=None): ...
class TripletSemiHardLoss(_TripletSemiHardLoss):
    def __init__(self, margin=1.0, distance_metric='L2', name=None, *, cross_replica=None, reduction='sum_over_batch_size', dtype=None): ...
class WeightedKappaLoss(_WeightedKappaLoss):
    def __init__(self, num_classes, weightage='quadratic', name='cohen_kappa_loss', epsilon=1e-06, reduction='none', *, dtype=None): ...
