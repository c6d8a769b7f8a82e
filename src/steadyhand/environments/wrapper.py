"""A user's environment under a certified controller, for an agent from any library."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from steadyhand.certificate.statement import Certificate
from steadyhand.controller import cycle
from steadyhand.controller.build import is_feedforward
from steadyhand.controller.law import State
from steadyhand.controller.runtime import Controller
from steadyhand.environments import proved
from steadyhand.environments.guarantee import Coverage
from steadyhand.errors import ControllerFault, InputError
from steadyhand.plants.plant import Plant

Reader = Callable[[Any], ArrayLike]  # of the environment's observation, whatever its space
_LARGEST = float(np.finfo(np.float32).max)


class CertifiedLoop(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """The certified core drives `env`, and the agent's action, from -1 to 1, is one of:

    - "residual": added to the command, within a budget that fades once the reference rests;
    - "subgoal": the core's reference, within the range that the certificate allows.

    `plant` is a Plant, a plant file, a task's name or a run's folder. The guarantee is about that
    description: of how `env` fits it, only the period and the action's limits are checked.

    `measurement`, `reference`, `state`, `first_command` and `disturbance` (the measured ones) are
    functions of `env`'s observation. The reference may be a constant, and is the operating point if
    left out. It must not depend on the plant's state. `command` turns a command into `env`'s
    action. `dt` is `env`'s period, and is needed if it has no attribute of that name. The agent
    sees `Controller.observe`; with `observe_env`, then `env`'s own observation too.

    A `gentle` core weighs its commands against its error, for a reward that charges for them. That
    is the default for a linear plant that has limits and does not settle by itself.

    `info["guarantee"]` is "contraction", "convergence", "bounded", "bounded tracking" or "none".
    """

    def __init__(
        self,
        env: gymnasium.Env,
        plant: str | Path | Plant,
        measurement: Reader,
        reference: Reader | ArrayLike | None = None,
        *,
        action: Literal["residual", "subgoal"] = "residual",
        command: Callable[[np.ndarray], ArrayLike] | None = None,
        state: Reader | None = None,
        first_command: Reader | None = None,
        disturbance: Reader | None = None,
        dt: float | None = None,
        observe_env: bool = False,
        gentle: bool | None = None,
    ) -> None:
        given = {"plant": plant, "measurement": measurement, "reference": reference, "dt": dt}
        given |= {"action": action, "command": command, "state": state, "observe_env": observe_env}
        gymnasium.utils.RecordConstructorArgs.__init__(
            self,
            _disable_deepcopy=True,
            first_command=first_command,
            disturbance=disturbance,
            gentle=gentle,
            **given,
        )
        if not isinstance(env, gymnasium.Env) or not _continuous(env.action_space):
            raise InputError("wrap a single Gymnasium environment whose action is a Box of floats")
        if action not in ("residual", "subgoal"):
            raise InputError(f'action must be "residual" or "subgoal", not {action!r}')
        gymnasium.Wrapper.__init__(self, env)
        self._subgoals = action == "subgoal"
        self._loop = proved.proved(plant, not self._subgoals, gentle)
        self.plant = described = self._loop.case.plant
        _require_period(env, described, dt)
        # A subgoal depends on the plant's state, so it must never refill a residual's budget.
        self.controller = Controller(self._loop.controller, residual=not self._subgoals)
        if not self._subgoals and self.controller.law.residual is None:
            raise InputError(
                'this certificate leaves no room for a residual: use action="subgoal", or ask '
                "for a narrower range of references"
            )
        if is_feedforward(self.controller.law):
            raise InputError(
                "this run was trained with --no-residual, and its certificate is of a feed-forward "
                'alone: use action="subgoal", or give the plant in its place'
            )
        self.certificate = Certificate(self.controller.law, (self._loop.case,))
        self._coverage = Coverage(self._loop, self.controller.law, state is not None)
        point = described.y_point[described.tracked]
        radius = self._loop.case.proof.scope.reference_radius(described)
        ends = described.reference_min, described.reference_max
        self.reference_min, self.reference_max = np.clip(ends, point - radius, point + radius)
        constant = point if reference is None else reference
        self._reference = reference if callable(reference) else lambda _: constant
        self._measurement, self._command, self._state = measurement, command, state
        self._first_command, self._observe_env = first_command, observe_env
        self._disturbance = disturbance
        self._features = len(self.controller.observe(described.y_point, point))
        size = self._features + (spaces.flatdim(env.observation_space) if observe_env else 0)
        self.observation_space = spaces.Box(-_LARGEST, _LARGEST, (size,), np.float32)
        actions = len(point) if self._subgoals else len(described.inputs)
        self.action_space = spaces.Box(-1, 1, (actions,), np.float32)
        self._signals: tuple[np.ndarray, np.ndarray, Any, Any] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        seen, info = self.env.reset(seed=seed, options=options)
        self.controller.reset(self._first_command and self._first_command(seen))
        observation, y, r, state = self._sense(seen, None)
        coming = self._coming(y, self.reference_min if self._subgoals else r, None)
        self._coverage.begin(self.controller.memory.state.command, coming, state)
        in_region = self._coverage.follow(coming, state, True)
        return observation, info | self._coverage.guarantee(in_region, self._subgoals, self._budget)

    def step(
        self, action: ArrayLike
    ) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        """An action beyond -1 to 1 is clipped. One with a NaN raises ControllerFault."""
        if self._signals is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        (y, r, applied, d), budget = self._signals, self._budget
        if self._subgoals:
            command = self.controller.step(
                y, subgoal := self.subgoal(action), applied, disturbance=d
            )
        else:
            command = self.controller.step(y, r, applied, self._bounded(action), disturbance=d)
        passed, obeyed = self._action_for(command)
        seen, reward, terminated, truncated, info = self.env.step(passed)
        applied = None if obeyed or self._command else passed.ravel()
        observation, y, r, state = self._sense(seen, applied)
        coming = self._coming(y, subgoal if self._subgoals else r, applied)
        in_region = self._coverage.follow(coming, state, obeyed)
        claims = self._coverage.guarantee(in_region, self._subgoals, max(budget, self._budget))
        return observation, reward, terminated, truncated, info | claims | {"command": command}

    def subgoal(self, action: ArrayLike) -> np.ndarray:
        """The reference for which an action stands: -1 is `reference_min`, 1 `reference_max`."""
        low, high = self.reference_min, self.reference_max
        return np.clip(low + (high - low) * (self._bounded(action) + 1) / 2, low, high)

    def save(
        self, folder: str | Path, layers: Sequence[tuple[ArrayLike, ArrayLike]] | None = None
    ) -> Path:
        """Write the controller and its certificate, for `load`, `check` and `export`.

        `layers`, (weight, bias) pairs with a tanh after each, becomes the residual's network.
        """
        law = self.controller.law
        if layers is not None:
            law = proved.with_network(law, layers, self._features)
        proved.save(Path(folder), self._loop, law)
        return Path(folder)

    def _sense(self, seen: Any, applied: np.ndarray | None) -> tuple[np.ndarray, Any, Any, Any]:
        self._signals = None
        y, r = (
            np.array(read(seen), float, ndmin=1) for read in (self._measurement, self._reference)
        )
        d = self._disturbance and np.array(self._disturbance(seen), float, ndmin=1)
        observation = self.controller.observe(y, r, applied, disturbance=d)
        groups = len(self.controller.memory.state.budget.level)
        self._signals, self._budget = (y, r, applied, d), float(observation[:groups].max())
        if self._observe_env:
            own: Any = spaces.flatten(self.env.observation_space, seen)
            observation = np.append(observation, own)
        state = None if self._state is None else np.array(self._state(seen), float, ndmin=1)
        return observation.clip(-_LARGEST, _LARGEST).astype(np.float32), y, r, state

    def _coming(self, y: np.ndarray, r: np.ndarray, applied: np.ndarray | None) -> State:
        """The controller's state once it has read these signals. Its angles are unwrapped."""
        law, idle = self.controller.law, np.zeros(len(self.plant.inputs))
        with np.errstate(all="ignore"):
            memory = cycle.advance(law, self.controller.memory, cycle.Sensed(y, r, applied), idle)[
                0
            ]
        return memory.state

    def _bounded(self, action: ArrayLike) -> np.ndarray:
        array, shape = np.array(action, float, ndmin=1), self.action_space.shape
        if array.shape != shape or np.isnan(array).any():
            raise ControllerFault(f"the action must have the shape {shape} and no NaN: {array}")
        return array.clip(-1, 1)

    def _action_for(self, command: np.ndarray) -> tuple[np.ndarray, bool]:
        """`env`'s action, and whether its limits let the command through."""
        space: Any = self.env.action_space
        wanted = np.asarray(
            self._command(command.copy()) if self._command else command, space.dtype
        )
        if wanted.size != space.low.size:
            raise InputError(
                f"the command has {wanted.size} entries and the environment's action "
                f"{space.low.size}: give command=, a function from one to the other"
            )
        passed = wanted.reshape(space.shape).clip(space.low, space.high)
        return passed, bool((passed.ravel() == wanted.ravel()).all())


def _continuous(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype in (np.float32, np.float64)


def _require_period(env: gymnasium.Env, plant: Plant, dt: float | None) -> None:
    if dt is None and env.has_wrapper_attr("dt"):
        dt = env.get_wrapper_attr("dt")
    if not isinstance(dt, numbers.Real):
        raise InputError(
            f"the certificate holds at a period of {plant.dt:g} {plant.time_unit}, and the "
            "environment has no number named dt: give dt=, the time of one of its steps"
        )
    if not math.isclose(dt, plant.dt, rel_tol=1e-6):
        raise InputError(
            f"the environment's period is {dt:g} and the plant's {plant.dt:g} {plant.time_unit}: "
            "describe the plant at the environment's period. If that figure is not the time of "
            "one step in the plant's unit, give dt="
        )
