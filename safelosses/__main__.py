"""`python -m safelosses`: the versions found, and what was picked for them."""

import argparse

from safelosses import __version__
from safelosses._compat.report import describe_runtime


def main() -> None:
    argparse.ArgumentParser(prog="python -m safelosses", description=__doc__).parse_args()
    for heading, text in [("safelosses", __version__), *describe_runtime()]:
        print(f"{heading:<14}{text}")


if __name__ == "__main__":
    main()
