"""The pair losses against pytorch-metric-learning's nearest equivalents, at batch 2048."""

import torch
from batches import embeddings
from pytorch_metric_learning import distances, losses, miners
from timing import milliseconds, print_table, training_step

import safelosses

L2 = {"distance": distances.LpDistance(normalize_embeddings=False)}
TRIPLET = losses.TripletMarginLoss(margin=1.0, **L2)
PEERS = [
    (safelosses.TripletHardLoss, TRIPLET, miners.BatchHardMiner(**L2)),
    (safelosses.TripletSemiHardLoss, TRIPLET, miners.BatchEasyHardMiner("hard", "semihard", **L2)),
    (safelosses.LiftedStructLoss, losses.GeneralizedLiftedStructureLoss(**L2), None),
]


def row(ours, loss, miner):
    batch = embeddings(2048)
    labels, points = map(torch.tensor, batch)
    points.requires_grad_()

    def their_step():
        value = loss(points, labels, miner and miner(points, labels))
        return value, torch.autograd.grad(value, points)

    mine, theirs = milliseconds(training_step(ours(), *batch), their_step)
    return ours.__name__, type(miner or loss).__name__, mine, theirs, theirs / mine


if __name__ == "__main__":
    print_table(["Loss", "Peer", "Ours, ms", "Peer, ms", "Speed-up"], (row(*p) for p in PEERS))
