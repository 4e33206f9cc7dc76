"""`evaluate_retrieval` against a full ranking, and its callback inside every Keras."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import safelosses
from safelosses import RetrievalCallback, evaluate_retrieval
from safelosses._retrieval import evaluation
from tests.support import oracles
from tests.support.running import assert_close

RANDOM = np.random.RandomState(0)
LABELS = RANDOM.randint(9, size=30)
POINTS = np.float32(RANDOM.normal(size=(9, 3))[LABELS] + 0.7 * RANDOM.normal(size=(30, 3)))
CAMERAS = RANDOM.randint(3, size=30)
# For the first 9 samples, some of the others. The first query has none.
RELEVANT = [set(9 + RANDOM.permutation(21)[: 2 * query]) for query in range(9)]
JUDGED = {"queries": POINTS[:9], "gallery": POINTS[9:], "gallery_labels": range(9, 30)}


def scores_of(hits):
    """From whether each sample of one query's ranking is a match."""
    r, precisions = sum(hits), [hit * np.mean(hits[: i + 1]) for i, hit in enumerate(hits)]
    scores = {"r_precision": np.mean(hits[:r]), "mrr": 1 / (hits.index(True) + 1)}
    scores.update(map_at_r=sum(precisions[:r]) / r, map=sum(precisions) / r)
    for k in (1, 5, 10):
        gain, best = (
            sum(hit / np.log2(i + 2) for i, hit in enumerate(order[:k]))
            for order in (hits, sorted(hits, reverse=True))
        )
        scores[f"recall_at_{k}"], scores[f"ndcg_at_{k}"] = any(hits[:k]), gain / best
        scores[f"map_at_{k}"] = sum(precisions[:k]) / min(k, r)
        scores[f"trec_recall_at_{k}"] = sum(hits[:k]) / r
    return scores


def expected(
    queries, gallery, labels=LABELS, metric="L2", groups=None, points=POINTS, relevant=None
):
    """For lists of sample numbers. If given, `relevant` has the set of those for each query."""
    scores = []
    for q in queries:
        matches = {
            g: g in relevant[q] if relevant else bool(oracles.shared_labels(labels[q], labels[g]))
            for g in gallery
            if g != q
        }
        kept = [g for g in matches if groups is None or not matches[g] or groups[g] != groups[q]]
        kept.sort(key=lambda g: (oracles.distance(points[q], points[g], metric), matches[g]))
        hits = [matches[g] for g in kept]
        if any(hits):
            scores.append(scores_of(hits))
    return pytest.approx({name: np.mean([each[name] for each in scores]) for name in scores[0]})


@pytest.fixture(params=["sorting", "counting"])
def either_way(request, monkeypatch):
    cost = 0 if request.param == "sorting" else 10**6
    monkeypatch.setattr(evaluation, "_COMPARISONS_PER_SORT", cost)


@pytest.mark.parametrize("metric", ["L2", "angular"])
def test_one_set_and_two_sets_in_blocks(metric, monkeypatch, either_way):
    monkeypatch.setattr(evaluation, "_BLOCK_ENTRIES", 100)
    scores = evaluate_retrieval(POINTS, LABELS, distance_metric=metric)
    assert scores == expected(range(30), range(30), metric=metric)
    names = [f"class {label}" for label in LABELS]
    scores = evaluate_retrieval(
        POINTS[:17].tolist(), names[:17], POINTS[17:], names[17:], distance_metric=metric
    )
    assert scores == expected(range(17), range(17, 30), metric=metric)


def test_matches_from_the_querys_own_camera_are_left_out():
    scores = evaluate_retrieval(POINTS, LABELS, query_groups=CAMERAS)
    assert scores == expected(range(30), range(30), groups=CAMERAS)
    groups = {"query_groups": CAMERAS[:9], "gallery_groups": CAMERAS[9:]}
    scores = evaluate_retrieval(POINTS[:9], LABELS[:9], POINTS[9:], LABELS[9:], **groups)
    assert scores == expected(range(9), range(9, 30), groups=CAMERAS)


def test_label_vectors():
    vectors = np.random.RandomState(1).rand(30, 6) < 0.25
    assert evaluate_retrieval(POINTS, vectors) == expected(range(30), range(30), np.int64(vectors))


