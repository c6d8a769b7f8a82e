"""Growing the slope box around a core, within the requirements and part of the proof's margin."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from steadyhand.certificate.proof import SlopeBox

# Even a plain linear core gets a box this wide. It is the margin for the rounding of an export.
NARROWEST = 1e-6
WIDEST = np.log(2.0)
MARGIN_USED = 0.3  # the rest keeps the rate and the tube worth having
_OUTWARD = np.array([[-1.0], [1.0], [-1.0], [1.0]])


def grow_box(inputs: int, allowed: Callable[[SlopeBox], bool]) -> SlopeBox:
    """All faces together first, then the low faces, which seldom cost any robustness."""
    widths = np.full((4, inputs), NARROWEST)
    for faces in ([0, 1, 2, 3], [0, 2], [2]):
        passed, failed = 0.0, np.inf
        added = 0.004
        for _ in range(5):
            trial = widths.copy()
            trial[faces] = np.minimum(trial[faces] + added, WIDEST)
            passed, failed = (added, failed) if allowed(_box(trial)) else (passed, added)
            if failed - passed < 0.005:
                break
            added = min(4 * added, np.sqrt(passed * failed))
        widths[faces] = np.minimum(widths[faces] + passed, WIDEST)
    return _box(widths)


def shrunk(box: SlopeBox, share: float) -> SlopeBox:
    return _box(np.maximum(abs(np.log(box.faces)) * share, NARROWEST))


def _box(widths: np.ndarray) -> SlopeBox:
    return SlopeBox(*np.exp(widths * _OUTWARD))
