"""Runs the suite on the real runtimes of environments.toml. The Makefile is the way in."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

import results
from environments import (
    COMPAT,
    ENVIRONMENTS,
    NEWEST,
    ROOT,
    install_pinned,
    lock_of,
    output_of,
    require_python,
    temporary_environment,
)

# The tests of how Keras calls a loss, which is what differs from one host to the next.
BY_HOST = ["tests/compat", "tests/core/test_contract_keras.py"]
PYTEST = ["-m", "pytest", "-q", "--disable-warnings", "-p", "no:cacheprovider"]

nox.options.default_venv_backend = "none"  # Each session builds its own, to report what is missing.


def run_pytest(python, options):
    """The report of one run."""
    report = Path(python).with_name("report.json")
    status = subprocess.run([python, *PYTEST, f"--report={report}", *options], cwd=ROOT).returncode
    result = {**json.loads(report.read_text()), "status": status}
    report.unlink()
    return result


@nox.session  # The ids are quoted, or nox would take 2.1 and 2.10 for one number.
@nox.parametrize("name", list(ENVIRONMENTS), ids=list(map(repr, ENVIRONMENTS)))
def suite(session, name):
    """Runs one environment's tests and records the result, or runs pytest on the arguments."""
    environment, fingerprint = ENVIRONMENTS[name], results.fingerprint(name)
    whole = ["--slow"] * environment.get("slow", False) + environment.get("tests", [])
    with temporary_environment(session, name, name) as python:
        install_pinned(session, python, name)
        runs = [run_pytest(python, session.posargs or whole)]
        if environment.get("graph") and not session.posargs:
            runs.append(run_pytest(python, ["--graph"]))
    if not environment["packages"][0].endswith(f"=={runs[0]['tensorflow']}"):
        session.error(f"ran TensorFlow {runs[0]['tensorflow']}, not {environment['packages'][0]}")
    passed = not any(run["status"] for run in runs)
    if not session.posargs:
        results.record(name, {"fingerprint": fingerprint, "passed": passed, "runs": runs})
    if not passed:
        session.error("tests failed")


