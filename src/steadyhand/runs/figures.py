"""What `evaluate` returns for a loop. A figure is None if an episode diverged."""

from typing import Literal, NotRequired, TypedDict


class Figures(TypedDict):
    """One controller's. The cost of an episode is the integral of its weighted error."""

    cost: float | None  # the mean
    cost_interval: list[float | None]  # its 95% interval
    worst_cost: float | None
    worst_episode: int
    failures: int  # episodes whose error is still large in their last tenth
    failure_rate_at_most: float  # a 95% bound
    final_error: float | None
    load_cost: float | None  # with the reference at rest
    peak: dict[str, float | None]  # by measurement: its farthest from the operating point
    command_travel: dict[str, float | None]  # by input: its mean total movement
    time_uncovered: float | None  # the mean time outside what the certificate assumes


class KindFigures(TypedDict):
    """One kind of scenario. A ratio is of the controller's figure to the core's on each episode."""

    episodes: int
    cost: float | None  # the mean
    core_cost: float | None
    ratio: float | None  # the mean, of the cost with the user's own terms
    worst_ratio: float | None
    travel_ratio: float | None  # the mean, of the commands' total movement
    overshoot: float | None  # the mean, as a share of the move; only steps have one
    core_overshoot: float | None


class LoopEvaluation(Figures):
    """The controller's figures, and under their names those of the core on the same episodes."""

    task: str
    range: Literal["training", "shifted"]
    episodes: int
    seed: int
    pi: NotRequired[Figures]
    pi_with_feedforward: NotRequired[Figures]
    kinds: NotRequired[dict[str, KindFigures]]
    uncertified_episodes: list[int]
    units: dict[str, str]
