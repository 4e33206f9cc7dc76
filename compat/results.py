"""Keeps each environment's result with a hash of what gave it, so that a matrix can resume."""

import hashlib
import json

from environments import ENVIRONMENTS, ROOT, lock_of

RESULTS = ROOT / "build" / "results"
TESTED = (
    "safelosses/**/*",
    "tests/**/*",
    "compat/reports/*",
    "pyproject.toml",
    "docs/differences.md",
)
# Only the slow tests run these, so a change to the manual leaves the other results standing.
TESTED_SLOWLY = ("README.md", "docs/*.md", "examples/*")


def fingerprint(name):
    """A hash of the source, the tests, and the environment's definition and lock."""
    environment = {key: value for key, value in ENVIRONMENTS[name].items() if key != "ci"}
    patterns = TESTED + (TESTED_SLOWLY if environment.get("slow") else ())
    paths = [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    digest = hashlib.sha256(json.dumps(environment).encode())
    for path in (lock_of(name), *paths):
        if path.is_file() and path.parent.name != "__pycache__":
            digest.update(path.relative_to(ROOT).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def record(name, result):
    """Replaces the file whole, so that a run which is cut off leaves no half of one."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    unfinished = RESULTS / f"{name}.tmp"
    unfinished.write_text(json.dumps(result))
    unfinished.replace(RESULTS / f"{name}.json")


def current(name):
    """The result that today's files gave in this environment, or None."""
    path = RESULTS / f"{name}.json"
    result = json.loads(path.read_text()) if path.exists() else {}
    return result if result.get("fingerprint") == fingerprint(name) else None


def has_passed(name):
    result = current(name)
    return result is not None and result["passed"]
