"""What to tell a program that asks the stand-in for a part of Addons that we do not cover."""

# The successor in current Keras of each name, or of what each module held, and what differs.
SUCCESSORS = {
    "activations.gelu": ("keras.activations.gelu", "pass approximate=True, Addons' default"),
    "activations.hardshrink": ("keras.activations.hard_shrink", "it takes one threshold"),
    "activations.mish": ("keras.activations.mish", ""),
    "activations.softshrink": ("keras.activations.soft_shrink", "it takes one threshold"),
    "activations.tanhshrink": ("keras.activations.tanh_shrink", ""),
    "layers.GELU": ("keras.activations.gelu", "pass approximate=True, Addons' default"),
    "layers.GroupNormalization": ("keras.layers.GroupNormalization", ""),
    "layers.InstanceNormalization": ("keras.layers.GroupNormalization", "pass groups=-1"),
    "layers.MultiHeadAttention": ("keras.layers.MultiHeadAttention", "it takes other arguments"),
    "layers.SpectralNormalization": ("keras.layers.SpectralNormalization", ""),
    "metrics.F1Score": ("keras.metrics.F1Score", "it takes no num_classes"),
    "metrics.FBetaScore": ("keras.metrics.FBetaScore", "it takes no num_classes"),
    "metrics.RSquare": ("keras.metrics.R2Score", "multioutput is now class_aggregation"),
    "optimizers.AdamW": ("keras.optimizers.AdamW", "it scales weight_decay by the learning rate"),
    "optimizers.LAMB": ("keras.optimizers.Lamb", "it applies weight_decay outside the trust ratio"),
    "optimizers.MovingAverage": ("keras.optimizers.Optimizer", "pass use_ema=True to any of them"),
    "optimizers.SGDW": ("keras.optimizers.SGD", "it scales weight_decay by the learning rate"),
}

# Programs import those from their modules too.
_MODULES = {
    "layers.gelu": "layers.GELU",
    "layers.multihead_attention": "layers.MultiHeadAttention",
    "layers.normalizations": "layers.GroupNormalization",
    "layers.spectral_normalization": "layers.SpectralNormalization",
    "metrics.f_scores": "metrics.F1Score",
    "metrics.r_square": "metrics.RSquare",
    "optimizers.lamb": "optimizers.LAMB",
    "optimizers.moving_average": "optimizers.MovingAverage",
    "optimizers.weight_decay_optimizers": "optimizers.AdamW",
}

_OTHER_ADVICE = {
    "layers.CRF": "`safelosses.CRF` does its job, with another interface.",
    "register_all": "The losses are registered already, so delete this call.",
}


def not_covered(dotted: str) -> str:
    """The message for a name such as "tensorflow_addons.optimizers.AdamW"."""
    message = (
        f"`{dotted}` is not available: safelosses stands in for TensorFlow Addons here, and "
        "covers only its losses, distances and CRF functions."
    )
    name = dotted.partition(".")[2]
    name = _MODULES.get(name, name)
    if name in SUCCESSORS:
        successor, difference = SUCCESSORS[name]
        advice = difference or "compare their arguments and results"
        return f"{message} In current Keras, `{successor}` succeeds `{name}`; {advice}."
    return f"{message} {_OTHER_ADVICE.get(name, '')}".rstrip()
