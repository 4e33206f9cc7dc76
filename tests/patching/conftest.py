import pytest
import tensorflow as tf

import safelosses


@pytest.fixture(autouse=True)
def unpatch_afterwards():
    yield
    safelosses.unpatch_addons()


@pytest.fixture
def untraced():
    """Runs every `tf.function` as Python, which on one small batch is far faster."""
    switch = getattr(tf.config, "run_functions_eagerly", None)
    switch = switch or tf.config.experimental_run_functions_eagerly
    switch(tf.executing_eagerly())
    yield
    switch(False)
