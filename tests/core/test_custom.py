"""Declaring a loss: what the settings become, and how a mistake is named.

The contract tests run the two losses of the docs, beside ours.
"""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import custom
from safelosses.custom import CosinePairLoss, Number, PointwiseLoss
from tests.support.own_losses import OWN, SOURCES
from tests.support.running import (
    assert_close,
    gradient_of,
    rejects,
    run,
    run_in,
    value_and_gradient,
)
from tests.support.scripts import python

Y, E = np.array([0, 0, 1]), np.float32([[1, 0], [2, 1], [0, 1]])
NeighbourLoss, CauchyLoss = OWN


def test_the_pair_loss_of_the_docs_is_short():
    (source,) = (text for text in SOURCES if text.startswith("class NeighbourLoss"))
    assert len(source.splitlines()) <= 12
    assert custom.__all__ == ["CosinePairLoss", "Number", "PointwiseLoss", "log_sum_exp"]


def test_settings_are_the_signature_in_their_order():
    assert str(inspect.signature(NeighbourLoss.__init__)) == (
        "(self, temperature=0.1, margin=0.0, *, cross_replica=None, "
        "reduction='sum_over_batch_size', name=None, dtype=None)"
    )
    loss = NeighbourLoss(0.5, 1)
    assert (loss.temperature, loss.margin, loss.name) == (0.5, 1, "neighbour_loss")
    with pytest.raises(ValueError, match="`margin` must be a finite number from 0 to 2, but got 3"):
        NeighbourLoss(margin=3)
    with pytest.raises(TypeError, match=r"NeighbourLoss\(\) too many positional"):
        NeighbourLoss(0.5, 1, "sum")


def test_a_subclass_may_change_a_default_or_keep_its_own_constructor():
    class Warm(safelosses.SupConLoss):
        temperature = 2.0

    class Wide(safelosses.TripletHardLoss):
        def __init__(self, factor):
            super().__init__(margin=2.0 * factor, name="wide")

    assert (Warm().temperature, Warm(3.0).temperature, Wide(4).margin) == (2, 3, 8)
    assert list(inspect.signature(Wide.__init__).parameters) == ["self", "factor"]


class ScaledLog(PointwiseLoss):
    scale = Number(1.0)

    @staticmethod
    def per_sample(y_true, y_pred, scale):
        return -scale * tf.reduce_sum(y_true * tf.math.log(y_pred), -1)


@pytest.mark.parametrize("mode", ["default", "unknown sizes"])
@pytest.mark.parametrize("weights", [[0, 1, 2, 0], [0, 0, 0, 0]])
def test_a_dead_sample_has_no_effect_on_a_learned_setting(weights, mode):
    y, x, weights = (
        np.ones([4, 1], "f"),
        np.float32([[0], [0.5], [0.25], [0.1]]),
        np.float32(weights),
    )

    def slopes(y, x, weights):
        by_scale = gradient_of(lambda scale: ScaledLog(scale)(y, x, weights), np.float32(3))[1]
        by_weight = gradient_of(lambda weights: ScaledLog(3.0)(y, x, weights), weights)[1]
        return tf.stack([by_scale, by_weight[-1]])

    by_scale = -np.dot(weights[1:], np.log(x[1:, 0])) / 4
    assert_close(run_in(mode, slopes, y, x, weights), [by_scale, -3 * np.log(0.1) / 4])


def test_a_subclass_of_one_of_ours_may_write_its_own_maths():
    class Doubled(safelosses.SparsemaxLoss):
        @staticmethod
        def per_sample(shares, logits):
            return 2 * safelosses.SparsemaxLoss.per_sample(shares, logits)

    assert_close(run(Doubled(), np.int32([0]), np.float32([[0, 0]])), 2 * 0.25)


def test_a_dead_sample_gets_no_gradient_where_the_maths_has_none():
    class Root(PointwiseLoss):
        @staticmethod
        def per_sample(y_true, y_pred):
            return tf.reduce_sum(tf.sqrt(y_pred - y_true), -1)

    value, gradient = value_and_gradient(Root(), [0, 0], [[4], [-1]], [1, 0])
    assert_close(value, 1)
    assert_close(gradient, [[0.125], [0]])


