"""peg-touch with a reference that never rests: a sine, or noise."""

import dataclasses

import numpy as np

from steadyhand.experiments.peg_touch.task import PegTouch


@dataclasses.dataclass(frozen=True, eq=False)
class Restless(PegTouch):
    noisy: bool = False

    def with_starts(self, episodes, factors, draws, kind):
        episodes = super().with_starts(episodes, factors, draws, kind)
        allowed, steps = self.reference_range, self.length(kind)
        if self.noisy:
            motion = draws.uniform(-0.02, 0.02, steps, 2)
        else:
            turns = draws.uniform(0.2, 2.0, 1, 2) * np.arange(steps)[:, None] / self.segment
            motion = 0.3 * np.sin(2 * np.pi * (turns + draws.uniform(0, 1, 1, 2)))
        inner = allowed.centre + (episodes.references - allowed.centre) * (1 - abs(motion).max())
        return episodes._replace(references=inner, reference_motion=motion * allowed.radius)
