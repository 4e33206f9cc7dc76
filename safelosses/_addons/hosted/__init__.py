"""The stand-in's layer, model, metrics and optimizers.

Unlike a loss, each of these can belong to only one Keras. So the modules here hold mixins, and
`classes_for` joins them to the base classes of one host, which they then know as `_keras`.
"""

import functools
from typing import Any, Dict

from safelosses._addons.hosted import crf, metrics, optimizers
from safelosses._addons.hosted.decay_in_keras_3 import DecayInKeras3, SGDInKeras3
from safelosses._addons.names import HOSTED, PACKAGE
from safelosses._compat.addons import accuracy_ignores_masks, optimizers_to_extend
from safelosses._compat.decay import DecayInKeras2, SGDInKeras2
from safelosses._compat.fitting import REPORTS_OWN_STEPS
from safelosses._compat.hosts import HOSTS, is_standalone

_HOMES = {name: f"{PACKAGE}.{module}" for module, names in HOSTED.items() for name in names}


@functools.lru_cache(maxsize=None)
def classes_for(host_name: str) -> Dict[str, Any]:
    """By name, those for which this Keras has the bases. Addons never served standalone Keras."""
    keras = HOSTS[host_name]
    classes: Dict[str, Any] = {}
    if is_standalone(keras):
        return classes

    def join(mixin: type, *bases: type) -> None:
        classes[mixin.__name__] = _joined(host_name, _HOMES[mixin.__name__], mixin, *bases)

    join(metrics.FBetaScore, keras.metrics.Metric)
    join(metrics.F1Score, classes["FBetaScore"])
    join(metrics.CohenKappa, keras.metrics.Metric)
    join(crf.CRF, keras.layers.Layer)
    if REPORTS_OWN_STEPS:
        accuracy = keras.metrics.Accuracy
        if accuracy_ignores_masks(keras):
            accuracy = _joined(host_name, __name__, metrics.TagAccuracy, keras.metrics.Metric)
        join(crf.CRFModelWrapper, keras.Model)
        classes["CRFModelWrapper"]._layer_class = classes["CRF"]
        classes["CRFModelWrapper"]._accuracy_class = accuracy
    major, bases = optimizers_to_extend(keras)
    if major is not None:
        join(optimizers.AdamW, {2: DecayInKeras2, 3: DecayInKeras3}[major], bases.Adam)
        join(optimizers.SGDW, {2: SGDInKeras2, 3: SGDInKeras3}[major], bases.SGD)
    return classes


def _joined(host_name: str, module: str, mixin: type, *bases: type) -> Any:
    members = {"_host_name": host_name, "__module__": module, "__doc__": mixin.__doc__}
    return type(mixin.__name__, (mixin, *bases), {**members, "_keras": HOSTS[host_name]})
