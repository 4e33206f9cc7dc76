"""`patch_addons()` and `python -m safelosses run`, in processes of their own."""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

import pytest

from tests.support.hosts import TF
from tests.support.scripts import ROOT, python

INSTALLED = importlib.util.find_spec("tensorflow_addons") is not None
RUN = ["-m", "safelosses", "run"]


def groups():
    """The files of tests/patching that suit this environment, by the process that they share."""
    state = "installed" if INSTALLED and TF < (2, 16) else "stand_in"
    saved = ["saved_models"] if TF == (2, 15) or TF >= (2, 22) else []
    companions = ["companions"] if TF >= (2, 16) else []
    yield "default", (state, "any_state", *saved, *companions), []
    if INSTALLED and TF >= (2, 16):
        yield "legacy", ("legacy_keras", "installed"), []
    elif importlib.util.find_spec("tf_keras"):
        yield "legacy", ("companions",), [pytest.mark.slow]
    if importlib.util.find_spec("tf_keras") or (2, 11) <= TF < (2, 16):  # Two kinds of optimizer.
        yield "run", ("keras_2", "optimizer_kinds"), []


def path_of(name):
    return f"tests/patching/check_{name}.py"


SCENARIOS = [
    pytest.param(start, names, name, test, marks=marks, id=f"{start}-{name}-{test}")
    for start, names, marks in groups()
    for name in names
    for test in re.findall(r"^def (test_\w+)", (ROOT / path_of(name)).read_text("utf-8"), re.M)
]


@functools.lru_cache(maxsize=None)
def outcomes(start, names):
    """The cases of those files as JUnit elements, from one process, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        report = os.path.join(folder, "report.xml")
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
        # Importing TF 2.13 first exposes a plugin inside setuptools, which fails to load.
        variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        finished = subprocess.run(
            [
                sys.executable,
                *RUN * (start == "run"),
                "-m",
                "pytest",
                *options,
                *map(path_of, names),
            ],
            cwd=str(ROOT),
            env={**variables, **({"TF_USE_LEGACY_KERAS": "1"} if start == "legacy" else {})},
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        return list(ElementTree.parse(report).iter("testcase")), finished.stdout


@pytest.mark.parametrize(("start", "names", "name", "test"), SCENARIOS)
@pytest.mark.lengthy
def test_scenario(start, names, name, test):
    cases, printed = outcomes(start, names)
    cases = [
        case
        for case in cases
        if case.get("classname").endswith(name) and case.get("name").partition("[")[0] == test
    ]
    assert cases, printed
    faults = [part.text for case in cases for part in case if part.tag in ("failure", "error")]
    assert not faults, "\n".join(faults)
    if all(case.find("skipped") is not None for case in cases):
        pytest.skip(cases[0].find("skipped").get("message"))


def test_importing_safelosses_patches_nothing():
    import safelosses  # noqa: F401

    triplet = sys.modules.get("tensorflow_addons.losses.triplet")
    assert triplet is None or triplet.TripletSemiHardLoss.__module__ == triplet.__name__
    assert (importlib.util.find_spec("tensorflow_addons") is not None) == INSTALLED


PROGRAM = """
import json, sys
import neighbour
import tensorflow_addons as tfa
print(json.dumps([__name__, __file__, sys.argv, tfa.losses.triplet_hard_loss.__doc__]))
sys.exit(7)
"""


@pytest.mark.skipif(TF != (2, 3), reason="the same on any release, so CI's lightest one runs it")
@pytest.mark.parametrize("as_module", [False, True], ids=["script", "module"])
def test_run_keeps_the_arguments_and_the_exit_status(as_module, tmp_path):
    script = tmp_path / "program" / "train.py"
    script.parent.mkdir()
    script.write_text(PROGRAM)
    (tmp_path if as_module else script.parent).joinpath("neighbour.py").touch()
    typed = "program/train.py"
    start = ["--addons-version", "0.9", "-m", "program.train"] if as_module else [typed]
    arguments = ["--", "-h", "two words", "-m", "--addons-version", "run", ""]
    finished = subprocess.run(
        [sys.executable, *RUN, *start, *arguments],
        cwd=str(tmp_path),
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
    )
    assert finished.returncode == 7
    name, file, argv, documentation = json.loads(finished.stdout.decode())
    assert (name, file) == ("__main__", str(script))
    assert argv == [str(script) if as_module else typed, *arguments]
    assert ("squared" in documentation) == as_module


POOL = """
import multiprocessing
from tensorflow_addons.losses import triplet_hard_loss
import tensorflow_addons as tfa

def work():
    return float(triplet_hard_loss([0, 0, 1], [[0.0], [2.0], [2.0]])), hasattr(tfa.image, "rotate")

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*work(), *pool.apply_async(work).get(300))
"""


@pytest.mark.skipif((2, 3) != TF < (2, 22), reason="for one release with Addons, and one without")
@pytest.mark.lengthy
def test_run_patches_the_workers_of_a_pool(tmp_path):
    (tmp_path / "train.py").write_text(POOL)
    printed = python(*RUN, "--addons-version", "0.9", tmp_path / "train.py", PYTHONPATH="")
    # With 0.9's squared distances, the three anchors lose 1, 5 and 1.
    assert re.fullmatch(rf"(2\.33333\d* {INSTALLED}\s){{2}}", printed)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "required: program"),
        (["missing.py"], "there is no script 'missing.py'"),
        (["--keras", "1", "-m", "this"], "invalid choice"),
        (["--optimizers", "old", "-m", "this"], "invalid choice"),
        (["--keras=3", "--optimizers", "new", "-m", "this"], "`keras` must be 2 to choose"),
        (["Train.IPYNB"], "patch_addons(keras=2)` its first cell"),
        (["--addons-version", "9", "-m", "this"], "`version` must be a release of Addons"),
    ],
)
def test_run_refuses_a_bad_command(words, complaint, capsys, tmp_path, monkeypatch):
    from safelosses._addons.run import run

    (tmp_path / "Train.IPYNB").write_text("{}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run(words)
    assert complaint in capsys.readouterr().err


@pytest.mark.skipif(TF < (2, 22), reason="shows the newest release, which has no Addons")
@pytest.mark.slow
def test_the_example_trains_unedited():
    example = ROOT / "examples" / "written_for_addons.py"
    assert not re.search(r"(import|from) safelosses", example.read_text())
    before, after = map(
        int, re.findall(r"accuracy \w+: (\d+)%", python(*RUN, "--keras", 3, example, "--epochs", 5))
    )
    assert before < 60
    assert after > 90
