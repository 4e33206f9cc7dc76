"""Lists the names of TensorFlow Addons that a program uses, and which it would find under `run`."""

import argparse
import collections
import os
from typing import DefaultDict, Dict, Iterator, List, Optional, Set, Tuple

from safelosses._addons import installed
from safelosses._addons.checking import sources
from safelosses._addons.checking.uses import Exports, UseFinder
from safelosses._addons.checking.verdicts import (
    MISSING,
    NOT_READ,
    STATUSES,
    UNKNOWN,
    Judge,
    Verdict,
)
from safelosses._addons.keras_choice import (
    INSTALL,
    default_keras,
    describe_choice,
    use_keras,
    why_no_keras_2,
)
from safelosses._addons.patch import patch_addons

USAGE = "python -m safelosses check path [path ...]"

_Finding = Tuple[str, Verdict]  # With its place.


def check(words: List[str]) -> int:
    """`words` follow `check` on the command line. Returns the exit status."""
    parser = argparse.ArgumentParser("python -m safelosses check", USAGE, __doc__)
    parser.add_argument("path", nargs="+", help="a script, a notebook, or a folder of them")
    paths = parser.parse_args(words).path
    for path in paths:
        if not os.path.exists(path):
            parser.error(f"there is no file or folder {path!r}")
    files = list(sources.files_under(paths))
    if not files:
        parser.error(f"there is no Python file or notebook in {', '.join(map(repr, paths))}")

    # Only the real Addons depends on the choice of Keras.
    if installed.location() and default_keras() == 2 and not why_no_keras_2():
        use_keras(2)
    problem = installed.find().problem
    with patch_addons() as report:
        findings = _findings_in(files, Judge(report.names, is_real=problem is None))

    found: DefaultDict[str, Set[str]] = collections.defaultdict(set)
    for place, verdict in (each for in_a_file in findings.values() for each in in_a_file):
        print(f"{place}: {verdict.status}:", ". ".join(filter(None, [verdict.name, verdict.note])))
        found[verdict.status].add(verdict.name or place)
    print(describe_choice(default_keras()), _describe_addons(problem, report.version), sep="\n")
    print("This looks at names alone, and not at their arguments or the rest of the program.")
    print(f"Files: {len(findings)}", *(f"{s}: {len(found[s])}" for s in STATUSES), sep=", ")
    return 2 if found[UNKNOWN] or found[NOT_READ] else 1 if found[MISSING] else 0


def _findings_in(files: List[str], judge: Judge) -> Dict[str, List[_Finding]]:
    """By file: these, and those beside them that they import or run."""
    names = {os.path.realpath(file): file for file in files}
    waiting = collections.OrderedDict.fromkeys(files)
    findings: Dict[str, List[_Finding]] = {}
    readers: Dict[str, Set[str]] = collections.defaultdict(set)
    exports: Exports = collections.defaultdict(set)
    while waiting:
        file, _ = waiting.popitem(last=False)
        findings[file] = []
        for module in sources.read(file):
            finder = UseFinder(module.name, exports, judge)
            findings[file] += _findings_in_module(module, finder, judge)
            for name in finder.consulted:
                readers[name].add(file)
            # An alias that is new may give a meaning to code that has been read already.
            if not finder.exports <= exports[module.name]:
                exports[module.name] |= finder.exports
                waiting.update(dict.fromkeys(sorted(readers[module.name])))
            for neighbour in sources.neighbours(file, finder.imported):
                if os.path.realpath(neighbour) not in names:
                    names[os.path.realpath(neighbour)] = neighbour
                    waiting[neighbour] = None
    return findings


def _findings_in_module(
    module: sources.Module, finder: UseFinder, judge: Judge
) -> Iterator[_Finding]:
    uses = finder.uses_in([part.statements for part in module.parts])
    for part, in_the_part in zip(module.parts, uses):
        if part.problem:
            yield part.place, Verdict("", NOT_READ, part.problem)
        verdicts = ((use.line, judge.verdict_on(use)) for use in in_the_part)
        for line, verdict in sorted({(line, verdict) for line, verdict in verdicts if verdict}):
            yield f"{part.place}:{line}", verdict


def _describe_addons(problem: Optional[str], version: str) -> str:
    if problem is None:
        return f"It gets TensorFlow Addons {version}, with the patch."
    return (
        f"It gets the stand-in, as TensorFlow Addons {problem}. The real one has the other "
        f"names, and {INSTALL} sets it up."
    )
