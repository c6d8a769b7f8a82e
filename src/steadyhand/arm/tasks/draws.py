"""What is drawn anew in each episode: poses, friction and the force sensor's bias."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from steadyhand.errors import InputError

Drawn = dict[str, np.ndarray]
FIELDS = ("body_pos", "body_quat", "geom_friction", "pair_friction")  # of a model, that they change


class PoseRange(NamedTuple):
    """The semi-axes of two ellipsoids, along the body's own axes. A zero is an axis that stays."""

    shift: tuple[float, float, float]  # m
    turn: tuple[float, float, float] = (0.0, 0.0, 0.0)  # rad, of a rotation vector


@dataclasses.dataclass(frozen=True)
class Draws:
    """Each is uniform.

    Attributes:
        poses: By the name of a body, which takes its sites and children along. Several children of
            the world move as one if their names are joined by commas.
        friction: The least and the most, for every contact.
        force_bias: The most, in N. No taring removes it.
    """

    poses: Mapping[str, PoseRange] = dataclasses.field(default_factory=dict)
    friction: tuple[float, float] | None = None
    force_bias: float = 0.0

    def __post_init__(self) -> None:
        for name, spread in self.poses.items():
            if not (numbers(name, spread, (2, 3)) >= 0).all():
                raise InputError(f"the range of {name} may not be negative")
        if self.friction is not None:
            low, high = numbers("friction", self.friction, (2,))
            if not 0 < low <= high:
                raise InputError("friction needs its least value, above 0, and then its most")
        if numbers("force_bias", self.force_bias, ()) < 0:
            raise InputError("force_bias may not be negative")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each value, by its name. That of a pose is its shift and then its turn."""
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(self.poses, (6,))
        shapes |= {"friction": ()} if self.friction else {}
        return shapes | ({"force_bias": (3,)} if self.force_bias else {})

    def draw(self, random: np.random.Generator) -> Drawn:
        drawn = {
            name: np.concatenate([_within(random, np.array(axes)) for axes in spread])
            for name, spread in self.poses.items()
        }
        if self.friction:
            drawn["friction"] = np.array(random.uniform(*self.friction))
        if self.force_bias:
            drawn["force_bias"] = _within(random, np.full(3, self.force_bias))
        return drawn

    def apply(self, nominal: mujoco.MjModel, drawn: Drawn, model: mujoco.MjModel) -> None:
        """Write the drawn poses and friction into `model`, a copy of `nominal`."""
        for name in self.poses:
            bodies = bodies_named(nominal, name)
            pivot, axes = nominal.body_pos[bodies[0]], nominal.body_quat[bodies[0]]
            shift, vector, arm = np.zeros((3, 3))
            mujoco.mju_rotVecQuat(shift, drawn[name][:3], axes)
            mujoco.mju_rotVecQuat(vector, drawn[name][3:], axes)
            turn = np.array([1.0, 0, 0, 0])
            mujoco.mju_quatIntegrate(turn, vector, 1)
            for body in bodies:
                mujoco.mju_rotVecQuat(arm, nominal.body_pos[body] - pivot, turn)
                model.body_pos[body] = pivot + shift + arm
                mujoco.mju_mulQuat(model.body_quat[body], turn, nominal.body_quat[body])
        if self.friction:
            model.geom_friction[:, 0] = model.pair_friction[:, :2] = drawn["friction"]


def bodies_named(model: mujoco.MjModel, names: str) -> list[int]:
    known = [model.body(index).name for index in range(model.nbody)]
    for name in (split := [name.strip() for name in names.split(",")]):
        if name not in known[1:]:
            listed = ", ".join(filter(None, known[1:]))
            raise InputError(f"the scene has no body named {name!r} to draw; its bodies: {listed}")
    bodies = [known.index(name) for name in split]
    if np.ptp(model.body_parentid[bodies]):
        raise InputError(f"the bodies {names} must have the same parent, to be drawn as one")
    if mujoco.mjtJoint.mjJNT_FREE.value in model.jnt_type[np.isin(model.jnt_bodyid, bodies)]:
        raise InputError(f"{names} has a free joint, and only a mounted body can be drawn")
    if (model.body_mocapid[bodies] >= 0).any():
        raise InputError(f"{names} is a mocap body, and only a mounted body can be drawn")
    return bodies


def numbers(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape != shape or not np.isfinite(array).all():
        count = f"{np.prod(shape)} finite numbers" if shape else "a finite number"
        raise InputError(f"{name} must be {count}, not {value!r}")
    return array


def _within(random: np.random.Generator, axes: np.ndarray) -> np.ndarray:
    """Two more normal variables put a direction's first coordinates uniformly in the ball."""
    normal = random.normal(size=5) * np.append(axes > 0, [1, 1])
    return axes * normal[:3] / np.linalg.norm(normal)
