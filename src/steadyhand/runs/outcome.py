"""What a finished training run says of itself."""

from typing import NamedTuple


class Outcome(NamedTuple):
    summary: str  # the measured cost and failures, or an arm's success rate
    shortfall: str | None = None  # why the result is not good enough, after the default budget
