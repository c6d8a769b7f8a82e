"""Driving any training job: its best checkpoint, progress, metrics and exact resume."""

from __future__ import annotations

from time import monotonic
from typing import Protocol, TypeVar

import jax
from tqdm import tqdm

from steadyhand.runs.events import event_log
from steadyhand.runs.folder import Row, RunFolder


class Candidate(Protocol):
    """A pytree of arrays: weights, with how they did on held-out episodes."""

    @property
    def rank(self) -> tuple[float, ...]:
        """The least is the best. The last entry is the held-out cost."""


State = TypeVar("State")
Best = TypeVar("Best", bound=Candidate, covariant=True)


class Job(Protocol[State, Best]):
    """All that a job remembers is in its state: a pytree of arrays."""

    def start(self) -> tuple[State, Best]:
        """The first state, and what is kept if training finds nothing better."""

    def advance(self, state: State, chunk: int) -> tuple[State, Best | None, Row]:
        """Train for chunk number `chunk`, and offer the weights unless they are unfit to keep.

        The row of metrics has `steps`, the number done so far, and `done` = 1 to finish early.
        """


def keep_best(
    job: Job[State, Best],
    folder: RunFolder,
    steps: int,
    progress: bool = True,
    save_every: float = 2.0,
) -> tuple[State, Best]:
    """Advance until `steps`. The state and the best are saved every `save_every` seconds."""
    leaves, structure = jax.tree.flatten(job.start())
    leaves, rows = folder.restore(leaves) or (leaves, [])
    state, best = jax.tree.unflatten(structure, leaves)

    def finished() -> bool:
        return bool(rows) and (rows[-1]["steps"] >= steps or rows[-1].get("done") == 1)

    done = int(rows[-1]["steps"]) if rows else 0
    bar = tqdm(
        total=steps,
        initial=done,
        unit="step",
        unit_scale=True,
        desc="training",
        disable=not progress,
    )
    with bar, event_log(folder.path / "tensorboard") as log:
        # The log is made again from the checkpoint, which drops what a killed run wrote after it.
        log(rows)
        saved_at = monotonic()
        while not finished():
            state, offered, row = job.advance(state, len(rows))
            if offered is not None and offered.rank < best.rank:
                best = offered
            rows.append({k: float(v) for k, v in (row | {"best_cost": best.rank[-1]}).items()})
            log(rows[-1:])
            bar.update(min(int(row["steps"]), steps) - bar.n)
            if finished() or monotonic() - saved_at > save_every:
                folder.save(jax.tree.leaves((state, best)), rows)
                folder.write_metrics(rows)
                saved_at = monotonic()
    folder.write_metrics(rows)
    return state, best
