"""One call of a layer, in chunks: once for its output, and again for its gradient."""

from typing import Any, List, Optional, Sequence, Tuple

import tensorflow as tf

from safelosses._chunked import refusals
from safelosses._chunked.loop import Result, Tensors, over_chunks
from safelosses._compat.loss import keras_mask
from safelosses._compat.ops import hidden_from_tapes
from safelosses._compat.stateless import (
    KERAS_3,
    call_layer,
    seed_states,
    with_custom_gradient,
    with_mask,
)
from safelosses._core.checks import nan_unless
from safelosses._pairs.temperature import learns_temperature, mark_as_tempered


class Replay:
    """A batch is flat here: the layer's inputs, and then a mask or None for each of them."""

    def __init__(self, layer: Any, structure: Any, training: Any) -> None:
        self.layer, self.structure = layer, tf.nest.map_structure(lambda _: None, structure)
        self.training, self.states = training, seed_states(layer)
        self.draws = False  # Whether a run has used a seed.
        self.learns_temperature: Optional[bool] = None  # For the loss, which sees no chunk.
        self.seeds = [tf.convert_to_tensor(state.value) for state in self.states]
        values = [(weight, weight.value) for weight in layer.weights]
        self.frozen = {id(value) for weight, value in values if not weight.trainable}
        # Under `stateless_call`, tensors stand in for the weights.
        self.replaced = [weight for weight, value in values if isinstance(value, tf.Tensor)]
        self.stand_ins = [value for _, value in values if isinstance(value, tf.Tensor)]

    def in_chunks(self, batch: Tensors, size: int) -> tf.Tensor:
        """The layer's output. The seeds advance as they would for a call on each chunk."""
        floats = [i for i, x in enumerate(batch) if x is not None and x.dtype.is_floating]
        forward: List[Result] = []

        def output_and_gradient(*_: tf.Tensor) -> Any:
            with hidden_from_tapes():
                forward.append(over_chunks(self.forward, batch, self.seeds, size))
            output = forward[0].per_sample[0]

            def gradient(upstream: Any, variables: Sequence[tf.Variable] = ()) -> Any:
                def backward(chunk: Tensors, seeds: List[tf.Tensor]) -> Result:
                    return self._backward(chunk, seeds, floats, variables)

                of_inputs, of_weights, _ = over_chunks(
                    backward,
                    [*batch, output, tf.convert_to_tensor(upstream)],
                    self.seeds,
                    size,
                    [*self.stand_ins, *variables],
                    refusals.require_repeatable_ops,
                )
                split = len(self.stand_ins)
                of_sources = [*of_inputs, *of_weights[:split]]
                return (of_sources, of_weights[split:]) if variables else of_sources

            return output, gradient

        sources = [*(batch[i] for i in floats), *self.stand_ins]
        output = with_custom_gradient(output_and_gradient, sources)
        (_, mask), _, seeds = forward[0]
        for state, seed in zip(self.states, seeds if self.draws else ()):
            state.assign(seed)
        output = with_mask(output, mask)
        if self.learns_temperature is not None:
            mark_as_tempered(output, self.layer, self.learns_temperature)
        return output

    def forward(self, chunk: Tensors, seeds: List[tf.Tensor]) -> Result:
        output, seeds = self._run(chunk, seeds, self.stand_ins)
        return Result([output, keras_mask(output)], [], seeds)

    def _backward(
        self, chunk: Tensors, seeds: List[tf.Tensor], floats: List[int], variables: Sequence[Any]
    ) -> Result:
        *chunk, first_output, upstream = chunk
        stand_ins = [tf.identity(value) for value in self.stand_ins]
        inputs = [chunk[i] for i in floats]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([*inputs, *stand_ins, *(v for v in variables if id(v) not in self.frozen)])
            output, seeds = self._run(chunk, seeds, stand_ins)
        upstream = nan_unless(refusals.same_output(first_output, output), upstream)
        of_inputs, of_weights = tape.gradient(output, [inputs, [*stand_ins, *variables]], upstream)
        dense = [None if each is None else tf.convert_to_tensor(each) for each in of_inputs]
        return Result(dense, of_weights, seeds)

    def _run(
        self, chunk: Tensors, seeds: List[tf.Tensor], stand_ins: List[tf.Tensor]
    ) -> Tuple[tf.Tensor, List[tf.Tensor]]:
        """The output and the next seeds. No variable changes."""
        half = len(chunk) // 2
        inputs: List[Optional[tf.Tensor]] = list(map(with_mask, chunk[:half], chunk[half:]))
        packed = tf.nest.pack_sequence_as(self.structure, inputs)
        given = [*zip(self.states, seeds), *zip(self.replaced, stand_ins)]
        with KERAS_3.StatelessScope(given, collect_losses=True) as scope:
            before = dict(scope.state_mapping)
            output = call_layer(self.layer, packed, self.training)
        updated = {key for key, now in scope.state_mapping.items() if now is not before.get(key)}
        self.draws |= bool(updated)
        refusals.require_no_effects(self.layer, updated - set(map(id, self.states)), scope.losses)
        self.learns_temperature = learns_temperature(output)
        output = refusals.require_one_output(output, next(x for x in inputs if x is not None))
        return output, [scope.get_current_value(state) for state in self.states]
