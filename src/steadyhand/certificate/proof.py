"""A proof as data. Nothing in it is trusted: `checker.verify` derives every claim from it again."""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np

from steadyhand.certificate.scope import Scope
from steadyhand.plants.intervals import Interval

MAX_CELLS = 1024  # in one block
LEAF = -1


class SlopeBox(msgspec.Struct, frozen=True, eq=False):
    """The slopes that each input's network may have, as multiples of the linear controller's."""

    proportional_low: np.ndarray
    proportional_high: np.ndarray
    integral_low: np.ndarray
    integral_high: np.ndarray

    @classmethod
    def around_pi(cls, inputs: int, share: float) -> SlopeBox:
        low, high = np.full(inputs, 1 - share), np.full(inputs, 1 + share)
        return cls(low, high, low, high)

    @property
    def faces(self) -> np.ndarray:
        """(4, inputs), in the order of the fields."""
        return np.array(msgspec.structs.astuple(self))


class Members(NamedTuple):
    """The indices that belong to one block."""

    states: np.ndarray
    inputs: np.ndarray
    measurements: np.ndarray
    controller: np.ndarray  # its states


class Partition(msgspec.Struct, frozen=True, eq=False):
    """The number of the block to which each part of the loop belongs."""

    states: np.ndarray
    inputs: np.ndarray
    measurements: np.ndarray
    controller: np.ndarray  # its states

    @property
    def count(self) -> int:
        return int(self.states.max()) + 1

    def members(self, block: int) -> Members:
        return Members(*(np.flatnonzero(part == block) for part in msgspec.structs.astuple(self)))


class Cell(msgspec.Struct, frozen=True, eq=False):
    """The metric of one part of the constants' range. `docs/guarantee.md` has the inequality."""

    metric: np.ndarray  # Theta: the distance between two loop states is |Theta dX|
    decay: float  # lambda
    multipliers: np.ndarray  # l, one for each uncertain term of the loop
    scalings: np.ndarray  # v, one for each signal


class Block(msgspec.Struct, frozen=True, eq=False):
    """`splits` is a binary tree in preorder: the factor that is halved, or LEAF for a cell."""

    splits: tuple[int, ...]
    cells: tuple[Cell, ...]
    correlated: bool = False  # whether a parameter's entries are bounded together


class Proof(msgspec.Struct, frozen=True, eq=False):
    box: SlopeBox
    partition: Partition
    scope: Scope
    envelope: np.ndarray  # what other blocks may assume of each state and plant input
    blocks: tuple[Block, ...]


class Extent(msgspec.Struct, frozen=True, eq=False):
    """Distances from the operating point: of the allowed starts, and of all that follows them.

    Each is one row of radii, or two rows: the distances below, and those above.
    """

    start: np.ndarray
    state: np.ndarray
    measurement: np.ndarray


def sides(distances: np.ndarray) -> Interval:
    """One of an `Extent`'s boxes, less the operating point."""
    below, above = np.broadcast_to(distances, (2, distances.shape[-1]))
    return Interval(-below, above)


class Claims(msgspec.Struct, frozen=True, eq=False):
    """What a proof establishes, in the plant's units."""

    rate: float  # distances shrink by this factor or better each period
    overshoot: float  # how far a gap in the states can grow first: see docs/guarantee.md
    state_tube: np.ndarray
    measurement_tube: np.ndarray
    command_tube: np.ndarray
    region: Extent | None
    offset_free: np.ndarray  # which tracked measurements have no error at an unlimited rest
    unsaturated_tube: np.ndarray | None = None  # of the measurement, while no limit is reached
    # If so, runs contract only while they meet no limit, and otherwise converge to their rest.
    only_converges: bool = False
