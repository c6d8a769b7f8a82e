import json
from types import SimpleNamespace

import pytest

from steadyhand.experiments.reproduce import driver
from steadyhand.runs.sweep import driver as sweeps
from steadyhand.runs.sweep.worker import Ending


@pytest.fixture
def stand_in(monkeypatch):
    """Replaces a sweep's processes by `train(folder, trial)`, which returns the run's result."""

    def install(train):
        def attempt(root, trial):
            result, ending = train(root / trial.folder, trial), Ending()
            if isinstance(result, Ending):
                ending = result
            else:
                (root / trial.folder / "result.json").write_text(json.dumps(result))
            return SimpleNamespace(poll=lambda: ending, close=lambda: None)

        monkeypatch.setattr(sweeps, "Attempt", attempt)
        monkeypatch.setattr(driver, "Attempt", attempt)
        monkeypatch.setattr(sweeps, "write_report", lambda out, summary: None)

    return install
