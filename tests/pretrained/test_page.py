"""docs/pretrained.md: its programs on the real models, and its traps on tiny ones."""

import re

import numpy as np
import pytest

import safelosses
from tests.support.running import assert_close
from tests.support.scripts import ROOT, python


@pytest.mark.slow
def test_the_programs_run_on_the_models_that_they_download(hub, tmp_path):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pretrained.md").read_text(), re.S)
    assert "done" in python("-c", "\n".join([*programs, "print('done')"]), cwd=tmp_path)
    assert all("\nassert " in program for program in programs) and len(programs) == 4


def test_a_language_model_s_default_loss_and_metric(hub):
    task = hub.models.GPT2CausalLM(hub.models.GPT2Backbone(9, 1, 1, 4, 4, 0, 4))
    ids, real = np.array([[1, 2, 3, 0]]), np.array([[1, 1, 1, 0]])
    batch = {"token_ids": ids, "padding_mask": real}, ids, real
    default = task.test_on_batch(*batch, return_dict=True)
    task.compile(loss=safelosses.SequenceLoss(), weighted_metrics=[])
    ours = task.test_on_batch(*batch, return_dict=True)
    assert set(default) == {"loss", "sparse_categorical_accuracy"} and set(ours) == {"loss"}
    assert_close(default["loss"], ours["loss"] * 3 / 4)


def test_a_task_takes_balanced_batches_as_a_dataset(hub):
    task = hub.models.BertTextEmbedder(hub.models.BertBackbone(9, 1, 1, 4, 4))
    task.compile("sgd", safelosses.SupConLoss(), run_eagerly=True)
    ids = np.arange(8).reshape(4, 2)
    x = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": 0 * ids + 1}
    batches = safelosses.balanced_batches(x, np.arange(4) % 2, 2, 2, seed=0)
    with pytest.raises((TypeError, ValueError)):
        task.fit(batches, verbose=0)
    assert task.fit(batches.as_dataset(), shuffle=False, verbose=0).history["loss"][0] > 0
