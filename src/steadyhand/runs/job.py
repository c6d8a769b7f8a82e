"""Driving any training job: progress, metrics, checkpoints and exact resume."""

from __future__ import annotations

import shutil
import time
from typing import Any, Protocol

import jax
from tensorboardX import SummaryWriter
from tqdm import tqdm

from steadyhand.runs.folder import Row, RunFolder


class Job(Protocol):
    """All that a job remembers is in its state: a pytree of arrays."""

    def initial_state(self) -> Any: ...

    def advance(self, state: Any) -> tuple[Any, Row]:
        """Train a little. The row of metrics has `steps`, the number done so far.

        A job that is finished early says so with `done` = 1.
        """


def run_job(
    job: Job, folder: RunFolder, steps: int, progress: bool = True, save_every: float = 2.0
) -> tuple[Any, list[Row]]:
    """Advance until `steps`. A checkpoint is saved when `save_every` seconds have passed."""
    leaves, structure = jax.tree.flatten(job.initial_state())
    leaves, rows = folder.restore(leaves) or (leaves, [])
    state = jax.tree.unflatten(structure, leaves)

    def finished() -> bool:
        return bool(rows) and (rows[-1]["steps"] >= steps or rows[-1].get("done") == 1)

    # The log is made again from the checkpoint, which drops what a killed run wrote after it.
    logs = folder.path / "tensorboard"
    shutil.rmtree(logs, ignore_errors=True)
    done = int(rows[-1]["steps"]) if rows else 0
    bar = tqdm(
        total=steps,
        initial=done,
        unit="step",
        unit_scale=True,
        desc="training",
        disable=not progress,
    )
    with SummaryWriter(str(logs.resolve())) as writer, bar:
        for row in rows:
            _log(writer, row)
        saved_at = time.monotonic()
        while not finished():
            state, row = job.advance(state)
            rows.append({key: float(value) for key, value in row.items()})
            _log(writer, rows[-1])
            bar.update(min(int(row["steps"]), steps) - bar.n)
            if finished() or time.monotonic() - saved_at > save_every:
                folder.save(jax.tree.leaves(state), rows)
                folder.write_metrics(rows)
                saved_at = time.monotonic()
    folder.write_metrics(rows)
    return state, rows


def _log(writer: SummaryWriter, row: Row) -> None:
    for key, value in row.items():
        if key != "steps" and value == value:
            writer.add_scalar(key, value, int(row["steps"]))