@pytest.mark.parametrize("metric", ["L2", "cosine"])
@pytest.mark.parametrize("places", [1, 2])
def test_ties_never_flatter_collapsed_embeddings(metric, places, either_way):
    points = np.float32(1e3 + np.random.RandomState(0).normal(size=(places, 67)))[CAMERAS % places]
    scores = evaluate_retrieval(points, LABELS, distance_metric=metric)
    assert scores["recall_at_1"] == 0
    assert scores == expected(range(30), range(30), points=points)


def test_copies_far_from_the_query_tie_too(either_way):
    random = np.random.RandomState(0)
    far, near = 1e3 * random.normal(size=(1, 67)), 1e-3 * random.normal(size=(40, 67))
    for place in range(7):  # A product rounds its last columns in another way than the rest.
        gallery, labels = np.vstack([near[9:], far.repeat(7, 0)]), np.arange(38) == 31 + place
        scores = evaluate_retrieval(near[:9], [True] * 9, gallery, labels)
        assert scores["mrr"] == pytest.approx(1 / 38)


def test_the_scores_of_matches_at_ranks_2_and_4_and_5():
    scores = evaluate_retrieval([[0]], [1], np.arange(5)[:, None], [0, 1, 0, 1, 1], ks=[2, 4, 9])
    assert scores["mrr"] == 1 / 2
    assert_close([scores[f"map_at_{k}"] for k in (2, 4, 9)], [0.5 / 2, 1 / 3, 1.6 / 3])
    assert_close(scores["ndcg_at_4"], (1 / np.log2(3) + 1 / np.log2(5)) / (1.5 + 1 / np.log2(3)))


def test_one_of_four_matches_among_the_first_three():
    scores = evaluate_retrieval([[-1]], [1], np.arange(6)[:, None], [0, 1, 0, 1, 1, 1], ks=[3])
    assert (scores["recall_at_3"], scores["trec_recall_at_3"]) == (1, 0.25)


def test_the_scores_equal_those_of_trec_eval():
    trec = pytest.importorskip("pytrec_eval", reason="no locked environment has it")
    names = {"map": "map", "mrr": "recip_rank", "r_precision": "Rprec"}
    for ours, theirs in [("trec_recall", "recall"), ("recall", "success"), ("ndcg", "ndcg_cut")]:
        names.update({f"{ours}_at_{k}": f"{theirs}_{k}" for k in (1, 5, 10)})
    grades = {str(q): dict.fromkeys(map(str, RELEVANT[q]), 1) for q in range(1, 9)}
    run = {q: {str(g): float(POINTS[int(q)].dot(POINTS[g])) for g in range(9, 30)} for q in grades}
    by_query = trec.RelevanceEvaluator(grades, set(names.values())).evaluate(run).values()
    scores = evaluate_retrieval(query_labels=RELEVANT, **JUDGED, distance_metric="dot")
    for ours, theirs in names.items():
        assert_close(scores[ours], np.mean([each[theirs] for each in by_query]), 1e-12)


def test_ranking_by_the_dot_product():
    rankings = [9 + np.argsort(-POINTS[9:].dot(query)) for query in POINTS[:9]]
    right = [scores_of([g in RELEVANT[q] for g in rankings[q]]) for q in range(1, 9)]
    scores = evaluate_retrieval(query_labels=RELEVANT, **JUDGED, distance_metric="dot")
    assert scores == pytest.approx({key: np.mean([x[key] for x in right]) for key in right[0]})
    with pytest.raises(ValueError, match=r"`distance_metric` must be .* but got 'dot'"):
        safelosses.TripletHardLoss(distance_metric="dot")


def test_sets_of_relevant_ids(either_way):
    right = expected(range(9), range(9, 30), relevant=RELEVANT)
    assert evaluate_retrieval(query_labels=RELEVANT, **JUDGED) == right
    names = np.array([frozenset(f"doc {id_}" for id_ in ids) for ids in RELEVANT])
    gallery_names = np.array([f"doc {id_}" for id_ in range(9, 30)], "S")
    assert evaluate_retrieval(POINTS[:9], names, POINTS[9:], gallery_names) == right
    groups = {"query_groups": CAMERAS[:9], "gallery_groups": CAMERAS[9:]}
    scores = evaluate_retrieval(query_labels=RELEVANT, **JUDGED, **groups)
    assert scores == expected(range(9), range(9, 30), groups=CAMERAS, relevant=RELEVANT)


def test_every_sample_with_a_relevant_id_is_a_match():
    relevant = [{label} & set(LABELS[9:]) for label in LABELS[:9]]
    scores = evaluate_retrieval(POINTS[:9], relevant, POINTS[9:], LABELS[9:])
    assert scores == expected(range(9), range(9, 30))


