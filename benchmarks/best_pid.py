"""The baseline of single_loops.py: for each loop, the filtered PID that best rejects a load.

    python benchmarks/best_pid.py

It writes results/single-loops/best-pid.json, and uses nothing from steadyhand. The PID is

    C(z) = kp + ki dt / (z - 1) + kd (1 - pole) / dt (z - 1) / (z - pole),    0 <= pole < 1,

where kp and kd may have either sign, so a PID with its filter on all three terms is one of them.
It has the least mean IAE after a unit step of load, on the plant at its lowest, nominal and highest
gain, with a peak sensitivity of at most 2 and no more than the allowed noise gain on all three.
Where no PID reaches 2, it is the one with the least peak.
"""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import expm, matrix_balance
from scipy.optimize import differential_evolution, minimize
from seeded_loops import batch

RESULTS = Path(__file__).parent.parent / "results/single-loops/best-pid.json"
PEAK = 2.0
UNSTABLE, TOO_PEAKED = 100.0, 50.0  # ranks of a candidate, above the logarithm of any IAE


class SampledLoop:
    """x+ = a x + b [u(k - whole); u(k - whole - 1)] and y = gain c x, sampled exactly."""

    def __init__(self, keys):
        self.dt = dt = keys["dt"]
        self.gains = 1 + keys["gain_error"] * np.array([-1, 0, 1])
        self.noise_gain = keys["ripple"] / (keys["noise"] / np.sqrt(3))
        # The companion form, with time in periods.
        top, bottom = (
            np.array(keys[key]) / dt ** np.arange(len(keys[key]))[::-1]
            for key in ("numerator", "denominator")
        )
        n = len(bottom) - 1
        flow = np.eye(n + 1, k=1)
        flow[n - 1, :n] = -bottom[:0:-1] / bottom[0]
        flow, (units, _) = matrix_balance(flow, permute=False, separate=True)
        whole, part = divmod(round(keys["delay"] / dt, 9), 1)
        step, self.whole = expm(flow)[:n], int(whole)
        newer = expm(flow * (1 - part))[:n, n]
        self.a, self.b = step[:, :n], np.stack([newer, step[:, n] - newer], axis=1) / units[n]
        self.c = np.pad(top[::-1], (0, n - len(top))) / bottom[0] * units[:n]
        self.poles = np.linalg.eigvals(self.a)
        roots = np.concatenate([np.roots(top), np.roots(bottom)])
        self.sign = np.sign(top[-1] * bottom[0])  # of the integral gain of any stable loop
        self.slowest = self.whole + 1 + (1 / abs(roots[roots != 0])).sum()  # in periods

    def response(self, z):
        """From the command to the measurement, at each gain."""
        held = self.b[:, 0] + self.b[:, 1] / z[:, None]
        x = np.linalg.solve(z[:, None, None] * np.eye(len(self.a)) - self.a, held[..., None])
        return self.gains[:, None] * (x[..., 0] @ self.c) / z**self.whole

    def spectral_radius(self, kp, ki, kd, pole):
        """Of the closed loop, at the worst gain. The line holds the newest command first."""
        n, lead = len(self.a), kd * (1 - pole) / self.dt
        size = n + 2 + self.whole + 1
        rows, radii = np.eye(size), []
        x, integral, lagged, line = rows[:n], rows[n], rows[n + 1], rows[n + 2 :]
        for gain in self.gains:
            error = -gain * self.c @ x
            sent = np.vstack([kp * error + ki * integral + lead * (error - lagged), line])
            after = [
                self.a @ x + self.b @ sent[-2:],
                integral + self.dt * error,
                pole * lagged + (1 - pole) * error,
                sent[:-1],
            ]
            radii.append(abs(np.linalg.eigvals(np.vstack(after))).max())
        return max(radii)

    def measure(self, control):
        """The IAE, peak sensitivity and noise gain of any linear controller, by simulation.

        `control` maps measurements (2, gains) to commands, a period at each call. The first row
        meets a pulse of load, and the second a pulse of noise; both are too small to meet a limit.
        """
        pulse = 1e-6 * np.array([self.noise_gain, 1.0])[:, None]
        x, line = np.zeros((2, 3, len(self.a))), [np.zeros((2, 3))] * (self.whole + 1)
        outputs = []
        while len(outputs) < 2**17:
            for _ in range(int(5 * self.slowest)):
                first = pulse * (not outputs)
                outputs.append(self.gains * (x @ self.c))
                line.append(control(outputs[-1] + first * [[0], [1]]) + first * [[1], [0]])
                held = np.stack([line[-1 - self.whole], line[-2 - self.whole]], axis=-1)
                x = x @ self.a.T + held @ self.b.T
            stepped = abs(np.cumsum(np.array(outputs)[:, 0], axis=0)) / pulse[0]
            if stepped[-int(5 * self.slowest) :].max() < 1e-6 * stepped.max():
                break
        inputs = np.array(line[self.whole + 1 :]) / pulse
        return {
            "iae": float(stepped.sum(axis=0).mean() * self.dt),
            "peak": float(abs(np.fft.rfft(inputs[:, 0], 16 * len(inputs), axis=0)).max()),
            "noise_gain": float(np.linalg.norm(inputs[:, 1], axis=0).max()),
        }


