"""Each cell's core inside its window: the gap between two runs, and where the loop can rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from steadyhand.certificate.funnels.backup import Backup, box_of, farthest, joined, with_held
from steadyhand.certificate.funnels.conditions import Observer, estimate_margin
from steadyhand.certificate.funnels.expansion import Spread
from steadyhand.certificate.funnels.local import remainder, variation
from steadyhand.certificate.loop import Loop, slices

FAINT = 1e-8
ROUNDS = 6  # in which the set of rests narrows


class Region(NamedTuple):
    """The first axis of each array runs over cells. They are as in `controller.funnels.Cores`."""

    backup: Backup
    observer: Observer
    dynamics: np.ndarray
    output: np.ndarray
    window: np.ndarray
    command_window: np.ndarray

    @property
    def spread(self) -> Spread:
        """z on a calm step. The window's test is of the estimate."""
        at, shape = self.backup.at, self.backup.funnel.ball
        level = self.window + estimate_margin(self.backup.metric, self.backup.unseen)[:, None]
        states, commands = np.split(np.eye(at.d + at.m), [at.d], axis=1)
        box = joined([commands * self.command_window[:, None], self.backup.slide])
        return with_held(at, states @ shape * level[..., None], box)

    def following(self) -> np.ndarray:
        """A bound on the next X less the rest, in the funnel's metric."""
        d, local, spread = self.backup.at.d, self.backup.local, self.spread
        steps = local.step[:, None] + local.corners(spread)
        ball, box = (steps @ part[:, None] for part in spread)
        box[..., self.backup.sliding] -= self.backup.slide[:, None, :d]
        rest = joined(
            [local.pushes(*remainder(local, spread).sizes[:2], True), local.offset[..., None]]
        )
        box = joined([box, rest[:, None]])
        return farthest(self.backup.metric[:, None], Spread(ball, box)).max(axis=1)

    def loops(self) -> list[Loop]:
        """Of the gap in [X; s]. One whose bounds were not found has a radius that is not finite.

        Each factor's second order, (F z) M dz + (F dz) M z, acts along M's singular directions.
        """
        (n, m, d, _, held), local, spread = self.backup.at, self.backup.local, self.spread
        size, slopes = d + self.dynamics.shape[1], variation(local, spread)
        (count, factors, *_), k, noise = (
            local.bends.shape,
            local.push.shape[-1],
            self.observer.noise,
        )
        uneven = np.linspace(1, 1.1, d)  # so that no two singular values are equal
        metric, shape = (
            uneven[:, None] * self.backup.metric[:, None],
            self.backup.funnel.ball[:, None] / uneven,
        )
        scale = spread.reach(np.eye(spread.ball.shape[1]))[:, None, None]
        axes, values, _ = np.linalg.svd(metric @ local.bends * scale, full_matrices=False)
        along = (axes.mT @ metric @ local.bends).reshape(count, factors * d, scale.shape[-1])
        directions = np.moveaxis(shape @ axes, 1, 2).reshape(count, d, factors * d)
        faint = (values <= FAINT * values[..., :1]).reshape(count, factors * d, 1)

        parts = slices(noise=len(noise), load=m, bends=factors * d, terms=k, rest=n)
        basis = np.eye(size + parts["rest"].stop)
        q = {name: basis[size:][part] for name, part in parts.items()}
        v = self._sensed(basis, q["noise"])
        u = self.output @ v
        z = joined([basis[:d], u, np.eye(len(held), m) @ q["load"]], -2)
        next_x = local.step @ z + directions @ q["bends"] + local.through @ q["terms"]
        step = joined([next_x + np.eye(d, n) @ q["rest"], basis[d:size] + self.dynamics @ v], -2)
        signals = {"forms": slopes.signals @ z, "along": along @ z, "factors": local.factors @ z}
        signals |= {"x": basis[:n], "y": self.observer.sensor @ basis[:n], "u": u}
        names = slices(**{name: rows.shape[-2] for name, rows in signals.items()})

        radius, each = (
            np.zeros((count, parts["rest"].stop, names["u"].stop)),
            np.repeat(np.eye(factors), d, 0),
        )
        radius[:, parts["bends"], names["along"]] = (spread.reach(local.factors) @ each.T)[
            ..., None
        ] * np.eye(factors * d)
        radius[:, parts["bends"], names["factors"]] = spread.reach(along)[..., None] * each
        unsteady, rows = (
            abs(slopes.whole - slopes.second) + FAINT * slopes.whole,
            joined([*signals.values()], -2),
        )
        radius[:, parts["terms"], names["forms"]] = np.where(
            local.bent[:, None], unsteady, slopes.whole
        )
        radius[:, parts["rest"], names["forms"]] = local.wobble[:, :n] @ unsteady
        # A direction that is mere rounding gets no multiplier: another machine's would differ.
        rounding = np.zeros_like(step)
        rounding[:, :d] = abs(directions) @ (faint * radius[:, parts["bends"]]) @ abs(rows)
        radius[:, parts["bends"]] *= ~faint
        outside = np.concatenate([noise, held[:m], np.zeros(factors * d + k + n)])
        own = zip(step, rows, radius, rounding, strict=True)
        return [Loop(a, c, r, 0 * outside, outside, outside, names, e, parts) for a, c, r, e in own]

    def rests(self, attractor: Spread) -> tuple[np.ndarray, np.ndarray]:
        """How far the estimate (in the metric) and the command are from r's, at a retry's rests.

        With no noise, a controller rests at [X; u] = G f, where f is what pushes X+. The backup's
        rest is G_b f_b. With the share k of the offset, the core's is G f + k (G_b - G) f_b. In f
        and f_b only the remainder differs. The bounds are convex in k, so 0 and 1 are enough.
        """
        backup, (n, m, d, _, _) = self.backup, self.backup.at
        step, unseen = backup.local.step, self.observer.kept @ self.observer.shape
        size = d + self.dynamics.shape[1]
        v = self._sensed(np.eye(size), 0.0)
        both = joined([np.eye(d, size), self.output @ v], -2)
        closed = joined([step[..., : d + m] @ both - np.eye(d, size), self.dynamics @ v], -2)
        by_core = -both @ np.linalg.solve(closed, np.eye(size, d))
        both = joined([np.eye(d), backup.gain], -2)
        by_backup = both @ np.linalg.inv(np.eye(d) - step[..., : d + m] @ both)
        misled = np.eye(d + m, m, -d) @ backup.gain[..., :n] @ unseen
        misled = misled + by_backup @ step[..., : d + m] @ misled
        fixed = backup.constant_pushes()

        def left(spread: Spread) -> np.ndarray:
            return backup.local.pushes(*remainder(backup.local, spread).sizes[:2], False)

        def spread_of(gain: np.ndarray, others: np.ndarray) -> Spread:
            """z. The slide and the held entries are in the same columns as their effects."""
            own = with_held(backup.at, others[..., :0], backup.slide).box
            moved = np.eye(backup.at.size, d + m) @ joined([gain @ fixed, others])
            moved[..., : own.shape[-1]] += own
            return box_of(moved)

        found = left(backup.under_backup(attractor))
        for _ in range(ROUNDS):
            found = np.where(
                abs(new := left(spread_of(by_backup, joined([misled, by_backup @ found]))))
                < abs(found),
                new,
                found,
            )
        carried, own = joined([misled, (by_backup - by_core) @ found]), left(self.spread)
        for _ in range(ROUNDS):
            ends = (by_core, by_core @ own), (by_backup, joined([by_core @ own, carried]))
            first, last = (spread_of(*end).box for end in ends)
            first = np.pad(first, ((0, 0), (0, 0), (0, last.shape[-1] - first.shape[-1])))
            # Between the ends is their mean, plus half their difference times a number within 1.
            new = left(box_of(joined([(first + last) / 2, (first - last) / 2])))
            own = np.where(abs(new) < abs(own), new, own)
        sets = [joined([gain @ fixed, others, np.eye(d + m, n) @ unseen]) for gain, others in ends]
        states = [farthest(backup.metric, box_of(each[:, :d])) for each in sets]
        return np.maximum(*states), np.maximum(*(abs(each[:, d:]).sum(axis=-1) for each in sets))

    def _sensed(self, basis: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """v, from rows that begin with X and s."""
        n, d, states = self.backup.at.n, self.backup.at.d, self.dynamics.shape[1]
        y = self.observer.sensor @ basis[:n] + noise
        return np.vstack([basis[d : d + states], y, basis[n:d]])
