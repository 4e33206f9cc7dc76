"""Runs Python in a process of its own, as a user would."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **variables):
    """What `python arguments` printed. It must succeed."""
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=str(cwd),
        env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        timeout=600,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout
