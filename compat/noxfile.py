"""Runs the suite on the real runtimes of environments.toml. The Makefile is the way in."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

COMPAT = Path(__file__).parent
ROOT = COMPAT.parent
RESULTS = ROOT / "build" / "results"
ENVIRONMENTS = nox.project.load_toml(COMPAT / "environments.toml")

nox.options.default_venv_backend = "none"  # Each session builds its own, to report what is missing.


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


@nox.session
@nox.parametrize("name", list(ENVIRONMENTS), ids=list(ENVIRONMENTS))
def suite(session, name):
    """Builds one environment, runs pytest in it, records the result and removes it again."""
    environment = ENVIRONMENTS[name]
    RESULTS.mkdir(parents=True, exist_ok=True)
    result = RESULTS / f"{name}.json"
    missing = find_python(environment["python"]) is None
    problem = f"Python {environment['python']} is missing" if missing else "did not finish"
    result.write_text(json.dumps({"problem": problem}))

    home = ROOT / "build" / "environments" / name
    python = str(home / "bin" / "python")
    runs = []
    session.chdir(ROOT)
    try:
        session.run(
            "uv",
            "venv",
            "-q",
            "--clear",
            "-p",
            require_python(session, environment["python"]),
            home,
        )
        session.run("uv", "pip", "sync", "-q", "-p", python, COMPAT / "locks" / f"{name}.txt")
        for options in [[], *[["--graph"]] * environment.get("graph", False)]:
            report = home / f"report{len(runs)}.json"
            command = [python, "-m", "pytest", "-q", "--disable-warnings", "-p", "no:cacheprovider"]
            command += [
                f"--report={report}",
                *options,
                *environment.get("tests", []),
                *session.posargs,
            ]
            # Held back until the end, as several environments run at once.
            finished = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            lines = finished.stdout.splitlines()
            print(
                f"== {name}",
                *options,
                "\n" + "\n".join(lines if finished.returncode else lines[-1:]),
                flush=True,
            )
            runs.append({**json.loads(report.read_text()), "status": finished.returncode})
    finally:
        shutil.rmtree(home, ignore_errors=True)
    result.write_text(json.dumps({"runs": runs, "partial": bool(session.posargs)}))
    if any(run["status"] for run in runs):
        session.error("tests failed")


@nox.session
def matrix(session):
    """Runs `suite` for the named environments, for "ci" or for all, one for each core."""
    names = session.posargs or list(ENVIRONMENTS)
    if names == ["ci"]:
        names = [name for name, environment in ENVIRONMENTS.items() if environment.get("ci")]

    def passes(name):
        command = [sys.executable, "-m", "nox", "-f", __file__, "-s", f"suite({name})"]
        return subprocess.run(command).returncode == 0

    # Those with the most hosts take longest, so they start first.
    names.sort(key=lambda name: ENVIRONMENTS[name].get("graph", False), reverse=True)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        failed = [name for name, passed in zip(names, pool.map(passes, names)) if not passed]
    if failed:
        session.error(f"failed: {', '.join(failed)}")


@nox.session
@nox.parametrize("name", ["2.1", "2.22"], ids=["python3.6", "python3.12"])
def install(session, name):
    """Installs with pip from a wheel built from the sdist, and from git; then trains elsewhere."""
    scratch = ROOT / "build" / f"install-{name}"
    home = scratch / "environment"
    python = str(home / "bin" / "python")
    session.run(
        sys.executable, "-m", "build", "--installer=uv", "-o", scratch / "dist", ROOT, silent=True
    )
    try:
        session.run(
            require_python(session, ENVIRONMENTS[name]["python"]), "-m", "venv", "--clear", home
        )
        with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
            (wheel,) = (scratch / "dist").glob("*-py3-none-any.whl")
            session.run(python, "-m", "pip", "install", "-q", "--no-deps", wheel)
            complaint = session.run(python, "-m", "safelosses", success_codes=[1], silent=True)
            if "pip install tensorflow" not in complaint:
                session.error(
                    f"without TensorFlow, the import should say what to install:\n{complaint}"
                )

            session.run(
                "uv",
                "pip",
                "install",
                "-q",
                "-p",
                python,
                "-r",
                COMPAT / "locks" / f"{name}.txt",
                "pip>=21.3.1",
            )
            script = shutil.copy(COMPAT / "reports" / "masked_sequence_softmax.py", elsewhere)
            for source in (wheel, f"git+{ROOT.as_uri()}"):
                session.run(
                    python,
                    "-m",
                    "pip",
                    "install",
                    "-q",
                    "--force-reinstall",
                    "--no-deps",
                    source,
                    silent=True,
                )
                session.run(python, script, silent=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@nox.session
def lock(session):
    """Pins the named environments, or all of them, in locks/."""
    for name in session.posargs or ENVIRONMENTS:
        environment = ENVIRONMENTS[name]
        # Old releases of TensorFlow import `pkg_resources`, which setuptools has since dropped.
        wanted = "\n".join([*environment["packages"], "pytest", "setuptools<80"])
        command = ["uv", "pip", "compile", "-q", "-", "--no-header", "--no-annotate"]
        command += ["-p", require_python(session, environment["python"])]
        pinned = subprocess.run(
            command, input=wanted, stdout=subprocess.PIPE, text=True, check=True
        )
        (COMPAT / "locks" / f"{name}.txt").write_text(pinned.stdout)
