"""The plants that attack.py simulates, one for each run. They share no code with the checker.

Signals are (runs, choices, size). Within a period each input is a staircase: `jumps` holds its
steps as (runs, choices, count, inputs), and they come at `times`, in periods from the sample.
"""

import numpy as np
from msgspec.structs import replace
from scipy.linalg import expm

from steadyhand.plants.graph import Node

SUBSTEPS = 4  # of Runge-Kutta, between two jumps


class LinearPlants:
    """Sampled exactly, with the period split at each jump."""

    def __init__(self, plant, factors, times):
        (n, m, _), matrices = plant.model.shape, plant.model.matrices(factors)
        flow = matrices[:, :n]
        if plant.disturbances is not None:
            flow = np.concatenate([flow, plant.disturbances.matrices(factors)], axis=-1)
        square = np.pad(flow, ((0, 0), (0, flow.shape[2] - n), (0, 0))) * plant.dt
        self.a, b, self.e = np.split(
            flow if plant.discrete else expm(square)[:, :n], [n, n + m], -1
        )
        later = [
            expm(square * (1 - times[:, jump, i, None, None]))[:, :n, n + i, None]
            for jump in range(1, times.shape[1])
            for i in range(m)
        ]
        self.plant, self.b, self.c = plant, np.concatenate([b, *later], -1), matrices[:, n:, :n]

    def output(self, x):
        return self.plant.y_point + x @ self.c.mT

    def step(self, x, jumps, disturbance):
        pushed = jumps.reshape(*jumps.shape[:2], -1) @ self.b.mT
        return x @ self.a.mT + pushed + disturbance @ self.e.mT


class NonlinearPlants:
    """By Runge-Kutta. Contact lasts, as the certificate assumes."""

    def __init__(self, plant, factors, times):
        graph = plant.model.graph
        nodes = tuple(
            Node("max", node.arguments * 2) if node.operation == "in_contact" else node
            for node in graph.nodes
        )
        self.plant, self.graph = plant, replace(graph, nodes=nodes)
        self.n, self.factors = plant.model.shape[0], factors.T[..., None]
        self.point, self.times = plant.model.point[: self.n], times[:, None]
        inner = np.sort(times[:, 1:].reshape(len(times), -1))
        self.cuts = np.pad(inner, ((0, 0), (1, 1)), constant_values=(0, 1)).T[..., None, None]

    def output(self, x):
        return self._model(x, self.plant.u_point)[..., self.n :]

    def step(self, x, jumps, disturbance):
        for begin, end in zip(self.cuts[:-1], self.cuts[1:], strict=True):
            u = self.plant.u_point + (jumps * (self.times <= begin[..., None])).sum(axis=2)
            if self.plant.discrete:
                return self._model(x, u)[..., : self.n] - self.point
            h = self.plant.dt * (end - begin) / SUBSTEPS
            for _ in range(SUBSTEPS):
                slopes = [0.0]
                for share in (0, 0.5, 0.5, 1):
                    slopes.append(self._model(x + share * h * slopes[-1], u)[..., : self.n])
                x = x + h / 6 * (slopes[1] + 2 * slopes[2] + 2 * slopes[3] + slopes[4])
        return x

    def _model(self, x, u):
        inputs = [*np.moveaxis(x + self.point, -1, 0), *np.moveaxis(u, -1, 0), *self.factors]
        return np.stack(np.broadcast_arrays(*self.graph.evaluate(np, inputs)), axis=-1)


class Link:
    """The way from the controller to the plant, on which each command has a delay of its own.

    The plant holds the newest command that has arrived. Queues are (runs, choices, age, inputs).
    """

    def __init__(self, plant, delay, rng):
        self.rng, self.options = rng, delay[:, None]  # the delays that a run's commands can have
        if plant.jitter is not None:
            strays = np.stack(np.broadcast_arrays(-1, 1, rng.uniform(-1, 1, delay.shape)), axis=1)
            self.options = (self.options + strays * plant.jitter).clip(0)
        if plant.whole_delays:
            self.options = self.options.round()
        parts = self.options[:, : 0 if plant.whole_delays else None] % 1
        self.times = np.concatenate([0 * delay[:, None], parts], axis=1)

    def steady(self, ages):
        """The same delay for every command of a run."""
        runs, count, _ = self.options.shape
        return self.options[np.arange(runs), np.arange(runs) % count][:, None, None].repeat(ages, 2)

    def redrawn(self, delays, choices):
        """Choices of delay for the commands under way. What has happened already stays."""
        (runs, count, m), ages = self.options.shape, np.arange(delays.shape[2])[:, None]
        if count == 1:
            return delays
        picks = self.rng.integers(count, size=(runs, choices, len(ages), m))
        new = np.take_along_axis(self.options[:, None], picks, axis=2)
        return np.where((delays >= ages) & (new >= ages), new, delays)

    def jumps(self, commands, delays):
        """Each command adds its step over the one before, when it or a newer one arrives."""
        arrival = np.minimum.accumulate(delays - np.arange(delays.shape[2])[:, None], axis=2)
        steps = -np.diff(commands, axis=2, append=0) * (arrival < 1)
        slot = abs(arrival[:, :, None].clip(0) - self.times[:, None, :, None]).argmin(axis=2)
        return np.stack([(steps * (slot == k)).sum(axis=2) for k in range(self.times.shape[1])], 2)


class ModelError:
    """1 + W Delta on each input, where Delta is an all-pass of gain 1 on the circle |z| = rate.

    It acts alike on every instant of the period, as a sum of whole-period echoes would.
    """

    def __init__(self, plant, rate, runs, rng):
        given, shape = plant.unmodelled, (runs, 1, 1, len(plant.inputs))
        # W(s) = (high s + low a) / (s + a) has size 1 at the frequency; s = 2 (z - 1) / (z + 1).
        a = plant.dt * given.frequency * np.sqrt((given.high**2 - 1) / (1 - given.low**2))
        self.pole, self.low = (2 - a) / (2 + a), given.low
        self.direct = (2 * given.high + given.low * a) / (2 + a)
        lag = (1 - self.pole) / (np.array([[rate], [-rate]]) - self.pole)
        largest = abs(self.direct + (self.low - self.direct) * lag).max(axis=0)
        self.gain = rng.choice([-1, 1], shape) * np.minimum(given.high / largest, 1)
        corner = np.exp(rng.uniform(np.log(0.01), np.log(30), shape))
        self.zero = np.where(rng.random(shape) < 0.25, 1, (1 - corner) / (1 + corner))
        self.rate = rate

    def step(self, lagged, echo, jumps):
        """The next states of W and of Delta, and the jumps that reach the model."""
        weighted = self.direct * jumps + (self.low - self.direct) * lagged
        error = self.gain * ((1 - self.zero**2) * echo - self.zero * weighted)
        lagged = self.pole * lagged + (1 - self.pole) * jumps
        return lagged, self.rate * (self.zero * echo + weighted), jumps + error
