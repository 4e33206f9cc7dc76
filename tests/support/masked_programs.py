"""Seeded small programs whose real steps are known, and what our losses make of each.

    python -m tests.support.masked_programs 1000

prints how many of that many get each outcome, on the first Keras of this process.
"""

import collections
import functools
import sys
import warnings

import numpy as np
import tensorflow as tf

import safelosses
from tests.support import hosts

BATCH, STEPS, WIDTH, WORDS, TAGS = 8, 6, 4, 9, 3
MEANT, AS_KERAS, TRUE_ERROR = "meant", "as Keras", "true error"
THIRD_NUMBER, FALSE_ERROR = "third number", "false error"


@functools.lru_cache(maxsize=None)
def own_layers(keras):
    """Layers as users write them, by name."""

    class Drops(keras.layers.Layer):
        def call(self, x):
            return tf.tanh(x)

    class Keeps(Drops):
        def __init__(self):
            super().__init__()
            self.supports_masking = True

    class HandsOn(Drops):
        def compute_mask(self, inputs, mask=None):
            return mask

    class Tokens(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = keras.layers.Embedding(WORDS, WIDTH, mask_zero=True)

        def call(self, ids):
            return self.table(ids) + 0.1

    class MaskedTokens(Tokens):
        def compute_mask(self, ids, mask=None):
            return self.table.compute_mask(ids)

    class Cross(keras.layers.Layer):
        def call(self, encoder_and_decoder):
            encoder, decoder = encoder_and_decoder
            return decoder + tf.reduce_mean(encoder, 1, keepdims=True)

    class MaskingCross(Cross):
        """Keras gives its output the mask of its first input, the encoder."""

        def __init__(self):
            super().__init__()
            self.supports_masking = True

    class KeywordCross(keras.layers.Layer):
        def call(self, memory, target=None):
            return target + tf.reduce_mean(memory, 1, keepdims=True)

    return {name: value for name, value in locals().items() if isinstance(value, type)}


class Program:
    """Its parts are functions of tensors, which serve a functional model and a subclass alike."""

    def __init__(self, host, seed):
        self.keras, self.random = host.keras, np.random.RandomState(seed)
        self.host, self.layers, self.story = host, [], []
        self.real = self.padded()
        family = self.pick(
            self.tagger, self.tagger, self.translator, self.translator, self.forecast
        )
        self.shape = self.pick(*["functional"] * 5, "subclassed", "own step")
        self.x, self.features = family()

    def pick(self, *options):
        choice = options[self.random.randint(len(options))]
        self.story.append(getattr(choice, "__name__", str(choice)))
        return choice

    def pick_named(self, **makers):
        return makers[self.pick(*sorted(makers))]()

    def new(self, name, *args, **kwargs):
        kind = own_layers(self.keras).get(name) or getattr(self.keras.layers, name)
        self.layers.append(kind(*args, **kwargs))
        return self.layers[-1]

    # Data.

    def padded(self):
        """Which steps are real."""
        side = self.pick("right", "right", "right", "left", "left", "nowhere")
        lengths = self.random.randint(1, STEPS + 1, (BATCH, 1))
        real = (np.arange(STEPS) < lengths) | (side == "nowhere")
        return real[:, ::-1] if side == "left" else real

    def ids(self, where):
        return np.int32(self.random.randint(1, WORDS, where.shape) * where)

    def frames(self, where):
        return np.float32(self.random.uniform(1, 2, (*where.shape, WIDTH)) * where[..., None])

    # Parts.

    def embedding(self, mask_zero=True):
        return self.new("Embedding", WORDS, WIDTH, mask_zero=mask_zero)

    def tokens(self):
        return self.pick_named(
            embedding=self.embedding,
            embedding_again=self.embedding,
            lookup=lambda: chain(self.new("Lambda", lambda x: x * 1), self.embedding()),
            own_masked=lambda: self.new("MaskedTokens"),
            own_unmasked=lambda: self.new("Tokens"),
        )

    def merge(self):
        def concatenation():
            return chain(self.new("Concatenate"), self.new("Dense", WIDTH))

        return self.pick_named(
            add=lambda: self.new("Add"),
            average=lambda: self.new("Average"),
            concatenate=concatenation,
            plus=lambda: lambda parts: parts[0] + parts[1],
        )

    def attention(self):
        """A function of the query and the value."""

        def heads(spelling):
            return lambda: functools.partial(spelling, self.new("MultiHeadAttention", 1, 2))

        def listed(name):
            return lambda: functools.partial(lambda layer, q, v: layer([q, v]), self.new(name))

        return self.pick_named(
            positions=heads(lambda layer, q, v: layer(q, v)),
            keywords=heads(lambda layer, q, v: layer(query=q, value=v, key=v)),
            value_first=heads(lambda layer, q, v: layer(value=v, query=q)),
            mixed=heads(lambda layer, q, v: layer(q, key=v, value=v)),
            dot_product=listed("Attention"),
            additive=listed("AdditiveAttention"),
        )

    def recurrent(self, **options):
        name = self.pick("SimpleRNN", "SimpleRNN", "SimpleRNN", "GRU")
        return self.new(name, WIDTH, **{"return_sequences": True, **options})

    def block(self):
        def residual(branch):
            merge = self.merge()
            return lambda x: merge([x, branch(x)])

        def attends():
            attention = self.attention()
            return lambda x: attention(x, x)

        def nested(sequential):
            inner = [self.recurrent(), self.new("Dense", WIDTH)]
            source = self.keras.Input((None, WIDTH))
            if sequential:
                self.layers.append(self.keras.Sequential([source, *inner]))
            else:
                self.layers.append(self.keras.Model(source, chain(*inner)(source)))
            return self.layers[-1]

        layers = self.keras.layers
        return self.pick_named(
            attention=attends,
            bidirectional=lambda: self.new(
                "Bidirectional", layers.SimpleRNN(WIDTH // 2, return_sequences=True)
            ),
            convolution=self.convolution,
            dense=lambda: self.new("Dense", WIDTH),
            function=lambda: self.new("Lambda", lambda x: x * 2),
            nested_functional=lambda: nested(False),
            nested_sequential=lambda: nested(True),
            own_drops=lambda: self.new("Drops"),
            own_hands_on=lambda: self.new("HandsOn"),
            own_keeps=lambda: self.new("Keeps"),
            recurrent=self.recurrent,
            residual_attention=lambda: residual(attends()),
            residual_convolution=lambda: residual(self.convolution()),
            scaled=lambda: lambda x: x * 2.0,
            time_distributed=lambda: self.new("TimeDistributed", layers.Dense(WIDTH)),
        )

    def convolution(self):
        return self.new("Conv1D", WIDTH, 3, padding="same")

    def blocks(self, most):
        return chain(*(self.block() for _ in range(self.random.randint(most + 1))))

    # Families. Each gives the inputs, and a function from those to features [B, T, WIDTH].

    def tagger(self):
        words, body = self.ids(self.real), self.blocks(3)
        feature = self.ids(self.real & (self.random.rand(BATCH, STEPS) < 0.5))
        inputs = self.pick("words", "words", "frames", "two inputs", "two inputs", "two columns")
        if inputs == "words":
            return [words], chain(self.tokens(), body)
        if inputs == "frames":
            return [self.frames(self.real)], chain(self.new("Masking"), body)
        masked = self.pick((True, True), (True, True), (True, False), (False, True))
        first, second, merge = *map(self.embedding, masked), self.merge()
        order = self.pick(1, -1)

        def features(words, feature):
            return body(merge([first(words), second(feature)][::order]))

        if inputs == "two inputs":
            return [words, feature], features
        return [np.stack([words, feature], 2)], lambda x: features(x[:, :, 0], x[:, :, 1])

    def translator(self):
        source, target = self.ids(self.padded()), self.ids(self.real)
        encoder, decoder = (chain(self.tokens(), self.blocks(1)) for _ in range(2))

        def called(name, spelling):
            return lambda: functools.partial(spelling, self.new(name))

        def by_dot():
            scores, mix = self.new("Dot", (2, 2)), self.new("Dot", (1, 1))
            return lambda q, v: mix([scores([v, q]), v])

        def by_state():
            summary, layer = self.recurrent(return_sequences=False), self.recurrent()
            return lambda q, v: layer(q, initial_state=[summary(v)])

        cross = self.pick_named(
            attention=self.attention,
            attention_again=self.attention,
            dot=by_dot,
            own_keyword=called("KeywordCross", lambda layer, q, v: layer(v, target=q)),
            own_list=called("Cross", lambda layer, q, v: layer([v, q])),
            own_masking=called("MaskingCross", lambda layer, q, v: layer([v, q])),
            state=by_state,
        )
        merge, body = self.merge() if self.pick(True, False) else None, self.blocks(1)

        def features(source, target):
            encoded, decoded = encoder(source), decoder(target)
            context = cross(decoded, encoded)
            return body(merge([context, decoded]) if merge else context)

        return [source, target], features

    def forecast(self):
        """Every step is real, though the history of as many steps is padded."""
        history, self.real = self.frames(self.real), np.ones_like(self.real)

        def by_summary():
            return chain(self.recurrent(return_sequences=False), self.new("RepeatVector", STEPS))

        ahead = self.pick_named(convolution=self.convolution, summary=by_summary)
        return [history], chain(self.new("Masking"), self.blocks(1), ahead, self.blocks(1))

    # Running.

    def model(self, head):
        """The model, and a function that runs it up to its head."""
        keras, features, layers = self.keras, self.features, [*self.layers, head]

        class Subclass(keras.Model):
            def __init__(self):
                super().__init__()
                self.parts = layers

            def call(self, x):
                return head(features(*tf.nest.flatten(x)))

        class OwnStep(keras.Model):
            def test_step(self, batch):
                return {"value": self.loss(batch[1], self(batch[0]))}

        if self.shape == "subclassed":
            return Subclass(), lambda x: features(*tf.nest.flatten(x))
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in self.x]
        hidden, inputs = features(*inputs), inputs if len(inputs) > 1 else inputs[0]
        kind = OwnStep if self.shape == "own step" else keras.Model
        return kind(inputs, head(hidden)), lambda x: keras.Model(inputs, hidden)(x)


def chain(*parts):
    return lambda x: functools.reduce(lambda value, part: part(value), parts, x)


def outcome(host, seed):
    """One of the five outcomes, and the choices that made the program."""
    program = Program(host, seed)
    real, random = program.real, program.random
    # A CRF tags the steps of its input, so it is no head for a forecast.
    kinds = ["sequence", "sequence", "ignore_class", "pinball", "crf"]
    kind = program.pick(*kinds[: -1 if "forecast" in program.story else None])
    y = random.randint(TAGS, size=real.shape)
    if kind == "ignore_class" or program.pick("padded with 0", "padded with 0", "junk") != "junk":
        y = np.where(real, y, -1 if kind == "ignore_class" else 0)
    if kind == "crf":
        head, loss = safelosses.CRF(TAGS, keras=host.keras), safelosses.CRFLoss()
    elif kind == "pinball":
        head, loss = host.keras.layers.Dense(1), safelosses.PinballLoss()
    else:
        head = host.keras.layers.Dense(TAGS)
        loss = safelosses.SequenceLoss(ignore_class=-1 if kind == "ignore_class" else None)

    model, before_head = program.model(head)
    x = [tf.constant(each) for each in program.x]
    x = x if len(x) > 1 else x[0]

    def handed():
        mask = getattr(before_head(x), "_keras_mask", None)
        return (np.ones_like(real) if mask is None else np.asarray(mask)) & (y >= 0)

    if not head.built:
        model(x)
    for weight in model.trainable_weights:
        weight.assign(np.float32(random.uniform(-0.7, 0.7, tuple(weight.shape))))
    output = np.float64(model(x))
    if kind == "crf":  # The layer decides, and its output says what it decided.
        live = output[:, :STEPS, -1] > 0
        if not (np.array_equal(live, real) or np.array_equal(live, handed())):
            return THIRD_NUMBER, program.story

    model.compile(
        host.sgd(0.1), loss, run_eagerly=program.pick(*["eager"] * 11, "graph") == "eager"
    )
    try:
        logs = model.test_on_batch(x, y[..., None], return_dict=True)
    except tf.errors.InvalidArgumentError as error:
        counts = ((live if kind == "crf" else handed()) & ~real).any()
        return TRUE_ERROR if counts and "drops the mask" in str(
            error
        ) else FALSE_ERROR, program.story
    if kind == "crf":
        return MEANT if np.array_equal(live, real) else AS_KERAS, program.story

    if kind == "pinball":
        values = np.abs(output[..., 0] - y) / 2
    else:
        on_target = np.take_along_axis(output, y[..., None], 2)[..., 0]
        values = np.log(np.exp(output).sum(2)) - on_target
    value = logs.get("value", logs.get("loss"))
    for name in (MEANT, AS_KERAS):
        steps = real if name == MEANT else handed()
        over_all = kind == "pinball" and hosts.TF < (2, 11)
        divisor = steps.size if over_all else max(steps.sum(), 1)
        if np.isclose(value, values[steps].sum() / divisor, 1e-5, 1e-6):
            return name, program.story
    return THIRD_NUMBER, program.story


def main(count, first=0, shown=(THIRD_NUMBER, FALSE_ERROR)):
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    host, counts = hosts.available()[0], collections.Counter()
    for seed in range(first, first + count):
        name, story = outcome(host, seed)
        counts[name] += 1
        if name in shown:
            print(seed, name, story, flush=True)
    print(host.title, dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
