"""Real Addons 0.23, as a peer, in the environment that has it."""

import importlib.util

import pytest

from tests.support.hosts import TF

needs_addons = pytest.mark.skipif(
    TF != (2, 15) or not importlib.util.find_spec("tensorflow_addons"),
    reason="the peer is Addons 0.23 on TF 2.15",
)


def addons_names():
    """Addons' losses under the flat names that safelosses uses."""
    import tensorflow_addons as tfa
    from tensorflow_addons.losses.sparsemax_loss import sparsemax_loss_from_logits

    return {
        **vars(tfa.losses),
        **vars(tfa.losses.metric_learning),
        "SequenceLoss": tfa.seq2seq.SequenceLoss,
        "sequence_loss": tfa.seq2seq.sequence_loss,
        "sparsemax": tfa.activations.sparsemax,
        "sparsemax_loss_from_logits": sparsemax_loss_from_logits,
    }
