"""Runs a program under the patch, as `python` would run it without."""

import argparse
import os
import pathlib
import runpy
import sys
import types
import zipfile
from typing import List, Optional

from safelosses._addons.keras_choice import default_keras, describe_choice
from safelosses._addons.old_numpy import restore_aliases
from safelosses._addons.old_optimizers import KINDS, describe_optimizers
from safelosses._addons.patch import patch_addons

USAGE = (
    "python -m safelosses run [--keras {2,3}] [--optimizers {legacy,new}] "
    "[--addons-version VERSION] (script | -m module) [argument ...]"
)
_VERSION_VARIABLE = "_SAFELOSSES_ADDONS_VERSION"
_OPTIMIZERS_VARIABLE = "_SAFELOSSES_OPTIMIZERS"
_OPTIONS_WITH_A_VALUE = (["--addons-version"], ["--keras"], ["--optimizers"])


def run(words: List[str]) -> None:
    """`words` follow `run` on the command line. The program's exit is this process's."""
    parser = argparse.ArgumentParser(
        prog="python -m safelosses run", usage=USAGE, description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "--addons-version", metavar="VERSION", help="keep this release's meanings, such as 0.9"
    )
    parser.add_argument(
        "--keras", type=int, choices=(2, 3), help="by default 2, if it is installed"
    )
    parser.add_argument(
        "--optimizers", choices=KINDS, help="on Keras 2: legacy by default, or new as from 2.11"
    )
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("program", help="the script or module; all that follows is its own")

    # argparse would drop a `--` from the program's arguments, so it never sees them.
    end = _after_program(words)
    options = parser.parse_args(words[:end])
    if not (options.m or os.path.exists(options.program)):
        parser.error(f"there is no script {options.program!r}")
    if not options.m and options.program.lower().endswith(".ipynb"):
        parser.error(
            f"{options.program!r} is a notebook. Make `import safelosses; "
            "safelosses.patch_addons(keras=2)` its first cell, or turn it into a script with "
            "`jupyter nbconvert --to script`."
        )
    keras = options.keras or default_keras()
    try:
        patch_addons(options.addons_version, keras=keras, optimizers=options.optimizers)
    except (ValueError, RuntimeError) as error:
        parser.error(str(error))
    kind = describe_optimizers(options.optimizers) if keras == 2 else ""
    print(f"safelosses: {describe_choice(keras)} {kind}".rstrip(), file=sys.stderr)

    restore_aliases()
    _pass_on_the_patch(options.addons_version, options.optimizers)
    sys.argv = [options.program, *words[end:]]
    if options.m:
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        return
    if sys.path[0] in ("", os.getcwd()):  # `-m` put it there, and a script does not get it.
        del sys.path[0]
    if os.path.isfile(options.program) and not zipfile.is_zipfile(options.program):
        _run_script(options.program)
    else:
        runpy.run_path(options.program, run_name="__main__")


def _pass_on_the_patch(version: Optional[str], optimizers: Optional[str]) -> None:
    """To workers that start a new interpreter. TensorFlow's variable tells them which Keras."""
    folder = os.path.join(os.path.dirname(os.path.abspath(__file__)), "for_children")
    os.environ[_VERSION_VARIABLE] = version or ""
    os.environ[_OPTIMIZERS_VARIABLE] = optimizers or ""
    os.environ["_SAFELOSSES_ENVIRONMENT"] = sys.prefix
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))


def set_up_as_the_parent() -> None:
    version, optimizers = (os.getenv(v) or None for v in (_VERSION_VARIABLE, _OPTIMIZERS_VARIABLE))
    keras = default_keras()  # The program may have changed the variable for this worker.
    patch_addons(version, keras=keras, optimizers=optimizers if keras == 2 else None)


def _run_script(path: str) -> None:
    """Unlike `runpy`, this makes `__file__` absolute and leaves `sys.argv[0]` as it was typed."""
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    exec(compile(pathlib.Path(path).read_bytes(), main.__file__, "exec"), vars(main))


def _after_program(words: List[str]) -> int:
    for index, word in enumerate(words):
        if not word.startswith("-") and words[index - 1 : index] not in _OPTIONS_WITH_A_VALUE:
            return index + 1
    return len(words)
