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
from typing import Container, Dict, List, Tuple

import tensorflow as tf

from safelosses._addons import installed
from safelosses._compat.addons import (
    NEEDS_TF_KERAS,
    missing_tf_keras,
    suitable_addons,
    suitable_tensorboard,
    suits_typeguard,
)

USAGE = "python -m safelosses install"

_ADDONS = "tensorflow-addons"
# Beside tf_keras only Addons' Python code can run, so this one wheel serves every machine.
_ANY_WHEEL = ("--python-version=3.11", "--platform=manylinux2014_x86_64")
# The patterns to replace in its metadata. RECORD holds the old hashes of the other two files.
_EDITS = {
    "WHEEL": (rb"(Tag: .*\n)+", b"Tag: py3-none-any\n"),
    "METADATA": (rb"(Requires-Dist: typeguard).*", rb"\1"),
    "RECORD": (rb"(\.dist-info/(?:WHEEL|METADATA)),\S*", rb"\1,,"),
}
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
    wanted, tools = _wanted(before), _missing_tools(before)
    if not (wanted or tools):
        print(f"Nothing to install: TensorFlow {tf.__version__} has its Keras 2 and its Addons.")
        return
    print(f"Beside TensorFlow {tf.__version__}, which stays as it is, installing in {sys.prefix}:")
    for name, versions in wanted.items():
        replaced = f", in place of {before[name]}" if name in before else ""
        print(f"  {name}{versions}{replaced}", flush=True)
    for tool in tools:
        print(f"  {tool}, and any missing package that it requires", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        try:
            wheels = [_download(name, versions, folder) for name, versions in wanted.items()]
            trial = _try_out(wheels, os.path.join(folder, "trial"))
            if any(name in before for name in wanted):
                _refuse_to_break(trial, wanted)
        except _Failure as failure:
            raise _Failure(f"{failure}\nNothing was changed.") from None
        try:
            if tools:
                _add(tools, before, folder)
            for wheel in wheels:
                _install_by_name(wheel)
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


def _missing_tools(present: Dict[str, str]) -> List[str]:
    """TensorFlow once brought both. From Python 3.12, `distutils` comes only with setuptools."""
    tools = {"setuptools": "", "tensorboard": suitable_tensorboard()}
    return [name + versions for name, versions in tools.items() if name not in present]


def _download(name: str, versions: str, parent: str) -> pathlib.Path:
    """One wheel alone, as those that tf_keras requires would clash with `tensorflow-cpu`."""
    folder, for_another_python = pathlib.Path(parent, name), name == _ADDONS and NEEDS_TF_KERAS
    options = ["--no-deps", "--only-binary=:all:", *(_ANY_WHEEL if for_another_python else ())]
    _pip("download", *options, f"--dest={folder}", name + versions)
    (wheel,) = folder.glob("*.whl")
    return _for_any_python(wheel) if for_another_python else wheel


def _for_any_python(wheel: pathlib.Path) -> pathlib.Path:
    """A copy that pip accepts on Python 3.12 and later too, and beside any typeguard."""
    copy = wheel.parent / "any" / "{}-{}-py3-none-any.whl".format(*wheel.name.split("-"))
    copy.parent.mkdir()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(copy, "w") as target:
        for entry in source.infolist():
            content = source.read(entry)
            for name, (pattern, replacement) in _EDITS.items():
                if entry.filename.endswith(f".dist-info/{name}"):
                    content = re.sub(pattern, replacement, content)
            target.writestr(entry, content)
    return copy


def _try_out(wheels: List[pathlib.Path], folder: str) -> Dict[str, str]:
    """Imports them from a folder of their own. Returns the variable that makes Python see it."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    trial = {"PYTHONPATH": os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))}
    if wheels:
        _output_of(_python("-c", _TRIAL, **trial), "They do not work here")
    return trial


def _refuse_to_break(trial: Dict[str, str], ours: Container[str]) -> None:
    """Raises if another package has a requirement that is met now, and is not in the trial."""
    before, after = _unmet_requirements(), _unmet_requirements(**trial)
    broken = [line for key, line in after.items() if key not in before and key[0] not in ours]
    if broken:
        raise _Failure(
            "That would break another package, of which `pip check` would say:\n  {}\n"
            "Use an environment without it, or go on with the stand-in.".format("\n  ".join(broken))
        )


def _unmet_requirements(**variables: str) -> Dict[Tuple[str, str], str]:
    """The lines of `pip check`, by the package and what it requires."""
    printed = _ask_pip("check", **variables).stdout
    lines = re.finditer(r"^(\S+) \S+ (?:requires|has requirement) ([\w.-]+).*", printed, re.M)
    return {(_normal(line[1]), _normal(line[2])): line[0] for line in lines}


def _add(requirements: List[str], present: Dict[str, str], folder: str) -> None:
    """With what they require. All that is installed keeps its version, NumPy and protobuf too."""
    pins = pathlib.Path(folder, "pins.txt")
    pins.write_text("".join(f"{name}==={version}\n" for name, version in present.items()))
    _pip("install", "--only-binary=:all:", "--constraint", str(pins), *requirements)


def _install_by_name(wheel: pathlib.Path) -> None:
    """Given the path, pip would record that, and `pip freeze` would show it."""
    name, version = wheel.name.split("-")[:2]
    source = ["--no-index", "--find-links", str(wheel.parent)]
    _pip("install", "--no-deps", "--force-reinstall", *source, f"{name}==={version}")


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
    listing = _output_of(_ask_pip("list", "--format=json"), "`pip list` failed")
    return {_normal(each["name"]): each["version"] for each in json.loads(listing)}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _pip(*words: str) -> None:
    _output_of(_python("-m", "pip", *words), f"`pip {' '.join(words)}` failed")


def _ask_pip(*words: str, **variables: str) -> subprocess.CompletedProcess:
    """Without the user's settings, such as `quiet`, which would change the answer."""
    options = ["--isolated", "--disable-pip-version-check"]
    return _python("-m", "pip", *options, *words, PIP_CONFIG_FILE=os.devnull, **variables)


def _python(*words: str, **variables: str) -> subprocess.CompletedProcess:
    return subprocess.run(
        [sys.executable, *words],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )


def _output_of(finished: subprocess.CompletedProcess, complaint: str) -> str:
    if finished.returncode:
        raise _Failure(f"{complaint}:\n{finished.stderr.strip()}")
    return finished.stdout
