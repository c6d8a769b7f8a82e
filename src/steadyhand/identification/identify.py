"""The verb `identify`: from a log to a plant file."""

from __future__ import annotations

import dataclasses
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from steadyhand.errors import InputError
from steadyhand.identification import excitation
from steadyhand.identification.estimation import Fit
from steadyhand.identification.leftover import Weight
from steadyhand.identification.log import Log, read_log
from steadyhand.identification.operating import control_period, noise_bounds, operating_point
from steadyhand.identification.plant_file import plant_file
from steadyhand.identification.ranges import MOST_GAIN_ERROR, Entry, uncertainty
from steadyhand.identification.saturation import clipped, hidden_limits
from steadyhand.identification.search import fit_output, score, thinned
from steadyhand.plants import values
from steadyhand.plants.linear import linear_plant
from steadyhand.plants.plant import Plant
from steadyhand.plants.table import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SIGNALS = 4  # inputs, and outputs
POOR_FIT = 0.7


@dataclasses.dataclass(frozen=True, repr=False)
class Identification:
    """A fitted plant, for `certify` or `train`, and the `text` of its plant file."""

    plant: Plant
    text: str
    notes: tuple[str, ...]
    _fits: tuple[Fit, ...]
    _entries: tuple[Entry, ...]
    _weights: tuple[Weight, ...]

    def figure(self) -> Figure:
        """Each output beside the model's response to the logged inputs."""
        from steadyhand.identification.figure import draw_fit

        return draw_fit(self._fits)

    def summary(self) -> dict[str, Any]:
        """Plain data, for JSON. Times are in the log's unit."""
        log = self._fits[0].channels[0].log
        return {
            "models": [_figures(log, entry) for entry in self._entries],
            "fit": {
                s.name: fit.followed[0] for s, fit in zip(log.outputs, self._fits, strict=True)
            },
            "known_up_to": {
                s.name: w.frequency / log.period
                for s, w in zip(log.inputs, self._weights, strict=True)
            },
            "plant": tomllib.loads(self.text),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        summary, unit = self.summary(), self.plant.time_unit
        lines = [f"Identified from {self.plant.fitted_to}:"]
        for one in summary["models"]:
            parts = [f"gain {one['gain']:.4g} ±{one['gain_error']:.0%}"]
            parts += [f"lag {lag:.4g} {unit}" for lag in one["lags"]]
            if ring := one["resonance"]:
                parts.append(
                    f"{ring['frequency']:.4g} rad/{unit} with damping {ring['damping']:.3g}"
                )
            parts.append(f"dead time {one['delay']:.3g} {unit}")
            lines.append(
                f"  - {one['input']} to {one['output']}: {one['form']}; {', '.join(parts)}."
            )
        for name, share in summary["fit"].items():
            lines.append(f"  - From the inputs alone, the model follows {share:.0%} of {name}.")
        for name, w in summary["known_up_to"].items():
            lines.append(f"  - The log says little of {name} above {w:.3g} rad/{unit}.")
        return "\n".join(lines + [f"  - {note}" for note in self.notes])


def identify(
    log: str | Path,
    out: str | Path | None = None,
    *,
    time: Column | None = None,
    inputs: Column | Sequence[Column],
    outputs: Column | Sequence[Column],
    dt: float | None = None,
    period: float | None = None,
) -> Identification:
    """Fit a model and its uncertainty to a logged test, in open or closed loop.

    Args:
        log: A table in text, such as a CSV file.
        out: A new plant file to write. A picture of the fit goes beside it, as a .png.
        time: A column, by its name or its number. Numbers count from 1, or from 0 if one is 0.
        inputs: The columns of what drives the plant. In closed loop, the controller's commands.
        outputs: The columns of what is measured.
        dt: The control period, in the log's unit of time. Default: from the log.
        period: The time between two rows, for a log with no column of times.

    Raises InputError if the log cannot be read, or cannot support a model. It names a test to run.
    """
    inputs, outputs = values.items(inputs), values.items(outputs)
    if not 0 < min(len(inputs), len(outputs)) <= max(len(inputs), len(outputs)) <= MAX_SIGNALS:
        raise InputError(f"identify takes from 1 to {MAX_SIGNALS} inputs, and as many outputs")
    if time is None and period is None:
        raise InputError("give --time, the column of times; or --period, if the log has none")
    files = [] if out is None else [Path(out), Path(out).with_suffix(".png")]
    if len(set(files)) < len(files):
        raise InputError(f"{out} is the name of the picture: end the plant file's with .toml")
    for file in filter(Path.exists, files):
        raise InputError(f"{file} exists, and is never overwritten: choose another --out")
    found = identified(
        read_log(log, time, inputs, outputs, period), dt, files[0].stem if files else Path(log).stem
    )
    if files:
        files[0].parent.mkdir(parents=True, exist_ok=True)
        found.figure().savefig(files[1])
        with files[0].open("x", encoding="utf-8") as new:
            new.write(found.text)
    return found


@threadpool_limits.wrap(1, "blas")  # on matrices this thin, threads only wait for each other
def identified(log: Log, dt: float | None = None, name: str = "plant") -> Identification:
    excitation.require_movement(log)
    thin, notes = thinned(log), list(log.notes)
    fits = [fit_output(thin, output) for output in range(len(log.outputs))]
    excitation.require_effects(thin, fits)
    if np.isfinite(limits := hidden_limits(fits)).any():
        again = [fit_output(clipped(thin, limits), output) for output in range(len(fits))]
        if sum(map(score, again)) < sum(map(score, fits)) - excitation.LEAST_EVIDENCE:
            log, thin, fits = clipped(log, limits), clipped(thin, limits), again
            for side, j in np.argwhere(np.isfinite(limits)):
                notes.append(
                    f"{log.inputs[j].name} has no further effect {('below', 'above')[side]} about "
                    f"{limits[side, j]:.3g}, so that is taken as the actuator's limit."
                )
    entries, weights = uncertainty(fits)
    excitation.require_evidence(thin, entries)
    if (used := len(thin.u) * thin.period / (len(log.u) * log.period)) < 0.95:
        notes.append(f"The fit is to the {used:.0%} of the log in which the inputs move most.")
    for signal, fit in zip(log.outputs, fits, strict=True):
        if fit.followed[0] < POOR_FIT:
            notes.append(
                f"Much of {signal.name} is noise, drift or what no linear model can follow: look "
                "at the picture before you rely on the fit."
            )
    for entry in (e for e in entries if e.gain_error >= MOST_GAIN_ERROR):
        notes.append(
            f"The gain from {log.inputs[entry.term.input].name} to "
            f"{log.outputs[entry.output].name} may err by more than the {MOST_GAIN_ERROR:.0%} "
            "given: test with longer steps."
        )
    text = plant_file(
        log,
        thin.period,
        control_period(log, thin, entries) if dt is None else values.number("dt", dt),
        entries,
        weights,
        operating_point(thin, fits, entries),
        noise_bounds(log, thin, fits),
        notes,
    )
    plant = linear_plant(name=name[:200], **tomllib.loads(text))
    if not plant.limited.any():
        notes.append("The file gives the command NO LIMITS: see its comment on u_min and u_max.")
    return Identification(plant, text, tuple(notes), tuple(fits), tuple(entries), tuple(weights))


def _figures(log: Log, entry: Entry) -> dict[str, Any]:
    term, period = entry.term, log.period
    ring = dict(
        zip(
            ("frequency", "damping"),
            np.multiply(term.resonance or 0, [1 / period, 1]).tolist(),
            strict=True,
        )
    )
    return {
        "input": log.inputs[term.input].name,
        "output": log.outputs[entry.output].name,
        "form": term.words(),
        "gain": float(entry.gains[0] / period**term.integrator),
        "gain_error": entry.gain_error,
        "delay": term.delay * period,
        "lags": [lag * period for lag in term.lags],
        "resonance": ring if term.resonance else None,
        "zeros": (
            entry.gains[1:] / entry.gains[0] * period ** np.arange(1, term.zeros + 1)
        ).tolist(),
        "integrator": term.integrator,
        "unstable": term.unstable,
    }
