"""The faces: our losses, with the signatures and formulas of one release of Addons.

`latest` is 0.23. Each `until_*` module holds only what was different up to that release.
"""

from typing import Any, Dict, Tuple

from safelosses._addons.faces import latest, until_0_6, until_0_8, until_0_9, until_0_10, until_0_12
from safelosses._addons.names import MODULES

OLDEST, LATEST = (0, 6), (0, 23)

_OLDER = [
    ((0, 12), until_0_12),
    ((0, 10), until_0_10),
    ((0, 9), until_0_9),
    ((0, 8), until_0_8),
    ((0, 6), until_0_6),
]


def faces_of(release: Tuple[int, ...]) -> Dict[str, Any]:
    """Every covered name, with the meaning that it had in this release, or had first."""
    faces = {name: getattr(latest, name) for names in MODULES.values() for name in names}
    for last, module in _OLDER:
        if release <= last:
            faces.update({name: getattr(module, name) for name in module.__all__})
    return faces