@pytest.mark.parametrize("lists_itself", [False, True])
def test_with_sets_too_a_query_leaves_itself_out_of_its_own_set(lists_itself):
    relevant = [
        {g for g in range(30) if LABELS[g] == LABELS[q] and (lists_itself or g != q)}
        for q in range(30)
    ]
    assert evaluate_retrieval(POINTS, relevant, POINTS, range(30)) == expected(range(30), range(30))
    assert evaluate_retrieval(POINTS, [{q} for q in range(30)], POINTS, range(30))["mrr"] == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 1], [1, 0]], "`gallery_labels` must be .* a `set` for each query"),
        ([[0, 2], [1, 2]], "`query_labels` must be .* a `set` of relevant .* other values"),
        ([[0, 2], [1]], "`query_labels` must be .* a `set` of relevant .* different lengths"),
        ([{0, 2}, 1], "`query_labels` must be a `set` .* 'int' as the type for query 1"),
        ([{0: 2}, {1: 0}], "`query_labels` must be a `set` .* 'dict' as the type for query 0"),
        ([{0}], "each of the 2 queries, but got 1"),
        ([{0}, {1, "2"}], r"all in `gallery_labels`, but got \['2'\] for query 1"),
        ([{0}, {7}], r"all in `gallery_labels`, but got \[7\] for query 1"),  # 7 is a group.
    ],
)
def test_relevant_ids_are_never_misread(labels, message):
    groups = {"query_groups": [5, 6], "gallery_groups": [7, 7, 7]}
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate_retrieval(POINTS[:2], labels, POINTS[2:5], [0, 1, 2], **groups)


def test_sets_take_no_matrix_of_queries_by_gallery(monkeypatch):
    monkeypatch.setattr(evaluation, "_BLOCK_ENTRIES", 100)
    points, relevant = np.arange(4000.0)[:, None], [{id_} for id_ in range(4000)]
    tracemalloc.start()
    try:
        assert evaluate_retrieval(points + 0.1, relevant, points, range(4000))["mrr"] == 1
        assert tracemalloc.get_traced_memory()[1] < 4000**2 / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("queries", [range(12), RANDOM.permutation(30), [3, 3, 7]], ids=len)
@pytest.mark.parametrize("rounding", [0, 3e-7])
def test_queries_that_are_all_in_the_gallery_leave_themselves_out(queries, rounding):
    queries, right = list(queries), expected(queries, range(30))
    points = POINTS[queries] * np.float32(1 + rounding)
    assert evaluate_retrieval(points, LABELS[queries], POINTS, LABELS) == right
    assert (
        evaluate_retrieval(points, np.eye(9)[LABELS[queries]], POINTS, np.eye(9)[LABELS]) == right
    )
    for own in (lambda q: set(), lambda q: {q}):
        relevant = [set(np.flatnonzero(LABELS[q] == LABELS)) - own(q) for q in queries]
        assert evaluate_retrieval(points, relevant, POINTS, range(30)) == right


def test_queries_that_only_resemble_the_gallery_keep_their_matches():
    def recall(queries, gallery=POINTS, **groups):
        return evaluate_retrieval(queries, LABELS, gallery, LABELS, **groups)["recall_at_1"]

    assert recall(POINTS) < 0.9
    assert recall(POINTS + 1e-3) == 1
    assert recall(POINTS + np.eye(30, 3, -29) * 1e-2) == 1  # One query is a new sample.
    assert recall(np.float64(POINTS) + 1e6 + 0.03, np.float64(POINTS) + 1e6) == 1
    assert recall(POINTS, query_groups=[0] * 30, gallery_groups=[1] * 30) == 1


def test_pairs_that_have_collapsed_are_not_taken_for_queries_with_no_match():
    codes, gallery = np.eye(4) * [[1], [0], [0], [0]], [0, 0, 1, 2, 3]
    assert evaluate_retrieval(codes, range(4), codes[gallery], gallery)["recall_at_1"] == 0.25


def test_a_bad_metric_is_offered_only_what_works():
    with pytest.raises(ValueError, match=r"or 'angular' \('cosine'\), but got 'L1'"):
        evaluate_retrieval(POINTS, LABELS, distance_metric="L1")


