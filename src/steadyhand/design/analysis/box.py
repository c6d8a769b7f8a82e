"""Growing the slope box around a PI, until it has used a share of the PI's margin."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.proof import SlopeBox
from steadyhand.controller.law import Law
from steadyhand.design.analysis.active_cells import ActiveCells

# Even a plain PI gets a box this wide. It is the margin for the rounding of an exported law.
NARROWEST = 1e-6
WIDEST = np.log(3.0)
MARGIN_USED = 0.5  # the rest keeps the rate and the tube worth having
_OUTWARD = np.array([[-1.0], [1.0], [-1.0], [1.0]])


def grow_box(law: Law, active: ActiveCells) -> SlopeBox:
    """All faces together first, then the low faces and each high face on their own."""
    widths = np.full((4, len(law.frame.command_point)), NARROWEST)
    for search in active.prover.searches:
        own = search.members.inputs
        bare = active.gain(law, _box(widths), search)
        limit = bare + MARGIN_USED * (1 - bare)
        for faces, tries in (([0, 1, 2, 3], 5), ([0, 2], 3), ([3], 2), ([1], 2)):
            place = np.ix_(np.array(faces), own)
            passed, failed = 0.0, WIDEST - widths[place].max()
            for _ in range(tries):
                added, trial = passed + 0.3 * (failed - passed), widths.copy()
                trial[place] += added
                if active.gain(law, _box(trial), search) < limit:
                    passed = added
                else:
                    failed = added
            widths[place] += passed
    return _box(widths)


def shrunk(box: SlopeBox, share: float) -> SlopeBox:
    return _box(np.maximum(abs(np.log(box.faces)) * share, NARROWEST))


def _box(widths: np.ndarray) -> SlopeBox:
    return SlopeBox(*np.exp(widths * _OUTWARD))