def running(dt, kp, ki, kd, pole):
    """The PID as a function for `measure`."""
    integral = lagged = 0.0

    def control(y):
        nonlocal integral, lagged
        command = -(kp * y + ki * integral + kd * (1 - pole) / dt * (y - lagged))
        integral, lagged = integral + dt * y, pole * lagged + (1 - pole) * y
        return command

    return control


class Search:
    """Differential evolution on frequency responses, then a local search along the constraints."""

    def __init__(self, loop):
        self.loop = loop
        angles = np.geomspace(2e-3 / loop.slowest, np.pi, 500)
        near = [abs(q.imag) + q.real * np.linspace(-4, 4, 33) for q in np.log(loop.poles + 0j)]
        angles = np.concatenate([angles, np.linspace(0, np.pi, 24 * loop.whole + 50), *near])
        self.angles = np.unique(angles[(angles >= angles[0]) & (angles <= np.pi)])
        self.z = np.exp(1j * self.angles)
        self.plant = loop.response(self.z)
        self.open_poles = (1 - np.append(loop.poles, 1)[:, None] / self.z).prod(axis=0)
        self.samples = 2 ** int(np.ceil(np.log2(max(40 * loop.slowest, 2048))))
        self.even = np.exp(2j * np.pi * np.arange(1, self.samples // 2 + 1) / self.samples)
        self.plant_even = loop.response(self.even)

    def gains(self, v):
        """v holds log w; kp, log(ki / w) and kd w, in units of 1 / |G(w)|; log(1 - pole)."""
        w, dt = np.exp(v[0]), self.loop.dt
        size = np.exp(np.interp(v[0], np.log(self.angles), np.log(abs(self.plant[1]))))
        unit, pole = self.loop.sign / size, 1 - np.exp(v[4])
        return unit * v[1], unit * w / dt * np.exp(v[2]), unit * dt / w * v[3], pole

    def controller(self, gains, z):
        kp, ki, kd, pole = (np.reshape(g, (-1, 1, 1)) for g in gains)
        dt = self.loop.dt
        return kp + ki * dt / (z - 1) + kd * (1 - pole) / dt * (z - 1) / (z - pole)

    def robustness(self, gains):
        """|1 + L| at each gain and frequency, the noise gain's share, and the unstable poles."""
        controller = self.controller(gains, self.z)
        difference = 1 + controller * self.plant
        noise = np.trapezoid(abs(controller / difference) ** 2, self.angles) / np.pi
        # The characteristic polynomial over z^order turns back half a turn for each root outside.
        polynomial = difference * self.open_poles
        turned = np.angle(polynomial[..., 1:] / polynomial[..., :-1]).sum(axis=-1)
        outside = abs(turned / np.pi).round().max(axis=-1)
        return abs(difference), np.sqrt(noise) / self.loop.noise_gain, outside

    def iae(self, gains):
        """By an inverse FFT. The errors sum to 1 / (ki dt), and a slow tail wraps round."""
        loaded = self.plant_even / (1 + self.controller(gains, self.even) * self.plant_even)
        total = np.reshape(1 / (gains[1] * self.loop.dt), (-1, 1, 1)) * np.ones((3, 1))
        errors = np.fft.irfft(np.concatenate([total, loaded / (1 - 1 / self.even)], axis=-1))
        return abs(errors).sum(axis=-1).mean(axis=-1) * self.loop.dt

    def rank(self, v):
        gains = np.array(self.gains(v))
        distance, noise, outside = self.robustness(gains)
        peak, noise = 1 / distance.min(axis=(1, 2)), noise.max(axis=1)
        excess = np.log(np.maximum(peak / PEAK, 1)) + 3 * np.log(np.maximum(noise, 1))
        rank = np.where(outside > 0, UNSTABLE + outside, TOO_PEAKED + excess.clip(max=40))
        if (allowed := rank == TOO_PEAKED).any():
            rank[allowed] = np.log(self.iae(gains[:, allowed]))
        return rank

    def polish(self, start, reaches):
        """SLSQP on the gains, and on the peak too unless it `reaches` 2."""
        start = np.array(start)
        scale = np.append(abs(start[:3]) + 1e-9 * abs(start[0]), 1 - start[3])

        def slack(x):
            distance, noise, _ = self.robustness(start + scale * x[:4])
            return np.append(distance.min(axis=1) - x[4], 1 - noise)

        def cost(x):
            return np.log(self.iae(start + scale * x[:4])[0]) if reaches else -x[4]

        bounds = [(-0.7, 0.7)] * 3 + [(max(-start[3] / scale[3], -0.7), 0.7)]
        bounds.append((1 / PEAK, 1 / PEAK) if reaches else (0, 1 / PEAK))
        x = np.append(np.zeros(4), min(self.robustness(start)[0].min(), 1 / PEAK))
        found = minimize(
            cost, x, method="SLSQP", bounds=bounds, constraints={"type": "ineq", "fun": slack}
        )
        better = slack(found.x).min() > -1e-4 and found.fun < cost(x)
        gains = start + scale * found.x[:4]
        return gains if better and self.loop.spectral_radius(*gains) < 1 else start

    def run(self, seed):
        slow = np.log(0.05 / self.loop.slowest)
        bounds = [(slow, 0), (-0.5, 1.5), (-4, 0.5), (-1.5, 1.5), (slow, 0)]
        found = differential_evolution(
            self.rank,
            bounds,
            rng=seed,
            popsize=10,
            maxiter=70,
            tol=0,
            atol=2e-3,
            recombination=0.9,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        if found.fun >= UNSTABLE:
            return None
        return self.polish(self.gains(found.x), found.fun < TOO_PEAKED)


def best_pid(keys, seeds=3):
    """The gains with their figures from `measure`, or None if no PID was found to stabilise."""
    loop, results = SampledLoop(keys), []
    for gains in map(Search(loop).run, range(seeds)):
        if gains is not None and loop.spectral_radius(*gains) < 1:
            named = dict(zip(("kp", "ki", "kd", "pole"), gains.tolist(), strict=True))
            results.append(named | loop.measure(running(loop.dt, *gains)))
    return min(results, key=lambda r: (max(r["peak"], 1.005 * PEAK), r["iae"]), default=None)


def main():
    results = {}
    for keys in batch():
        results[keys["name"]] = best_pid(keys)
        print(keys["name"], results[keys["name"]], flush=True)
    rows = (f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in results.items())
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
