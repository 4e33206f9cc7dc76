"""Writes support.md from the results that the matrix left in build/results."""

import json
from collections import Counter, defaultdict
from pathlib import Path

from nox.project import load_toml

COMPAT = Path(__file__).parent

INTRODUCTION = """\
# Support table

Written by `make matrix` from real runs on Linux x86-64 CPUs; do not edit it. No GPU or TPU was run.
The property tests run on every release. So does the path for large batches, in each loss that has
one, with its blocks shrunk to a few rows; under XLA, that path runs only on the newest.

| TensorFlow | Python | Keras | Passed | Failed | Skipped as slow | Skipped otherwise | In CI |
|---|---|---|---|---|---|---|---|
"""

LIMITS = """
## Limits of some versions

These cannot do these things with any loss. [Keras](../docs/keras.md) has the ways round.

| Missing | In |
|---|---|
"""

SKIPS = """
## Why tests were skipped

| Reason | Skips, over all releases | Releases |
|---|---|---|
"""


def main():
    text, lacking, skips = INTRODUCTION, defaultdict(list), defaultdict(list)
    for name, environment in load_toml(COMPAT / "environments.toml").items():
        if "tests" in environment:
            continue
        path = COMPAT.parent / "build" / "results" / f"{name}.json"
        result = json.loads(path.read_text()) if path.exists() else {"problem": "not run"}
        in_ci = "yes" if environment.get("ci") else ""
        if "problem" in result or result["partial"]:
            problem = result.get("problem", "run in part")
            text += f"| {name} | {environment['python']} | {problem} | | | | | {in_ci} |\n"
            continue

        runs = result["runs"]
        hosts = {title: features for run in runs for title, features in run["hosts"].items()}
        reasons = sum((Counter(run["reasons"]) for run in runs), Counter())
        slow = sum(count for reason, count in reasons.items() if "slow" in reason)
        counts = [sum(run[kind] for run in runs) for kind in ("passed", "failed")]
        counts += [slow, reasons.total() - slow]
        cells = [runs[0]["tensorflow"], runs[0]["python"], ", ".join(hosts), *counts, in_ci]
        text += f"| {' | '.join(map(str, cells))} |\n"
        for reason, count in reasons.items():
            skips[reason].append(count)
        for title, features in hosts.items():
            for feature in (feature for feature, has in features.items() if not has):
                lacking[feature].append((title, name))

    text += LIMITS
    for feature, places in sorted(lacking.items()):
        releases = defaultdict(list)
        for title, name in places:
            releases[title].append(name)
        hosts = "; ".join(f"{title} on TF {', '.join(names)}" for title, names in releases.items())
        text += f"| {feature} | {hosts} |\n"

    text += SKIPS
    for reason, counts in sorted(skips.items(), key=lambda item: (-sum(item[1]), item[0])):
        text += f"| {reason} | {sum(counts)} | {len(counts)} |\n"
    (COMPAT / "support.md").write_text(text)


if __name__ == "__main__":
    main()
