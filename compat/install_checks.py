"""Checks `python -m safelosses install`, and CHANGES the environment whose Python runs this file.

Start it in a throwaway environment with TensorFlow, pip and safelosses, on Python 3.8 or later.
From TensorFlow 2.16 on, it leaves the packages installed. Before that, `install` must refuse.
"""

import json
import os
import pathlib
import subprocess
import sys
import sysconfig
import tempfile
import zipfile

ROOT = pathlib.Path(__file__).resolve().parents[1]
PACKAGES = pathlib.Path(sysconfig.get_path("purelib"))
INSTALL = ["-m", "safelosses", "install"]


def python(*words, status=0, **variables):
    """All that it prints, in a folder outside the clone."""
    steering = ("KERAS_", "PYTHON", "TF_")
    inherited = {key: text for key, text in os.environ.items() if not key.startswith(steering)}
    variables = {**inherited, "PIP_COMPILE": "no", **variables}  # Compiling is slow.
    with tempfile.TemporaryDirectory() as away:
        command = [sys.executable, *map(str, words)]
        finished = subprocess.run(command, cwd=away, env=variables, capture_output=True, text=True)
    printed = finished.stdout + finished.stderr
    assert finished.returncode == status, printed
    return printed


def freeze():
    return set(python("-m", "pip", "freeze", "--all").splitlines())


def add_a_package_that_needs_typeguard_4():
    python("-m", "pip", "install", "typeguard>=4")
    folder = PACKAGES / "needy-1.0.dist-info"
    folder.mkdir()
    lines = ["Metadata-Version: 2.1", "Name: needy", "Version: 1.0", "Requires-Dist: typeguard>=4"]
    (folder / "METADATA").write_text("\n".join(lines))


def check_that_it_refuses():
    python("-m", "pip", "uninstall", "--yes", "tensorflow-addons")
    before = freeze()
    printed = python(*INSTALL, status=1, PIP_QUIET="1")
    assert "needy 1.0 has requirement typeguard>=4" in printed, printed
    assert "Nothing was changed" in printed, printed
    assert freeze() == before


def check_that_a_failure_changes_nothing():
    before, obstacle = freeze(), PACKAGES / "tensorflow_addons"
    assert "Nothing was changed" in python(*INSTALL, status=1, PIP_NO_INDEX="1")
    obstacle.touch()  # A file, where pip needs a folder for the last package.
    assert "as they were" in python(*INSTALL, status=1)
    obstacle.unlink()
    assert freeze() == before


def check_that_it_only_adds():
    before = freeze()
    print(python(*INSTALL, PIP_QUIET="1"))
    after = freeze()
    assert before < after, before - after
    assert "tensorflow-addons==0.23.0" in after, after - before
    assert not any(" @ " in line for line in after - before), after - before
    python("-m", "pip", "check")
    assert "Nothing to install" in python(*INSTALL, PIP_VERBOSE="2")
    python("-m", "safelosses", "run", __file__, "as an old program")


def act_as_an_old_program():
    from distutils.version import LooseVersion

    import numpy as np
    import tensorflow as tf
    import tensorflow_addons as tfa
    import typeguard

    sys.path.append(str(ROOT))
    from tests.patching import old_optimizers as programs

    assert LooseVersion("2.10") > LooseVersion("2.9")
    assert issubclass(typeguard.TypeCheckError, Exception)  # The program still has typeguard 4.
    board = tf.keras.callbacks.TensorBoard("logs")
    programs.new_model("sgd").fit(programs.ROWS, programs.CLASSES, callbacks=[board], verbose=0)
    (events,) = pathlib.Path("logs", "train").glob("events.*")
    assert b"epoch_loss" in events.read_bytes()

    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / "optimizers-addons-0.18.0.zip") as archive:
        record = json.loads(archive.read("record.json"))
    for program in programs.ON_ADDONS:
        np.testing.assert_allclose(program(tfa), record[program.__name__], atol=1e-5)


def main():
    if sys.prefix == sys.base_prefix:
        sys.exit("This changes its environment, so it runs only in a virtual one.")
    add_a_package_that_needs_typeguard_4()
    if any(line.startswith("keras==2.") for line in freeze()):
        check_that_it_refuses()
        return
    check_that_a_failure_changes_nothing()
    check_that_it_only_adds()


if __name__ == "__main__":
    act_as_an_old_program() if sys.argv[1:] else main()
