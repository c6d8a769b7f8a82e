"""A seeded batch of 66 single loops, 11 of each kind, as the keys of `steadyhand.linear_plant`.

Each has +-15% of gain and a time scale from 10 ms to 1,000 s. White sensor noise may reach the
command 10 to 40 times as strongly as a static gain of 1 / |G| would pass it. |G| is taken at rest,
or near the crossover if the plant has no rest. A plant that is stable alone has input limits.
"""

from typing import NamedTuple

import numpy as np

EACH, GAIN_ERROR, NOISE = 11, 0.15, 1e-3


class Shape(NamedTuple):
    """A plant of unit gain, with a time scale near 1."""

    numerator: np.ndarray
    denominator: np.ndarray
    delay: float
    quick: float  # the shortest time that the controller must resolve
    crossover: float = 0.0  # a rough one, if the plant has no rest


def spread(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def product(times):
    """Of the factors (time s + 1)."""
    result = np.ones(1)
    for time in times:
        result = np.polymul(result, [time, 1])
    return result


def lags(rng):
    times = rng.uniform(0.25, 1) ** np.arange(rng.integers(2, 7))
    delay = spread(rng, 0.02, 0.3) * (rng.random() < 0.5)
    return Shape(np.ones(1), product(times), delay, times[1:].sum() + delay)


def dead_time(rng):
    times = [1.0, *rng.uniform(0.1, 0.6, rng.integers(0, 3))]
    delay = spread(rng, 0.2, 8)
    return Shape(np.ones(1), product(times), delay, delay + sum(times[1:]))


def inverse_response(rng):
    times = [1.0, *rng.uniform(0.15, 1, rng.integers(1, 4))]
    zero, delay = spread(rng, 0.15, 3), spread(rng, 0.05, 1) * (rng.random() < 0.5)
    return Shape(product([-zero]), product(times), delay, min(zero, 1) + delay + min(times))


def resonance(rng):
    frequency, damping = spread(rng, 1, 8), spread(rng, 0.02, 0.3)
    times = [1.0, 0.2][: rng.choice([0, 1, 1, 2])]
    numerator = np.ones(1)
    if times and rng.random() < 0.3:  # a drive with a springy load: the zeros come first
        lower = frequency * rng.uniform(0.5, 0.85)
        numerator = np.array([lower**-2, 2 * damping / lower, 1])
    denominator = np.polymul(product(times), [frequency**-2, 2 * damping / frequency, 1])
    delay = spread(rng, 0.1, 1.5) / frequency * (rng.random() < 0.6)
    return Shape(numerator, denominator, delay, 2 / frequency)


def integrator(rng):
    times = rng.uniform(0.2, 1, rng.integers(0, 3))
    count = 2 if rng.random() < 0.2 else 1
    delay = spread(rng, 0.1, 2) * (rng.random() < 0.7 or not len(times))
    lag = times.sum() + delay
    denominator = np.append(product(times), np.zeros(count))
    return Shape(np.ones(1), denominator, delay, lag, 0.5 / count / lag)


def unstable(rng):
    """The delay and the lags take 4% to 40% of the unstable pole's time constant."""
    lag, share = spread(rng, 0.04, 0.4), rng.uniform(0.2, 1)
    others = [[], [(1 - share) * lag], [(1 - share) * lag, 1.0]][rng.integers(3)]
    delay = share * lag if others else lag
    return Shape(np.ones(1), product([-1.0, *others]), delay, lag, max(2, 0.5 / lag))


KINDS = (lags, dead_time, inverse_response, resonance, integrator, unstable)


def single_loop(kind, index):
    rng = np.random.default_rng([KINDS.index(kind), index])
    shape = kind(rng)
    scale, gain = spread(rng, 0.01, 1000), spread(rng, 0.05, 50) * rng.choice([1, 1, 1, -1])
    samples = spread(rng, 8, 70) if kind is dead_time else spread(rng, 6, 25)
    dt = float(f"{scale * shape.quick / samples:.2g}")
    periods = round(scale * shape.delay / dt, 2 if rng.random() < 0.3 else 0)
    s = 1j * shape.crossover
    size = abs(gain * np.polyval(shape.numerator, s) / np.polyval(shape.denominator, s))

    def timed(polynomial):
        return [float(f"{c:.6g}") for c in polynomial * scale ** np.arange(len(polynomial))[::-1]]

    keys = {
        "name": f"{kind.__name__}-{index}",
        "numerator": timed(gain * shape.numerator),
        "denominator": timed(shape.denominator),
        "gain_error": GAIN_ERROR,
        "dt": dt,
        "delay": periods * dt,
        "reference_min": -1.0,
        "reference_max": 1.0,
        "noise": NOISE,
        "ripple": float(f"{spread(rng, 10, 40) / size * NOISE / np.sqrt(3):.4g}"),
    }
    reach = float(f"{rng.uniform(2, 6) / size:.3g}")
    return keys if shape.crossover else keys | {"u_min": -reach, "u_max": reach}


def batch():
    return [single_loop(kind, index) for kind in KINDS for index in range(EACH)]
