"""Installs, with pip, the Keras 2 and the real TensorFlow Addons that suit this TensorFlow."""

import argparse
import importlib.util
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import zipfile
from typing import Dict, List

import tensorflow as tf

from safelosses._addons import installed
from safelosses._compat.addons import (
    NEEDS_TF_KERAS,
    missing_tf_keras,
    suitable_addons,
    suits_typeguard,
)

USAGE = "python -m safelosses install"

_ADDONS = "tensorflow-addons"
# Beside tf_keras only Addons' Python code can run, so this one wheel serves every machine.
_ANY_WHEEL = ("--python-version=3.11", "--platform=manylinux2014_x86_64")
_TRIAL = """
from safelosses._addons.installed import find
from safelosses._addons.keras_choice import use_keras

use_keras(2)
problem = find().problem
raise SystemExit(problem and "TensorFlow Addons " + problem)
"""


class _Failure(Exception):
    pass


def install(words: List[str]) -> int:
    """`words` follow `install` on the command line. Returns the exit status."""
    argparse.ArgumentParser(USAGE, USAGE, __doc__).parse_args(words)
    try:
        _install()
    except _Failure as failure:
        print(f"safelosses: {failure}", file=sys.stderr)
        return 1
    print("Start your program with `python -m safelosses run`.")
    return 0


def _install() -> None:
    if importlib.util.find_spec("pip") is None:
        raise _Failure(f"`install` needs pip. Add it with `{sys.executable} -m ensurepip`.")
    before = _versions()
    wanted = _wanted(before)
    if not wanted:
        print(f"Nothing to install: TensorFlow {tf.__version__} has its Keras 2 and its Addons.")
        return
    print(f"Beside TensorFlow {tf.__version__}, which stays as it is, installing in {sys.prefix}:")
    for name, versions in wanted.items():
        replaced = f", in place of {before[name]}" if name in before else ""
        print(f"  {name}{versions}{replaced}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        try:
            wheels = [_download(name, versions, folder) for name, versions in wanted.items()]
            _try_out(wheels, os.path.join(folder, "trial"))
        except _Failure as failure:
            raise _Failure(f"{failure}\nNothing was changed.") from None
        try:
            for wheel in wheels:
                _pip("install", "--no-deps", "--force-reinstall", wheel)
        except BaseException:  # Ctrl-C too.
            _go_back_to(before)
            raise


def _wanted(present: Dict[str, str]) -> Dict[str, str]:
    """The versions to install of each package that is missing, or that does not suit."""
    addons, tf_keras = suitable_addons(), missing_tf_keras()
    if addons is None:
        raise _Failure(f"Addons needs TensorFlow 2, but this is {tf.__version__}.")
    if not NEEDS_TF_KERAS and installed.find().problem is None:
        return {}
    wanted = {"tf-keras": tf_keras} if tf_keras else {}
    if not suits_typeguard(present.get("typeguard")):
        wanted["typeguard"] = ">=2.7,<3"
    if "packaging" not in present:
        wanted["packaging"] = ""
    # Last, as it may replace our own `tensorflow-addons`, which pip could not put back.
    if present.get(_ADDONS) != addons:
        # The last releases have no wheel for some machines.
        wanted[_ADDONS] = f"=={addons}" if NEEDS_TF_KERAS else f"<={addons}"
    if not (wanted or NEEDS_TF_KERAS):
        raise _Failure(f"TensorFlow Addons {addons} is installed, but {installed.find().problem}.")
    return wanted


def _download(name: str, versions: str, parent: str) -> str:
    """One wheel alone, as those that tf_keras requires would clash with `tensorflow-cpu`."""
    folder, for_another_python = pathlib.Path(parent, name), name == _ADDONS and NEEDS_TF_KERAS
    options = ["--no-deps", "--only-binary=:all:", *(_ANY_WHEEL if for_another_python else ())]
    _pip("download", *options, f"--dest={folder}", name + versions)
    (wheel,) = folder.glob("*.whl")
    return str(_for_any_python(wheel) if for_another_python else wheel)


def _for_any_python(wheel: pathlib.Path) -> pathlib.Path:
    """A copy that pip takes, and that `pip check` accepts, on Python 3.12 and later too."""
    copy = wheel.with_name("{}-{}-py3-none-any.whl".format(*wheel.name.split("-")))
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        for entry in source.infolist():
            content = source.read(entry)
            if entry.filename.endswith(".dist-info/WHEEL"):
                content = re.sub(rb"(Tag: .*\n)+", b"Tag: py3-none-any\n", content)
            elif entry.filename.endswith(".dist-info/RECORD"):  # It holds that file's old hash.
                content = re.sub(rb"(\.dist-info/WHEEL),\S*", rb"\1,,", content)
            target.writestr(entry, content)
    return copy


def _try_out(wheels: List[str], folder: str) -> None:
    """Imports them from a folder of their own, before the environment is touched."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    path = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    _python("They do not work here", "-c", _TRIAL, PYTHONPATH=path)


def _go_back_to(before: Dict[str, str]) -> None:
    """Restores these versions, as pip undoes only the package that it failed on."""
    after = _versions()
    added = [name for name in after if name not in before]
    changed = [
        f"{name}=={version}" for name, version in before.items() if after.get(name) != version
    ]
    if added:
        _pip("uninstall", "--yes", *added)
    if changed:
        _pip("install", "--no-deps", *changed)
    print("safelosses: pip did not finish, so the packages are as they were.", file=sys.stderr)


def _versions() -> Dict[str, str]:
    packages = json.loads(_pip("list", "--format=json", "--disable-pip-version-check"))
    return {each["name"].lower().replace("_", "-"): each["version"] for each in packages}


def _pip(*words: str) -> str:
    return _python(f"`pip {' '.join(words)}` failed", "-m", "pip", *words)


def _python(complaint: str, *words: str, **variables: str) -> str:
    finished = subprocess.run(
        [sys.executable, *words],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    if finished.returncode:
        raise _Failure(f"{complaint}:\n{finished.stderr.strip()}")
    return finished.stdout
