"""Fine-tunes MiniLM to find a function of Python's standard library by what it does.

A query is the first paragraph of a docstring, and its document is that function's code. The text is
that of the Python that runs this, under the Python Software Foundation's licence. Whole modules are
held out for the score. It needs KerasHub, and downloads the model: `make fine-tune` sets that up.
"""

import argparse
import ast
import sysconfig
import zlib
from pathlib import Path

import keras
import keras_hub
import numpy as np

import safelosses

MODEL = "hf://sentence-transformers/all-MiniLM-L6-v2"
QUERY_LENGTH, DOCUMENT_LENGTH = 32, 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pairs", type=int, default=2048, help="how many to train on, once each")
parser.add_argument("--batch-size", type=int, default=256, help="memory hardly depends on it")
parser.add_argument("--learning-rate", type=float, default=1e-4)
options = parser.parse_args()


def documented_functions():
    """Yields a module's path, a query and its document."""
    library = Path(sysconfig.get_path("stdlib"))
    for module in sorted(path.relative_to(library) for path in library.rglob("*.py")):
        if {"site-packages", "test", "tests", "idle_test", "lib2to3"}.isdisjoint(module.parts):
            for node in ast.walk(ast.parse((library / module).read_bytes())):
                docstring = isinstance(node, ast.FunctionDef) and ast.get_docstring(node)
                query = (docstring or "").partition("\n\n")[0]
                if len(query.split()) >= 4 and len(node.body) > 1:
                    node.body, node.decorator_list = node.body[1:], []
                    yield module.as_posix(), query, ast.unparse(node)


modules, queries, documents = (np.array(x, object) for x in zip(*documented_functions()))
_, ids = np.unique(documents, return_inverse=True)  # Functions that are written alike are one.
held_out = np.array([zlib.crc32(module.encode()) % 6 == 0 for module in modules])
test = np.flatnonzero(held_out)
unseen = np.flatnonzero(~held_out & ~np.isin(ids, ids[test]))
train = np.random.RandomState(0).permutation(unseen)[: options.pairs]

keras.utils.set_random_seed(0)
embedder = keras_hub.models.TextEmbedder.from_preset(MODEL)
embedder.backbone.pooled_dense.trainable = False  # This model takes the mean of its tokens instead.
preprocessor, embedder.preprocessor = embedder.preprocessor, None


def tokenized(texts, length):
    preprocessor.sequence_length = length
    return preprocessor(list(texts))


def ndcg():
    gallery_ids, firsts = np.unique(ids[test], return_index=True)
    asked = embedder.predict(tokenized(queries[test], QUERY_LENGTH), verbose=0)
    gallery = embedder.predict(tokenized(documents[test[firsts]], DOCUMENT_LENGTH), verbose=0)
    sets = asked, ids[test], gallery, gallery_ids
    return safelosses.evaluate_retrieval(*sets, distance_metric="cosine")["ndcg_at_10"]


# The loss sees the whole batch, but the activations of only 16 texts exist at a time in a tower.
encoder = safelosses.Chunked(embedder, chunk_size=16)
x = [tokenized(queries[train], QUERY_LENGTH), tokenized(documents[train], DOCUMENT_LENGTH)]
inputs = [{key: keras.Input([None], dtype="int32") for key in tower} for tower in x]
model = keras.Model(inputs, keras.ops.stack([encoder(tower) for tower in inputs], axis=1))
model.compile(
    keras.optimizers.Adam(options.learning_rate), safelosses.InfoNCELoss(document_ids=True)
)

before = ndcg()
print(f"nDCG@10 on {len(test):,} queries from held-out modules, before training: {before:.3f}")
model.fit(x, ids[train], batch_size=options.batch_size, shuffle=False, verbose=2)
after = ndcg()
print(f"After {len(train):,} pairs in batches of {options.batch_size}: {after:.3f}")
assert after > before
