"""The sampled loop that the proof is of: one mode of the tip, under the law, against a contact.

The law is the same on all six scaled axes, so along each eigenvector of the tip's mobility
J M^-1 J' the loop is this one, with that eigenvalue as its `response`:

    v+ = v + h response (f_late + F)       x+ = x + h v+

An arm that takes velocities has v+ = v + response (w_late - v) instead. The surroundings give

    F = -grad W(x + T (v + v+) / 2 + S (v+ - v) / h)

where W is convex, with curvature at most k. That is any number of flat, frictionless, one-sided
springs, each of which may touch or not. Signals are deviations from the rest.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.arm.admittance import law
from steadyhand.arm.admittance.law import Admittance

INPUTS = 3  # -F, and the core's departures from the PI in z and in s
MOST_DAMPING_TIME = 0.002  # s: of a spring, its damper over its stiffness
# MuJoCo's default solref (0.02, 1) and solimp (0.9, 0.95), at the surface.
_TIME, _SURFACE, _DEEP = 0.02, 0.9, 0.95


class Envelope(msgspec.Struct, frozen=True):
    """All that a proof must cover."""

    periods: tuple[float, ...]
    stiffness: float  # N/m
    force_delay: float  # s at most, beyond the one period that every reading takes
    command_delay: float  # s, to the nearest period
    slope_share: float  # the core's slopes are within this of 1
    inertia: tuple[float, float]  # kg: the tip's least and most, in any direction
    velocity_lag: float | None = None  # s at most, for an arm that takes velocities


class Contact(NamedTuple):
    stiffness: float  # k
    damping_times: tuple[float, float]  # the least and the most T
    inertia_time: float  # S, in s^2


# Its law is x + T v + S a, with the velocity at the start of a step.
MUJOCO_DAMPING_TIME = 2 * _DEEP * _TIME / _SURFACE
MUJOCO_INERTIA_TIME = (_DEEP * _TIME) ** 2 / _SURFACE


class Step(NamedTuple):
    """Rows that act on [state; inputs]. Each is affine in `response`, and in T."""

    after: np.ndarray  # the next state
    gradient: np.ndarray  # g = -F
    point: np.ndarray  # p: the argument of W, less g / k
    mean_point: np.ndarray  # m, the state of the multiplier: m+ = beta m + (1 - beta) p
    terms: np.ndarray  # z and s
    departures: np.ndarray


class Case(NamedTuple):
    """One loop, for a range of responses and of damping times."""

    gains: Admittance
    contact: Contact
    force_steps: int  # how old the reading is
    command_steps: int
    takes_velocity: bool
    responses: tuple[float, float]

    def __str__(self) -> str:
        contact = "MuJoCo's contact" if self.contact.inertia_time else "a spring"
        h = self.gains.period
        return f"{contact} at {1 / h:g} Hz, with the force {1000 * h * self.force_steps:g} ms old"

    def step(self, response: float, damping_time: float, smoothing: float) -> Step:
        gains, h = self.gains, self.gains.period
        sizes = [4, int(not self.takes_velocity), self.force_steps, self.command_steps]
        rows = np.eye(sum(sizes) + INPUTS)
        (x, v, w, lead), integral, forces, commands, inputs = np.split(rows, np.cumsum(sizes))
        gradient, departures = inputs[0], inputs[1:]
        w = law.next_reference(gains, w, law.driving_velocity(gains, -x, forces[-1]))
        if self.takes_velocity:
            *line, late = w, *commands
            change, terms = response * (late - v), 0 * departures
        else:
            s = integral[0]
            z, integral = law.pi_terms(gains, v - w, integral)
            *line, late = z + s + departures.sum(axis=0), *commands
            change, terms = h * response * (late - gradient), np.array([z, s])
        # The state holds x + T v - m in place of m, so that the metric varies little with T.
        mean_point = x + damping_time * v - lead
        ahead = damping_time / 2 + self.contact.inertia_time / h
        rest = ahead * change - gradient / self.contact.stiffness
        lead = h * (v + change) + damping_time * change + smoothing * lead - (1 - smoothing) * rest
        point = x + damping_time * v + rest
        state = [x + h * (v + change), v + change, w, lead, *integral, -gradient, *forces[:-1]]
        return Step(np.array([*state, *line]), gradient, point, mean_point, terms, departures)


def cases(gains: Admittance, envelope: Envelope) -> list[Case]:
    """Each period, each kind of contact, and each whole delay of the force."""
    (least, most), lag, found = envelope.inertia, envelope.velocity_lag, []
    for period in envelope.periods:
        # With less damping than half a step, an Euler step makes energy as contact begins.
        times = (period / 2 * (lag is None), max(period, MOST_DAMPING_TIME))
        spring = Contact(envelope.stiffness, times, 0)
        times = MUJOCO_DAMPING_TIME, MUJOCO_DAMPING_TIME
        mujoco = Contact(math.inf, times, MUJOCO_INERTIA_TIME - period * MUJOCO_DAMPING_TIME / 2)
        contacts, responses = [spring, mujoco], (1 / most, 1 / least)
        if lag is not None:
            contacts, responses = [spring], (-math.expm1(-period / lag), 1.0)
        late = round(envelope.command_delay / period)
        oldest = 1 + math.ceil(envelope.force_delay / period - 1e-9)
        found += [
            Case(gains._replace(period=period), contact, steps, late, lag is not None, responses)
            for contact in contacts
            for steps in range(1, oldest + 1)
        ]
    return found