def test_a_long_run_shows_progress(monkeypatch, capsys):
    evaluate_retrieval(POINTS, LABELS)
    monkeypatch.setattr(evaluation, "_QUIET_SECONDS", -1)
    evaluate_retrieval(POINTS, LABELS, verbose=False)
    assert not capsys.readouterr().out
    evaluate_retrieval(POINTS, LABELS)
    assert "30/30" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        ("query_labels", {"query_labels": np.arange(30)}),
        ("query_labels", {"query_labels": LABELS[1:]}),
        ("query_labels", {"query_labels": np.where(LABELS, LABELS, np.nan)}),
        ("queries", {"queries": POINTS[:, 0]}),
        ("queries", {"queries": POINTS * np.nan}),
        ("gallery", {"gallery_labels": LABELS}),
        ("gallery", {"gallery": POINTS[:, :2], "gallery_labels": LABELS}),
        ("gallery_labels", {"gallery": POINTS}),
        ("gallery_groups", {"gallery": POINTS, "gallery_labels": LABELS, "query_groups": CAMERAS}),
        ("gallery", {"query_labels": [{0}] * 30}),
        ("gallery_labels", {"gallery": POINTS, "gallery_labels": [{0}] * 30}),
        ("gallery_labels", {**JUDGED, "query_labels": RELEVANT, "gallery_labels": np.eye(21)}),
        ("distance_metric", {"distance_metric": len}),
        ("ks", {"ks": [0]}),
        ("distance_metric", {"distance_metric": "L1"}),
    ],
)
def test_bad_input_is_named(argument, change):
    with pytest.raises((TypeError, ValueError), match=f"`{argument}` must be .* but got"):
        evaluate_retrieval(**{"queries": POINTS, "query_labels": LABELS, **change})


def test_the_callback_feeds_early_stopping_and_checkpoints(host, tmp_path):
    keras = host.keras
    source = keras.layers.Input((3,))
    embedder = keras.Model(source, keras.layers.Dense(3, kernel_initializer="identity")(source))
    model = keras.Model(source, safelosses.CosineHead(9, keras=keras)(embedder.output))
    model.compile(host.sgd(0.0), "mse")
    data = POINTS, np.eye(9)[LABELS]
    path = tmp_path / ("best.h5" if host.old_loop else "best.weights.h5")
    with pytest.raises(ValueError, match="`embedder` must be the model up to its `CosineHead`"):
        model.fit(*data, callbacks=[RetrievalCallback(POINTS, LABELS)], verbose=0)

    watched = {"monitor": "retrieval_map_at_r", "mode": "max"}
    callbacks = [
        RetrievalCallback(POINTS, LABELS, embedder=embedder),
        keras.callbacks.EarlyStopping(patience=2, **watched),
        keras.callbacks.ModelCheckpoint(
            str(path), save_best_only=True, save_weights_only=True, **watched
        ),
    ]
    history = model.fit(*data, epochs=9, callbacks=callbacks, verbose=0).history
    assert len(history["loss"]) == 3 and path.exists()
    logged = {key[len("retrieval_") :]: history[key][0] for key in history if "retrieval" in key}
    assert logged == expected(range(30), range(30))


def test_the_callback_logs_nan_for_a_run_that_diverged(host):
    model = host.keras.Sequential([host.keras.layers.Activation("linear", input_shape=(3,))])
    callback, logs = RetrievalCallback(POINTS * np.nan, LABELS, ks=[2], prefix=""), {}
    callback.set_model(model)
    callback.on_epoch_end(0, logs)
    assert_close(np.isnan([logs["recall_at_2"], logs["map"]]), [1, 1])


def test_huge_ids_in_one_set_still_match_the_other():
    scores = evaluate_retrieval([[0.0]], [7], [[1.0], [2.0]], [2**100, 7], ks=[1, 2])
    assert (scores["recall_at_1"], scores["recall_at_2"]) == (0, 1)


def test_strings_and_bytes_are_the_same_ids():
    cameras = {"query_groups": list("wxyz"), "gallery_groups": np.array(list("wxyz"), "S")}
    points, labels = [[0], [1], [0.5], [2]], [0, 0, 1, 1]
    assert evaluate_retrieval(points, labels, points, labels, **cameras)["recall_at_1"] == 0


def test_the_callback_checks_labels_before_training():
    with pytest.raises(ValueError, match="`gallery_labels` must be ids"):
        RetrievalCallback(POINTS, LABELS, gallery=POINTS)
    with pytest.raises(ValueError, match="all in `gallery_labels`"):
        RetrievalCallback(POINTS[:9], RELEVANT, POINTS[9:], range(21))
    with pytest.raises(TypeError, match="`gallery_embedder` must be a Keras model"):
        RetrievalCallback(POINTS, LABELS, POINTS, LABELS, gallery_embedder=len)


