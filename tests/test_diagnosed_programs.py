"""Whole programs: the reports that only a diagnosis can help, and the examples in its docs."""

import re

import pytest

from tests.support.hosts import TF
from tests.support.scripts import ROOT, python


def on(release, script, faults):
    elsewhere = pytest.mark.skipif(release != TF, reason=f"reported on TF {release}")
    return pytest.param(script, faults, marks=elsewhere, id=script)


@pytest.mark.parametrize(
    ("script", "faults"),
    [
        on((1, 14), "autoencoder_none_gradient.py", ["gradient-cut", "unused-branch"]),
        on((2, 1), "disconnected_triplet_loss.py", ["loss-is-a-tensor", "loss-ignores-output"]),
        on((2, 2), "ctc_empty_weights.py", ["empty-weights"]),
    ],
)
def test_a_report_fails_is_diagnosed_and_trains_with_the_remedy(script, faults):
    printed = python(f"compat/reports/{script}")
    assert re.findall(r"^As reported: .*\n(.*)", printed, re.M) == faults
    assert "With the remedy" in printed


@pytest.mark.skipif(TF < (2, 22), reason="the examples are written for the newest release")
@pytest.mark.parametrize("page", ["troubleshooting.md", "batches-and-metrics.md"])
def test_examples_in_the_docs_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.S)
    assert blocks
    exec("\n".join(blocks), {})
    printed = capsys.readouterr().out
    for shown in re.findall(r"```text\n(.*?)```", text, re.S):
        assert shown in printed
