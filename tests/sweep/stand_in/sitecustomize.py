"""On the path of the tests' processes: a plant named "stand-in" trains at once, and can be caught.

Seed 1 stops half way, leaves its process ids in `halfway`, and only goes on when it is resumed.
With steps=13 seed 0 crashes, with steps=14 it is refused, and with steps=15 it falls short.
"""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import steadyhand
from steadyhand.errors import PoorResult


def train(task, out, *, seed, resume, progress, **settings):
    if getattr(task, "name", task) != "stand-in":
        return steadyhand.__getattr__("train")(task, out, seed=seed, resume=resume, **settings)
    from steadyhand.runs.folder import RunFolder

    with RunFolder.open(out, {"seed": seed} | settings, resume) as folder:
        if seed == 0 and settings.get("steps") == 13:
            raise RuntimeError("<b>no</b> luck")
        if seed == 0 and settings.get("steps") == 14:
            raise steadyhand.NotCertified("it is\nunstable")
        with (out / "starts").open("a") as starts:
            starts.write("x")
        if seed == 1 and "steps" not in settings and not (out / "halfway").exists():
            (out / "halfway.partial").write_text(json.dumps([os.getpid(), os.getppid()]))
            (out / "halfway.partial").rename(out / "halfway")
            time.sleep(600)
        cost = 1 + seed + (seed + 1) * (settings.get("residual") is False)
        folder.write_metrics([{"steps": 1, "cost": cost}])
    steadyhand.check = lambda out: SimpleNamespace()
    steadyhand.evaluate = lambda out, shifted, episodes: {
        "cost": RunFolder(Path(out)).metrics()[-1]["cost"] * (1 + shifted),
        "episodes": episodes,
    }
    if seed == 0 and settings.get("steps") == 15:
        raise PoorResult("it fails half")


steadyhand.train = train
