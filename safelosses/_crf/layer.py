"""The Keras layer that holds a CRF's weights, and the tagging schemes that it can enforce."""

import re
from collections import abc
from typing import Any, Dict, Iterable, List, Optional, Tuple

import numpy as np
import tensorflow as tf

from safelosses._compat.fitting import builds_static_graphs
from safelosses._compat.layer import HostLayer, checkpoint_as, register_layer
from safelosses._compat.loss import keras_mask
from safelosses._compat.ops import without_autograph
from safelosses._compat.reading.lost_masks import lost_before_layer, lost_in_static_graph
from safelosses._compat.reading.mask_ways import Way
from safelosses._core import arguments, checks
from safelosses._core import config as configs
from safelosses._core.masks import restored
from safelosses._core.targets import zero_unless
from safelosses._core.tensors import as_prediction
from safelosses._crf.chain import bar, first_and_last, pack, read_mask


class CRFBase(HostLayer):
    """The settings and the weights that `CRF` shares with the patch's `tfa.layers.CRF`."""

    def __init__(
        self,
        units: int,
        chain_initializer: Any = "orthogonal",
        use_boundary: bool = True,
        boundary_initializer: Any = "zeros",
        use_kernel: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = arguments.count("units", units, low=1)
        self.chain_initializer = self._initializer("chain_initializer", chain_initializer)
        self.use_boundary = arguments.flag("use_boundary", use_boundary)
        self.boundary_initializer = self._initializer("boundary_initializer", boundary_initializer)
        self.use_kernel = arguments.flag("use_kernel", use_kernel)
        self.supports_masking = True
        self._add_weights_before_build()

    @property
    def _restores_masks(self) -> bool:
        return True

    @without_autograph
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # Here and not in `call`, which a SavedModel traces apart from the model's inputs.
        if not args and self._restores_masks and not builds_static_graphs(self._keras):
            mask = keras_mask(inputs) if kwargs.get("mask") is None else kwargs["mask"]
            lost = lost_before_layer(self, inputs, mask)
            found = restored(lost, inputs, mask, Way.DROPPED)
            kwargs = kwargs if found is mask else {**kwargs, "mask": found}
        return super().__call__(inputs, *args, **kwargs)

    @without_autograph
    def _mask_in_static_graph(self, inputs: Any, mask: Any) -> Any:
        """For `call`: `mask`, or the one that was lost. As an argument, it could not be saved."""
        if mask is not None or not self._restores_masks:
            return mask
        return restored(lost_in_static_graph(inputs), inputs, None, Way.DROPPED)

    def _add_weights_before_build(self) -> None:
        """For the patch's layer, as Addons' had some of its weights from the start."""

    def _initializer(self, name: str, value: Any) -> Any:
        complaint = arguments.invalid(name, "a Keras initializer or its name", repr(value))
        try:
            initializer = self._host_initializer(value)
        except (TypeError, ValueError) as error:
            raise ValueError(complaint) from error
        if initializer is None:
            raise ValueError(complaint)
        return initializer

    def _new_weight(self, name: str, initializer: Any, *shape: int) -> Any:
        return self.add_weight(name=name, shape=shape, initializer=initializer)

    def _add_chain_weights(self) -> None:
        """Addons' files and `get_weights` hold them in this order, and before the projection."""
        tags, initializer = self.units, self.boundary_initializer
        self.chain_kernel = self._new_weight("chain_kernel", self.chain_initializer, tags, tags)
        if self.use_boundary:
            self.left_boundary = self._new_weight("left_boundary", initializer, tags)
            self.right_boundary = self._new_weight("right_boundary", initializer, tags)

    def get_config(self) -> Dict[str, Any]:
        serialize = self._keras.initializers.serialize
        return {
            **super().get_config(),
            "units": self.units,
            "chain_initializer": serialize(self.chain_initializer),
            "use_boundary": self.use_boundary,
            "boundary_initializer": serialize(self.boundary_initializer),
            "use_kernel": self.use_kernel,
        }


@register_layer
class CRF(CRFBase):
    """The last layer of a tagger. Train it with `CRFLoss`, and read it with `crf_tags`.

    It takes features [B, T, D] and their Keras mask. Its output [B, T + K, K + 1] packs the tags'
    scores, the mask and the transitions, so the loss needs no link to the layer and both save as
    any other.

    Paper: Lafferty, McCallum and Pereira, *Conditional Random Fields: Probabilistic Models for
    Segmenting and Labeling Sequence Data* (2001).
    <https://repository.upenn.edu/cis_papers/159/>

    Args:
        units: the number of tags, K.
        chain_initializer: for `chain_kernel` [K, K], the score from a row's tag to a column's.
        use_boundary: whether to learn `left_boundary` and `right_boundary` [K], the scores of
            starting and of ending with each tag.
        boundary_initializer: for those two.
        use_kernel: whether to project the features to K scores. If not, D must be K.
        allowed: what `tagging_scheme` returns, or booleans [K, K] for the moves alone. A move,
            start or end that is False gets a score of -1e30, which stands for -inf.
        keras: the Keras package that builds the model, if that is not `tf.keras`.
        **kwargs: those of any layer. `dtype` defaults to Keras's `floatx`, whatever the policy.

    Examples:
        >>> embedding = tf.keras.layers.Embedding(100, 8, mask_zero=True)
        >>> model = tf.keras.Sequential([embedding, safelosses.CRF(3)])
        >>> model.compile("adam", safelosses.CRFLoss(), metrics=[safelosses.crf_accuracy])
        >>> safelosses.crf_tags(model.predict(np.array([[5, 7, 0, 0]]), verbose=0)).shape
        (1, 4)
    """

    def __init__(
        self,
        units: int,
        chain_initializer: Any = "orthogonal",
        use_boundary: bool = True,
        boundary_initializer: Any = "zeros",
        use_kernel: bool = True,
        *,
        allowed: Any = None,
        keras: Any = None,
        **kwargs: Any,
    ) -> None:
        # `keras` is for `__new__`, which has chosen this object's class by it.
        super().__init__(
            units, chain_initializer, use_boundary, boundary_initializer, use_kernel, **kwargs
        )
        self.allowed = _read_allowed(allowed, self.units)

    def build(self, input_shape: Any) -> None:
        self._width: int = self._read_shape(input_shape)[2]
        self._add_chain_weights()
        if self.use_kernel:
            self.kernel = self._new_weight("kernel", "glorot_uniform", self._width, self.units)
            self.bias = self._new_weight("bias", "zeros", self.units)
            self._accept_checkpoints_of_addons()
        self.built = True

    def _accept_checkpoints_of_addons(self) -> None:
        """They hold the projection in a sublayer. Without one, loading would silently skip it."""
        sublayer = tf.Module()
        sublayer.kernel, sublayer.bias = self.kernel, self.bias
        checkpoint_as(self, "_dense_layer", sublayer)

    def _read_shape(self, input_shape: Any) -> List[Any]:
        several = isinstance(input_shape, (list, tuple)) and any(
            isinstance(part, (list, tuple, tf.TensorShape)) for part in input_shape
        )
        if several:
            raise ValueError(arguments.invalid("inputs", "one tensor [B, T, D]", "several"))
        shape = tf.TensorShape(input_shape)
        if shape.ndims != 3 or shape.as_list()[2] is None:
            expected = "[B, T, D] with D known"
        elif not self.use_kernel and shape.as_list()[2] != self.units:
            expected = f"[B, T, {self.units}] when `use_kernel` is False"
        else:
            return shape.as_list()
        raise ValueError(arguments.invalid("inputs", expected, f"shape {shape}"))

    # Undecorated, because older hosts pass the mask only if they see it in the signature.
    def call(self, inputs: Any, mask: Any = None) -> tf.Tensor:
        return self._packed(inputs, mask)

    @without_autograph
    def _packed(self, inputs: Any, mask: Any) -> tf.Tensor:
        expected = f"[B, T, {self._width}], as when the layer was built"
        features = checks.require_rank(as_prediction(inputs, "inputs"), 3, "inputs", expected)
        features = checks.require_last_size(features, self._width, "inputs", expected)
        live = read_mask(self._mask_in_static_graph(inputs, mask), features)
        unmasked, (first, last) = tf.expand_dims(live, 2), first_and_last(live)

        def weight(variable: Any) -> tf.Tensor:
            return tf.cast(tf.convert_to_tensor(variable), features.dtype)

        scores, transitions = features, weight(self.chain_kernel)
        if self.use_kernel:
            # Cleared first, or NaN in the padding would reach the kernel's gradient.
            features = zero_unless(features, unmasked)
            scores = tf.tensordot(features, weight(self.kernel), 1) + weight(self.bias)
        if self.use_boundary:
            scores += zero_unless(weight(self.left_boundary), first)
            scores += zero_unless(weight(self.right_boundary), last)
        scores = zero_unless(scores, unmasked)
        if self.allowed is not None:
            barred = ~self.allowed
            transitions = bar(transitions, barred[:-1, :-1])
            scores = bar(scores, (first & barred[-1, :-1]) | (last & barred[:-1, -1]))
        return pack(scores, live, transitions)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """None: the mask travels inside the output, where no host can drop or misapply it."""
        return None

    def compute_output_shape(self, input_shape: Any) -> Tuple[Any, ...]:
        batch, steps, _ = self._read_shape(input_shape)
        height = None if steps is None else steps + self.units
        return self._as_host_shape((batch, height, self.units + 1))

    def get_config(self) -> Dict[str, Any]:
        allowed = {} if self.allowed is None else {"allowed": self.allowed.astype(int).tolist()}
        return {**super().get_config(), **allowed, configs.FORMAT_KEY: configs.FORMAT}

    @classmethod
    def from_config(cls, config: Dict[str, Any]) -> "CRF":
        return cls(**configs.read(config))


def _read_allowed(value: Any, tags: int) -> Optional[np.ndarray]:
    """Booleans [K + 1, K + 1] as `tagging_scheme` gives them. [K, K] bars no start or end."""
    if value is None:
        return None
    given = np.asarray(value)
    expected = f"True or False in shape {[tags] * 2} or {[tags + 1] * 2}, as from `tagging_scheme`"
    if given.shape not in [(tags, tags), (tags + 1, tags + 1)]:
        raise ValueError(arguments.invalid("allowed", expected, f"shape {list(given.shape)}"))
    if given.dtype.kind not in "biuf" or not np.isin(given, [0, 1]).all():
        raise ValueError(arguments.invalid("allowed", expected, "other values"))
    allowed = np.ones((tags + 1, tags + 1), bool)
    allowed[: len(given), : len(given)] = given
    if not (allowed[-1, :-1].any() and allowed[:-1, -1].any()):
        expected = "True for some start (in its last row) and some end (in its last column)"
        raise ValueError(arguments.invalid("allowed", expected, "none"))
    return allowed


# A tag's place in its entity, as one of B, I, E, S and O, and the entity's type.
Tag = Tuple[str, str]
_OUTSIDE = "O", ""


def _bio(before: Tag, after: Tag) -> bool:
    return after[0] != "I" or (before[0] != "O" and before[1] == after[1])


def _iob1(before: Tag, after: Tag) -> bool:
    return after[0] != "B" or (before[0] != "O" and before[1] == after[1])


def _bioes(before: Tag, after: Tag) -> bool:
    if before[0] in "BI":
        return after[0] in "IE" and before[1] == after[1]
    return after[0] not in "IE"


# Each scheme's rule, and its letters for B, I, E and S.
_SCHEMES = {
    "BIO": (_bio, "BI"),
    "IOB1": (_iob1, "BI"),
    "IOB2": (_bio, "BI"),
    "BIOES": (_bioes, "BIES"),
    "IOBES": (_bioes, "BIES"),
    "BILOU": (_bioes, "BILU"),
    "BMES": (_bioes, "BMES"),
}


def tagging_scheme(tag_names: Iterable[Optional[str]], scheme: str = "BIO") -> np.ndarray:
    """What a tagging scheme allows, for `CRF(len(tag_names), allowed=...)`.

    For the tags of one type, "BIO" allows `I-` only after `B-` or `I-`, and "IOB1" allows `B-` only
    there. In "BIOES", an entity is `S-`; or `B-`, any number of `I-`, and `E-`. "BILOU" is the
    same, with `U-` for `S-` and `L-` for `E-`, and "BMES" with `M-` for `I-`.

    Args:
        tag_names: the K names in the order of their ids, such as `["O", "B-PER", "I-PER"]`.
            None stands for an id that is never a tag, such as that of padding.
        scheme: "BIO" (or "IOB2"), "IOB1", "BIOES" (or "IOBES"), "BILOU" or "BMES".

    Returns:
        Booleans [K + 1, K + 1] for whether the row's tag may be followed by the column's. The last
        row says which tags may start a sequence, and the last column which may end one.

    Examples:
        >>> safelosses.tagging_scheme(["O", "B-PER", "I-PER"])[0].tolist()  # What follows "O".
        [True, True, False, True]
    """
    follows, letters = _SCHEMES[arguments.choice("scheme", scheme, list(_SCHEMES))]
    is_unordered = isinstance(tag_names, abc.Set) and not isinstance(tag_names, abc.KeysView)
    if is_unordered or isinstance(tag_names, (str, abc.Mapping)):
        expected = "a list of names, in the order of their ids"
        raise TypeError(arguments.invalid("tag_names", expected, f"a {type(tag_names).__name__}"))
    names = list(tag_names)
    # What lies beyond the ends of a sequence is outside any entity.
    tags = [*(None if name is None else _parse(name, letters, scheme) for name in names), _OUTSIDE]
    allowed = np.array([[bool(a and b and follows(a, b)) for b in tags] for a in tags])

    between_others = allowed & ~np.eye(len(tags), dtype=bool)
    usable = between_others.any(0) & between_others.any(1)
    for name, tag, is_usable in zip(names, tags, usable):
        if tag and tags[:-1].count(tag) > 1:
            raise ValueError(arguments.invalid("tag_names", "all different", f"{name!r} twice"))
        if tag and not is_usable:
            expected = f"the tags of whole entities in {scheme}"
            received = f"{name!r} with no tag to open or close its entity"
            raise ValueError(arguments.invalid("tag_names", expected, received))
    return allowed


def _parse(name: Any, letters: str, scheme: str) -> Tag:
    match = isinstance(name, str) and re.fullmatch(f"([{letters}])(?:[-_](.+))?", name)
    if match:
        return "BIES"[letters.index(match.group(1))], match.group(2) or ""
    if name == "O":
        return _OUTSIDE
    prefixes = ", ".join(f"'{letter}-'" for letter in letters)
    expected = f"'O', or a type after one of {prefixes} in {scheme}, or None for padding"
    raise ValueError(arguments.invalid("tag_names", expected, repr(name)))
