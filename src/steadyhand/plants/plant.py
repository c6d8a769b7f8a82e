"""A plant: its model, and everything else that the user knows about the loop."""

from __future__ import annotations

import html
import math

import msgspec
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.intervals import Interval
from steadyhand.plants.models import LinearModel, Model, Parameter
from steadyhand.signals import Signal

MAX_STATES = 3000
MAX_SIGNALS = 3000
MAX_DELAY_STEPS = 40


class PI(msgspec.Struct, frozen=True, eq=False):
    """u = kp e + ki * integral(e), with e = reference - tracked."""

    kp: np.ndarray
    ki: np.ndarray


class Plant(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    """Build one with `linear_plant`, `nonlinear_plant`, `from_control` or `read_plant`.

    Limits and references are in physical units. The load adds to the input after the delay.
    """

    name: str
    model: Model
    discrete: bool
    dt: float
    time_unit: str
    inputs: tuple[Signal, ...]
    measurements: tuple[Signal, ...]
    tracked: np.ndarray
    integrate: np.ndarray
    u_point: np.ndarray
    y_point: np.ndarray
    u_min: np.ndarray
    u_max: np.ndarray
    rate_limit: np.ndarray  # per unit of time
    delay_min: np.ndarray  # whole periods
    delay_max: np.ndarray
    reference_min: np.ndarray
    reference_max: np.ndarray
    load: np.ndarray
    noise: np.ndarray
    cost_weights: np.ndarray
    pi: PI | None = None

    def __post_init__(self) -> None:
        n, m, p = self.model.shape
        if n > MAX_STATES or max(m, p) > MAX_SIGNALS:
            raise InputError(f"a plant may have {MAX_STATES} states and {MAX_SIGNALS} signals")
        if not 0 < self.dt < math.inf:
            raise InputError(f"dt must be a positive number, not {self.dt}")
        self._require_shapes(m, p)
        self._require_ranges()
        if not isinstance(self.model, LinearModel) and (
            self.model.discrete != self.discrete
            or not np.array_equal(self.model.point[n:], np.append(self.u_point, self.y_point))
        ):
            raise InputError("the plant's operating point or time base differs from its model's")

    @property
    def everything(self) -> tuple[np.ndarray, np.ndarray]:
        """All the rows and columns of the model's matrix."""
        n, m, p = self.model.shape
        return np.arange(n + p), np.arange(n + m)

    @property
    def factors(self) -> list[Parameter]:
        return self.model.factors(*self.everything)

    @property
    def limited(self) -> np.ndarray:
        return np.isfinite(self.u_min) | np.isfinite(self.u_max)

    @property
    def headroom(self) -> np.ndarray:
        """How far each command can go, either way from the operating point, before a limit."""
        return np.minimum(self.u_max - self.u_point, self.u_point - self.u_min)

    @property
    def state_radius(self) -> np.ndarray:
        """Of the box in which the model holds. It is infinite where there is none."""
        if isinstance(self.model, LinearModel):
            return np.full(self.model.states, np.inf)
        return self.model.state_radius

    @property
    def reference_span(self) -> np.ndarray:
        """The width of each range. A fixed set-point counts from the operating point."""
        width = self.reference_max - self.reference_min
        away = abs(self.reference_max - self.y_point[self.tracked])
        return np.where(width > 0, width, np.where(away > 0, away, 1.0))

    def share_of_references(self, radius: np.ndarray) -> float:
        """The least share of a range of references that lies within `radius` of the point."""
        point = self.y_point[self.tracked]
        low = np.maximum(self.reference_min, point - radius * (1 + 1e-12))
        high = np.minimum(self.reference_max, point + radius * (1 + 1e-12))
        width = self.reference_max - self.reference_min
        shares = np.where(width > 0, (high - low) / np.where(width > 0, width, 1), high >= low)
        return float(shares.clip(0, 1).min())

    def replace(self, **changes: object) -> Plant:
        return Plant(**{**msgspec.structs.asdict(self), **changes})

    def facts(self) -> dict[str, str]:
        n, m, p = self.model.shape
        linear = "linear" if isinstance(self.model, LinearModel) else "nonlinear"
        used = [q for q in self.model.used_parameters() if q.low < q.high]
        named = [f"{q.name} {q.low:.10g} to {q.high:.10g}" for q in used]
        entries = len(self.factors) - len(self.model.parameters)
        least, most = self.delay_min.min() * self.dt, self.delay_max.max() * self.dt
        delay = f"{least:g} to {most:g}" if least < most else f"{most:g}"
        return {
            "model": f"{linear}, {'discrete' if self.discrete else 'continuous'}; "
            f"{n} states, {m} inputs, {p} measurements",
            "period": f"{self.dt:g} {self.time_unit}",
            "inputs": listing([signal.name for signal in self.inputs]),
            "tracked": listing([self.measurements[index].name for index in self.tracked]),
            "uncertain": listing(named + [f"{entries} matrix entries"] * bool(entries))
            or "nothing",
            "delay": f"{delay} {self.time_unit}",
            "limits": f"{self.limited.sum()} inputs limited, "
            f"{np.isfinite(self.rate_limit).sum()} rate-limited",
        }

    def __repr__(self) -> str:
        return "\n".join([f"Plant {self.name}", *(f"  {k}: {v}" for k, v in self.facts().items())])

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in self.facts().items())
        return f"<table><caption>{html.escape(self.name)}</caption>{''.join(rows)}</table>"

    def _require_shapes(self, m: int, p: int) -> None:
        tracked = self.tracked
        if (
            tracked.ndim != 1
            or tracked.dtype.kind != "i"
            or not 0 < len(np.unique(tracked)) == len(tracked)
            or ((tracked < 0) | (tracked >= p)).any()
        ):
            raise InputError(f"tracked must list different measurements, from 0 to {p - 1}")
        t = len(tracked)
        sizes = dict.fromkeys(("u_point", "u_min", "u_max", "rate_limit", "load"), m)
        sizes |= {"delay_min": m, "delay_max": m, "y_point": p, "noise": p, "integrate": t}
        sizes |= dict.fromkeys(("reference_min", "reference_max", "cost_weights"), t)
        for key, size in sizes.items():
            value = getattr(self, key)
            if value.shape != (size,):
                raise InputError(f"{key} must have {size} entries, not {value.size}")
            if np.isnan(value).any() or (np.isinf(value).any() and key not in _MAY_BE_INFINITE):
                raise InputError(f"{key} holds a NaN or an infinity: give a finite number")
        if (len(self.inputs), len(self.measurements)) != (m, p):
            raise InputError(f"the plant needs {m} input names and {p} measurement names")
        if self.integrate.dtype != bool:
            raise InputError("integrate must hold true or false for each tracked measurement")
        for key in ("kp", "ki") if self.pi else ():
            gain = getattr(self.pi, key)
            if gain.shape != (m, t) or not np.isfinite(gain).all():
                raise InputError(
                    f"pi.{key} must be {m} x {t} finite numbers: a row for each input and a "
                    "column for each tracked measurement"
                )

    def _require_ranges(self) -> None:
        for low, high in (("reference_min", "reference_max"), ("delay_min", "delay_max")):
            if (getattr(self, low) > getattr(self, high)).any():
                raise InputError(f"{low} is above {high}: swap them")
        if (self.u_min >= self.u_max).any():
            raise InputError("u_min must be below u_max: swap them")
        if ((self.u_point < self.u_min) | (self.u_point > self.u_max)).any():
            raise InputError("the operating point's input lies outside u_min to u_max: set u_point")
        for q in self.model.parameters:
            if not -math.inf < q.low <= q.high < math.inf:
                raise InputError(f"parameter {q.name} must be [low, high], finite, low first")
        if {self.delay_min.dtype.kind, self.delay_max.dtype.kind} != {"i"} or not (
            self.delay_min.min() >= 0 and self.delay_max.max() <= MAX_DELAY_STEPS
        ):
            raise InputError(f"delay must be from 0 to {MAX_DELAY_STEPS} periods: raise dt")
        for key in ("load", "noise", "cost_weights"):
            if (getattr(self, key) < 0).any():
                raise InputError(f"{key} must not be negative")
        if not self.cost_weights.any():
            raise InputError("cost_weights must not all be zero")
        if (self.rate_limit <= 0).any():
            raise InputError("rate_limit must be positive")
        if (np.isfinite(self.rate_limit) & np.isinf(self.u_max - self.u_min)).any():
            raise InputError("an input with a rate_limit needs u_min and u_max too")


_MAY_BE_INFINITE = ("u_min", "u_max", "rate_limit")


def ranges(parameters: list[Parameter]) -> Interval:
    return Interval([q.low for q in parameters], [q.high for q in parameters])


def listing(items: list[str], most: int = 8) -> str:
    more = f", and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
