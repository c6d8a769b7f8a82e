"""Peg-touch's stability boundary in slope space, and where each policy stands in it."""

from __future__ import annotations

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from steadyhand.controller import law as control
from steadyhand.controller.law import Array, Law
from steadyhand.controller.residual import Residual
from steadyhand.design.result import Design
from steadyhand.experiments.peg_touch.task import DT, SHIFTED, TRAINING
from steadyhand.runs.evaluation import EVALUATION_STREAM
from steadyhand.simulation.episodes import Draws, Episodes
from steadyhand.simulation.scenarios import SET_POINTS
from steadyhand.simulation.simulator import Simulator, begin, close
from steadyhand.simulation.task import Task

EPISODES = 32  # of each seed
CHANNELS = (("position", "tau_x", None), ("force", "tau_z", "K_s"))


def stability_margin(p: Array, i: Array, channel: int, parameters: dict) -> np.ndarray:
    """Positive where the PI (p, i) is stable on every plant of the range, in contact.

    With a = T / tau, a channel is y+ = y + a (K u - y), u = p e + i s, s+ = s + T e. Jury's three
    conditions on it are affine in a and in K, so the range's corners decide.
    """
    _, lag, gain = CHANNELS[channel]
    margins = []
    for tau, k in itertools.product(parameters[lag], parameters[gain] if gain else [1]):
        trace = 2 - DT / tau * (1 + k * p)
        determinant = trace - 1 + DT / tau * k * i * DT
        margins += [1 - determinant, 1 + trace + determinant, 1 - trace + determinant]
    return np.min(margins, axis=0)


def final_slopes(task: Task, law: Law) -> np.ndarray:
    """(2, episodes, channels): the gains p and i that `law` acts like as each episode ends.

    A residual that fades is left out, since it has no say in where the loop rests.
    """
    law = law._replace(residual=None) if isinstance(law.residual, Residual) else law
    episodes = task.episodes(Draws(0, EVALUATION_STREAM, 0, EPISODES))
    return np.asarray(_final_slopes(Simulator.of(task), law, episodes, task.length(SET_POINTS)))


@eqx.filter_jit
def _final_slopes(simulator: Simulator, law: Law, episodes: Episodes, steps: int) -> Array:
    def slopes(memory: control.State, measurement: Array, reference: Array) -> Array:
        def step(y: Array, integral: Array) -> tuple[Array, Array]:
            after, u = control.step(jnp, law, memory._replace(linear=integral), y, reference)
            return u, after.linear

        jacobians = jax.jacfwd(step, (0, 1))(measurement, memory.linear)
        (u_by_y, u_by_s), (s_by_y, _) = jax.tree.map(jnp.diag, jacobians)
        return -jnp.stack([u_by_y, u_by_s * s_by_y / simulator.dt])

    with jax.default_matmul_precision("highest"):
        now, memory = jax.lax.fori_loop(
            0,
            steps,
            lambda k, loop: close(simulator, law, episodes, loop, k)[0],
            begin(simulator, law, episodes),
        )
        return jax.vmap(slopes, out_axes=1)(memory, *simulator.sense(episodes, now, steps)[1:3])


def plot_slope_space(start: Design, laws: dict[str, list[Law]]) -> Figure:
    """The last of `laws` is the PI, in whose gains the box is stated."""
    points = {
        method: np.concatenate([final_slopes(start.task, law) for law in own], axis=1)
        for method, own in laws.items()
    }
    pi_name, pi = points.popitem()
    figure = Figure((12, 5), layout="constrained")
    for channel, axes in enumerate(figure.subplots(1, 2)):
        gains, seen = pi[:, 0, channel], np.concatenate([*points.values()], 1)[..., channel]
        low, high = np.nanquantile(seen, [0.005, 0.995], axis=1)
        low, high = np.minimum(1.1 * low, 0), np.maximum(1.1 * high, 2 * gains)
        p, i = np.meshgrid(*np.linspace(low, high, 400).T)
        for name, span, shade in (("training", TRAINING, "0.92"), ("shifted", SHIFTED, "0.8")):
            margin = stability_margin(p, i, channel, span)
            axes.contourf(p, i, margin, [0, np.inf], colors=shade)
            axes.contour(p, i, margin, [0], colors="0.4", linewidths=0.7)
            axes.fill([], [], shade, ec="0.4", label=f"stable on the {name} range")
        for index, (method, own) in enumerate(points.items()):
            axes.plot(*own[..., channel], ".", color=f"C{index}", ms=4, alpha=0.6, label=method)
        corner, opposite = start.proof.box.faces[:, channel].reshape(2, 2).T * gains
        box = Rectangle(corner, *(opposite - corner), fill=False, zorder=3, label="certified box")
        axes.add_patch(box)
        axes.plot(*gains, "kx", label=pi_name)
        unit = ("m/m", "m/N")[channel]
        axes.set(title=CHANNELS[channel][0], xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set(xlabel=f"proportional slope ({unit})", ylabel=f"integral slope ({unit} per s)")
    figure.legend(*axes.get_legend_handles_labels(), ncols=5, loc="outside lower center")
    return figure
