"""Writes support.md from the results that the matrix left in build/results."""

import results
from environments import COMPAT, ENVIRONMENTS, RELEASES

INTRODUCTION = """\
# Support table

Written by `make matrix` from real runs on Linux x86-64 CPUs; do not edit it. No GPU or TPU was run.
Every release runs every loss in `fit`, and the maths of a sample of them. TensorFlow 2.15 and the
newest run the maths of all. A test is skipped where Keras or TensorFlow lacks what it needs.
[Keras](../docs/keras.md#limits-of-some-versions) has the limits of each version.

| TensorFlow | Python | Keras | Passed | Failed | In CI |
|---|---|---|---|---|---|
"""


def cells(name):
    environment, result = ENVIRONMENTS[name], results.current(name)
    in_ci = {"None": "", "True": "yes"}.get(str(environment.get("ci")), "in part")
    if result is None:
        return [name, environment["python"], "not run", "", "", in_ci]
    runs = result["runs"]
    hosts = dict.fromkeys(title for run in runs for title in run["hosts"])
    counts = [sum(run[kind] for run in runs) for kind in ("passed", "failed")]
    if not (result["passed"] or counts[1]):
        counts[1] = "cut short"
    return [runs[0]["tensorflow"], runs[0]["python"], ", ".join(hosts), *counts, in_ci]


if __name__ == "__main__":
    rows = (f"| {' | '.join(map(str, cells(name)))} |\n" for name in [*RELEASES, "python-3.14"])
    (COMPAT / "support.md").write_text(INTRODUCTION + "".join(rows))
