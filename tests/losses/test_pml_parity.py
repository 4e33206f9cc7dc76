"""Values, gradients and retrieval scores equal those of pytorch-metric-learning 2.9 and torch."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.running import assert_close, gradient_of, value_and_gradient

pytest.importorskip("pytorch_metric_learning", reason="it has an environment of its own")

import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from pytorch_metric_learning.utils import accuracy_calculator, inference

RANDOM = np.random.RandomState(0)
LABELS = RANDOM.permutation(np.r_[RANDOM.randint(5, size=21), 5:8])  # Uneven, with singletons.
POINTS, CENTRES = RANDOM.normal(size=(24, 3)), RANDOM.normal(size=(9, 3))


def assert_equal_to(peer, ours):
    points = torch.tensor(POINTS, requires_grad=True)
    value = peer(points, torch.tensor(LABELS))
    (gradient,) = torch.autograd.grad(value, points)
    assert value > 0
    for got, wanted in zip(gradient_of(ours, POINTS), (value.detach(), gradient)):
        assert_close(got, wanted.numpy(), 1e-6)


def mined(points, labels):
    return losses.MultiSimilarityLoss()(
        points, labels, miners.MultiSimilarityMiner()(points, labels)
    )


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (safelosses.SupConLoss(), losses.SupConLoss()),
        (safelosses.MultiSimilarityLoss(), mined),
        (safelosses.MultiSimilarityLoss(epsilon=None), losses.MultiSimilarityLoss()),
        (safelosses.CircleLoss(), losses.CircleLoss()),
    ],
)
def test_losses_on_labels(ours, peer):
    assert_equal_to(peer, lambda x: ours(LABELS, x))


@pytest.mark.parametrize(
    ("ours", "peer"),
    [
        (safelosses.ArcFaceLoss(), losses.ArcFaceLoss(9, 3, margin=np.degrees(0.5))),
        (safelosses.CosFaceLoss(), losses.CosFaceLoss(9, 3)),
        (safelosses.ProxyAnchorLoss(), losses.ProxyAnchorLoss(9, 3)),
    ],
)
def test_losses_on_centres(ours, peer):
    (weight,) = peer.parameters()
    weight.data = torch.tensor(CENTRES if weight.shape == CENTRES.shape else CENTRES.T)
    head = safelosses.CosineHead(9, dtype="float64")
    head(POINTS)
    head.set_weights([CENTRES])
    assert_equal_to(peer, lambda x: ours(LABELS, head(x)))


def test_infonce_with_hard_negatives():
    def peer(points, _):
        queries, keys = points[::3], torch.cat([points[1::3], points[2::3]])
        ids = torch.arange(16)
        return losses.NTXentLoss(0.05)(queries, ids[:8].clone(), ref_emb=keys, ref_labels=ids)

    assert_equal_to(peer, lambda x: safelosses.infonce_loss(None, tf.reshape(x, [8, 3, 3])))


def test_given_triplets():
    plain = distances.LpDistance(normalize_embeddings=False)
    loss = losses.TripletMarginLoss(1.0, distance=plain, reducer=reducers.MeanReducer())
    triplets = tuple(torch.arange(24).reshape(8, 3).T)
    assert_equal_to(
        lambda points, _: loss(points, indices_tuple=triplets),
        lambda x: safelosses.TripletMarginLoss()(None, tf.reshape(x, [8, 3, 3])),
    )


@pytest.mark.parametrize("split", [None, 10])
def test_retrieval_scores(split):
    names = {
        "precision_at_1": "recall_at_1",
        "r_precision": "r_precision",
        "mean_average_precision_at_r": "map_at_r",
        "mean_average_precision": "map",
    }
    search = inference.CustomKNN(distances.LpDistance(normalize_embeddings=False))
    peer = accuracy_calculator.AccuracyCalculator(
        tuple(names), knn_func=search, device=torch.device("cpu")
    )
    sets = [POINTS[:split], LABELS[:split], *([POINTS[split:], LABELS[split:]] if split else [])]
    ours, theirs = safelosses.evaluate_retrieval(*sets), peer.get_accuracy(*sets)
    assert {name: ours[names[name]] for name in names} == pytest.approx(theirs)


@pytest.mark.parametrize("mode", ["default", "unknown sizes", "xla"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-5)])
def test_ctc_on_long_and_sharp_input(mode, dtype, tolerance):
    """PyTorch computes in float64 either way."""
    random, sharpness = np.random.RandomState(0), np.reshape([1, 30, 300, 3000], [4, 1, 1])
    x = dtype(sharpness * random.normal(size=(4, 1000, 12)))
    labels = 1 + random.randint(11, size=(4, 300))
    frames, letters = np.array([1000, 400, 1000, 900]), np.array([300, 300, 7, 200])
    logits = torch.tensor(np.float64(x), requires_grad=True)
    peer = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1),
        *map(torch.tensor, (labels, frames, letters)),
        reduction="none",
    )
    labels = np.where(np.arange(300) < letters[:, None], labels, -1)
    is_frame = dtype(np.arange(1000) < frames[:, None])
    loss = safelosses.CTCLoss(reduction="none")
    values, gradient = value_and_gradient(loss, labels, x, is_frame, mode=mode)
    assert_close(values, peer.detach().numpy(), tolerance)
    assert_close(gradient, torch.autograd.grad(peer.sum(), logits)[0].numpy(), 10 * tolerance)
