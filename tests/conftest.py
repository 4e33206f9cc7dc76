import gc
import json
import os
import platform

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
import tensorflow as tf

from tests.support import hosts
from tests.support.cases import SAMPLE, TYPICAL


def pytest_addoption(parser):
    parser.addoption("--graph", action="store_true", help="run the host tests with eager disabled")
    parser.addoption("--thorough", action="store_true", help="test the maths fully on any release")
    parser.addoption("--slow", action="store_true", help="add the tests that are marked slow")
    parser.addoption("--report", help="write the results here, for the support table")


def pytest_configure(config):
    if config.getoption("--graph"):
        tf.compat.v1.disable_eager_execution()
    hosts.split_the_cpu()
    gc.set_threshold(100_000)  # Tracing makes so many objects that collecting them shows.


def pytest_generate_tests(metafunc):
    if "host" in metafunc.fixturenames:
        metafunc.parametrize("host", hosts.available(), ids=str, indirect=True)


def parameter(item, name):
    return getattr(item, "callspec", None) and item.callspec.params.get(name)


def is_thorough(item):
    """So is the maths of a loss outside the sample. In Keras, every loss runs on every release."""
    case = parameter(item, "case")
    unsampled = case and str(case) not in SAMPLE and "host" not in item.fixturenames
    mark = item.get_closest_marker("thorough")
    return unsampled or (mark and mark.kwargs.get("also") != hosts.TF)


def is_slow(item):
    on_tf_keras = str(parameter(item, "host")) == "tf_keras"
    return item.get_closest_marker("slow") or (on_tf_keras and "patching" not in item.nodeid)


def repeats_keras_2_15(item):
    """tf_keras is that release again, so it gets the patch, and the contract of a few losses."""
    if str(parameter(item, "host")) != "tf_keras":
        return False
    in_contract = str(parameter(item, "case")) in TYPICAL
    return not (in_contract or item.nodeid.startswith(("tests/addons", "tests/patching")))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--thorough"):
        items[:] = [item for item in items if not repeats_keras_2_15(item)]
    if not config.getoption("--thorough") and (2, 15) != hosts.TF < (2, 22):
        reason = "slow, so left to TF 2.15, the newest release and `--thorough`"
        for item in filter(is_thorough, items):
            item.add_marker(pytest.mark.skip(reason=reason))
    if not config.getoption("--slow"):
        reason = "very slow, so left to the newest release and `--slow`"
        for item in filter(is_slow, items):
            item.add_marker(pytest.mark.skip(reason=reason))
    if config.getoption("--graph"):
        items[:] = [item for item in items if "host" in item.fixturenames]
        items[:] = [
            item for item in items if config.getoption("--thorough") or not is_thorough(item)
        ]


@pytest.fixture
def op_by_op(request, monkeypatch):
    """Spares one small eager call its trace, which takes far longer.

    One loss of each kind still takes the real eager path on every release, and all do on TF 2.15.
    """
    if hosts.TF != (2, 15) and str(parameter(request.node, "case")) not in TYPICAL:
        monkeypatch.setattr("safelosses._core.tracing.functions_run_eagerly", lambda: True)


@pytest.fixture
def host(request):
    """Each Keras of this process in turn, with a fresh session."""
    request.param.reset()
    if hasattr(gc, "freeze"):  # Keras 3 collects on each reset, and would scan all earlier work.
        gc.collect()
        gc.freeze()
    return request.param


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--report"):
        return
    stats = terminalreporter.stats
    report = {
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "hosts": [host.title for host in hosts.available()],
        "passed": len(stats.get("passed", [])),
        "failed": len(stats.get("failed", []) + stats.get("error", [])),
    }
    with open(config.getoption("--report"), "w") as file:
        json.dump(report, file)
