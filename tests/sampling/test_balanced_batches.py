"""The sampler: what each batch and epoch holds, and that every Keras trains on it."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from safelosses import balanced_batches
from safelosses._compat.sequence import batches_of
from tests.support.hosts import TF

LABELS = np.arange(24) % 6


def numbered(sizes, classes, per_class, seed=0):
    """Batches whose `x` is the sample number, from classes of the given sizes."""
    labels = np.random.RandomState(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return labels, balanced_batches(np.arange(len(labels)), labels, classes, per_class, seed)


def samples_of(batches):
    return [x.tolist() for x, _ in batches]


@pytest.mark.parametrize("seed", range(30))
def test_every_batch_is_p_by_k_and_an_epoch_uses_samples_evenly(seed):
    random = np.random.RandomState(seed)
    sizes = np.append(random.geometric(0.15, random.randint(2, 12)), random.choice([2, 90]))
    classes, per_class = random.randint(2, len(sizes) + 1), random.randint(2, 6)
    labels, batches = numbered(sizes, classes, per_class, seed)
    assert len(batches) == np.ceil(np.ceil(sizes / per_class).sum() / classes)

    uses = np.zeros(len(labels), int)
    for samples, y in batches:
        np.testing.assert_array_equal(y, labels[samples])
        assert list(collections.Counter(y).values()) == [per_class] * classes
        assert len(set(samples)) == sum(min(sizes[label], per_class) for label in set(y))
        np.add.at(uses, samples, 1)
    for label, size in enumerate(sizes):
        own = uses[labels == label]
        assert own.max() - own.min() <= 1
        assert np.count_nonzero(own) == min(size, per_class * len(batches))


def test_a_seed_fixes_epochs_that_differ_from_each_other():
    first, second, other = (numbered([8] * 6, 3, 2, seed)[1] for seed in (1, 1, 2))
    epochs = [samples_of(first), samples_of(first)]
    assert epochs == [samples_of(second), samples_of(second)]
    assert epochs[0] != epochs[1]
    assert epochs[0] != samples_of(other)


def test_without_reshuffling_every_epoch_is_the_first():
    request = np.arange(24), LABELS, 3, 2, 0
    first = samples_of(balanced_batches(*request))
    fixed = balanced_batches(*request, reshuffle=False, initial_epoch=3)
    mapped = fixed.map(lambda x, y: (x, y))
    for batches in (fixed, fixed, mapped, mapped):
        assert samples_of(batches) == first
    dataset = fixed.as_dataset()
    for _ in range(2):
        assert [np.asarray(x).tolist() for x, _ in batches_of(dataset)] == first


def test_classes_meet_many_others_within_an_epoch():
    _, batches = numbered([40] * 40, 4, 2)
    assert len({label for _, y in batches if 0 in y for label in y}) > 15


def test_more_classes_than_16_bits_count_and_no_data_in_the_graph():
    labels = np.random.RandomState(0).permutation(140_000) // 2
    batches = balanced_batches(np.arange(len(labels)), labels, 32, 2)
    for samples, y in map(batches.__getitem__, range(0, len(batches), 100)):
        assert len(set(samples)) == 64
        assert list(collections.Counter(y).values()) == [2] * 32
    with tf.Graph().as_default() as graph:
        batches.as_dataset()
    assert graph.as_graph_def().ByteSize() < 20_000


@pytest.mark.parametrize(
    "labels",
    [LABELS[:, None], np.eye(6)[LABELS], LABELS + 2**60, LABELS / 2],
    ids=["column", "one-hot", "huge", "float"],
)
def test_labels_come_back_as_they_were_given(labels):
    samples, y = balanced_batches(range(24), labels, 3, 2)[0]
    np.testing.assert_array_equal(y, np.asarray(labels)[samples])
    assert list(collections.Counter(LABELS[samples]).values()) == [2, 2, 2]


def test_paths_are_mapped_in_python_or_by_tf_data(tmp_path):
    paths = [tmp_path / f"{sample}.txt" for sample in range(len(LABELS))]
    for path, label in zip(paths, LABELS):
        path.write_text(str(label))
    batches = balanced_batches({"path": paths}, LABELS, 3, 2)

    x, y = batches.map(lambda x, y: (np.array([np.loadtxt(path) for path in x["path"]]), y))[0]
    np.testing.assert_array_equal(x, y)
    assert isinstance(batches[0][0]["path"][0], str)

    def read(x, y):
        return tf.strings.to_number(tf.io.read_file(x["path"][0])), y[0]

    dataset = batches.as_dataset().map(read)
    if tf.executing_eagerly():
        x, y = next(iter(dataset))
    else:
        with tf.compat.v1.Session() as session:
            x, y = session.run(tf.compat.v1.data.make_one_shot_iterator(dataset).get_next())
    assert float(x) == int(y)


def two_input_model(host):
    sources = [host.keras.layers.Input((1,)) for _ in range(2)]
    output = host.keras.layers.Dense(1)(host.keras.layers.Concatenate()(sources))
    model = host.keras.Model(sources, output)
    model.compile(host.sgd(0.0), "mse")
    return model


@pytest.mark.parametrize("form", ["sequence", "dataset"])
def test_fit_gets_new_batches_each_epoch(host, form):
    seen = []

    def watch(x, y):
        seen.append(frozenset(x[0][:, 0]))
        return x, y

    samples = np.arange(400, dtype=np.float32)[:, None]
    batches = balanced_batches([samples, -samples], samples // 20, 10, 10, seed=0).map(watch)
    model, options = two_input_model(host), {"epochs": 3, "verbose": 0}
    if form == "sequence":
        fit = model.fit_generator if host.standalone else model.fit
        fit(batches, **options)
    else:
        host.needs("tf.data")
        if host.graph or TF < (2, 2):
            model.fit(batches.as_dataset().repeat(), steps_per_epoch=len(batches), **options)
        else:
            model.fit(batches.as_dataset(), **options)
    assert len(set(seen)) >= 3 * len(batches) - 1


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        ("classes_per_batch", {"classes_per_batch": 7}),
        ("classes_per_batch", {"classes_per_batch": 1}),
        ("samples_per_class", {"samples_per_class": 1}),
        ("samples_per_class", {"samples_per_class": 2.0}),
        ("seed", {"seed": "a"}),
        ("reshuffle", {"reshuffle": "no"}),
        ("x", {"x": np.zeros(23)}),
        ("x", {"x": (sample for sample in range(24))}),
        ("x", {"x": list(np.zeros((24, 24)))}),
        (r"x\[1\]", {"x": [np.zeros(24), np.zeros(3)]}),
        ("y", {"y": np.arange(24)}),
        ("y", {"y": np.ones((24, 3))}),
        ("y", {"y": np.where(LABELS, LABELS, np.nan)}),
        ("y", {"y": []}),
    ],
)
def test_an_impossible_request_names_its_argument(argument, change):
    request = {"x": np.zeros(24), "y": LABELS, "classes_per_batch": 3, "samples_per_class": 2}
    with pytest.raises((TypeError, ValueError), match=f"`{argument}` must be .* but got"):
        balanced_batches(**{**request, **change})


def test_a_mapped_function_must_return_a_batch():
    with pytest.raises(TypeError, match="returns a tuple"):
        numbered([4, 4], 2, 2)[1].map(lambda x, y: x)[0]


def test_string_labels_come_out_as_numbers():
    ((samples, labels),) = balanced_batches(np.arange(4), ["b", "a", "b", "a"], 2, 2)
    assert labels.tolist() == (1 - samples % 2).tolist()


@pytest.fixture
def pd():
    return pytest.importorskip("pandas", reason="it is installed on TF 2.15 and the newest")


def test_a_categorical_keeps_its_own_numbers_in_a_split_that_lacks_a_class(pd):
    codes, names = np.array([0, 2, 0, 2]), ["low", "mid", "high"]
    column = pd.Categorical.from_codes(codes, names)
    for y in (column, pd.Series(column), pd.DataFrame({"level": column})):
        batches = balanced_batches(codes, y, 2, 2)
        assert batches.class_names == names
        np.testing.assert_array_equal(*batches[0])
    x, y = balanced_batches(codes, column, 2, 2, class_names=names[::-1])[0]
    np.testing.assert_array_equal(2 - x, y)
    np.testing.assert_array_equal(*balanced_batches(codes, pd.Categorical(codes), 2, 2)[0])


@pytest.mark.parametrize("rows", [np.eye(4).tolist(), list(np.eye(4, 3)), [[1], [2, 3], [4], [5]]])
def test_a_column_of_lists_is_read_as_a_list(pd, rows):
    ours, right = (
        balanced_batches(x, [0, 0, 1, 1], 2, 2, 0)[0][0]
        for x in (pd.Series(rows, [9, 8, 7, 6]), rows)
    )
    assert (ours.dtype, ours.tolist()) == (right.dtype, right.tolist())


def test_several_targets_follow_their_samples():
    names = [f"name {label}" for label in LABELS]
    targets = {"age": np.arange(24) / 2, "who": names, "kind": [0, 1] * 12}
    samples, y = balanced_batches(np.arange(24), targets, 3, 2, by="who")[0]
    assert list(collections.Counter(y["who"]).values()) == [2, 2, 2]
    np.testing.assert_equal(y, {"age": samples / 2, "who": LABELS[samples], "kind": samples % 2})
    with pytest.raises(ValueError, match="`by` must be one of 'age', 'who', 'kind'"):
        balanced_batches(np.arange(24), targets, 3, 2, by="name")
    with pytest.raises(TypeError, match=r"`y\['who'\]` must be numbers"):
        balanced_batches(np.arange(24), targets, 2, 2, by="kind")


def test_a_resumed_fit_gets_the_batches_of_an_unbroken_one(host):
    x = np.arange(48, dtype=np.float32)[:, None]

    def losses(start):
        """Each tells which samples met: the variance within the batch."""
        batches = balanced_batches([x, x], x // 6, 2, 3, seed=0, initial_epoch=start)
        model = two_input_model(host)
        model.compile(host.sgd(0.0), lambda y, x: 0 * x + (y - tf.reduce_mean(y)) ** 2)
        fit = model.fit_generator if host.standalone else model.fit
        shuffle = TF not in [(2, 0), (2, 1)]  # There, shuffling can end an epoch a batch early.
        history = fit(batches, initial_epoch=start, epochs=4, shuffle=shuffle, verbose=0).history
        return history["loss"]

    whole = losses(0)
    assert len(set(np.round(whole, 3))) > 2
    np.testing.assert_allclose(losses(2), whole[2:], 1e-5)


def test_fixed_batches_give_a_frozen_model_one_validation_loss(host):
    x = np.arange(48, dtype=np.float32)[:, None]
    request = [x, x], x // 6, 2, 3, 0
    model = two_input_model(host)
    model.compile(host.sgd(0.0), lambda y, x: 0 * x + (y - tf.reduce_mean(y)) ** 2)
    fit = model.fit_generator if host.old_loop else model.fit
    held_out = balanced_batches(*request, reshuffle=False)
    history = fit(balanced_batches(*request), validation_data=held_out, epochs=4, verbose=0).history
    assert np.ptp(history["val_loss"]) < 1e-4 < np.ptp(history["loss"])
