"""A mask that a layer drops is made again, or is an error: padding is never trained unnoticed."""

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from tests.support.hosts import TF
from tests.support.running import assert_close, rejects

X = np.array([[3, 1, 0, 0], [2, 4, 1, 0], [0, 0, 4, 2]])
TAGS = np.array([[1, 2, 0, 0], [2, 1, 1, 0], [0, 0, 2, 1]])[..., None]


def functional(host, *layers, steps=None):
    source = x = host.keras.Input((steps,), dtype="int32")
    for layer in (host.keras.layers.Embedding(5, 4, mask_zero=True), *layers):
        x = layer(x)
    return host.keras.Model(source, x)


def sequential(host, *layers):
    first = host.keras.layers.Embedding(5, 4, mask_zero=True)
    return host.keras.Sequential([first, *layers])


def nested(host, *layers):
    source = host.keras.Input((None,), dtype="int32")
    return host.keras.Model(source, layers[-1](functional(host, *layers[:-1])(source)))


def subclassed(host, *layers):
    host.needs("subclassed models")

    class Tagger(host.keras.Model):
        def __init__(self):
            super().__init__()
            self.stack = [host.keras.layers.Embedding(5, 4, mask_zero=True), *layers]

        def call(self, x):
            for layer in self.stack:
                x = layer(x)
            return x

    return Tagger()


def head(host):
    start = host.keras.initializers.RandomNormal(stddev=9, seed=0)
    return host.keras.layers.Dense(3, kernel_initializer=start)


def convolution(host):
    return host.keras.layers.Conv1D(4, 1, name="window")


def evaluate(model, loss, x=X, y=TAGS, compile_options=None, **options):
    model.compile("sgd", loss, **(compile_options or {}))
    return model.evaluate(x, y, verbose=0, **options)


def cross_entropies(model, x=X):
    logits = model.predict(x, verbose=0).astype(np.float64)
    return np.log(np.exp(logits).sum(2)) - np.take_along_axis(logits, TAGS, 2)[..., 0]


@pytest.mark.parametrize("build", [functional, sequential, nested])
def test_a_recurrent_layer_keeps_the_mask(host, build):
    model = build(host, host.keras.layers.LSTM(4, return_sequences=True), head(host))
    loss = evaluate(model, safelosses.SequenceLoss())
    assert_close(loss, cross_entropies(model)[X != 0].mean())


def test_attention_with_a_residual_keeps_the_mask(host):
    layers = host.keras.layers
    host.needs("MultiHeadAttention")

    def block(x):
        return layers.Add()([x, layers.MultiHeadAttention(1, 4)(x, x)])

    model = functional(host, block, head(host))
    loss = evaluate(model, safelosses.SequenceLoss())
    assert_close(loss, cross_entropies(model)[X != 0].mean())


@pytest.mark.parametrize("loss", [safelosses.PinballLoss(), safelosses.pinball_loss])
def test_a_pointwise_loss_gets_the_mask_too(host, loss):
    layers = host.keras.layers
    model = functional(host, layers.GRU(4, return_sequences=True), layers.Dense(1))
    value = evaluate(model, loss)
    errors = np.abs(model.predict(X, verbose=0) - TAGS)[X != 0] / 2
    assert_close(value, errors.sum() / (errors.size if TF >= (2, 11) else X.size))


@pytest.mark.parametrize("build", [functional, sequential, nested, subclassed])
def test_a_layer_that_never_kept_a_mask_is_named(host, build):
    host.needs("layers that drop a mask")
    model = build(host, convolution(host), head(host))
    with rejects("the layer .?'window.?' drops the mask.*ignore_class"):
        evaluate(model, safelosses.SequenceLoss())


def test_no_error_where_the_padding_is_marked_or_absent(host):
    host.needs("layers that drop a mask")
    model = functional(host, convolution(host), head(host))
    expected = cross_entropies(model)[X != 0].mean()
    assert_close(evaluate(model, safelosses.SequenceLoss(ignore_class=0)), expected)
    by_step = {"sample_weight_mode": "temporal"} if host.old_loop else {}
    weights = (X != 0).astype(np.float32)
    marked = evaluate(model, safelosses.SequenceLoss(), X, TAGS, by_step, sample_weight=weights)
    assert_close(marked, expected)
    full = np.maximum(X, 1)
    loss = evaluate(model, safelosses.SequenceLoss(), full)
    assert_close(loss, cross_entropies(model, full).mean())


@pytest.mark.parametrize("build", [functional, subclassed])
def test_an_encoder_and_decoder_raise_nothing(host, build):
    layers = host.keras.layers
    decoder = layers.RepeatVector(4), layers.LSTM(4, return_sequences=True)
    model = build(host, layers.LSTM(4), *decoder, head(host))
    assert_close(evaluate(model, safelosses.SequenceLoss()), cross_entropies(model).mean())


