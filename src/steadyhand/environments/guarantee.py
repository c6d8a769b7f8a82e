"""Which of the certificate's claims can be made of an episode, from what has been seen of it."""

from __future__ import annotations

import numpy as np

from steadyhand.certificate.proof import sides
from steadyhand.controller import cycle
from steadyhand.controller.law import Law, State
from steadyhand.environments.proved import Proved
from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval, within
from steadyhand.plants.models import Model, NonlinearModel


class Coverage:
    """A region's proof begins at an allowed start, so an episode that is once outside stays so."""

    def __init__(self, loop: Proved, law: Law, state_is_given: bool) -> None:
        self._law, self._monitor, self._plant = law, loop.controller.monitor, loop.case.plant
        self._extent, model = loop.case.claims.region, self._plant.model
        if self._extent is not None and not (state_is_given or _measures_state(model)):
            raise InputError(
                "the certificate holds for starts in a region, and the measurement is not the "
                "plant's state: give state=, a function from the observation to that state"
            )
        self._covered, self._only_converges = True, loop.case.claims.only_converges

    def begin(self, command: np.ndarray, read: State, state: np.ndarray | None) -> None:
        if self._extent is not None:
            away, doubt = self._away(read, state)
            at_rest = np.array_equal(command, self._plant.u_point)
            self._covered = at_rest and bool(
                within(Interval(away - doubt, away + doubt), sides(self._extent.start)).all()
            )

    def follow(self, read: State, state: np.ndarray | None, obeyed: bool) -> bool:
        """Whether the loop is in the region.

        `read` is the controller's state after the newest signals, and `obeyed` is whether the plant
        got the last command.
        """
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
        settled = "convergence" if self._only_converges else "contraction"
        claim = "bounded tracking" if subgoals else "bounded" if budget > 0 else settled
        return {"guarantee": claim if in_region else "none", "in_region": in_region}


def _measures_state(model: Model) -> bool:
    n = model.shape[0]
    if isinstance(model, NonlinearModel):
        return list(model.graph.outputs[n:]) == list(range(n))
    exact = not model.error[n:].any() and (model.positions[:, 0] < n).all()
    return bool(exact and np.array_equal(model.nominal[n:, :n], np.eye(n)))