def run_suites(session, jobs):
    """Runs `suite` for each pair of a name and pytest's arguments, one for each core."""

    def passes(job):
        name, options = job
        command = [sys.executable, "-m", "nox", "-s", f"suite({name!r})", "--", *options]
        started = time.monotonic()
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        lines = [line for line in run.stdout.splitlines() if run.returncode or " passed" in line]
        print(f"== {name}, {time.monotonic() - started:.0f} s", *lines, sep="\n", flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        failed = [name for (name, _), passed in zip(jobs, pool.map(passes, jobs)) if not passed]
    if failed:
        session.error(f"failed: {', '.join(failed)}")


@nox.session
def matrix(session):
    """Runs the named environments, or all, but for those that have passed on today's files."""
    names = session.posargs or list(ENVIRONMENTS)
    unknown = [name for name in names if name not in ENVIRONMENTS]
    if unknown:
        session.error(f"environments.toml has no {', '.join(unknown)}")
    passed = list(filter(results.has_passed, names))
    if passed:
        session.log(f"Passed already, on the same files: {', '.join(passed)}")
    missing = [name for name in names if name not in passed]
    # The longest start first.
    missing.sort(key=lambda name: [key not in ENVIRONMENTS[name] for key in ("slow", "graph")])
    run_suites(session, [(name, []) for name in missing])


@nox.session
def ci(session):
    """Runs on each environment what its `ci` names."""
    jobs = []
    for name, environment in ENVIRONMENTS.items():
        tests = environment.get("ci")
        if tests == "hosts":
            tests = [*BY_HOST, "tests/test_programs.py"]
        if tests:
            jobs.append((name, [] if tests is True else tests))
    run_suites(session, jobs)


@nox.session
@nox.parametrize("builds", ["released", "nightly"], ids=["released", "nightly"])
def canary(session, builds):
    """Installs with nothing pinned, as a user does today or will soon, and tests Keras' part."""
    wanted = {
        "released": [f"{ROOT}[tensorflow]"],
        # Without the extra, NumPy has no bound: this run shows when that bound can go.
        "nightly": [ROOT, "tf-nightly", "keras-nightly"],
    }[builds]
    with temporary_environment(session, NEWEST, f"canary-{builds}") as python:
        session.run("uv", "pip", "install", "-q", "-p", python, "pip")
        session.run(python, "-m", "pip", "install", "--no-compile", *wanted, "pytest", silent=True)
        print(output_of(session, python, "-m", "safelosses"), end="")
        with session.chdir(ROOT):
            session.run(python, *PYTEST, *BY_HOST)


@nox.session
@nox.parametrize("name", ["2.1", NEWEST], ids=["python3.6", "python3.12"])
def install(session, name):
    """Installs with pip from a wheel built from the sdist, and from git; then trains elsewhere."""
    environment = temporary_environment(session, name, f"install-{name}")
    with environment as python, tempfile.TemporaryDirectory() as away, session.chdir(away):
        session.run(sys.executable, "-m", "build", "--installer=uv", "-o", away, ROOT, silent=True)
        (wheel,) = Path(away).glob("*-py3-none-any.whl")
        session.run("uv", "pip", "install", "-q", "-p", python, "pip")
        pip_install = [python, "-m", "pip", "install", "--force-reinstall", "--no-deps"]

        session.run(*pip_install, wheel, silent=True)
        complaint = session.run(python, "-m", "safelosses", success_codes=[1], silent=True)
        if "pip install tensorflow" not in complaint:
            session.error(f"without TensorFlow, it should say what to install:\n{complaint}")

        install_pinned(session, python, name)
        script = shutil.copy(COMPAT / "reports" / "masked_sequence_softmax.py", away)
        for source in (wheel, f"git+{ROOT.as_uri()}"):
            session.run(*pip_install, source, silent=True)
            session.run(python, script, silent=True)
        if name == NEWEST:
            run_a_project_that_requires_addons(session, python)


def run_a_project_that_requires_addons(session, python):
    """Addons has no wheel for this Python, so only ours can meet the requirement."""
    for folder in ("tensorflow-addons", "addons-project"):
        session.run(python, "-m", "pip", "install", COMPAT / folder, silent=True)
    for legacy in ("0", "1"):
        environment = {"TF_USE_LEGACY_KERAS": legacy}
        session.run(python, "-m", "addons_project", env=environment, silent=True)


@nox.session
def old_program(session):
    """Beside TensorFlow alone, `install` and `run` must train old_program.py as Addons did."""
    with temporary_environment(session, "2.15", "old-program") as python:
        install_pinned(session, python, "2.15", "pip", ROOT)
        real, _ = json.loads(output_of(session, python, COMPAT / "old_program.py"))
        output_of(session, python, COMPAT / "install_checks.py")

    with temporary_environment(session, NEWEST, "old-program") as python:
        pins = lock_of(NEWEST)
        session.run(
            "uv", "pip", "install", "-q", "-p", python, "-c", pins, "tensorflow", "pip", ROOT
        )
        output_of(session, python, COMPAT / "install_checks.py")  # It leaves Addons installed.
        printed = output_of(session, python, "-m", "safelosses", "run", COMPAT / "old_program.py")

    for place, ours in zip(["main process", "worker"], json.loads(printed), strict=True):
        print(f"In the {place}: {ours}. Addons' first loss: {real['first loss']}")
        assert math.isclose(ours["first loss"], real["first loss"], rel_tol=1e-5)
        assert ours["beams"] == real["beams"]
        assert math.isclose(ours["rate"], 0.05, rel_tol=1e-6)
        assert ours["loaded loss"] == ours["last loss"] < ours["first loss"] / 2


@nox.session
def bench(session):
    """Prints the tables of docs/performance.md, and draws its picture."""
    session.env.update(PYTHONPATH=str(ROOT), TF_CPP_MIN_LOG_LEVEL="3")
    session.chdir(ROOT / "benchmarks")
    with temporary_environment(session, "pml", "bench") as python:
        install_pinned(session, python, "pml", "matplotlib")
        for script in ("against_addons", "crf", "against_pytorch", "scaling"):
            session.run(python, f"{script}.py")
    with temporary_environment(session, NEWEST, "bench") as python:
        install_pinned(session, python, NEWEST, "faiss-cpu==1.16.1")
        for script in ("floors", "sequence", "retrieval", "memory", "growth"):
            session.run(python, f"{script}.py")
    with temporary_environment(session, "pml", "bench-peers") as peer:
        pins = lock_of("tools")
        session.run("uv", "pip", "install", "-q", "-p", peer, "-c", pins, "tensorflow", "pip")
        wanted = ["torch==2.13.0", "sentence-transformers==6.3.0"]
        session.run(peer, "-m", "pip", "install", "--no-compile", *wanted, silent=True)
        session.run(peer, "ctc.py")
        with temporary_environment(session, "hub", "bench") as python:
            install_pinned(session, python, "hub")
            session.run(python, "chunked.py", f"--peer={peer}")


@nox.session
def fine_tune(session):
    """Runs the example that fine-tunes a pretrained encoder. Arguments go to it."""
    # On whichever Python runs `make`, so without the lock, which is for one alone.
    with temporary_environment(session, "hub", "fine-tune", sys.executable) as python:
        packages = ENVIRONMENTS["hub"]["packages"]
        session.run("uv", "pip", "install", "-q", "-p", python, *packages, ROOT)
        session.run(python, ROOT / "examples" / "fine_tune.py", *session.posargs)


@nox.session
def lock(session):
    """Pins the named environments, or all of them, in locks/. "tools" is that of `make`."""
    compile_ = ["uv", "pip", "compile", "-q", "--no-header", "--no-annotate"]
    for name in session.posargs or ["tools", *ENVIRONMENTS]:
        if name == "tools":  # One lock for every platform, and every Python that `make` runs on.
            wanted = (COMPAT / "tools.txt").read_text()
            options = ["--universal", "--python-version=3.11", "--overrides=tools-overrides.txt"]
        else:
            environment = ENVIRONMENTS[name]
            # Old releases of TensorFlow import `pkg_resources`, which setuptools has since dropped.
            wanted = "\n".join([*environment["packages"], "pytest", "setuptools<80"])
            options = [f"--no-emit-package={each}" for each in environment.get("without", [])]
            options += ["-p", require_python(session, environment["python"])]
        pinned = subprocess.run(
            [*compile_, *options, "-"], input=wanted, stdout=subprocess.PIPE, text=True, check=True
        )
        lock_of(name).write_text(pinned.stdout)
