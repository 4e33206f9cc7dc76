"""A training step of MiniLM under InfoNCE: plain, through `Chunked`, and in sentence-transformers.

Each case runs in a fresh process, as its peak memory is measured. So the peer may have a Python of
its own, which `--peer` names. Ours needs KerasHub. Both download the model. Linux only.
"""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import time

import numpy as np
from resident import mebibytes

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH, CHUNK_SIZE, RATE = 32, 16, 2e-5
# Who runs it, whether in chunks, and how many pairs. A peer's case follows ours at once.
CASES = [
    (library, chunked, pairs)
    for chunked, pairs in [(False, 32), (True, 32), (False, 128), (True, 128), (True, 512)]
    for library in ("safelosses", "sentence-transformers")
]


def tokens(pairs):
    """A query and a document for each pair, with no padding for either library to trim."""
    return np.random.RandomState(0).randint(1000, 30_000, (2, pairs, LENGTH), "int32")


def our_step(chunked, pairs):
    import keras
    import keras_hub

    import safelosses

    embedder = keras_hub.models.TextEmbedder.from_preset(f"hf://{MODEL}", preprocessor=None)
    embedder.backbone.pooled_dense.trainable = False
    encoder = safelosses.Chunked(embedder, CHUNK_SIZE) if chunked else embedder
    batch = [
        {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": np.ones_like(ids)}
        for ids in tokens(pairs)
    ]
    inputs = [{key: keras.Input([LENGTH], dtype="int32") for key in tower} for tower in batch]
    model = keras.Model(inputs, keras.ops.stack([encoder(tower) for tower in inputs], axis=1))
    model.compile(keras.optimizers.Adam(RATE), safelosses.InfoNCELoss())
    return lambda: model.train_on_batch(batch)


def peer_step(chunked, pairs):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import losses

    model = SentenceTransformer(MODEL, device="cpu").train()
    if chunked:
        loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=CHUNK_SIZE)
    else:
        loss = losses.MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.Adam(model.parameters(), RATE)

    def step():
        batch = [
            {"input_ids": ids, "token_type_ids": 0 * ids, "attention_mask": torch.ones_like(ids)}
            for ids in torch.tensor(tokens(pairs)).long()
        ]
        optimizer.zero_grad()
        loss(batch, None).backward()
        optimizer.step()

    return step


def tensors(field):
    import tensorflow as tf

    return tf.config.experimental.get_memory_info("CPU:0")[field] / 2**20


def measure(library, chunked, pairs):
    """The median milliseconds a pair, and the peak MiB that training adds to the loaded model.

    That of the process includes building the graph, so TensorFlow's count of tensors follows.
    """
    ours = library == "safelosses"
    step = (our_step if ours else peer_step)(chunked, pairs)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading.
    at_rest, weights, times = mebibytes("VmRSS"), tensors("current") if ours else None, []
    for _ in range(1 + max(1, 256 // pairs)):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return (
        f"{1000 * statistics.median(times[1:]) / pairs:.1f}",
        f"{mebibytes('VmHWM') - at_rest:.0f}",
        f"{tensors('peak') - weights:.0f}" if ours else "",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has sentence-transformers")
    parser.add_argument("--case", type=int, help="measure only this one of CASES, in this process")
    options = parser.parse_args()
    if options.case is not None:
        print(json.dumps(measure(*CASES[options.case])))
        return
    pythons = {"safelosses": sys.executable, "sentence-transformers": options.peer}
    print(
        f"| Library | Chunks of {CHUNK_SIZE} | Pairs | ms a pair | MiB added | Of those, tensors |"
    )
    print("|" + "---|" * 6)
    for number, (library, chunked, pairs) in enumerate(CASES):
        if pythons[library]:
            printed = subprocess.check_output([pythons[library], __file__, f"--case={number}"])
            cells = library, "yes" if chunked else "no", str(pairs)
            print(f"| {' | '.join([*cells, *json.loads(printed.splitlines()[-1])])} |", flush=True)


if __name__ == "__main__":
    main()