def test_a_pooled_text_embedder_raises_nothing(host):
    model = functional(host, host.keras.layers.GlobalAveragePooling1D(), head(host), steps=4)
    loss = evaluate(model, safelosses.TripletHardLoss(margin=50), y=np.array([0, 0, 1]))
    assert loss > 40


def test_two_towers_over_masked_text_raise_nothing(host):
    layers = host.keras.layers
    tower = functional(host, layers.LSTM(4), layers.Reshape((1, 4)))
    sources = [host.keras.Input((None,), dtype="int32") for _ in range(2)]
    model = host.keras.Model(sources, layers.Concatenate(1)([tower(x) for x in sources]))
    loss = evaluate(model, safelosses.InfoNCELoss(temperature=1e6), [X, X], np.zeros([3, 2, 4]))
    assert_close(loss, np.log(3))


def test_a_layer_that_drops_the_mask_on_purpose_is_obeyed(host):
    class Unmask(host.keras.layers.Layer):
        def compute_mask(self, inputs, mask=None):
            return None

        def call(self, inputs):
            return inputs + 0

    model = functional(host, Unmask(), head(host))
    assert_close(evaluate(model, safelosses.SequenceLoss()), cross_entropies(model).mean())


@pytest.mark.parametrize(
    ("build", "middle"), [(functional, "Conv1D"), (sequential, "LSTM"), (nested, "Conv1D")]
)
@pytest.mark.lengthy
def test_the_crf_takes_the_lost_mask_also_after_loading(host, build, middle, tmp_path):
    if middle == "Conv1D":
        host.needs("layers that drop a mask")
    layers = host.keras.layers
    layer = layers.LSTM(4, return_sequences=True) if middle == "LSTM" else convolution(host)
    model = build(host, layer, safelosses.CRF(3, keras=host.keras))
    evaluate(model, safelosses.CRFLoss())
    models = [model]
    for ending in {functional: host.formats(whole=True), sequential: [".h5"], nested: []}[build]:
        path = str(tmp_path / f"tagger{ending}")
        model.save(path)
        models.append(host.keras.models.load_model(path, compile=False))
    for each in models:
        tags = safelosses.crf_tags(each.predict(X, verbose=0))
        np.testing.assert_array_equal(tags >= 0, X != 0)


def test_a_subclassed_tagger_names_the_layer(host):
    host.needs("layers that drop a mask")
    model = subclassed(host, convolution(host), safelosses.CRF(3, keras=host.keras))
    with rejects("the layer .?'window.?' drops the mask.*ignore_class"):
        evaluate(model, safelosses.CRFLoss())


TWO_INPUTS = {"other": X[::-1] * 1.0 * (X != 0), "words": X + 1.0}


def words_beside_unmasked_features(host, *last):
    """With a fixed batch size, without which Keras 3.4 to 3.11 cannot pass such a mask on."""
    layers = host.keras.layers
    words, other = (host.keras.Input(batch_shape=X.shape, name=name) for name in ("words", "other"))
    embedded = layers.Embedding(5, 4, mask_zero=True)(layers.Lambda(lambda x: x - 1)(words))
    x = layers.Concatenate()([layers.Embedding(5, 2)(other), embedded])
    for layer in last:
        x = layer(x)
    # These feed a dict to a list of inputs in the order of its keys, whatever the inputs' names.
    if host.version.startswith(("3.4.", "3.5.", "3.6.")):
        return host.keras.Model({"words": words, "other": other}, x)
    return host.keras.Model([words, other], x)


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_mask_of_one_named_input_survives_a_concatenation(host, recurrent):
    middle = [host.keras.layers.GRU(4, return_sequences=True)] * recurrent
    model = words_beside_unmasked_features(host, *middle, head(host))
    loss = evaluate(model, safelosses.SequenceLoss(), TWO_INPUTS)
    assert_close(loss, cross_entropies(model, TWO_INPUTS)[X != 0].mean())


def test_the_crf_takes_its_mask_behind_a_concatenation(host):
    model = words_beside_unmasked_features(host, safelosses.CRF(3, keras=host.keras))
    tags = safelosses.crf_tags(model.predict(TWO_INPUTS, verbose=0))
    np.testing.assert_array_equal(tags >= 0, X != 0)


def test_the_mask_is_made_under_xla(host):
    host.needs("XLA in compile")
    model = functional(host, convolution(host), safelosses.CRF(3, keras=host.keras))
    model.compile("sgd", safelosses.CRFLoss(), jit_compile=True)
    packed = tf.convert_to_tensor(model.predict(X, verbose=0))
    np.testing.assert_array_equal(safelosses.crf_tags(packed) >= 0, X != 0)
