"""The steps that the scripts of diagnosed reports share. Each prints what it saw."""

import safelosses


def fails(message, action):
    """`action()` must raise the reported error."""
    try:
        action()
    except ValueError as error:
        assert message in str(error), error
        print(f"As reported: {message}")
    else:
        raise AssertionError(f"Expected the error: {message}")


def diagnosed(kind, model, data, loss=None):
    """The one finding, which must be of this kind."""
    report = safelosses.diagnose(model, data, loss)
    print(report)
    assert [finding.kind for finding in report.findings] == [kind]
    return report.findings[0]


def cured(model, data, train):
    """The model must have no finding, and `train()` must bring its loss below a quarter."""
    report = safelosses.diagnose(model, data)
    assert report.ok, report
    losses = train().history["loss"]
    print(f"With the remedy: loss {losses[0]:.3f} to {losses[-1]:.3f}\n")
    assert losses[-1] < losses[0] / 4
