"""The cores' anti-windup. The proof does not depend on it, so a simulation of large moves chooses.

A core is tuned for small signals. With the wrong anti-windup, a large move can leave it swinging
between its limits until a retry ends that.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from steadyhand.controller.law import Law
from steadyhand.design.funnels.schedule import Core
from steadyhand.design.synthesis.antiwindup import Recipe
from steadyhand.simulation.episodes import Draws
from steadyhand.simulation.scenarios import SET_POINTS
from steadyhand.simulation.scoring import Scorer
from steadyhand.simulation.task import Task

RECIPES = Recipe(6.0), Recipe(20.0), Recipe(20.0, 1.0), Recipe(recovery=0.5), Recipe(recovery=1.0)
EPISODES, STREAM, LONGEST = 32, 1, 1500
WORTH = 0.97  # of the cost so far


def with_antiwindup(task: Task, law: Law, cores: list[Core]) -> Law:
    """`cores` are in the order of the cells."""
    assert law.chain is not None
    chain, segment = law.chain, int(min(law.chain.settings.patience / 4, LONGEST))
    task = dataclasses.replace(task, segment=segment, response=segment / 6)
    score, episodes = Scorer(task, law), task.episodes(Draws(0, STREAM, 0, EPISODES))

    def cost(trial: Law) -> float:
        scores = score(trial, episodes, SET_POINTS)
        unsettled = scores.late_error.mean() * segment * task.plant.dt
        return float(np.nan_to_num(scores.mean_cost + unsettled, nan=np.inf))

    least = cost(law)
    different = {id(core.tuned.structure): core for core in cores}
    for recipe in RECIPES:
        gains = {
            key: recipe.law(core.tuned.trial).linear.antiwindup for key, core in different.items()
        }
        table = np.stack([gains[id(core.tuned.structure)] for core in cores], axis=-1)
        trial = law._replace(chain=chain._replace(cores=chain.cores._replace(antiwindup=table)))
        if np.isfinite(table).all() and (found := cost(trial)) < WORTH * least:
            law, least = trial, found
    return law
