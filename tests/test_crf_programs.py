"""The CRF's manual and its example, run as a user would."""

import re

import pytest

from tests.support.hosts import TF
from tests.support.scripts import ROOT, python

pytestmark = pytest.mark.skipif(TF < (2, 22), reason="slow, so left to the newest TensorFlow")


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/crf.md").read_text("utf-8"), re.S)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_tagger_gets_more_sentences_right_with_a_crf():
    printed = python("examples/tagger.py")
    shares = dict(re.findall(r"^(\w+): ([\d.]+)% of sentences", printed, re.M))
    assert float(shares["CRFLoss"]) > float(shares["SequenceLoss"]) > 40
