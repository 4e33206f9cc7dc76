import pytest

from tests.support import hosts


@pytest.fixture
def keras():
    """Keras 3, with its weights seeded."""
    host = next((each for each in hosts.available() if each.keras_3), None)
    if host is None:
        pytest.skip("`Chunked` needs Keras 3")
    host.keras.utils.set_random_seed(0)
    return host.keras
