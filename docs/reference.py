"""Prints reference.md, from the signatures and the docstrings."""

import inspect
import re

import griffe
import mdformat
from griffe2md import render_object_docs

import safelosses
from safelosses._core.public import LOSS_ARGUMENTS, LOSS_CALL

# A class stands after its function, which has the formula.
TOPICS = {
    "Losses on embeddings, by distance": """
        triplet_hard_loss TripletHardLoss triplet_semihard_loss TripletSemiHardLoss
        lifted_struct_loss LiftedStructLoss pairwise_distance angular_distance""",
    "Losses on embeddings, by cosine": """
        supcon_loss SupConLoss multi_similarity_loss MultiSimilarityLoss circle_loss CircleLoss""",
    "Losses on given pairs and triplets": """
        infonce_loss InfoNCELoss LearnedTemperature triplet_margin_loss TripletMarginLoss
        contrastive_loss ContrastiveLoss npairs_loss NpairsLoss
        npairs_multilabel_loss NpairsMultilabelLoss""",
    "Losses on class centres": """
        CosineHead arcface_loss ArcFaceLoss cosface_loss CosFaceLoss proxy_anchor_loss
        ProxyAnchorLoss""",
    "Losses on classes": """
        sigmoid_focal_crossentropy SigmoidFocalCrossEntropy weighted_kappa_loss WeightedKappaLoss
        sparsemax sparsemax_loss_from_logits SparsemaxLoss sparsemax_loss""",
    "Losses on sequences": "sequence_loss SequenceLoss fused_sequence_loss ctc_loss CTCLoss",
    "Losses on boxes and quantiles": "giou_loss GIoULoss pinball_loss PinballLoss",
    "Tagging": "CRF CRFLoss crf_tags crf_marginals crf_accuracy CRFAccuracy tagging_scheme",
    "The CRF functions of Addons": """
        crf_log_likelihood crf_log_norm crf_sequence_score crf_unary_score crf_binary_score
        crf_decode viterbi_decode""",
    "Batches and scores": """
        Chunked balanced_batches RecallAtK ActiveTriplets evaluate_retrieval RetrievalCallback""",
    "In `safelosses.custom`": "CosinePairLoss PointwiseLoss Number log_sum_exp",
    "Tools": "diagnose patch_addons unpatch_addons",
}
STYLE = {
    "heading_level": 3,
    "show_root_full_path": False,
    "show_object_full_path": False,
    "show_bases": False,
    "members": False,
    "inherited_members": False,
    "summary": False,
    "line_length": 100,
}


def arguments_in(docstring):
    """The entries under a docstring's "Args:", each with its further lines, by their names."""
    block = re.search(r"^Args:\n(?:    .*\n?)+", docstring, re.M)
    entries = re.finditer(r"^    \**(\w+): .*(?:\n        .*)*", block[0] if block else "", re.M)
    return {entry[1]: entry[0] for entry in entries}


def completed(own, of_function, parameters):
    """A class's docstring, with the paper and the arguments that only its function's has."""
    common = {name: f"    {name}: as for [every loss](#every-loss)." for name in LOSS_ARGUMENTS}
    known = {**arguments_in(of_function), **common, **arguments_in(own)}
    arguments = "\n".join(["Args:", *(known[name] for name in parameters)])
    paper = re.findall(r"^Paper: (?:.+\n)*.+", of_function, re.M)
    prose, _, examples = own.partition("\nExamples:\n")
    prose = prose.partition("\nArgs:\n")[0].strip()
    return "\n\n".join([prose, *paper, arguments, f"Examples:\n{examples}"])


def described(name):
    """A function as it is, and a class as its constructor."""
    public = getattr(safelosses.custom if name in safelosses.custom.__all__ else safelosses, name)
    signature = inspect.signature(public.__init__ if inspect.isclass(public) else public)
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default),
        )
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    # `help` shows a class's own text, then that of every loss, then its function's.
    text, _, of_function = inspect.getdoc(public).partition("Its function `")
    text = text.partition(LOSS_CALL)[0]
    if inspect.isclass(public):
        text = completed(text, of_function, [each.name for each in parameters])
    options = {"returns_multiple_items": False, "warnings": False}
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        docstring=griffe.Docstring(text, parser="google", parser_options=options),
        parent=griffe.Module("safelosses"),
    )


def main():
    topics = {topic: names.split() for topic, names in TOPICS.items()}
    placed = {name for names in topics.values() for name in names}
    unplaced = {*safelosses.__all__, *safelosses.custom.__all__} ^ placed
    if unplaced:
        raise SystemExit(f"TOPICS and `__all__` differ in {sorted(unplaced)}")

    parts = ["<!-- `make reference` writes this page from the docstrings. -->", "# Reference"]
    for topic, names in topics.items():
        parts.append(f"- **{topic}:** " + ", ".join(f"[`{n}`](#{n.lower()})" for n in names))
    parts += ["## Every loss", safelosses.__doc__.partition("\n\n")[2], LOSS_CALL]
    parts.append("\n".join(f"- **{name}**: {text}" for name, text in LOSS_ARGUMENTS.items()))
    parts.append("[Keras](keras.md) has more on those, and on weights, replicas and saving.")
    for topic, names in topics.items():
        parts += [f"## {topic}", *(render_object_docs(described(name), STYLE) for name in names)]
    page = "\n\n".join(parts).replace("\n-  \N{EN DASH} ", "\n")  # A result has no name.
    page = re.sub(r"<code>\[(\w+)\]\(#\w+\)</code>", r"`\1`", page)  # An exception has no entry.
    print(mdformat.text(page), end="")


if __name__ == "__main__":
    main()
