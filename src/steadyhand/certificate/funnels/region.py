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


def windowed(backup: Backup, window: np.ndarray, command_window: np.ndarray) -> Spread:
    """z on a calm step. The window's test is of the estimate."""
    at, level = backup.at, window + estimate_margin(backup.metric, backup.unseen)[:, None]
    states, commands = np.split(np.eye(at.d + at.m), [at.d], axis=1)
    box = joined([commands * command_window[:, None], backup.slide])
    return with_held(at, states @ backup.funnel.ball * level[..., None], box)


def following(backup: Backup, spread: Spread) -> np.ndarray:
    """A bound on the next X less the rest, in the funnel's metric, after a `windowed` z."""
    local, steps = backup.local, backup.local.step[:, None] + backup.local.corners(spread)
    ball, box = (steps @ part[:, None] for part in spread)
    box[..., backup.sliding] -= backup.slide[:, None, : backup.at.d]
    left = local.pushes(*remainder(local, spread).sizes[:2], True)
    box = joined([box, joined([left, local.offset[..., None]])[:, None]])
    return farthest(backup.metric[:, None], Spread(ball, box)).max(axis=1)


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
        return windowed(self.backup, self.window, self.command_window)

    def loops(self) -> list[Loop]:
        """Of the gap in [X; s]. One whose bounds were not found has a radius that is not finite.

        Its unknown terms are the noise, the load, the second order along `_principal` directions,
        the mean of each term's higher orders, and the terms' movement within a period.
        """
        (n, m, d, _, held), local, spread = self.backup.at, self.backup.local, self.spread
        size, noise = d + self.dynamics.shape[1], self.observer.noise
        directions, along, faint = self._principal()
        slopes, factors, terms = variation(local, spread), len(local.factors), len(local.bent)

        parts = slices(noise=len(noise), load=m, bends=factors * d, terms=terms, rest=n)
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
        rows = joined([*signals.values()], -2)

        # The gap in a factor's second order is (F z) M dz + (F dz) M z, with z midway.
        radius = np.zeros((len(step), parts["rest"].stop, names["u"].stop))
        owner = np.repeat(np.eye(factors), d, axis=0)
        sizes = spread.reach(local.factors) @ owner.T
        radius[:, parts["bends"], names["along"]] = sizes[..., None] * np.eye(factors * d)
        radius[:, parts["bends"], names["factors"]] = spread.reach(along)[..., None] * owner
        higher = abs(slopes.whole - slopes.second) + FAINT * slopes.whole
        mean = np.where(local.bent[:, None], higher, slopes.whole)
        changing = np.where(local.steady[:, None], higher, slopes.whole)
        radius[:, parts["terms"], names["forms"]] = mean
        radius[:, parts["rest"], names["forms"]] = local.wobble[:, :n] @ changing

        # A direction that is mere rounding gets no multiplier: another machine's would differ.
        rounding = np.zeros_like(step)
        rounding[:, :d] = abs(directions) @ (faint * radius[:, parts["bends"]]) @ abs(rows)
        radius[:, parts["bends"]] *= ~faint
        outside = np.concatenate([noise, held[:m], np.zeros(factors * d + terms + n)])
        own = zip(step, rows, radius, rounding, strict=True)
        return [Loop(a, c, r, 0 * outside, outside, outside, names, e, parts) for a, c, r, e in own]

    def rests(self, attractor: Spread) -> tuple[np.ndarray, np.ndarray]:
        """How far the estimate (in the metric) and the command are from r's, at a retry's rests.

        With no noise, a controller rests at [X; u] = G f, where f is what pushes X+. The backup's
        rest is G_b f_b. With the share k of the offset, the core's is G f + k (G_b - G) f_b. In f
        and f_b only the remainder differs. The bounds are convex in k, so 0 and 1 are enough.

        The bound on f holds only inside the window. So the backup's rest, where the way begins,
        is bounded apart from it.
        """
        backup, (n, m, d, _, _) = self.backup, self.backup.at
        by_core, by_backup = self._gains_at_rest()
        fixed, unseen = backup.constant_pushes(), self.observer.kept @ self.observer.shape
        misled = np.eye(d + m, m, -d) @ backup.gain[..., :n] @ unseen  # by the estimate's error
        misled = misled + by_backup @ backup.local.step[..., : d + m] @ misled

        def remainder_in(spread: Spread) -> np.ndarray:
            return backup.local.pushes(*remainder(backup.local, spread).sizes[:2], False)

        def narrowed(bound: np.ndarray, columns: np.ndarray) -> np.ndarray:
            new = remainder_in(box_of(columns))
            return np.where(abs(new) < abs(bound), new, bound)

        def z_at(gain: np.ndarray, others: np.ndarray) -> np.ndarray:
            """Columns. The slide and the held entries are in the same ones as their effects."""
            own = with_held(backup.at, others[..., :0], backup.slide).box
            moved = np.eye(backup.at.size, d + m) @ joined([gain @ fixed, others])
            moved[..., : own.shape[-1]] += own
            return moved

        of_backup = remainder_in(backup.under_backup(attractor))
        for _ in range(ROUNDS):
            start = by_backup, joined([misled, by_backup @ of_backup])
            of_backup = narrowed(of_backup, z_at(*start))
        carried = joined([misled, (by_backup - by_core) @ of_backup])
        of_core = remainder_in(self.spread)
        for _ in range(ROUNDS):
            ends = (by_core, by_core @ of_core), (by_backup, joined([by_core @ of_core, carried]))
            first, last = (z_at(*end) for end in ends)
            first = np.pad(first, ((0, 0), (0, 0), (0, last.shape[-1] - first.shape[-1])))
            # Between the ends is their mean, plus half their difference times a number within 1.
            of_core = narrowed(of_core, joined([(first + last) / 2, (first - last) / 2]))
        error = np.eye(d + m, n) @ unseen
        sets = [joined([gain @ fixed, others, error]) for gain, others in (start, *ends)]
        states = [farthest(backup.metric, box_of(each[:, :d])) for each in sets]
        commands = [abs(each[:, d:]).sum(axis=-1) for each in sets]
        return np.max(states, axis=0), np.max(commands, axis=0)

    def _gains_at_rest(self) -> tuple[np.ndarray, np.ndarray]:
        """G and G_b: from a constant push on X+ to [X; u], under the core and under the backup."""
        _, m, d, _, _ = self.backup.at
        step, size = self.backup.local.step[..., : d + m], d + self.dynamics.shape[1]
        v = self._sensed(np.eye(size), 0.0)
        core = joined([np.eye(d, size), self.output @ v], -2)
        change = joined([step @ core - np.eye(d, size), self.dynamics @ v], -2)
        backup = joined([np.eye(d), self.backup.gain], -2)
        return (
            -core @ np.linalg.solve(change, np.eye(size, d)),
            backup @ np.linalg.inv(np.eye(d) - step @ backup),
        )

    def _principal(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each factor's M as `directions` times `along`, by its singular vectors in the metric.

        And which of those directions are too faint to tell from rounding.
        """
        bends, (count, factors, d, size) = self.backup.local.bends, self.backup.local.bends.shape
        uneven = np.linspace(1, 1.1, d)  # so that no two singular values are equal
        metric = uneven[:, None] * self.backup.metric[:, None]
        shape = self.backup.funnel.ball[:, None] / uneven
        scale = self.spread.reach(np.eye(size))[:, None, None]
        axes, values, _ = np.linalg.svd(metric @ bends * scale, full_matrices=False)
        return (
            np.moveaxis(shape @ axes, 1, 2).reshape(count, d, factors * d),
            (axes.mT @ metric @ bends).reshape(count, factors * d, size),
            (values <= FAINT * values[..., :1]).reshape(count, factors * d, 1),
        )

    def _sensed(self, basis: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """v, from rows that begin with X and s."""
        n, d, states = self.backup.at.n, self.backup.at.d, self.dynamics.shape[1]
        y = self.observer.sensor @ basis[:n] + noise
        return np.vstack([basis[d : d + states], y, basis[n:d]])
