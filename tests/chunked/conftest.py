import pytest

from tests.support import hosts


@pytest.fixture
def keras_3():
    host = next((each for each in hosts.available() if each.keras_3), None)
    if host is None:
        pytest.skip("`Chunked` needs Keras 3")
    return host


@pytest.fixture
def keras(keras_3):
    """The package, with its weights seeded."""
    keras_3.keras.utils.set_random_seed(0)
    return keras_3.keras
