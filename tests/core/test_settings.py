"""Where a setting's default comes from, how far it may be rounded, and how it is learned."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses.custom import CosinePairLoss, Number, PointwiseLoss
from tests.support.running import assert_close, gradient_of, needs_eager, rejects, run, run_in

pytestmark = pytest.mark.usefixtures("op_by_op")


class Root(PointwiseLoss):
    scale = Number(1.0, 0, 9)

    @staticmethod
    def per_sample(y_true, y_pred, scale):
        return tf.sqrt(scale) + scale + 0 * y_pred[:, 0]


class Seven:
    scale = 7.0


def value_of(loss):
    return run(loss, [0.0], [[0.0]])


def test_defaults_follow_pythons_order_of_bases():
    def subclass(*bases, **members):
        return type("Own", bases, members)

    plain, seven = subclass(Root), subclass(Root, scale=7.0)
    for cls, default in [
        (subclass(Seven, Root), 7),
        (subclass(subclass(Seven, Root)), 7),
        (subclass(plain, seven), 7),
        (subclass(Seven, Root, scale=4.0), 4),
        (subclass(subclass(Root, scale=4.0), seven), 4),
        (subclass(Root, Seven), 1),
    ]:
        assert inspect.signature(cls.__init__).parameters["scale"].default == cls().scale == default
        assert_close(value_of(cls()), np.sqrt(default) + default)


def test_a_mixin_may_declare_a_setting_or_a_reduction():
    class Mixin:
        scale = Number(4.0, above=1)
        reduction, name = "sum", "mixed"

    loss = type("Own", (Mixin, Root), {})()
    assert (loss.get_config()["reduction"], loss.name) == ("sum", "mixed")
    assert_close(run(loss, [0.0, 0.0], [[0.0], [0.0]]), 12)
    with pytest.raises(ValueError, match="`scale` must be a finite number above 1"):
        type(loss)(0.5)


@pytest.mark.parametrize("mode", ["default", "session"])
def test_a_setting_that_rounding_took_past_a_bound_counts_as_the_bound(mode):
    def step(scale):
        return Root(tf.convert_to_tensor(scale))([0.0], [[0.0]])

    assert run_in(mode, step, np.float32(-7e-9)) == 0
    assert run_in(mode, step, np.float32(9.000001)) == 12
    with rejects("`scale` must be a finite number from 0 to 9"):
        run_in(mode, step, np.float32(-1e-3))


@needs_eager
def test_a_variable_that_has_decayed_to_zero_trains_saves_and_can_rise_again():
    gamma = tf.Variable(-7e-9)
    loss = safelosses.SigmoidFocalCrossEntropy(alpha=None, gamma=gamma)
    with tf.GradientTape() as tape:
        value = loss([[1.0]], [[0.5]])
    assert_close([value, tape.gradient(value, gamma)], [np.log(2), -(np.log(2) ** 2)])
    assert type(loss).from_config(loss.get_config()).gamma == 0
    with rejects("`temperature` must be a finite number above 0"):
        safelosses.SupConLoss(gamma)


class Mean(CosinePairLoss):
    """Its maths is NaN for an anchor with no positive, such as a masked one."""

    scale = Number(1.0)

    @staticmethod
    def per_anchor(cosines, positive, negative, scale):
        marks = tf.cast(positive, cosines.dtype)
        mean = tf.reduce_sum(cosines * marks, 1) / tf.reduce_sum(marks, 1)
        return scale * mean, tf.reduce_any(positive, 1)


def test_a_masked_sample_has_no_effect_on_a_learned_setting():
    y, x = [0, 0, 0, 1, 1], np.float32([[np.nan, 0], [1, 0], [3, 4], [0, 1], [0, 2]])

    def gradients(y, x, weights):
        _, by_scale = gradient_of(lambda scale: Mean(scale)(y, x, weights), 2.0)
        return by_scale, gradient_of(lambda x: Mean(2.0)(y, x, weights), x)[1]

    by_scale, by_x = run(gradients, y, x, [0, 1, 1, 1, 1])
    assert_close(by_scale, (0.6 + 1) / 2)
    assert_close(by_x, [[0, 0], [0, 0.8], [0.128, -0.096], [0, 0], [0, 0]])
    by_scale, by_x = run(gradients, y, x, [0] * 5)
    assert by_scale == 0 and not by_x.any()


@pytest.mark.thorough
@pytest.mark.parametrize(
    "cls",
    [
        "SupConLoss",
        "MultiSimilarityLoss",
        "CircleLoss",
        "InfoNCELoss",
        "TripletMarginLoss",
        "TripletHardLoss",
        "TripletSemiHardLoss",
        "LiftedStructLoss",
    ],
)
@needs_eager
def test_nor_in_our_own_losses_on_embeddings(cls):
    y, x = np.arange(7) // 3, np.float32(np.random.RandomState(0).normal(size=(7, 3, 2)))
    x = x if cls in ("InfoNCELoss", "TripletMarginLoss") else x[:, 0]
    x[6] = np.nan

    def slope(*batch):
        return gradient_of(
            lambda first: getattr(safelosses, cls)(first, reduction="sum")(*batch), 0.5
        )

    assert_close(slope(y, x, [1] * 6 + [0]), slope(y[:6], x[:6]))
