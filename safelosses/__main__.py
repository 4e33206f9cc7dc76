"""`python -m safelosses` prints the versions found, and what was picked for them.

`python -m safelosses run` runs a program that was written for TensorFlow Addons.
"""

import argparse
import sys

from safelosses import __version__
from safelosses._addons.run import USAGE, run
from safelosses._compat.report import describe_runtime


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run(sys.argv[2:])
        return
    prog = "python -m safelosses"
    argparse.ArgumentParser(prog, f"{prog}\n       {USAGE}", __doc__).parse_args()
    for heading, text in [("safelosses", __version__), *describe_runtime()]:
        print(f"{heading:<14}{text}")


if __name__ == "__main__":
    main()
