"""A plant: its model, and everything else that the user knows about the loop."""

from __future__ import annotations

import html
import math
from itertools import compress

import msgspec
import numpy as np

from steadyhand.errors import InputError
from steadyhand.plants.duty import Cost, Profile
from steadyhand.plants.extras import Disturbances, Unmodelled
from steadyhand.plants.intervals import Interval, around, point
from steadyhand.plants.models import LinearModel, Model, Parameter
from steadyhand.signals import Signal

MAX_STATES = 3000
MAX_SIGNALS = 3000
MAX_DELAY_STEPS = 500
STRUCTURES = ("pi", "pid")


class OwnPID(msgspec.Struct, frozen=True, eq=False, tag="pid"):
    """u = kp (b r - y) + ki integral(r - y) + kd s / (filter_time s + 1) (c r - y), y tracked."""

    kp: np.ndarray
    ki: np.ndarray
    kd: np.ndarray
    filter_time: float
    b: np.ndarray
    c: float

    def __post_init__(self) -> None:
        if not self.filter_time >= 0:
            raise InputError("pid.filter_time must not be negative")

    def scaled(self, share: float) -> OwnPID:
        return msgspec.structs.replace(
            self, kp=share * self.kp, ki=share * self.ki, kd=share * self.kd
        )


class OwnSystem(msgspec.Struct, frozen=True, eq=False, tag="system"):
    """[[A, B], [C, D]] from the errors, or from the references and then the measurements."""

    matrix: np.ndarray
    states: int
    discrete: bool

    def scaled(self, share: float) -> OwnSystem:
        rows = np.where(np.arange(len(self.matrix)) < self.states, 1, share)
        return msgspec.structs.replace(self, matrix=rows[:, None] * self.matrix)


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
    delay_min: np.ndarray  # in periods
    delay_max: np.ndarray
    reference_min: np.ndarray
    reference_max: np.ndarray
    load: np.ndarray
    noise: np.ndarray
    cost_weights: np.ndarray
    whole_delays: bool = True  # if not, every real delay from delay_min to delay_max is meant
    jitter: np.ndarray | None = None  # in periods: how far the delay may stray, from step to step
    unmodelled: Unmodelled | None = None
    disturbances: Disturbances | None = None
    wrap: np.ndarray | None = None  # the length of a turn of each measurement, or 0
    max_sensitivity: float | None = None  # None is the default, which may give way
    ripple: np.ndarray | None = None  # likewise
    structure: str | None = None
    controller: OwnPID | OwnSystem | None = None
    cost: Cost = msgspec.field(default_factory=Cost)
    profiles: tuple[Profile, ...] = ()
    y_min: np.ndarray | None = None  # limits on the true measurements, without their noise
    y_max: np.ndarray | None = None
    fitted_to: str | None = None  # the log from which the model or its ranges came

    def __post_init__(self) -> None:
        n, m, p = self.model.shape
        if n > MAX_STATES or max(m, p) > MAX_SIGNALS:
            raise InputError(f"a plant may have {MAX_STATES} states and {MAX_SIGNALS} signals")
        if not 0 < self.dt < math.inf:
            raise InputError(f"dt must be a positive number, not {self.dt}")
        self._require_shapes(m, p)
        self._require_ranges()
        self._require_output_limits()
        self._require_extras()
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
    def delay_line(self) -> np.ndarray:
        """How many past commands of each input can still reach the plant."""
        return np.ceil(self.delay_max + (0 if self.jitter is None else self.jitter)).astype(int)

    @property
    def measured_disturbances(self) -> np.ndarray:
        """The bound of each."""
        given = self.disturbances
        return np.zeros(0) if given is None else given.bound[given.measured]

    @property
    def measured_signals(self) -> tuple[Signal, ...]:
        """The names of those disturbances."""
        given = self.disturbances
        return () if given is None else tuple(compress(given.signals, given.measured))

    @property
    def first_angle(self) -> np.ndarray:
        """An angle that wraps is first read in the turn nearest to this."""
        angle = self.y_point.copy()
        angle[self.tracked] = (self.reference_min + self.reference_max) / 2
        return angle

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing that only a proof in one block can cover."""
        extras = self.jitter, self.unmodelled, self.disturbances
        return self.whole_delays and all(extra is None for extra in extras)

    @property
    def headroom(self) -> np.ndarray:
        """How far each command can go, either way from the operating point, before a limit."""
        return np.minimum(self.u_max - self.u_point, self.u_point - self.u_min)

    @property
    def input_reach(self) -> Interval:
        """`u_min` to `u_max`, less the operating point."""
        return Interval(self.u_min - self.u_point, self.u_max - self.u_point)

    @property
    def x_point(self) -> np.ndarray:
        """The state at the operating point. A linear model's states count from there."""
        n = self.model.shape[0]
        return np.zeros(n) if isinstance(self.model, LinearModel) else self.model.point[:n]

    def near(self, radius: np.ndarray) -> Interval:
        """The states and inputs within `radius` of the operating point."""
        return point(np.append(self.x_point, self.u_point)) + around(radius)

    @property
    def state_box(self) -> Interval:
        """Where the model holds, in physical units. It is infinite where there is no side."""
        model, n = self.model, self.model.shape[0]
        if isinstance(model, LinearModel):
            return Interval(np.full(n, -np.inf), np.full(n, np.inf))
        if model.state_box is None:
            return Interval(model.point[:n] + model.reach.low, model.point[:n] + model.reach.high)
        return Interval(*model.state_box)

    @property
    def state_reach(self) -> Interval:
        """That box, less the operating point."""
        return self.state_box if isinstance(self.model, LinearModel) else self.model.reach

    @property
    def state_radius(self) -> np.ndarray:
        """How far each state can go, either way from the operating point, inside its box."""
        return np.minimum(-self.state_reach.low, self.state_reach.high)

    @property
    def has_output_limits(self) -> bool:
        return self.y_min is not None or self.y_max is not None

    @property
    def output_box(self) -> Interval:
        """`y_min` to `y_max`. It is infinite where there is no limit."""
        free = np.full(len(self.measurements), np.inf)
        return Interval(
            -free if self.y_min is None else self.y_min, free if self.y_max is None else self.y_max
        )

    @property
    def reference_span(self) -> np.ndarray:
        """The width of each range. A fixed set-point counts from the operating point."""
        width = self.reference_max - self.reference_min
        away = abs(self.reference_max - self.y_point[self.tracked])
        return np.where(width > 0, width, np.where(away > 0, away, 1.0))

    def used_parameters(self) -> list[Parameter]:
        models = [self.model] + ([] if self.disturbances is None else [self.disturbances.model])
        used = {q for model in models for q in model.used_parameters()}
        return [q for q in self.model.parameters if q in used]

    def share_of_references(self, radius: np.ndarray) -> float:
        """The least share of a range of references that lies within `radius` of the point."""
        centre = self.y_point[self.tracked]
        low = np.maximum(self.reference_min, centre - radius * (1 + 1e-12))
        high = np.minimum(self.reference_max, centre + radius * (1 + 1e-12))
        width = self.reference_max - self.reference_min
        shares = np.where(width > 0, (high - low) / np.where(width > 0, width, 1), high >= low)
        return float(shares.clip(0, 1).min())

    def replace(self, **changes: object) -> Plant:
        return Plant(**{**msgspec.structs.asdict(self), **changes})

    def facts(self) -> dict[str, str]:
        n, m, p = self.model.shape
        linear = "linear" if isinstance(self.model, LinearModel) else "nonlinear"
        used = [q for q in self.used_parameters() if q.low < q.high]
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
        optional = {"jitter": m, "ripple": m, "wrap": p, "y_min": p, "y_max": p}
        sizes |= {key: size for key, size in optional.items() if getattr(self, key) is not None}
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
        if not (self.delay_min.min() >= 0 and self.delay_line.max() <= MAX_DELAY_STEPS):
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

    def _require_output_limits(self) -> None:
        box = self.output_box
        if (box.low >= box.high).any():
            raise InputError("y_min must be below y_max: swap them")
        followed = box[self.tracked]
        if ((self.reference_min < followed.low) | (self.reference_max > followed.high)).any():
            raise InputError("the references reach outside y_min to y_max: narrow their range")
        if ((self.y_point < box.low) | (self.y_point > box.high)).any():
            raise InputError(
                "the operating point's measurement lies outside y_min to y_max: move the point"
            )

    def _require_extras(self) -> None:
        times = [self.delay_min, self.delay_max] + ([] if self.jitter is None else [self.jitter])
        if self.whole_delays and any(np.any(np.mod(time, 1)) for time in times):
            raise InputError("the delay and its jitter must be whole periods for this plant")
        if self.discrete and not self.whole_delays:
            raise InputError("a discrete model has no delay between whole periods")
        for key in ("jitter", "wrap"):
            if getattr(self, key) is not None and (getattr(self, key) < 0).any():
                raise InputError(f"{key} must not be negative")
        if self.ripple is not None and (self.ripple <= 0).any():
            raise InputError("ripple must be positive; inf sets no limit")
        if self.max_sensitivity is not None and not self.max_sensitivity > 1:
            raise InputError(
                "max_sensitivity must be above 1: it is a ratio, and 1.4 to 2 is usual"
            )
        if self.structure not in (None, *STRUCTURES):
            raise InputError(f'structure must be "pi" or "pid", not {str(self.structure)[:40]!r}')
        if self.structure and self.controller is not None:
            raise InputError("structure restricts the design, so it cannot go with your controller")
        (n, m, _), linear = self.model.shape, isinstance(self.model, LinearModel)
        if (self.unmodelled is not None or self.disturbances is not None) and not linear:
            raise InputError("unmodelled dynamics and E need a linear model")
        if self.unmodelled is not None and self.unmodelled.low.shape != (m,):
            raise InputError(f"unmodelled_frequency must have {m} entries")
        if (given := self.disturbances) is not None and (
            (given.model.states, given.model.parameters) != (n, self.model.parameters)
        ):
            raise InputError(f"E must have {n} rows, and the plant's parameters")
        channels = len(self.tracked) + m + (0 if given is None else len(given.bound))
        if not all(np.isin(own.columns, range(channels)).all() for own in self.profiles):
            raise InputError("a profile has a column for a signal that the plant lacks")


_MAY_BE_INFINITE = ("u_min", "u_max", "rate_limit", "ripple", "y_min", "y_max")


def ranges(parameters: list[Parameter]) -> Interval:
    return Interval([q.low for q in parameters], [q.high for q in parameters])


def listing(items: list[str], most: int = 8) -> str:
    more = f", and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
