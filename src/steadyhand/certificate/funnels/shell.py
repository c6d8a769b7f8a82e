"""The outer part of a funnel, cut into pieces with the model expanded again round each.

One expansion round the rest is loose far from it. So it need only hold an `inner` copy of the
funnel, if every step from the shell between the two goes inward. In the funnel's coordinates a
piece is e = c + E f, and its image is within y + Y f, with each entry of f within 1. So

    |e+|^2 - |e|^2 = |y|^2 - |c|^2 + 2 (y'Y - c'E) f + f' (Y'Y - E'E) f.
"""

from __future__ import annotations

import itertools

import numpy as np

from steadyhand.certificate.funnels.backup import Backup, box_of, joined
from steadyhand.certificate.funnels.local import remainder, sampled, tangent
from steadyhand.controller.arrays import times
from steadyhand.plants.plant import Plant

CUTS = {1: 1, 2: 8, 3: 5}  # along each edge of a cube, for each size of X that is covered
RINGS = 3


def pieces(d: int, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """c and E of each cell's pieces, which together hold every e with `inner` <= |e| <= 1.

    Each direction meets a cube's face within some distance of a point p of a grid there. The sine
    of its angle to p is then at most that distance over |p|.
    """
    cuts = CUTS[d]
    face = [*itertools.product(np.arange(1 - cuts, cuts, 2) / cuts, repeat=d - 1)]
    grid = np.array([[*p[:k], side, *p[k:]] for k in range(d) for side in (-1, 1) for p in face])
    length = np.linalg.norm(grid, axis=1, keepdims=True)
    along, sine = grid / length, np.sqrt(d - 1) / cuts / length
    across = np.linalg.svd(along[..., None])[0][..., 1:]
    radii = inner[:, None, None, None] ** np.linspace(1, 0, RINGS + 1)[:, None, None]
    low, high = radii[:, :-1] * np.sqrt(1 - sine**2), radii[:, 1:]
    columns = joined([(along * (high - low) / 2)[..., None], across * (high * sine)[..., None]])
    centres = along * (low + high) / 2
    return centres.reshape(len(inner), -1, d), columns.reshape(len(inner), -1, d, d)


def outward(plant: Plant, centre: np.ndarray, backup: Backup) -> np.ndarray:
    """(cells, pieces): a bound on |e+|^2 - |e|^2 under the backup, over |c|^2.

    `centre` is each cell's [X; u] at rest.
    """
    (n, m, d, _, _), (c, own) = backup.at, pieces(backup.at.d, np.asarray(backup.inner))
    ball, box = (part[..., None, :, :] for part in backup.under_backup(backup.funnel))
    middle, z = times(ball, c)[..., : d + m], joined([ball @ own, box])
    local = sampled(plant, tangent(plant, (centre[:, None] + middle).reshape(-1, d + m)))
    left = remainder(local, box_of(z.reshape(-1, *z.shape[2:]))).sizes
    step, offset, pushes = (
        part.reshape(*c.shape[:2], *part.shape[1:])
        for part in (local.step, local.offset, local.pushes(*left[:2], False))
    )
    # From a piece's middle, x moves by the offset, and each command grows one period older.
    after = np.concatenate([middle[..., :n], times(step[..., n:, : d + m], middle)], axis=-1)
    columns = step @ z
    columns[..., backup.sliding] -= backup.slide[:, None, :d]
    metric = backup.metric[:, None]
    new = metric @ joined([(after + offset)[..., None], columns, pushes])
    old = joined([c[..., None], own]) @ np.eye(1 + d, new.shape[-1])
    return largest_value(new.mT @ new - old.mT @ old) / (c * c).sum(axis=-1)


def largest_value(form: np.ndarray) -> np.ndarray:
    """A bound on [1; f]' form [1; f], with each entry of f within 1."""
    squares = form.diagonal(0, -2, -1)
    crossed = abs(form).sum(axis=(-2, -1)) - abs(squares).sum(axis=-1)
    return squares[..., 0] + squares[..., 1:].clip(0).sum(axis=-1) + crossed
