"""Models that real Addons saved (tests/fixtures/write_addons_models.py)."""

import json
import zipfile

import numpy as np
import pytest

from tests.patching.support import patched
from tests.support import hosts
from tests.support.hosts import TF
from tests.support.running import assert_close
from tests.support.scripts import ROOT

# The example, and check_any_state.py, train in graphs.
pytestmark = pytest.mark.usefixtures("untraced")

FILES = [
    *(f"0.9.1/{name}" for name in ("classes.h5", "focal.h5", "mixed.h5", "mixed")),
    *(f"0.23.0/{name}" for name in ("classes.h5", "focal.h5", "mixed.h5", "mixed", "mixed.keras")),
    *(f"0.23.0/{name}" for name in ("sequence.h5", "sequence.keras")),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("addons")
    for version in ("0.9.1", "0.23.0"):
        with zipfile.ZipFile(ROOT / "tests" / "fixtures" / f"addons-{version}.zip") as archive:
            archive.extractall(folder / version)
    return folder


def read_record(path):
    record = json.loads(path.with_suffix(".json").read_text())
    targets = [np.array(each) for each in record["y"]]
    return np.array(record["x"]), targets if len(targets) > 1 else targets[0], record["loss"]


def assert_trains(host, model, x, y, saved):
    if host.keras_3:  # Whatever the loss, its optimizer from an h5 file knows no variable.
        model.compile(host.sgd(0.01), model.loss)
    model.train_on_batch(x, y)
    model.reset_metrics()
    assert np.ravel(model.test_on_batch(x, y))[0] < saved - 1e-4


@pytest.mark.parametrize("file", FILES)
def test_it_loads_gives_the_saved_loss_and_trains_on(host, folder, file):
    if host.keras_3 and not file.endswith(".h5"):
        pytest.skip("Keras 3 opens no SavedModel, and no .keras file of Keras 2")
    # Of a function, a file holds only the name, which does not tell its release.
    patched("0.9" if file.startswith("0.9.1/mixed") else None)
    model = host.keras.models.load_model(str(folder / file))
    x, y, saved = read_record(folder / file)
    assert_close(np.ravel(model.evaluate(x, y, verbose=0))[0], saved)
    # The models with many outputs are slow to train, so not every host trains each of them.
    if TF == (2, 15) or not isinstance(y, list) or ("mixed" in file and not host.keras_3):
        assert_trains(host, model, x, y, saved)


@pytest.mark.parametrize("file", ["0.23.0/mixed", "0.23.0/mixed.keras"])
def test_keras_3_gets_the_other_formats_through_tf_keras(folder, tmp_path, file):
    found = {host.name: host.keras for host in hosts.available()}
    if "tf_keras" not in found:
        pytest.skip("needs tf_keras beside Keras 3")
    patched()
    found["tf_keras"].models.load_model(str(folder / file)).save(str(tmp_path / "model.h5"))
    model = found["keras"].models.load_model(str(tmp_path / "model.h5"))
    x, y, saved = read_record(folder / file)
    assert_close(model.test_on_batch(x, y)[0], saved)
