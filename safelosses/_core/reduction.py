"""What the maths of a loss returns, and the reductions that every Keras generation names."""

from typing import List, NamedTuple, Optional

import tensorflow as tf

from safelosses._core import arguments

DEFAULT = "sum_over_batch_size"
MEANS = (DEFAULT, "auto", "mean")


class Terms(NamedTuple):
    """A loss before its reduction."""

    values: tf.Tensor  # Weighted already.
    divisor: tf.Tensor  # Turns their sum into the default result.
    weight: tf.Tensor  # The sum of their weights.


def read_reduction(reduction: Optional[str]) -> str:
    names = (*MEANS, "mean_with_sample_weight", "sum", "none", None)
    return arguments.choice("reduction", reduction, names) or "none"


def reduce(terms: Terms, reduction: str = DEFAULT, axes: Optional[List[int]] = None) -> tf.Tensor:
    if reduction == "none":
        return terms.values
    if reduction == "sum":
        return tf.reduce_sum(terms.values)
    divisor = terms.divisor if reduction in MEANS else terms.weight
    if axes == []:
        return terms.values
    # Dividing first keeps the mean of huge terms finite.
    return tf.reduce_sum(tf.math.divide_no_nan(terms.values, divisor), axes)
