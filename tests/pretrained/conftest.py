import pytest
import tensorflow as tf


@pytest.fixture
def hub():
    """KerasHub, with the weights of its models seeded."""
    package = pytest.importorskip("keras_hub")
    tf.keras.utils.set_random_seed(0)
    return package