def tower(host, kernel):
    """A model that multiplies its input by `kernel`."""
    source = host.keras.layers.Input((len(kernel),))
    dense = host.keras.layers.Dense(kernel.shape[1], use_bias=False)
    model = host.keras.Model(source, dense(source))
    dense.set_weights([kernel])
    return model


def logs_of(callback, model):
    logs = {}
    callback.set_model(model)
    callback.on_train_begin()
    callback.on_epoch_end(0, logs)
    return logs


def test_the_callback_embeds_each_set_with_its_own_tower(host):
    layers, towers = host.keras.layers, [tower(host, np.eye(3)), tower(host, -np.eye(4, 3))]
    documents = np.pad(-POINTS, [(0, 0), (0, 1)], "constant")
    joined = layers.Reshape((2, 3))(layers.Concatenate()([each.output for each in towers]))
    model = host.keras.Model([each.input for each in towers], joined)
    model.compile(host.sgd(0.0), safelosses.InfoNCELoss())

    def fit(**embedders):
        sets = POINTS[:9], RELEVANT, documents[9:], range(9, 30)
        callback = RetrievalCallback(*sets, prefix="", **embedders)
        return model.fit([POINTS, documents], LABELS, callbacks=[callback], verbose=0).history

    history = fit(embedder=towers[0], gallery_embedder=towers[1])
    logged = {name: values[0] for name, values in history.items() if name != "loss"}
    assert logged == expected(range(9), range(9, 30), metric="angular", relevant=RELEVANT)
    with pytest.raises(ValueError, match="`embedder` must be a model from `queries` alone"):
        fit()
    with pytest.raises(ValueError, match="`gallery_embedder` must be a model from `gallery`"):
        fit(embedder=towers[0])
    with pytest.raises(ValueError, match=r"`gallery_embedder` must be .* embeddings \[N, 3\]"):
        fit(embedder=towers[0], gallery_embedder=tower(host, np.eye(4)))
    with pytest.raises(ValueError, match="`gallery` must be given with `gallery_embedder`"):
        RetrievalCallback(POINTS, LABELS, gallery_embedder=towers[1])


def test_a_model_that_gives_no_embeddings_is_refused_before_the_first_epoch(host):
    keras = host.keras
    source, other = keras.layers.Input((3,)), keras.layers.Input((3,))
    two_inputs = keras.Model([source, other], keras.layers.Add()([source, other]))
    for model, found in [
        (two_inputs, "fails on them"),
        (keras.Model(source, keras.layers.RepeatVector(2)(source)), r"gives shape \[30, 2, 3\]"),
        (keras.Model(source, [keras.layers.Dense(3)(source) for _ in "ab"]), "several outputs"),
    ]:
        callback = RetrievalCallback(POINTS, LABELS)
        callback.set_model(model)
        with pytest.raises(ValueError, match=f"`embedder` must be .* but got one .*{found}"):
            callback.on_train_begin()
    logs = logs_of(RetrievalCallback([POINTS, 0 * POINTS], LABELS, prefix=""), two_inputs)
    assert logs == expected(range(30), range(30))


def test_the_callback_takes_sets_for_batches_in_order(host):
    host.needs("tf.data")
    model, queries = tower(host, np.eye(3)), tf.data.Dataset.from_tensor_slices(POINTS[:9])
    others = RELEVANT, POINTS[9:], range(9, 30)
    logs = logs_of(RetrievalCallback(queries.batch(4), *others, prefix=""), model)
    assert logs == expected(range(9), range(9, 30), relevant=RELEVANT)
    with pytest.raises(ValueError, match="`queries` must be in the order of `query_labels`"):
        logs_of(RetrievalCallback(queries.shuffle(9).batch(4), *others), model)


def test_one_dataset_goes_through_both_towers(host):
    host.needs("tf.data")
    data = tf.data.Dataset.from_tensor_slices((POINTS, LABELS)).batch(8)
    callback = RetrievalCallback(
        data, gallery=data, gallery_embedder=tower(host, -np.eye(3)), prefix=""
    )
    both = {"labels": np.tile(LABELS, 2), "points": np.vstack([POINTS, -POINTS])}
    assert logs_of(callback, tower(host, np.eye(3))) == expected(range(30), range(30, 60), **both)
