"""Finds names in made-up sentences, with one network trained with and without a CRF.

Many words could belong to a person, a place or neither. A network that picks each word's tag
alone then changes its mind in the middle of a name. The CRF picks the best whole sequence.
"""

import numpy as np
import tensorflow as tf

import safelosses

TAGS = ["O", "B-PERSON", "I-PERSON", "B-PLACE", "I-PLACE"]
LENGTH, VOCABULARY = 12, 40
# How likely each tag (column) is after each other (row). A name has at least two words.
MOVES = np.array(
    [
        [0.6, 0.2, 0.0, 0.2, 0.0],
        [0.0, 0.0, 1.0, 0.0, 0.0],
        [0.6, 0.0, 0.4, 0.0, 0.0],
        [0.0, 0.0, 0.0, 0.0, 1.0],
        [0.6, 0.0, 0.0, 0.0, 0.4],
    ]
)
# Each tag draws its words from a range of ids, and the ranges overlap. Word 0 is the padding.
WORDS = [(1, 20), (17, 33), (17, 33), (24, 40), (24, 40)]


def sentences(count, random):
    """Word ids [count, LENGTH] padded with 0, and their tags padded with -1."""
    words, tags = np.zeros((count, LENGTH), int), np.full((count, LENGTH), -1)
    for row in range(count):
        tag = 0
        for step in range(random.randint(LENGTH // 2, LENGTH + 1)):
            tag = random.choice(len(TAGS), p=MOVES[tag])
            words[row, step], tags[row, step] = random.randint(*WORDS[tag]), tag
    return words, tags


def train(head, loss, words, tags):
    layers = tf.keras.layers
    context = layers.Bidirectional(layers.SimpleRNN(16, return_sequences=True))
    for layer in (context, context.forward_layer, context.backward_layer):
        layer.supports_masking = True  # Or Keras 3.16 would drop the mask here.
    model = tf.keras.Sequential([layers.Embedding(VOCABULARY, 16, mask_zero=True), context, head])
    model.compile(tf.keras.optimizers.Adam(0.02), loss)
    model.fit(words, tags, batch_size=100, epochs=6, verbose=2)
    return model


def report(name, predicted, tags):
    right = (predicted == tags) | (tags == -1)
    print(f"{name}: {right.all(1).mean():.1%} of sentences, {right[tags >= 0].mean():.1%} of tags")


def main():
    tf.keras.utils.set_random_seed(0)
    random = np.random.RandomState(0)
    training, (words, tags) = sentences(3000, random), sentences(2000, random)

    plain = train(tf.keras.layers.Dense(len(TAGS)), safelosses.SequenceLoss(), *training)
    crf = train(safelosses.CRF(len(TAGS)), safelosses.CRFLoss(), *training)

    print("Entirely right, on held-out sentences:")
    report("SequenceLoss", plain.predict(words, batch_size=500, verbose=0).argmax(2), tags)
    report("CRFLoss", safelosses.crf_tags(crf.predict(words, batch_size=500, verbose=0)), tags)


if __name__ == "__main__":
    main()
