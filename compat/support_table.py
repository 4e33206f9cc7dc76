"""Writes support.md from the results that the matrix left in build/results."""

import itertools
import re
from collections import defaultdict

import results
from environments import COMPAT, ENVIRONMENTS, RELEASES

INTRODUCTION = """\
# Support table

Written by `make matrix` from real runs on Linux x86-64 CPUs; do not edit it. No GPU or TPU was run.
Every release runs every loss in `fit`, and the maths of a sample of them. TensorFlow 2.15 and the
newest run the maths of all.

| TensorFlow | Python | Keras | Passed | Failed | In CI |
|---|---|---|---|---|---|
"""

LIMITS = """
## Limits of some versions

A feature is not tested where Keras or TensorFlow lacks it, or lacks what it needs. Each Keras is
the version in the table above. [Keras](../docs/keras.md#limits-of-some-versions) has ways round
some of these limits.

| Missing | In |
|---|---|
"""


def spans(names):
    """Releases that follow each other, as "2.0 to 2.3"."""
    runs = itertools.groupby(enumerate(names), lambda pair: RELEASES.index(pair[1]) - pair[0])
    runs = [[name for _, name in run] for _, run in runs]
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)


def main():
    text, lacking = INTRODUCTION, defaultdict(list)
    for name in RELEASES:
        environment, result = ENVIRONMENTS[name], results.current(name)
        in_ci = {"None": "", "True": "yes"}.get(str(environment.get("ci")), "in part")
        if result is None:
            text += f"| {name} | {environment['python']} | not run | | | {in_ci} |\n"
            continue

        runs = result["runs"]
        hosts = {title: features for run in runs for title, features in run["hosts"].items()}
        counts = [sum(run[kind] for run in runs) for kind in ("passed", "failed")]
        cells = [runs[0]["tensorflow"], runs[0]["python"], ", ".join(hosts), *counts, in_ci]
        text += f"| {' | '.join(map(str, cells))} |\n"
        for title, features in hosts.items():
            for feature in (feature for feature, has in features.items() if not has):
                lacking[feature].append((title, name))

    text += LIMITS
    for feature, places in sorted(lacking.items()):
        releases = defaultdict(list)
        for title, name in places:
            releases[re.sub(r" \d.*", "", title)].append(name)
        hosts = "; ".join(f"{title} on TF {spans(names)}" for title, names in releases.items())
        text += f"| {feature} | {hosts} |\n"
    (COMPAT / "support.md").write_text(text)


if __name__ == "__main__":
    main()
