"""Which of the certificate's claims can be made of an episode, from what has been seen of it."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.funnels.statement import sees_state
from steadyhand.certificate.proof import sides
from steadyhand.controller import cycle
from steadyhand.controller.funnels import rest_at
from steadyhand.controller.law import Law, State
from steadyhand.environments.proved import Proved
from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval, point, within
from steadyhand.plants.models import Model, NonlinearModel


class Coverage:
    """A region's proof begins at an allowed start, so an episode that is once outside stays so.

    Funnels that see the whole state are the exception: their claims hold from any step inside.
    """

    def __init__(self, loop: Proved, law: Law, state_is_given: bool) -> None:
        self._law, self._monitor, self._plant = law, loop.controller.monitor, loop.case.plant
        self._extent, self._only_converges = (
            loop.case.claims.region,
            loop.case.claims.only_converges,
        )
        if law.chain is not None and sees_state(law):
            self._extent = None  # the controller's own verdict is the whole truth
        if self._extent is not None and not (state_is_given or _measures_state(self._plant.model)):
            raise InputError(
                "the certificate holds for starts in a region, and the measurement is not the "
                "plant's state: give state=, a function from the observation to that state"
            )
        self._covered, self._calm, self._strikes = True, (True, True), 0.0

    def begin(self, command: np.ndarray, read: State, state: np.ndarray | None) -> None:
        self._calm, self._strikes = (True, True), 0.0
        if self._extent is None:
            return
        (away, doubt), allowed = self._away(read, state), sides(self._extent.start)
        pushed, n = command - self._plant.u_point, len(self._plant.x_point)
        if (chain := self._law.chain) is None:
            self._covered = not pushed.any()
        else:  # a start counts from the rest at its first output, as do its past commands
            rest = rest_at(np, chain, read.measurement[self._plant.tracked])
            past = np.resize(pushed, len(allowed.low) - n) - rest[n : len(allowed.low)]
            self._covered = bool(within(point(past), allowed[n:]).all())
            away, allowed = away - rest[:n], allowed[:n]
        self._covered &= bool(within(Interval(away - doubt, away + doubt), allowed).all())

    def follow(self, read: State, state: np.ndarray | None, obeyed: bool) -> bool:
        """Whether the loop is in the region.

        `read` is the controller's state after the newest signals, and `obeyed` is whether the plant
        got the last command.
        """
        if (governor := read.governor) is not None:  # each step that is not calm is a strike
            calm = governor.strikes[0] == self._strikes and not governor.waiting[0]
            self._calm, self._strikes = (self._calm[1], bool(calm)), governor.strikes[0]
        inside = obeyed and bool(cycle.in_region(self._law, self._monitor, read))
        if self._extent is None:
            return inside
        away, doubt = self._away(read, state)
        box = sides(self._extent.state)
        self._covered &= inside and bool(
            ((box.low <= away + doubt) & (away - doubt <= box.high)).all()
        )
        return self._covered

    def _away(self, read: State, state: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | float]:
        """Each state less the operating point, and how far off that may be."""
        plant = self._plant
        if state is None:
            return read.measurement, plant.noise
        n = plant.model.shape[0]
        if state.shape != (n,):
            raise InputError(f"state= gave the shape {state.shape}, and the plant has {n} states")
        return state - plant.x_point, 0.0

    def guarantee(self, in_region: bool, subgoals: bool, budget: float) -> dict[str, object]:
        contracts = all(self._calm) if self._law.chain else not self._only_converges
        settled = "contraction" if contracts else "convergence"
        claim = "bounded tracking" if subgoals else "bounded" if budget > 0 else settled
        return {"guarantee": claim if in_region else "none", "in_region": in_region}


def _measures_state(model: Model) -> bool:
    n = model.shape[0]
    if isinstance(model, NonlinearModel):
        return list(model.graph.outputs[n:]) == list(range(n))
    exact = not model.error[n:].any() and (model.positions[:, 0] < n).all()
    return bool(exact and np.array_equal(model.nominal[n:, :n], np.eye(n)))
