"""The volume of a MuJoCo site: a goal to reach, or a place to start."""

from __future__ import annotations

from typing import NamedTuple

import mujoco
import numpy as np

_SHAPE = mujoco.mjtGeom
_THINNEST = 1e-9  # m: a flat start is a zone too


class Zone(NamedTuple):
    centre: np.ndarray
    rotation: np.ndarray  # (3, 3): its axes, as columns
    half_size: np.ndarray  # (3,) of the box that just holds it
    shape: int = _SHAPE.mjGEOM_BOX.value

    @classmethod
    def of_site(cls, model: mujoco.MjModel, data: mujoco.MjData, site: int) -> Zone:
        shape, (first, second, third) = int(model.site_type[site]), model.site_size[site]
        half_size = {
            _SHAPE.mjGEOM_SPHERE.value: (first, first, first),
            _SHAPE.mjGEOM_CYLINDER.value: (first, first, second),
            _SHAPE.mjGEOM_CAPSULE.value: (first, first, second + first),
        }.get(shape, (first, second, third))
        rotation = data.site_xmat[site].reshape(3, 3).copy()
        return cls(data.site_xpos[site].copy(), rotation, np.maximum(half_size, _THINNEST), shape)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """For points (..., 3)."""
        local = abs((points - self.centre) @ self.rotation)
        unit, (radius, _, height) = local / self.half_size, self.half_size
        if self.shape == _SHAPE.mjGEOM_BOX.value:
            return unit.max(axis=-1) < 1
        if self.shape == _SHAPE.mjGEOM_CYLINDER.value:
            return (np.linalg.norm(unit[..., :2], axis=-1) < 1) & (unit[..., 2] < 1)
        if self.shape == _SHAPE.mjGEOM_CAPSULE.value:
            unit[..., 2] = np.maximum(local[..., 2] - (height - radius), 0) / radius
        return np.linalg.norm(unit, axis=-1) < 1

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """A point of it, uniformly."""
        while True:
            point = self.centre + (self.rotation * self.half_size) @ random.uniform(-1, 1, 3)
            if self.contains(point):
                return point
