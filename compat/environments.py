"""Builds the real runtimes of environments.toml."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from nox.project import load_toml

COMPAT = Path(__file__).parent
ROOT = COMPAT.parent
ENVIRONMENTS = load_toml(COMPAT / "environments.toml")
RELEASES = [name for name in ENVIRONMENTS if "tests" not in ENVIRONMENTS[name]]
NEWEST = RELEASES[-1]


def lock_of(name):
    return COMPAT / "locks" / f"{name}.txt"


def find_python(version):
    """An interpreter of this minor version that really runs: on PATH, in pyenv, or known to uv."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    known_to_uv = subprocess.run(["uv", "python", "find", version], capture_output=True, text=True)
    candidates = [
        shutil.which(f"python{version}"),
        *pyenv.glob(f"versions/{version}.*/bin/python"),
        known_to_uv.stdout.strip(),
    ]
    for candidate in filter(None, candidates):
        answer = subprocess.run([candidate, "--version"], capture_output=True, text=True)
        if answer.stdout.startswith(f"Python {version}."):
            return str(candidate)
    return None


def require_python(session, version):
    return find_python(version) or session.error(
        f"Python {version} is missing. Put it on PATH, or install it with pyenv or uv."
    )


@contextlib.contextmanager
def temporary_environment(session, name, folder, python=None):
    """The interpreter of a new, empty environment, which is removed afterwards."""
    home = ROOT / "build" / "environments" / folder
    try:
        python = python or require_python(session, ENVIRONMENTS[name]["python"])
        session.run("uv", "venv", "-q", "--clear", "-p", python, home)
        yield str(home / "bin" / "python")
    finally:
        shutil.rmtree(home, ignore_errors=True)


def install_pinned(session, python, name, *more):
    pins = lock_of(name)
    session.run("uv", "pip", "install", "-q", "-p", python, "--no-deps", "-r", pins)
    if more:
        session.run("uv", "pip", "install", "-q", "-p", python, "-c", pins, *more)
    if "over" in ENVIRONMENTS[name]:
        session.run(
            "uv", "pip", "install", "-q", "-p", python, "numpy<2", *ENVIRONMENTS[name]["over"]
        )
    if "pip" in ENVIRONMENTS[name]:
        session.run("uv", "pip", "install", "-q", "-p", python, "pip")
        wanted = ENVIRONMENTS[name]["pip"]
        session.run(
            python, "-m", "pip", "install", "--no-compile", "-c", pins, *wanted, silent=True
        )


def output_of(session, *command):
    """What it prints in a folder outside the clone, with no variable to steer Keras or Python."""
    steering = ("KERAS_", "PYTHON", "TF_")
    variables = {name: text for name, text in os.environ.items() if not name.startswith(steering)}
    with tempfile.TemporaryDirectory() as away:
        finished = subprocess.run(command, cwd=away, env=variables, capture_output=True, text=True)
    if finished.returncode:
        session.error(finished.stdout + finished.stderr)
    return finished.stdout
