"""A controller on disk: `controller.json` names its signals, and the law is plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from steadyhand import documents
from steadyhand.controller.arrays import LinearMap
from steadyhand.controller.build import feature_layout
from steadyhand.controller.funnels import Chain, Cores, Funnels, Settings
from steadyhand.controller.law import Core, Frame, Law, Linear, RateLimit, Wrap
from steadyhand.controller.recovery import Recovery
from steadyhand.controller.residual import LARGEST_FEATURE, Residual, TimedResidual
from steadyhand.errors import InputError
from steadyhand.signals import Signal

NAME = "controller"
UNCERTIFIED = "uncertified"  # the key in the settings of a controller that was saved with no proof
_PARTS: dict[str, Any] = {"frame": Frame, "linear": Linear, "core": Core}
_PARTS |= {"rate_limit": RateLimit, "residual": Residual, "features": LinearMap, "wrap": Wrap}
_PARTS |= {"recovery": Recovery}
_CHAIN: dict[str, Any] = {"funnels": Funnels, "cores": Cores, "settings": Settings}
_CHAIN_AXES = (
    "tN tN UN UtN XXN mXN IN tXN mN mN XUN XN mUN KN KN",
    "nVN mVN nmN ntN IN mN",
    "pS Sp t   ",  # the last three are numbers
)
_LAYERS = ("residual.weights", "residual.biases", "recovery.weights", "recovery.biases")


class Monitor(msgspec.Struct, frozen=True, eq=False):
    """Signals outside these bounds show that the loop has left what the certificate covers."""

    measurement_min: np.ndarray
    measurement_max: np.ndarray
    reference_min: np.ndarray
    reference_max: np.ndarray


class SavedController(msgspec.Struct, frozen=True, eq=False):
    name: str
    dt: float
    time_unit: str
    inputs: tuple[Signal, ...]
    measurements: tuple[Signal, ...]
    arrays: dict[str, np.ndarray]
    monitor: Monitor | None = None
    # Anything that runs around the law, such as an arm's planner. The checksum covers it too.
    kind: str = "loop"
    settings: dict[str, Any] = {}
    disturbances: tuple[Signal, ...] = ()  # those that are measured

    @property
    def law(self) -> Law:
        law = unpack(self.arrays)
        arrays = law.frame.command_point, law.frame.measurement_point, law.frame.disturbance_scale
        names = self.inputs, self.measurements, self.disturbances
        if [*map(len, arrays)] != [*map(len, names)]:
            raise InputError("the controller's signal names do not fit its arrays")
        return law


def read_controller(folder: str | Path) -> SavedController:
    return documents.read(finished(Path(folder)), NAME, SavedController)


def finished(folder: Path) -> Path:
    if (folder / "config.json").exists() and not (folder / f"{NAME}.json").exists():
        raise InputError(f"the run in {folder} has not finished: train it again with --resume")
    return folder


def pack(law: Law) -> dict[str, np.ndarray]:
    """The law as named float64 and int64 arrays."""
    arrays, parts = {}, law._replace(chain=None)._asdict()
    for part, fields in (parts | (law.chain._asdict() if law.chain else {})).items():
        for field, value in fields._asdict().items() if fields is not None else ():
            key = f"{part}.{field}"
            for index, array in enumerate(value) if key in _LAYERS else [("", value)]:
                if array is not None:
                    kind = np.int64 if np.asarray(array).dtype.kind == "i" else np.float64
                    arrays[f"{key}{index}"] = np.array(array, kind)
    return arrays


def unpack(arrays: Mapping[str, np.ndarray]) -> Law:
    """The inverse of `pack`, refusing arrays that do not fit each other."""

    def read(part: str, kind: Any) -> Any:
        fields: dict[str, Any] = {}
        for name in kind._fields:
            if (key := f"{part}.{name}") in _LAYERS:
                count = max(sum(other.startswith(key) for other in arrays), 1)
                fields[name] = tuple(arrays[f"{key}{index}"] for index in range(count))
            elif key in arrays or name not in kind._field_defaults:
                fields[name] = arrays[key]
        return kind(**fields)

    given = {key.partition(".")[0] for key in arrays} | _PARTS.keys() - Law._field_defaults.keys()
    kinds = _PARTS | ({"residual": TimedResidual} if "residual.rest_steps" in arrays else {})
    try:
        law = Law(**{part: read(part, kind) for part, kind in kinds.items() if part in given})
        if given & _CHAIN.keys():
            law = law._replace(chain=Chain(*(read(*part) for part in _CHAIN.items())))
    except KeyError as missing:
        raise InputError(f"the controller lacks the array {missing}") from None
    _require_fit(law)
    return law


def _require_fit(law: Law) -> None:
    frame, sizes = law.frame, dict[str, int]()

    def fit(name: str, array: np.ndarray, axes: Sequence[str], below: int | None = None) -> None:
        """Each letter of `axes` is a size, which must be the same wherever it appears."""
        fits = array.ndim == len(axes) and all(
            sizes.setdefault(axis, size) == size and (size > 0 or axis in "nd")
            for axis, size in zip(axes, array.shape, strict=True)
        )
        if below is not None:
            fits &= array.dtype.kind == "i" and bool(((array >= 0) & (array < below)).all())
        limit = name in ("command_min", "command_max")
        if not fits or np.isnan(array).any() or (np.isinf(array).any() and not limit):
            raise InputError(f"the controller's array {name} has a wrong shape or value")

    fit("tracked", frame.tracked, "t", below=frame.measurement_point.size)
    for part, shapes in (
        (frame, ("t", "p", "m", "p", "m", "m", "m", "d")),
        (law.linear, ("nw", "mw", "mw", "nm", "xv", "nm")),
        (law.core, ("abm",) * 3),
        (law.rate_limit, ("m", "m")),
        (law.residual, ("m", "nm", "", "")),
        (law.features, ("fk",)),
        (law.wrap, ("p", "t", "p")),
    ):
        fields = part._asdict().items() if part else ()
        for (name, array), axes in zip(fields, shapes, strict=False):
            fit(name, array, axes)
    n, m, p, w = (sizes[axis] for axis in "nmpw")
    periods, spare = divmod(w - n - p - sizes["t"] - sizes["d"], m)
    if periods < 1 or spare or law.linear.reset.shape != (n + m, w - n):
        raise InputError("the controller's matrices do not fit its signals")
    positive = (
        frame.measurement_scale,
        frame.command_scale,
        frame.disturbance_scale,
        law.core.integral,
    )
    if not all((array > 0).all() for array in (*positive, frame.command_max - frame.command_min)):
        raise InputError("the controller's scales, integral slopes and ranges must be positive")
    if law.features is not None and law.features.columns is not None:
        fit("columns", law.features.columns, "fk", below=w + p)
    elif sizes.get("k", w + p) != w + p:
        raise InputError("the controller's features do not fit its signals")
    if law.chain is not None:
        sizes["I"] = 1
        for tables, letters in zip(law.chain, _CHAIN_AXES, strict=True):
            for array, axes in zip(tables, letters.split(" "), strict=True):
                fit("of the funnels", array, axes)
        fit("nearby", law.chain.funnels.nearby.astype(np.int64), "KN", below=sizes["N"])
        past = sizes["X"] - sizes["S"]
        fitting = (sizes["U"], sizes["V"]) == (sizes["X"] + m, n + p + past)
        if not (fitting and past in range(0, periods * m + 1, m)):
            raise InputError("the controller's funnels do not fit its signals")
    if (recovery := law.recovery) is not None:
        ends, depth = frame.command_max - frame.command_min, len(recovery.weights)
        if law.chain is None or np.isinf(ends).any() or depth != len(recovery.biases):
            raise InputError("the controller's recovery needs funnels, limits and whole layers")
        sizes |= {"layer 0": 2 * p, f"layer {depth}": m, "both": 2}
        for array, axis in zip(recovery[:3], ("p", "p", "both"), strict=True):
            fit("of the recovery", array, [axis])
        for index, (weight, bias) in enumerate(zip(*recovery[3:], strict=True)):
            fit("of the recovery", weight, [f"layer {index}", f"layer {index + 1}"])
            fit("of the recovery", bias, [f"layer {index + 1}"])
    if (residual := law.residual) is None:
        return
    if isinstance(residual, Residual):
        moving = sizes["t"] + sizes["d"]
        sizes |= {"e": moving, "c": moving + p + 2 * m}
        own = {"ceiling": "", "watch": "eg", "keep": "r", "unit": "c", "integrated": "t"}
        for name, axes in own.items():
            fit(name, getattr(residual, name), axes)
        fit("group", residual.group, "c", sizes["g"])
        if not ((residual.unit > 0).all() and residual.floor > 0 and residual.ceiling <= 1e6):
            raise InputError("the controller's residual has a scale or a budget out of range")
        if residual.explained is not None:
            fit("explained", residual.explained, "")
            if not residual.explained < LARGEST_FEATURE:
                raise InputError("the controller's residual explains more error than it can see")
        features = feature_layout(residual).size
    elif law.features is None:
        raise InputError("the controller's residual has no features")
    else:
        features = 1 + sizes["f"]
    if not len(residual.weights) == len(residual.biases) < 10:
        raise InputError("the controller's residual has a wrong number of layers")
    fit("gather", residual.gather, "G0", features)
    for index, (weight, bias) in enumerate(zip(residual.weights, residual.biases, strict=True)):
        fit("weights", weight, f"{index}{index + 1}")
        fit("biases", bias, f"G{index + 1}")
    fit("scatter", residual.scatter, "m", residual.biases[-1].size)
    if isinstance(residual, Residual) and residual.direct is not None:
        fit("gather", residual.gather, "g0")
        fit("direct", residual.direct, f"0{len(residual.weights)}")
