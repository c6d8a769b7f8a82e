"""One run of a sweep, in a process of its own: a crash or a leak costs that run alone."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import msgspec

import steadyhand
from steadyhand import documents
from steadyhand.cores import keep_jax_to_one_thread
from steadyhand.errors import NotCertified, PoorResult, SteadyhandError
from steadyhand.runs.sweep.plan import PLANT, RESULT, Trial

POLL_SECONDS = 0.5
_REFUSED = 3  # an exit status; Python's own are 1 and 2


class Ending(NamedTuple):
    error: str = ""  # none, if the run finished
    lost: bool = False  # it was killed, so another attempt may do better
    refused: bool = False  # the plant has no proof


class Attempt:
    """The process that trains, or goes on training, `trial` in the sweep folder `root`."""

    def __init__(self, root: Path, trial: Trial) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, root, msgspec.json.encode(trial)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
        )

    def poll(self) -> Ending | None:
        """Wait a moment. None while it runs."""
        try:
            status = self._process.wait(POLL_SECONDS)
        except subprocess.TimeoutExpired:
            return None
        if status < 0:
            return Ending(f"its process was killed by signal {-status}", lost=True)
        if status == 0:
            return Ending()
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return Ending(last or f"it exited with status {status}", refused=status == _REFUSED)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


def run_trial(root: Path, trial: Trial) -> None:
    folder = root / trial.folder
    task = trial.task or documents.read(root, PLANT, steadyhand.Plant)
    settings: dict = trial.settings
    result: dict = {"certified": False, "shortfall": None}
    try:
        steadyhand.train(task, folder, seed=trial.seed, resume=True, progress=False, **settings)
    except PoorResult as poor:  # the run is saved, and belongs in the comparison
        result["shortfall"] = str(poor)
    with contextlib.suppress(NotCertified):
        result["certified"] = steadyhand.check(folder) is not None
    for name, shifted in (("training", False), ("shifted", True)):
        result[name] = steadyhand.evaluate(folder, shifted=shifted, episodes=trial.episodes)
    documents.write_atomically(folder / RESULT, msgspec.json.format(msgspec.json.encode(result)))


def _end_with_parent() -> None:
    """An orphan would keep its run locked. The pipe closes however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    keep_jax_to_one_thread()
    try:
        run_trial(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=Trial))
    except SteadyhandError as error:
        print(*str(error).split(), file=sys.stderr)
        sys.exit(_REFUSED if isinstance(error, NotCertified) else 2)
