"""A loss over steps gives the value that was meant, or Keras' own, or an error on evidence."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support import masked_programs, oracles
from tests.support.masked_programs import chain, own_layers
from tests.support.running import assert_close, rejects

WORDS = np.int32([[3, 1, 0, 0], [2, 4, 1, 0], [1, 4, 4, 2]])
SOURCE = np.int32([[2, 0, 0, 0], [1, 3, 3, 4], [4, 1, 0, 0]])
FEATURE = np.int32([[0, 2, 0, 0], [1, 0, 3, 0], [2, 0, 0, 1]])
TAGS = np.int32([[1, 2, 0, 0], [2, 1, 1, 0], [1, 2, 2, 1]])
REAL, EVERY = WORDS != 0, np.ones(WORDS.shape, bool)
DROPPED = "drops the mask"

slow = pytest.mark.slow


def embedding(host, mask_zero=True):
    return host.keras.layers.Embedding(5, 4, mask_zero=mask_zero)


def recurrent(host, **options):
    return host.keras.layers.SimpleRNN(4, **{"return_sequences": True, **options})


def head(host, units=3):
    start = functools.partial(host.keras.initializers.RandomNormal, seed=0)
    return host.keras.layers.Dense(
        units, kernel_initializer=start(stddev=9), bias_initializer=start(stddev=1)
    )


def dropper(host):
    return host.keras.layers.Lambda(lambda x: x * 2, name="double")


def model_of(host, body, *data, last=None, kind=None):
    def input_for(x):
        # Keras 3.4 to 3.11 cannot concatenate masks unless the batch size is fixed.
        fixed = host.keras_3 and len(data) > 1 and 4 <= int(host.version.split(".")[1]) <= 11
        shape = (len(x) if fixed else None, *x.shape[1:])
        return host.keras.Input(batch_shape=shape, dtype=x.dtype.name)

    inputs = [input_for(x) for x in data or [WORDS]]
    output = (last or head(host))(body(*inputs))
    return (kind or host.keras.Model)(inputs if len(inputs) > 1 else inputs[0], output)


def loss_of(host, model, x=WORDS, y=TAGS, loss=None, eagerly=True):
    """Eagerly where the host can, as that is quicker."""
    options = {"run_eagerly": True} if eagerly and not host.old_loop else {}
    model.compile("sgd", loss or safelosses.SequenceLoss(), **options)
    return np.ravel(model.test_on_batch(x, y[..., None] if y.ndim == 2 else y))[-1]


def output_of(host, model, x):
    if host.old_loop:
        return np.asarray(model.predict_on_batch(x))
    return np.asarray(model(tf.nest.map_structure(tf.constant, x)))


def assert_counts(host, model, steps, x=WORDS, y=TAGS, **options):
    value, logits = loss_of(host, model, x, y, **options), np.float64(output_of(host, model, x))
    each = np.log(np.exp(logits).sum(2)) - np.take_along_axis(logits, y[..., None], 2)[..., 0]
    assert_close(value, each[steps].mean())


def assert_tags(host, body, steps, *data):
    model = model_of(host, body, *data, last=safelosses.CRF(3, keras=host.keras))
    output = output_of(host, model, list(data) if data else WORDS)
    np.testing.assert_array_equal(output[:, :4, -1] > 0, steps)


def needs_keras_3(host):
    if not host.keras_3:
        pytest.skip("Keras 2 hands over a mask of its own here")


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=slow)], ids=str)
def test_generated_programs_get_no_third_number_and_no_false_error(host, seeds):
    host.needs("compute_loss")
    if host.version.startswith("3.") and int(host.version.split(".")[1]) < 12:
        pytest.skip("early Keras 3 cannot run many of these models with any loss")
    outcomes = {seed: masked_programs.outcome(host, seed) for seed in seeds}
    wrong = (masked_programs.THIRD_NUMBER, masked_programs.FALSE_ERROR)
    assert not {seed: each for seed, each in outcomes.items() if each[0] in wrong}
    assert sum(name == masked_programs.MEANT for name, _ in outcomes.values()) >= len(seeds) / 2


# The ways along which a mask is restored.


@pytest.mark.parametrize("order", ["query value key", "value key query"])
def test_attention_follows_its_query(host, order):
    host.needs("MultiHeadAttention")

    def body(source, words):
        encoded, decoded = embedding(host)(source), embedding(host)(words)
        given = {name: decoded if name == "query" else encoded for name in order.split()}
        if not host.keras_3:  # Its first argument must come by position.
            given = {name: given[name] for name in ("query", "value", "key")}
        return recurrent(host)(host.keras.layers.MultiHeadAttention(1, 4)(**given))

    assert_counts(host, model_of(host, body, SOURCE, WORDS), REAL, [SOURCE, WORDS])
    assert_tags(host, body, REAL, SOURCE, WORDS)


@pytest.mark.parametrize("join", ["list", "keyword", "dot"])
def test_a_sources_padding_never_deletes_steps_of_the_target(host, join):
    host.needs("train_step")
    own, dot = own_layers(host.keras), host.keras.layers.Dot
    cross = {
        "list": lambda a, b: own["Cross"]()([a, b]),
        "keyword": lambda a, b: own["KeywordCross"]()(a, target=b),
        "dot": lambda a, b: dot(2)([a, b]),
    }[join]

    def body(source, words):
        return cross(embedding(host)(source), embedding(host)(words))

    # Where the source is padded, the target holds one id, as if it were padding too.
    x, y = [SOURCE, np.maximum(WORDS, 1)], np.where(SOURCE, TAGS, 2)
    assert_counts(host, model_of(host, body, *x), EVERY, x, y)
    assert_tags(host, body, EVERY, *x)
    model, loss = model_of(host, body, *x), safelosses.SequenceLoss(ignore_class=0)
    assert_counts(host, model, REAL, [SOURCE, WORDS], loss=loss)


def test_a_decoder_keeps_its_mask_beside_a_state(host):
    def body(source, words):
        state = recurrent(host, return_sequences=False)(embedding(host)(source))
        return recurrent(host)(embedding(host)(words), initial_state=[state])

    assert_counts(host, model_of(host, body, SOURCE, WORDS), REAL, [SOURCE, WORDS])


def test_plus_is_a_merge(host):
    host.needs("compute_loss")

    def body(words):
        x = embedding(host)(words)
        return dropper(host)(x) + x

    assert_counts(host, model_of(host, body), REAL)


def test_a_concatenation_with_attention_is_masked(host):
    host.needs("MultiHeadAttention")

    def body(words):
        x, layers = embedding(host)(words), host.keras.layers
        return layers.Concatenate()([x, layers.MultiHeadAttention(1, 4)(x, x)])

    assert_counts(host, model_of(host, body), REAL)


def test_steps_that_come_backwards_get_no_mask(host):
    needs_keras_3(host)
    if recurrent(host).supports_masking:
        pytest.skip("this Keras hands over a mask of its own here")
    body = chain(embedding(host), recurrent(host, go_backwards=True))
    assert_counts(host, model_of(host, body), EVERY, y=TAGS[:, ::-1])


# Masks that meet, and masks that may be a feature's.


@pytest.mark.parametrize("merge", ["Add", "Concatenate"])
def test_a_word_with_no_feature_counts(host, merge):
    def body(words, feature):
        parts = [embedding(host)(words), embedding(host)(feature)]
        return recurrent(host)(getattr(host.keras.layers, merge)()(parts))

    steps = REAL if host.keras_3 else FEATURE != 0  # Keras 2 hands over what both call real.
    assert_counts(host, model_of(host, body, WORDS, FEATURE), steps, [WORDS, FEATURE])
    assert_tags(host, body, steps, WORDS, FEATURE)


@pytest.mark.parametrize("fault", ["in the middle", "targets differ", "one input"])
def test_the_mask_of_a_feature_alone_is_not_restored(host, fault):
    host.needs("compute_loss")
    words, feature = np.maximum(WORDS, 1), SOURCE if fault == "targets differ" else FEATURE
    y = TAGS if fault == "targets differ" else np.where(feature, TAGS, 0)

    def body(words, feature):
        return embedding(host, False)(words) + embedding(host)(feature)

    if fault == "one input":
        x = np.stack([words, feature], 2)
        model = model_of(host, lambda x: body(x[:, :, 0], x[:, :, 1]), x)
    else:
        x, model = [words, feature], model_of(host, body, words, feature)
    assert_counts(host, model, EVERY, x, y)
    if fault == "in the middle":
        assert_tags(host, body, EVERY, words, feature)


def beside_unmasked_ids(host):
    host.needs("ops between layers")
    return lambda unmasked, masked: embedding(host, False)(unmasked) + embedding(host)(masked)


WORDS_AND_FEATURE = {
    "last two": ([[1, 2, 4, 1]], [[1, 1, 0, 0]]),
    "first two": ([[3, 1, 4, 2]], [[0, 0, 1, 1]]),
    "last": ([[1, 2, 1, 4]], [[1, 1, 1, 0]]),
    "ids in a row": ([[4, 1, 2, 3]], [[1, 1, 0, 0]]),
    "beside padding": ([[1, 3, 2, 4], [4, 2, 0, 0]], [[1, 1, 1, 0], [1, 1, 0, 0]]),
}


@pytest.mark.parametrize("name", list(WORDS_AND_FEATURE))
def test_the_crf_and_ctc_count_words_at_one_end_that_lack_a_feature(host, name):
    host.needs("compute_loss")
    x = list(np.int32(WORDS_AND_FEATURE[name]))
    assert_tags(host, beside_unmasked_ids(host), EVERY[: len(x[0])], *x)
    model, labels = model_of(host, beside_unmasked_ids(host), *x), x[0][:, :1] % 2 + 1
    model.compile("sgd", safelosses.CTCLoss(), run_eagerly=True)
    assert_close(model.test_on_batch(x, labels), oracles.ctc(labels, output_of(host, model, x)))


UNMASKED_IDS = {
    "padded with 0": np.where(REAL, WORDS % 3 + 1, 0),
    "positions": np.tile(np.arange(4), (3, 1)),
    "one id a sequence": np.tile([[3], [1], [2]], 4),
}


@pytest.mark.parametrize("name", list(UNMASKED_IDS))
@pytest.mark.parametrize("rows", [[0, 1, 2], [1]], ids=["a batch", "one padded step"])
def test_the_crf_restores_the_mask_of_words_beside_unmasked_ids(host, name, rows):
    ids = np.int32(UNMASKED_IDS[name])
    assert_tags(host, beside_unmasked_ids(host), REAL[rows], ids[rows], WORDS[rows])


def test_so_it_does_beside_ids_with_a_filler_of_their_own_or_floats(host):
    assert_tags(host, beside_unmasked_ids(host), REAL, np.where(REAL, TAGS, np.int32(4)), WORDS)

    def body(signal, words):
        return head(host, 4)(host.keras.layers.Reshape([4, 1])(signal)) + embedding(host)(words)

    assert_tags(host, body, REAL, np.float32(SOURCE / 3), WORDS)


def test_a_loss_with_targets_goes_by_those_and_not_by_the_ids(host):
    x = [np.roll(TAGS, 1, 1), WORDS]  # Each step's previous tag.
    assert_counts(host, model_of(host, beside_unmasked_ids(host), *x), REAL, x)


def test_unmasked_ids_of_an_unknown_rank_have_no_say(host):
    needs_keras_3(host)

    def body(ids, words):
        by_numpy = host.keras.layers.Lambda(
            lambda x: tf.numpy_function(np.abs, [x], tf.int32), output_shape=(4,)
        )
        both = [embedding(host)(words), embedding(host, False)(by_numpy(ids))]
        return host.keras.layers.Concatenate()(both)

    x = [TAGS, WORDS]
    assert_counts(host, model_of(host, body, *x), REAL, x, eagerly=False)


def test_the_mask_of_one_input_is_restored_whatever_lies_under_it(host):
    model = model_of(host, chain(embedding(host), recurrent(host)))
    assert_counts(host, model, FEATURE != 0, FEATURE)


# No layer runs again.


def counting(host, calls):
    class Counting(host.keras.layers.Layer):
        def call(self, x, training=None):
            calls.append(training)
            self.add_loss(100.0 * (training is True) + 0 * tf.reduce_sum(x))
            return x + 1

        def compute_output_shape(self, shape):
            return shape

    layer = Counting()
    layer.supports_masking = True
    return layer


@pytest.mark.parametrize("cause", ["tied head", "late Masking"])
def test_the_model_runs_once(host, cause):
    host.needs("train_step")
    calls, layers, table = [], host.keras.layers, embedding(host)

    class Tied(layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = table

        def call(self, x):
            return tf.einsum("bth,vh->btv", x, self.table.embeddings)

    def body(words):
        x = table(words)
        for _ in range(3):
            x = layers.Add()([x, counting(host, calls)(x)])
        return x if cause == "tied head" else dropper(host)(layers.Masking(-1.0)(x))

    model = model_of(host, body, last=Tied() if cause == "tied head" else None)
    model.compile(host.sgd(0.0), safelosses.SequenceLoss(ignore_class=0), run_eagerly=True)
    model.train_on_batch(WORDS, TAGS)
    calls.clear()
    assert model.train_on_batch(tf.constant(WORDS), tf.constant(TAGS)) > 300
    assert calls == [True] * 3


def test_a_lookup_runs_again_only_once(host):
    host.needs("compute_loss")
    calls = []

    def shift(ids):
        calls.append(tf.executing_eagerly())
        return ids - 1

    def body(words):
        ids = host.keras.layers.Lambda(shift)(words)
        return recurrent(host)(embedding(host)(ids) + embedding(host)(ids))

    model = model_of(host, body)
    assert_counts(host, model, REAL, WORDS + 1)
    calls.clear()
    model.test_on_batch(WORDS + 1, TAGS[..., None])
    assert sum(calls) <= 2


def test_a_model_that_makes_no_mask_is_not_read(host, monkeypatch):
    host.needs("train_step")
    monkeypatch.delattr("safelosses._compat.reading.lost_masks.graph_of")
    assert_counts(host, model_of(host, chain(embedding(host, False), dropper(host))), EVERY)


# The inputs as they come.


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_masking_on_integers(host, dtype):
    host.needs("train_step")
    frames, layers = np.stack([WORDS, WORDS], 2).astype(dtype), host.keras.layers
    source = host.keras.Input((4, 2))
    x = layers.Masking()(source)
    model = host.keras.Model(source, head(host)(dropper(host)(x)))
    loss = safelosses.SequenceLoss(ignore_class=0)
    assert_counts(host, model, REAL, frames, loss=loss, eagerly=False)
    with rejects(DROPPED):
        loss_of(host, model, frames)


@pytest.mark.parametrize("eagerly", [False, True])
def test_train_on_batch_takes_arrays(host, eagerly):
    host.needs("train_step")
    model = model_of(host, chain(embedding(host), recurrent(host)))
    assert_counts(host, model, REAL, eagerly=eagerly)
    value = model.test_on_batch(WORDS, TAGS)
    assert_close(model.train_on_batch(WORDS, TAGS), value)


def own_step(host, how):
    class OwnStep(host.keras.Model):
        def test_step(self, batch):
            words, tags = batch[:2]
            words = words[:, ::-1] if how == "on other inputs" else words
            if how == "compute_loss":
                return {"value": self.compute_loss(words, tags, self(words))}
            return {"value": self.loss(tags, self(words))}

        train_step = test_step

    return OwnStep


@pytest.mark.parametrize("how", ["compute_loss", "self.loss"])
def test_an_own_step_raises_whatever_its_names(host, how):
    host.needs("compute_loss")
    model = model_of(host, chain(embedding(host), dropper(host)), kind=own_step(host, how))
    with rejects(DROPPED):
        loss_of(host, model, eagerly=how == "self.loss")
    assert_counts(host, model, EVERY, np.maximum(WORDS, 1))


def test_an_own_step_gets_no_mask_as_it_may_change_the_inputs(host):
    host.needs("compute_loss")

    def body(words):
        x = embedding(host)(words)
        return dropper(host)(x) + x

    model = model_of(host, body, kind=own_step(host, "on other inputs"))
    value, logits = loss_of(host, model, y=TAGS[:, ::-1]), output_of(host, model, WORDS[:, ::-1])
    assert_close(value, oracles.sequence(TAGS[:, ::-1], logits))


# An error needs evidence.


@pytest.fixture
def dropping(host):
    host.needs("layers that drop a mask")
    return model_of(host, chain(embedding(host), dropper(host)))


def test_an_own_mean_over_unreduced_steps_gets_no_error(host, dropping):
    def masked_mean(y_true, y_pred):
        real = tf.cast(tf.not_equal(y_true[..., 0], 0), tf.float32)
        steps = safelosses.SequenceLoss(reduction="none")(y_true, y_pred)
        return tf.reduce_sum(steps * real) / tf.reduce_sum(real)

    assert_counts(host, dropping, REAL, loss=masked_mean)


def test_zero_vectors_are_padding_only_under_a_softmax(host, dropping):
    y = np.float32(np.eye(3)[TAGS] * REAL[..., None])
    assert_close(
        loss_of(host, dropping, y=y), oracles.sequence(y, output_of(host, dropping, WORDS))
    )
    with rejects(DROPPED):
        loss_of(host, dropping, y=y, loss=safelosses.SigmoidFocalCrossEntropy(from_logits=True))
    with rejects(DROPPED):
        loss_of(host, dropping, y=np.float32(np.eye(3)[TAGS]))


def test_a_forecast_as_long_as_its_history_gets_no_error(host, dropping):
    y = np.float32(np.arange(36).reshape(3, 4, 3))
    value = loss_of(host, dropping, y=y, loss=safelosses.PinballLoss())
    assert_close(value, np.abs(y - output_of(host, dropping, WORDS)).mean() / 2)


def test_targets_that_nan_pads_are_evidence(host, dropping):
    y = np.where(REAL[..., None], np.float32(np.eye(3)[TAGS]), np.float32("nan"))
    with rejects(DROPPED):
        loss_of(host, dropping, y=y, loss=safelosses.PinballLoss())


def test_one_masked_step_in_each_sequence_is_no_evidence(host, dropping):
    assert_counts(host, dropping, EVERY, np.where([1, 1, 1, 0], np.maximum(WORDS, 1), 0), 0 * TAGS)


def test_padding_in_a_sequence_of_weight_zero_is_no_evidence(host, dropping):
    dropping.compile("sgd", safelosses.SequenceLoss())
    weights, logits = np.float32([0, 0, 1]), output_of(host, dropping, WORDS)
    value = dropping.test_on_batch(WORDS, TAGS[..., None], weights)
    assert_close(value, oracles.sequence(TAGS[2:], logits[2:]))


def test_a_loss_among_the_metrics_raises_nothing(host, dropping):
    host.needs("train_step")
    loss, metric = safelosses.SequenceLoss(ignore_class=0), safelosses.SequenceLoss()
    dropping.compile("sgd", loss, metrics=[metric], run_eagerly=True)
    value = dropping.test_on_batch(WORDS, TAGS)[1]
    assert_close(value, oracles.sequence(TAGS, output_of(host, dropping, WORDS)))


def two_input_subclass(host, masks_both):
    host.needs("train_step")

    class Translator(host.keras.Model):
        def __init__(self):
            super().__init__()
            self.encode, self.summarise = (
                embedding(host, masks_both),
                recurrent(host, return_sequences=False),
            )
            self.decode, self.drop, self.head = embedding(host), dropper(host), head(host)

        def call(self, x):
            return self.head(
                self.drop(self.decode(x[1])) + self.summarise(self.encode(x[0]))[:, None]
            )

    return Translator()


def test_a_subclassed_translator_is_caught_by_its_targets(host):
    model = two_input_subclass(host, masks_both=True)
    assert_counts(host, model, EVERY, [SOURCE, np.maximum(WORDS, 1)])
    for source in (SOURCE, np.maximum(SOURCE, 1)):
        with rejects(DROPPED):
            loss_of(host, model, [source, WORDS])


def test_segment_ids_of_zero_are_no_padding(host):
    segments, model = np.int32([[0, 0, 1, 1]] * 3), two_input_subclass(host, masks_both=False)
    assert_counts(host, model, EVERY, [segments, np.maximum(WORDS, 1)], TAGS * segments)


def test_ctc_takes_the_mask_of_one_input_as_evidence_and_no_other(host):
    host.needs("layers that drop a mask")
    labels, loss = np.int32([[1], [2], [1]]), safelosses.CTCLoss()

    def evaluate(model, x):
        model.compile("sgd", loss, **({} if host.old_loop else {"run_eagerly": True}))
        return model.test_on_batch(x, labels)

    def body(source, words):
        parts = [embedding(host, False)(words), dropper(host)(embedding(host)(source))]
        return host.keras.layers.Add()(parts)

    with rejects(DROPPED):
        evaluate(model_of(host, chain(embedding(host), dropper(host))), WORDS)
    model, x = model_of(host, body, SOURCE, WORDS), [SOURCE, WORDS]
    assert_close(evaluate(model, x), oracles.ctc(labels, output_of(host, model, x)))


@slow
def test_the_verdict_compiles_under_xla(host):
    host.needs("XLA in compile")

    def body(source, words):
        return embedding(host, False)(source) + embedding(host)(words)

    for steps, y in [(REAL, TAGS), (EVERY, np.arange(12).reshape(3, 4) % 3)]:
        model = model_of(host, body, SOURCE, WORDS)
        model.compile("sgd", safelosses.SequenceLoss(), jit_compile=True)
        value, logits = model.evaluate([SOURCE, WORDS], y, verbose=0), model([SOURCE, WORDS])
        assert_close(value, oracles.sequence(y, np.asarray(logits), steps))
    model = model_of(host, chain(embedding(host), dropper(host)))
    model.compile("sgd", safelosses.SequenceLoss(), jit_compile=True)
    assert np.isnan(model.evaluate(WORDS, TAGS, verbose=0))


def test_a_random_lambda_is_not_run_again(host):
    host.needs("compute_loss")

    def drop_words(ids):
        return ids * tf.cast(tf.random.uniform(tf.shape(ids)) < 0, ids.dtype)

    def body(words):
        x = embedding(host)(host.keras.layers.Lambda(drop_words)(words))
        return dropper(host)(x) + x

    assert_counts(host, model_of(host, body), EVERY)


@pytest.mark.parametrize("crf", [False, pytest.param(True, marks=slow)])
def test_a_loaded_model_keeps_its_way(host, crf, tmp_path):
    """Keras 3 saves the masks that it passed as if the user had."""
    host.needs(".keras files")
    layers = host.keras.layers

    def body(words):
        x = embedding(host)(words)
        x = layers.Add()([x, layers.MultiHeadAttention(1, 4)(x, x)]) if crf else x
        return recurrent(host)(layers.Bidirectional(recurrent(host))(layers.Dense(4)(x)))

    path = str(tmp_path / "tagger.keras")
    model_of(host, body, last=safelosses.CRF(3, keras=host.keras) if crf else None).save(path)
    model = host.keras.models.load_model(path)
    if crf:
        np.testing.assert_array_equal(output_of(host, model, WORDS)[:, :4, -1] > 0, REAL)
    else:
        assert_counts(host, model, REAL)


# Programs that say more about their padding than the mask does.


@pytest.mark.parametrize("words", [WORDS, WORDS[1:]], ids=["padded", "room for END alone"])
def test_an_end_after_the_input_counts_under_ignore_class(host, words):
    needs_keras_3(host)
    targets = np.where(words > 0, 1, 2 * np.roll(words > 0, 1, 1))
    model = model_of(host, lambda words: recurrent(host)(embedding(host)(words)))
    if getattr(model(words), "_keras_mask", None) is not None:
        pytest.skip("this Keras hands over the mask of the input")
    loss = safelosses.SequenceLoss(ignore_class=0)
    assert_counts(host, model, targets > 0, words, targets, loss=loss)


def test_a_step_that_clears_its_padding_gets_no_error(host):
    host.needs("train_step")
    loss, x = safelosses.PinballLoss(reduction="sum"), np.float32(WORDS)[..., None]

    class Clearing(host.keras.Model):
        def test_step(self, data):
            keep = tf.cast(data[0] != 0, tf.float32)
            return {"loss": loss(data[1] * keep, self(data[0]) * keep)}

    model = model_of(host, host.keras.layers.Masking(), x, last=head(host, 1), kind=Clearing)
    expected = np.abs(x - output_of(host, model, x))[REAL].sum() / 2
    model.compile("sgd")
    assert_close(model.test_on_batch(x, x, return_dict=True)["loss"], expected)


def test_an_rnn_that_is_handed_its_mask_never_trains_on_padding(host):
    needs_keras_3(host)
    embed = embedding(host)
    model = model_of(host, lambda x: recurrent(host)(embed(x), mask=embed.compute_mask(x)))
    if getattr(model(WORDS), "_keras_mask", None) is not None:
        assert_counts(host, model, REAL)
        return
    with rejects(DROPPED):
        loss_of(host, model)


def test_ids_may_be_reshaped_before_the_embedding(host):
    needs_keras_3(host)
    column = WORDS[..., None]
    layers = host.keras.layers.Reshape([4]), embedding(host), recurrent(host)
    model = model_of(host, lambda x: layers[2](layers[1](layers[0](x))), column)
    assert_counts(host, model, REAL, column)


def test_the_crf_tags_a_sentence_in_which_no_word_has_the_feature(host):
    needs_keras_3(host)

    def body(words, feature):
        both = [embedding(host, mask_zero=False)(words), embedding(host)(feature)]
        return recurrent(host)(host.keras.layers.Concatenate()(both))

    assert_tags(host, body, EVERY[2:], WORDS[2:], 0 * FEATURE[2:])