@pytest.mark.parametrize("mode", ["default", "unknown sizes"])
@pytest.mark.parametrize("axis", [None, 0, ()])
def test_a_result_of_the_wrong_shape_is_named(axis, mode):
    class Wrong(PointwiseLoss):
        @staticmethod
        def per_sample(y_true, y_pred):
            return tf.reduce_sum(y_pred - y_true, axis)

    with rejects("Wrong.per_sample` must be a method that returns one value for each sample"):
        run_in(mode, Wrong(), Y, E)


@pytest.mark.parametrize(
    ("method", "error", "words"),
    [
        (None, TypeError, "must be written, as a `@staticmethod`"),
        (lambda self, s, p, n, margin: 0, TypeError, "must be written, as a `@staticmethod`"),
        (staticmethod(lambda s, p, n: 0), TypeError, r"must take 3 tensors.*\['margin'\]"),
        (staticmethod(lambda s, p, n, margin: s[:, 0]), TypeError, "must return two results"),
        (staticmethod(lambda s, p, n, margin: (s, p)), ValueError, r"returns two results \[A\]"),
    ],
)
def test_a_mistake_in_a_pair_loss_is_named(method, error, words):
    members = {"margin": Number(1.0), **({"per_anchor": method} if method else {})}
    with pytest.raises(error, match=f"Wrong.per_anchor.*{words}"):
        run(type("Wrong", (CosinePairLoss,), members)(), Y, E)


def test_diagnose_knows_what_such_a_loss_needs(host):
    # A random kernel may point all three embeddings one way, which is a finding too.
    layer = host.keras.layers.Dense(2, kernel_initializer="identity", input_shape=(2,))
    model = host.keras.Sequential([layer])
    report = safelosses.diagnose(model, (E, np.arange(3)), NeighbourLoss())
    assert [finding.kind for finding in report.findings] == ["no-positive-pairs"]


def test_public_classes_belong_to_the_package():
    classes = filter(inspect.isclass, (getattr(safelosses, name) for name in safelosses.__all__))
    assert {cls.__module__ for cls in classes} == {"safelosses"}


@pytest.mark.thorough
@pytest.mark.lengthy
def test_diagnose_and_the_patch_load_on_first_use():
    program = """if True:
        import sys, safelosses
        loaded = lambda: [f"safelosses.{name}" in sys.modules for name in ("_diagnosis", "_addons")]
        print(*loaded(), "diagnose" in dir(safelosses))
        from safelosses import diagnose, patch_addons
        print(*loaded())
    """
    assert python("-c", program).split() == ["False", "False", "True", "True", "True"]


def test_a_subclass_keeps_its_own_attributes_and_properties():
    class Fixed(safelosses.TripletHardLoss):
        margin = 0.25

        def __init__(self):
            super().__init__(margin=2 * self.margin)

    class Doubling(safelosses.TripletHardLoss):
        margin = property(lambda self: self.twice, lambda self, x: setattr(self, "twice", 2 * x))

    assert (Fixed().margin, Doubling(3.0).margin) == (0.5, 6)


def test_a_subclass_with_a_short_config_keeps_its_distance():
    class Short(safelosses.TripletHardLoss):
        pass

    assert Short.from_config({"name": None, "reduction": "none"}).distance_metric == "L2"


def test_a_setting_cannot_take_the_name_of_an_argument():
    with pytest.raises(TypeError, match="another name for its setting `weights`"):
        type("Wrong", (PointwiseLoss,), {"weights": Number(1.0)})


def test_the_maths_may_read_the_last_size_in_every_call():
    class Width(PointwiseLoss):
        @staticmethod
        def per_sample(y_true, y_pred):
            return y_pred[:, 0] * y_pred.shape.as_list()[-1]

    assert [run(Width(), Y, np.ones([3, width])) for width in (2, 3, 4, 5)] == [2, 3, 4, 5]


def test_a_count_says_only_whether_an_anchor_has_a_value():
    class Ones(CosinePairLoss):
        @staticmethod
        def per_anchor(cosines, positive, negative):
            return 1 + 0 * cosines[:, 0], tf.reduce_sum(tf.cast(positive, tf.float32), 1)

    assert_close(run(Ones(), [0, 0, 0, 1], np.eye(4)), 1)
